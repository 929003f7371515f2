"""`substrate pins`."""

from typing import Annotated

import typer

from substrate.cli.options import with_session
from substrate.cli.output import print_json, remark, say
from substrate.cli.session import Session
from substrate.errors import Reason, SubstrateError
from substrate.strictjson import JsonObject

app = typer.Typer()

_SHORT = 12


@app.callback(invoke_without_command=True)
@with_session
def pins(session: Session, context: typer.Context) -> None:
    """Show the tools that are withheld because their definitions changed."""
    if context.invoked_subcommand:
        return
    changes = session.ask("admin.pins")["changes"]
    if session.json:
        print_json(changes)
    elif changes:
        say("\n\n".join(map(_described, changes)))
        remark("\nTo offer one again: substrate pins accept TOOL")
    else:
        remark("No tool's definition has changed.")


@app.command()
@with_session
def accept(
    session: Session,
    tool: Annotated[str, typer.Argument(help="provider.tool")],
    hash: Annotated[str, typer.Option("--hash", metavar="HASH", help="Which change, if it has had several.")] = "",
) -> None:
    """Accept a tool's changed definition, and offer the tool again."""
    changes = [
        one for one in session.ask("admin.pins")["changes"] if one["tool"] == tool and one["hash"].startswith(hash)
    ]
    if not changes:
        raise SubstrateError(Reason.NOT_FOUND, f"No such change of {tool} is waiting. `substrate pins` lists them.")
    if len(changes) > 1:  # perhaps since the operator looked
        message = f"{tool} has changed {len(changes)} times. Look at `substrate pins`, and choose one with --hash."
        raise SubstrateError(Reason.CONFLICT, message)
    accepted = session.ask("admin.pin_accept", tool=tool, hash=changes[0]["hash"])
    return print_json(accepted) if session.json else say(f"{_described(changes[0])}\n\nAccepted.")


def _described(change: JsonObject) -> str:
    return f"{change['tool']}  {change['hash'][:_SHORT]}  seen {change['seen']}\n{change['difference']}"
