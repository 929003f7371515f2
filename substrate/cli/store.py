"""`substrate store`."""

import typer

from substrate.cli.output import print_json, print_table, remark
from substrate.cli.session import Session, with_session

app = typer.Typer(help="Prune, back up, restore and move the store.")


@app.command()
@with_session
def prune(session: Session) -> None:
    """Prune now what the config's `retention` no longer keeps. The broker also does it by itself."""
    done = session.ask("admin.store_prune")
    if session.json:
        print_json(done)
    else:
        print_table(["what", "pruned"], done["pruned"].items(), empty="")
        for fault in done["faults"]:
            remark(f"error: Could not prune all {fault}")
    if done["faults"]:
        raise typer.Exit(1)
