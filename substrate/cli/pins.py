"""`substrate pins`."""

from fnmatch import fnmatchcase
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.options import Commands, as_command, option
from substrate.cli.output import Answer, Remark
from substrate.cli.session import Session

app = Commands()

_SHORT = 12


@app.callback(invoke_without_command=True)
@as_command
def pins(session: Session, context: typer.Context) -> Answer | None:
    """Show the tools whose definitions have changed since they were pinned."""
    if context.invoked_subcommand:
        return None
    changes = session.ask("admin.pins")["changes"]
    if not changes:
        return Answer(changes, Remark("No tool's definition has changed."))
    advice = Remark("\nTo offer one as it is now: substrate pins accept TOOL")
    return Answer(changes, "\n\n".join(map(_described, changes)), advice)


@app.command()
def accept(
    session: Session,
    tool: Annotated[str, typer.Argument(help="provider.tool, or a pattern such as 'provider.*'")],
    hash: Annotated[str, option("--hash HASH", "Which change, if it has had several.")] = "",
) -> Answer:
    """Accept a tool's changed definition, and offer the tool as it is now."""
    waiting = [one for one in session.ask("admin.pins")["changes"] if one["hash"].startswith(hash)]
    exact = [one for one in waiting if one["tool"] == tool]
    matching = exact or [one for one in waiting if fnmatchcase(one["tool"], tool)]
    changes = list({(one["tool"], one["hash"]): one for one in matching}.values())
    if not changes:
        raise SubstrateError(Reason.NOT_FOUND, f"No such change of {tool} is waiting. `substrate pins` lists them.")
    names = [one["tool"] for one in changes]
    name = max(names, key=names.count)
    if names.count(name) > 1:  # perhaps since the operator looked
        message = f"{name} has changed {names.count(name)} times. Look at `substrate pins`, and choose one with --hash."
        raise SubstrateError(Reason.CONFLICT, message)
    accepted = [session.ask("admin.pin_accept", tool=one["tool"], hash=one["hash"]) for one in changes]
    return Answer(accepted[0] if exact else accepted, "\n\n".join([*map(_described, changes), "Accepted."]))


def _described(change: JsonObject) -> str:
    state = "withheld" if change["withheld"] else "reworded, listed as pinned"
    place = f" for {change['scope']}" if change["scope"] else ""
    return f"{change['tool']}  {change['hash'][:_SHORT]}  {state}  seen {change['seen']}{place}\n{change['difference']}"
