"""`substrate audit log`."""

import os
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.printable import printable
from substrate.base.strictjson import JsonObject
from substrate.cli.audit import following, spreadsheet
from substrate.cli.moments import WHEN_HELP, parse_moment
from substrate.cli.options import with_session
from substrate.cli.output import console, print_json, print_table, remark, say
from substrate.cli.session import Session
from substrate.kernel.ledger import remote
from substrate.model.call import State

_TABLE_ROWS = 50
_BACKLOG = 10
_LIMIT_HELP = (
    f"The latest N. Default: {_TABLE_ROWS}; all with --json or --csv; {_BACKLOG} with --follow and no --since."
)


@with_session
def show_log(
    session: Session,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's calls.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="GLOB", help="Only these tools, such as 'files.*'.")] = None,
    state: Annotated[State | None, typer.Option(metavar="STATE", help="Only calls that ended so.")] = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=WHEN_HELP)] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="Like --since.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Only this call.")] = None,
    notes: Annotated[bool, typer.Option("--notes", help="Also the broker's notes, such as config loads.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=0, help=_LIMIT_HELP)] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on showing calls as they end.")] = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
) -> None:
    """Show ended calls, oldest first."""
    if csv and session.json:
        raise SubstrateError(Reason.BAD_USAGE, "Give either --csv or --json.")
    if follow and (until or id):
        raise SubstrateError(Reason.BAD_USAGE, "--follow never ends, so it does not go with --until or --id.")
    if limit == 0 and not follow:
        raise SubstrateError(Reason.BAD_USAGE, "--limit 0 goes with --follow, to show only what is new.")
    filters = {"agent": agent, "tool": tool, "state": state, "id": id, "notes": notes}
    filters |= {"since": parse_moment("--since", since), "until": parse_moment("--until", until)}
    try:
        if follow:
            backlog = _BACKLOG if limit is None and since is None else limit
            _print_each(session, following.entries(session.ask, filters, backlog), csv=csv)
        elif csv or session.json:
            _print_each(session, remote.log_entries(session.ask, filters, limit), csv=csv)
        else:
            _print_latest(session, filters, limit)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
    except KeyboardInterrupt:
        if not follow:
            raise


def _print_each(session: Session, entries: Iterable[JsonObject], *, csv: bool) -> None:
    if csv:
        spreadsheet.write(entries, sys.stdout)
        return
    for entry in entries:
        if session.json:
            print_json(entry, line=True)
        else:
            cells = (printable(str(cell or "")) for cell in _log_row(entry))
            say("{}  {}  {:<12}  {:<28}  {:<9}  {}".format(*cells).rstrip())


def _print_latest(session: Session, filters: JsonObject, limit: int | None) -> None:
    shown = limit or _TABLE_ROWS
    entries = list(remote.log_entries(session.ask, filters, shown + 1))
    print_table(*_log_table(entries[-shown:], console().width), empty="The ledger has no such call.")
    if len(entries) > shown and limit is None:
        remark(f"These are the latest {shown}. For more, give --limit or --json.")


def _log_table(entries: list[JsonObject], width: int) -> tuple[list[str], list[list[str]]]:
    """Where one line a call does not fit, it gets two, so that its id stays whole and can be copied."""
    columns = ["time", "id", "agent", "tool", "state", "reason"]
    rows = [[printable(str(cell or "")) for cell in _log_row(entry)] for entry in entries]
    if sum(max(map(len, cells)) + 2 for cells in zip(columns, *rows, strict=True)) - 2 <= width:
        return columns, rows
    return ["time, id", "tool, agent", "state"], [
        line for when, id, agent, tool, state, reason in rows for line in ([when, tool, state], [id, agent, reason])
    ]


def _log_row(entry: JsonObject) -> list[object]:
    if entry["kind"] == "receipt":
        outcome = entry.get("state"), ", ".join(map(str, filter(None, [entry.get("reason"), *_observed(entry)])))
    else:
        outcome = entry["kind"], entry.get("event", "")
    return [*(entry.get(name) for name in ("time", "id", "agent", "tool")), *outcome]


def _observed(entry: JsonObject) -> list[str]:
    """A rule that errs would have refused."""
    observed = entry.get("observed")
    verdicts = observed.items() if isinstance(observed, dict) else ()
    return [f"{rule} would {'hold' if verdict == 'hold' else 'deny'}" for rule, verdict in verdicts]
