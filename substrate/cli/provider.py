"""`substrate provider`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from substrate.base.strictjson import JsonObject
from substrate.cli.options import Commands
from substrate.cli.output import Answer, Table, View
from substrate.cli.session import Session

app = Commands(help="Restart, disable and enable wrapped servers and functions.")

_Name = Annotated[str, typer.Argument(help="The provider, as `substrate status` names it.")]
_STDERR_LINES = 8


@app.command("list")
def list_providers(session: Session) -> Answer:
    """List the providers and their health."""
    providers = session.ask("admin.status")["providers"]
    return Answer(providers, providers_view(providers))


@app.command()
def restart(session: Session, name: _Name) -> Answer:
    """Stop a provider at once and start it afresh."""
    return _report(session.ask("admin.provider_restart", name=name))


@app.command()
def disable(session: Session, name: _Name) -> Answer:
    """Stop a provider, and keep it off until it is enabled."""
    return _report(session.ask("admin.provider_disable", name=name))


@app.command()
def enable(session: Session, name: _Name) -> Answer:
    """Start a provider that was disabled."""
    return _report(session.ask("admin.provider_enable", name=name))


def providers_view(providers: list[JsonObject]) -> Iterator[View]:
    rows = ([p["name"], p["kind"], p["state"], p["tools"], len(p["pids"]), p["protocol"]] for p in providers)
    empty = "There are no providers yet. Add one with `substrate wrap NAME -- COMMAND`."
    yield Table(["provider", "kind", "state", "tools", "processes", "protocol"], rows, empty)
    for provider in providers:
        if provider["cause"] or (provider["state"] == "starting" and provider["stderr"]):
            yield f"\n{provider['name']}: {provider['cause'] or 'it is still starting.'}"
            yield from (f"  | {line}" for line in provider["stderr"][-_STDERR_LINES:])
        if provider["withheld"]:
            yield f"\n{provider['name']}: changed tools are withheld. See `substrate pins`."


def _report(provider: JsonObject) -> Answer:
    return Answer(provider, providers_view([provider]), failed=provider["state"] == "failed")
