"""`substrate group`."""

from typing import Annotated

import typer

from substrate.base.strictjson import JsonObject
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, remark
from substrate.cli.session import Session

app = typer.Typer(help="Manage the rights that a group's members share.")

_Name = Annotated[str, typer.Argument(help="The group's name.")]
_Patterns = Annotated[list[str], typer.Argument(metavar="PATTERN...", help="TOOL or TOOL:OBJECT, as globs.")]


@app.command("list")
@with_session
def list_groups(session: Session) -> None:
    """List the groups, with their rights and members."""
    groups = session.ask("admin.group_list")["groups"]
    (print_json if session.json else _print_groups)(groups)


@app.command()
@with_session
def allow(session: Session, name: _Name, patterns: _Patterns) -> None:
    """Give a group rights. Agents join it with `substrate agent allow NAME --group GROUP`."""
    _report(session, session.ask("admin.group_allow", name=name, allow=patterns))


@app.command()
@with_session
def disallow(session: Session, name: _Name, patterns: _Patterns) -> None:
    """Take rights from a group."""
    _report(session, session.ask("admin.group_disallow", name=name, allow=patterns))


def _report(session: Session, group: JsonObject) -> None:
    if session.json:
        print_json(group)
    else:
        _print_groups([group])
        for warning in group.get("warnings", ()):
            remark(f"warning: {warning}")


def _print_groups(groups: list[JsonObject]) -> None:
    print_table(
        ["group", "rights", "members"],
        ([group["name"], " ".join(group["allow"]), " ".join(group["members"])] for group in groups),
        empty="There are no groups yet. Make one with `substrate group allow NAME PATTERN`.",
    )
