"""`usage`."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse
from substrate.cli.options import Commands, option
from substrate.cli.output import Answer, Remark, Table, View
from substrate.cli.session import Session

app = Commands()

_PERIODS = ("day", "week", "month")
_COLUMNS = ("agent", "tool", *_PERIODS)


@app.command()
def usage(
    session: Session,
    agent: Annotated[str | None, option("NAME", "Only this agent.")] = None,
    tool: Annotated[str | None, option("PATTERN", "Only the spending on these tools.")] = None,
    since: Annotated[str | None, option("DAY", "Such as 2026-01-31, today or 7d. Default: the month's first.")] = None,
    until: Annotated[str | None, option("DAY", "The last day. Default: today, in UTC.")] = None,
    by: Annotated[list[str] | None, option("COLUMNS", "Of agent, tool and day, week or month: agent,day.")] = None,
) -> Answer:
    """Show who spent what, and what is left of each budget. Without the right admin.usage, show your own."""
    columns = _columns(by or ["agent,tool"])
    asked = {"tool": tool, "since": since and _day(since), "until": until and _day(until), "by": columns}
    if agent == session.client.info().agent or not (agent or session.may_call("admin.usage")):
        found = session.ask("substrate.usage", **asked)
    else:
        found = session.ask("admin.usage", agent=agent, **asked)
    return Answer(found, _spending(found, columns), _budgets(found["budgets"]))


def _columns(written: list[str]) -> list[str]:
    columns = list(dict.fromkeys(re.findall(r"[^,\s]+", ",".join(written))))
    if not columns or set(columns) - set(_COLUMNS) or len(set(columns) & set(_PERIODS)) > 1:
        raise misuse("--by takes agent, tool, and one of day, week and month.")
    return columns


def _day(text: str) -> str:
    today = datetime.now(UTC).date()
    if ago := re.fullmatch(r"today|([0-9]{1,5})d", text):
        return str(today - timedelta(int(ago[1] or 0)))
    try:
        return str(date.fromisoformat(text))
    except ValueError:
        raise misuse(f"{text!r} is not a day. Write 2026-01-31, today or 7d.") from None


def _spending(found: JsonObject, columns: list[str]) -> View:
    fields = [*("period" if column in _PERIODS else column for column in columns), "calls", "cost"]
    span = f"from {found['since']} to {found['until']}"
    if not found["spent"]:
        return Remark(f"Nothing was spent {span}. `costs` in the config sets prices.")
    rows = ([spent[field] for field in fields] for spent in found["spent"])
    return Table([*columns, "calls", "cost"], rows), f"{found['total']} in all, {span}"


def _budgets(budgets: list[JsonObject]) -> View:
    if not budgets:
        return Remark("No budget applies.")
    rows = ((b["limit"], _whose(b), b["budget"], b["used"], b["left"], b["renews"] or "never") for b in budgets)
    return "", Table(["limit", "for", "budget", "used", "left", "renews"], rows)


def _whose(budget: JsonObject) -> str:
    return str(budget["owner"] if budget["per"] == "agent" else f"{budget['per']} {budget['owner']}")
