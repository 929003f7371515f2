"""`substrate provider`."""

from typing import Annotated, Any

import typer

from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, say
from substrate.cli.session import Session

app = typer.Typer(help="Restart, disable and enable wrapped servers and functions.")

_Name = Annotated[str, typer.Argument(help="The provider, as `substrate status` names it.")]
_STDERR_LINES = 8


@app.command("list")
@with_session
def list_providers(session: Session) -> None:
    """List the providers and their health."""
    providers = session.ask("admin.status")["providers"]
    (print_json if session.json else print_providers)(providers)


@app.command()
@with_session
def restart(session: Session, name: _Name) -> None:
    """Stop a provider at once and start it afresh."""
    _report(session, session.ask("admin.provider_restart", name=name))


@app.command()
@with_session
def disable(session: Session, name: _Name) -> None:
    """Stop a provider, and keep it off until it is enabled."""
    _report(session, session.ask("admin.provider_disable", name=name))


@app.command()
@with_session
def enable(session: Session, name: _Name) -> None:
    """Start a provider that was disabled."""
    _report(session, session.ask("admin.provider_enable", name=name))


def print_providers(providers: list[dict[str, Any]]) -> None:
    print_table(
        ["provider", "kind", "state", "tools", "processes", "protocol"],
        ([p["name"], p["kind"], p["state"], p["tools"], len(p["pids"]), p["protocol"]] for p in providers),
        empty="There are no providers yet. Add one with `substrate wrap NAME -- COMMAND`.",
    )
    for provider in providers:
        if provider["cause"] or (provider["state"] == "starting" and provider["stderr"]):
            say(f"\n{provider['name']}: {provider['cause'] or 'it is still starting.'}")
            for line in provider["stderr"][-_STDERR_LINES:]:
                say(f"  | {line}")
        if provider["withheld"]:
            say(f"\n{provider['name']}: changed tools are withheld. See `substrate pins`.")


def _report(session: Session, provider: dict[str, Any]) -> None:
    if session.json:
        print_json(provider)
    else:
        print_providers([provider])
    if provider["state"] == "failed":
        raise typer.Exit(1)
