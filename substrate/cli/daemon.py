"""`serve`, `status` and `reload`."""

import gc
import signal
from pathlib import Path
from typing import Annotated, Literal

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.network.addresses import Address
from substrate.cli.options import HomeOption, with_session
from substrate.cli.output import print_json, print_table, remark, say
from substrate.cli.provider import print_providers
from substrate.cli.session import Session
from substrate.cli.store import STORE_VARIABLE, store_of

app = typer.Typer()


@app.command()
def serve(
    config: Annotated[
        Path | None, typer.Argument(help="A config, or an MCP client's file. Default: substrate.yaml in the home.")
    ] = None,
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose file it is, such as cursor. Default: detected.")
    ] = None,
    grpc: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:7450. Port 0 picks a free one.")
    ] = None,
    http: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Default: 127.0.0.1:7451.")] = None,
    store: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar=STORE_VARIABLE, help="Default: the config's, or substrate.db in the home."),
    ] = None,
    insecure: Annotated[bool, typer.Option("--insecure", help="Listen beyond loopback without TLS.")] = False,
    log_format: Annotated[Literal["text", "json"], typer.Option(help="For people, or for programs.")] = "text",
    log_level: Annotated[Literal["debug", "info", "warning", "error"], typer.Option()] = "info",
    json: Annotated[bool, typer.Option("--json", help="The same as --log-format json.")] = False,
    home: HomeOption = None,
    started_by: Annotated[Literal["client", "service"] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the broker. SIGTERM drains its calls and stops it; SIGHUP reloads its config."""
    gc.disable()  # until it is ready: starting makes little garbage, and looking for it would take a tenth of the time
    from substrate.daemon.logs import set_up_logs
    from substrate.daemon.serve import Options, run

    set_up_logs("json" if json else log_format, log_level)
    if client and not config:
        raise SubstrateError(Reason.BAD_USAGE, "--client says whose file is served. Name the file too.")
    place = Home.find(home)
    if started_by:
        config, store = _as_last_served(place)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)  # a shell's `&` ignores it, and so would every server
    run(Options(place, config, client, _address(grpc, "--grpc"), _address(http, "--http"), store, insecure, started_by))


@app.command()
@with_session
def status(
    session: Session,
    wait: Annotated[bool, typer.Option("--wait", help="First wait for providers that are starting.")] = False,
) -> None:
    """Show the broker and the health of its providers."""
    state = session.ask("admin.status", wait=wait)
    if session.json:
        return print_json(state)
    facts = {
        "broker": state["did"],
        "version": f"{state['version']}, running since {state['started']} as process {state['pid']}",
        "gRPC": state["grpc"],
        "HTTP": state["http"],
        "config": state["config"],
        "store": state["store"],
        "calls": f"{state['running_calls']} running",
    }
    say("\n".join(f"{name:<8} {fact}" for name, fact in facts.items()) + "\n")
    if state.get("restored"):
        from substrate.cli.doctor.broker import restored_notice

        say(restored_notice(state["restored"]) + "\n")
    if not state["store"].startswith("sqlite:"):
        columns = ["id", "host", "version", "started", "state"]
        nodes = ([*map(node.get, columns), "this one" * (node["id"] == state["node"])] for node in state["nodes"])
        print_table(["node", *columns[1:], ""], nodes, empty="No node holds a lease.")
        say("")
    print_providers(state["providers"])
    if unmatched := state.get("unmatched"):
        say("\nThese names in the config match nothing:")
        say("\n".join(f"  {name['message']}" for name in unmatched))
    return None


@app.command()
@with_session
def reload(session: Session) -> None:
    """Read the config again. If it has a fault, the old one stays."""
    reloaded = session.ask("admin.reload")
    if session.json:
        return print_json(reloaded)
    for warning in reloaded["warnings"]:
        remark(f"warning: {warning}")
    return say(f"Reloaded {reloaded['config']}.")


def _as_last_served(home: Home) -> tuple[Path | None, str | None]:
    """Another config would lack the rules, and another store the agents and what was revoked."""
    from substrate.daemon.config import config_path

    chosen = last.chosen if (last := home.announcement()) else ()
    config = config_path(home, running=False) if "config" in chosen else home.config
    if config != home.config and not config.exists():
        advice = "Put it back, or run `substrate serve` once, with the config that is to be used from now on."
        raise SubstrateError(Reason.BAD_CONFIG, f"This home was last served with {config}, which is gone. {advice}")
    return (None if config == home.config else config), (store_of(home, None) if "store" in chosen else None)


def _address(text: str | None, flag: str) -> Address | None:
    try:
        return None if text is None else Address.parse(text)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{flag}: {error}.") from None
