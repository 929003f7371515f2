"""`substrate audit log`."""

import csv
import json
import os
import select
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Annotated, TextIO

from substrate.base.errors import Reason, SubstrateError
from substrate.base.printable import printable, remark
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import WHEN_HELP, misuse, parse_moment
from substrate.cli.options import option
from substrate.cli.output import Answer, Remark, Table, View, console
from substrate.cli.session import Session
from substrate.features.audit import remote
from substrate.model.call import State

_TABLE_ROWS = 50
_BACKLOG = 10
_LIMIT_HELP = (
    f"The latest N. Default: {_TABLE_ROWS}; all with --json or --csv; {_BACKLOG} with --follow and no --since."
)


def show_log(
    session: Session,
    agent: Annotated[str | None, option("NAME", "Only this agent's calls.")] = None,
    tool: Annotated[str | None, option("GLOB", "Only these tools, such as 'files.*'.")] = None,
    state: Annotated[State | None, option("STATE", "Only calls that ended so.")] = None,
    since: Annotated[str | None, option("WHEN", WHEN_HELP)] = None,
    until: Annotated[str | None, option("WHEN", "Like --since.")] = None,
    id: Annotated[str | None, option("--id ID", "Only this call.")] = None,
    notes: Annotated[bool, option("--notes", "Also the broker's notes, such as config loads.")] = False,
    limit: Annotated[int | None, option("--limit -n", _LIMIT_HELP, min=0)] = None,
    follow: Annotated[bool, option("--follow -f", "Go on showing calls as they end.")] = False,
    csv: Annotated[bool, option("--csv", "Print CSV that is safe to open in a spreadsheet.")] = False,
) -> None:
    """Show ended calls, oldest first."""
    if csv and session.json:
        raise misuse("Give either --csv or --json.")
    if follow and (until or id):
        raise misuse("--follow never ends, so it does not go with --until or --id.")
    if limit == 0 and not follow:
        raise misuse("--limit 0 goes with --follow, to show only what is new.")
    filters = {"agent": agent, "tool": tool, "state": state, "id": id, "notes": notes}
    filters |= {"since": parse_moment("--since", since), "until": parse_moment("--until", until)}
    try:
        if follow:
            backlog = _BACKLOG if limit is None and since is None else limit
            _print_each(session, _followed(session.ask, filters, backlog), csv=csv)
        elif csv or session.json:
            _print_each(session, remote.log_entries(session.ask, filters, limit), csv=csv)
        else:
            session.show(_latest(session, filters, limit))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
    except KeyboardInterrupt:
        if not follow:
            raise


_WAIT_SECONDS = 5
_RETRY_SECONDS = 1
_PASSING = (Reason.BROKER_UNREACHABLE, Reason.SHUTTING_DOWN, Reason.INTERRUPTED, Reason.STORE_UNAVAILABLE)


def _followed(ask: remote.Ask, filters: JsonObject, backlog: int | None) -> Iterator[JsonObject]:
    """The latest `backlog` or all that there are, and then the new ones. One position divides the two."""
    cursor = ask("admin.audit_follow", **filters)["next"]
    if backlog != 0:
        yield from remote.log_entries(ask, filters, backlog, before=cursor)
    remark("Waiting for calls. Ctrl-C stops.")
    away = False
    while not _reader_is_gone():
        try:
            page = ask("admin.audit_follow", **filters, cursor=cursor, wait=0 if away else _WAIT_SECONDS)
        except SubstrateError as error:
            if error.reason not in _PASSING:
                raise
            if not away:
                remark(f"The broker is away [{error.reason}]. Waiting for it; nothing will be missed.")
            away = True
            time.sleep(_RETRY_SECONDS)
            continue
        if away:
            remark("The broker is back.")
        cursor, away = page["next"], False
        yield from page["entries"]


def _reader_is_gone() -> bool:
    """Only a write would tell otherwise, and a quiet ledger gives no cause for one."""
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in output.poll(0))


def _print_each(session: Session, entries: Iterable[JsonObject], *, csv: bool) -> None:
    if csv:
        write_csv(entries, sys.stdout)
        return
    for entry in entries:
        cells = (printable(str(cell or "")) for cell in _log_row(entry))
        session.show(Answer(entry, "{}  {}  {:<12}  {:<28}  {:<9}  {}".format(*cells).rstrip(), line=True))


def _latest(session: Session, filters: JsonObject, limit: int | None) -> Iterator[View]:
    shown = limit or _TABLE_ROWS
    entries = list(remote.log_entries(session.ask, filters, shown + 1))
    yield Table(*_log_table(entries[-shown:], console().width), "The ledger has no such call.")
    if len(entries) > shown and limit is None:
        yield Remark(f"These are the latest {shown}. For more, give --limit or --json.")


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


_CSV_COLUMNS = (
    "position",
    "time",
    "id",
    "kind",
    "agent",
    "door",
    "tool",
    "state",
    "reason",
    "cost",
    "started",
    "cause",
)


def write_csv(entries: Iterable[JsonObject], output: TextIO) -> None:
    """No cell can act as a formula, start another cell or row, or move a terminal's cursor.

    The last column holds, as JSON, every claim that the others do not give exactly. So nothing is lost.
    """
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    writer.writerow([*_CSV_COLUMNS, "more"])
    output.flush()
    for entry in entries:
        writer.writerow(_csv_row(entry))
        output.flush()


def _csv_row(entry: JsonObject) -> list[str]:
    cells = {name: _cell(entry.get(name)) for name in _CSV_COLUMNS}
    exact = {"position", *(name for name, cell in cells.items() if cell and cell == entry[name])}
    more = {name: value for name, value in entry.items() if name not in exact}
    return [*cells.values(), _in_one_cell(json.dumps(more, separators=(",", ":")))]


def _cell(value: object) -> str:
    text = "" if value is None else _in_one_cell(printable(str(value)))
    # Spreadsheets differ on what begins a formula, so only what begins with a letter or a digit is left alone.
    return text if not text or text[0].isalnum() else f"'{text}"


def _in_one_cell(text: str) -> str:
    """Where the comma is the decimal mark, a spreadsheet splits a line at each semicolon, whatever its quotes."""
    return text.replace(";", r"\u003b")
