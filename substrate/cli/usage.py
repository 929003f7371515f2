"""`usage`."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, remark, say
from substrate.cli.session import Session

app = typer.Typer()

_PERIODS = ("day", "week", "month")
_COLUMNS = ("agent", "tool", *_PERIODS)


@app.command()
@with_session
def usage(
    session: Session,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent.")] = None,
    tool: Annotated[str | None, typer.Option(metavar="PATTERN", help="Only the spending on these tools.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DAY", help="Such as 2026-01-31, today or 7d. Default: the month's first.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="The last day. Default: today, in UTC.")] = None,
    by: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Of agent, tool and day, week or month: agent,day.")
    ] = None,
) -> None:
    """Show who spent what, and what is left of each budget. Without the right admin.usage, show your own."""
    columns = _columns(by or ["agent,tool"])
    asked = {"tool": tool, "since": since and _day(since), "until": until and _day(until), "by": columns}
    if agent == session.client.info().agent or not (agent or _sees_all(session)):
        found = session.ask("substrate.usage", **asked)
    else:
        found = session.ask("admin.usage", agent=agent, **asked)
    if session.json:
        return print_json(found)
    _print_spending(found, columns)
    return _print_budgets(found["budgets"])


def _sees_all(session: Session) -> bool:
    """Asking and being refused would leave a refusal in the ledger."""
    return any(tool["name"] == "admin.usage" for tool in session.client.tools())


def _columns(written: list[str]) -> list[str]:
    columns = list(dict.fromkeys(re.findall(r"[^,\s]+", ",".join(written))))
    if not columns or set(columns) - set(_COLUMNS) or len(set(columns) & set(_PERIODS)) > 1:
        raise SubstrateError(Reason.BAD_USAGE, "--by takes agent, tool, and one of day, week and month.")
    return columns


def _day(text: str) -> str:
    today = datetime.now(UTC).date()
    if ago := re.fullmatch(r"today|([0-9]{1,5})d", text):
        return str(today - timedelta(int(ago[1] or 0)))
    try:
        return str(date.fromisoformat(text))
    except ValueError:
        raise SubstrateError(Reason.BAD_USAGE, f"{text!r} is not a day. Write 2026-01-31, today or 7d.") from None


def _print_spending(found: JsonObject, columns: list[str]) -> None:
    fields = [*("period" if column in _PERIODS else column for column in columns), "calls", "cost"]
    span = f"from {found['since']} to {found['until']}"
    lines = ([spent[field] for field in fields] for spent in found["spent"])
    print_table(
        [*columns, "calls", "cost"], lines, empty=f"Nothing was spent {span}. `costs` in the config sets prices."
    )
    if found["spent"]:
        say(f"{found['total']} in all, {span}")


def _print_budgets(budgets: list[JsonObject]) -> None:
    if not budgets:
        return remark("No budget applies.")
    say("")
    lines = (
        (one["limit"], _whose(one), one["budget"], one["used"], one["left"], one["renews"] or "never")
        for one in budgets
    )
    return print_table(["limit", "for", "budget", "used", "left", "renews"], lines, empty="")


def _whose(budget: JsonObject) -> str:
    return str(budget["owner"] if budget["per"] == "agent" else f"{budget['per']} {budget['owner']}")
