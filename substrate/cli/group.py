"""`substrate group`."""

from typing import Annotated

import typer

from substrate.base.strictjson import JsonObject
from substrate.cli.options import Commands, argument
from substrate.cli.output import Answer, Table, warnings_of
from substrate.cli.session import Session

app = Commands(help="Manage the rights that a group's members share.")

_Name = Annotated[str, typer.Argument(help="The group's name.")]
_Patterns = Annotated[list[str], argument("PATTERN...", "TOOL or TOOL:OBJECT, as globs.")]


@app.command("list")
def list_groups(session: Session) -> Answer:
    """List the groups, with their rights and members."""
    groups = session.ask("admin.group_list")["groups"]
    return Answer(groups, _table(groups))


@app.command()
def allow(session: Session, name: _Name, patterns: _Patterns) -> Answer:
    """Give a group rights. Agents join it with `substrate agent allow NAME --group GROUP`."""
    group = session.ask("admin.group_allow", name=name, allow=patterns)
    return Answer(group, _table([group]), warnings_of(group))


@app.command()
def disallow(session: Session, name: _Name, patterns: _Patterns) -> Answer:
    """Take rights from a group."""
    group = session.ask("admin.group_disallow", name=name, allow=patterns)
    return Answer(group, _table([group]), warnings_of(group))


def _table(groups: list[JsonObject]) -> Table:
    rows = ([group["name"], " ".join(group["allow"]), " ".join(group["members"])] for group in groups)
    empty = "There are no groups yet. Make one with `substrate group allow NAME PATTERN`."
    return Table(["group", "rights", "members"], rows, empty)
