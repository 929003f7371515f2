"""The commands for the broker itself: `serve`, `start`, `stop`, `status`, `reload` and `console`."""

import gc
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.network.addresses import Address
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse, misusing
from substrate.cli.options import STORE_VARIABLE, ClientOption, Commands, HomeOption, JsonOption, option
from substrate.cli.output import Answer, Remark, Table, View, open_in_browser, warnings_of
from substrate.cli.provider import providers_view
from substrate.cli.session import Session
from substrate.client import autostart

app = Commands()


@app.command()
def serve(
    config: Annotated[
        Path | None, typer.Argument(help="A config, or an MCP client's file. Default: substrate.yaml in the home.")
    ] = None,
    client: ClientOption = None,
    grpc: Annotated[str | None, option("HOST:PORT", "Default: 127.0.0.1:7450. Port 0 picks a free one.")] = None,
    http: Annotated[str | None, option("HOST:PORT", "Default: 127.0.0.1:7451.")] = None,
    store: Annotated[
        str | None, option("URL", "Default: the config's, or substrate.db in the home.", envvar=STORE_VARIABLE)
    ] = None,
    insecure: Annotated[bool, option("--insecure", "Listen beyond loopback without TLS.")] = False,
    log_format: Annotated[Literal["text", "json"], typer.Option(help="For people, or for programs.")] = "text",
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="The least that is logged.")
    ] = "info",
    json: Annotated[bool, option("--json", "The same as --log-format json.")] = False,
    home: HomeOption = None,
    started_by: Annotated[Literal["client", "service"] | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run the broker. SIGTERM drains its calls and stops it; SIGHUP reloads its config."""
    gc.disable()  # until it is ready: starting makes little garbage, and looking for it would take a tenth of the time
    from substrate.daemon.logs import set_up_logs
    from substrate.daemon.serve import Options, run

    set_up_logs("json" if json else log_format, log_level)
    if client and not config:
        raise misuse("--client says whose file is served. Name the file too.")
    place = Home.find(home)
    if started_by:
        config, store = _as_last_served(place)
        signal.signal(signal.SIGQUIT, signal.SIG_DFL)  # a shell's `&` ignores it, and so would every server
    run(Options(place, config, client, _address(grpc, "--grpc"), _address(http, "--http"), store, insecure, started_by))


@app.command()
def start(home: HomeOption = None, json: JsonOption = False) -> Answer:
    """Start the broker in the background, as a client would, unless it is running."""
    place = Home.find(home)
    was_running = autostart.running(place) is not None
    pid = autostart.ensure_running(place.path).pid
    if was_running:
        return Answer({"pid": pid, "started": False}, f"The broker is already running, as process {pid}.")
    return Answer({"pid": pid, "started": True}, f"Started the broker, as process {pid}. `substrate stop` ends it.")


@app.command()
def stop(home: HomeOption = None, json: JsonOption = False) -> Answer:
    """End the broker, however it was started, once its calls have finished."""
    place = Home.find(home)
    pid = autostart.stop(place)
    sentence = f"Stopped the broker, process {pid}." if pid else f"No broker is running in {place.path}."
    return Answer({"pid": pid, "stopped": pid is not None}, sentence)


@app.command()
def status(
    session: Session, wait: Annotated[bool, option("--wait", "First wait for providers that are starting.")] = False
) -> Answer:
    """Show the broker and the health of its providers."""
    state = session.ask("admin.status", wait=wait)
    return Answer(state, _status_view(state))


@app.command()
def reload(session: Session) -> Answer:
    """Read the config again. If it has a fault, the old one stays."""
    reloaded = session.ask("admin.reload")
    return Answer(reloaded, warnings_of(reloaded), f"Reloaded {reloaded['config']}.")


@app.command()
def console(
    session: Session, browser: Annotated[bool, typer.Option(help="Open the link, where there is a desktop.")] = True
) -> None:
    """Print a link that logs you in to the web console, and open it. It works once, within two minutes."""
    url = session.ask("substrate.console_link")["url"]
    if "#link=" not in url:
        raise SubstrateError(Reason.CONFLICT, "The connection broke before the link arrived. Run this again.")
    session.show(Answer({"url": url}, url))
    if not (session.json or (browser and open_in_browser(url))):
        session.tell(Remark("Open this link within two minutes. It works once."))


def _as_last_served(home: Home) -> tuple[Path | None, str | None]:
    """Another config would lack the rules, and another store the agents and what was revoked."""
    from substrate.cli.store import store_of
    from substrate.daemon.config import config_path

    chosen = last.chosen if (last := home.announcement()) else ()
    config = config_path(home, running=False) if "config" in chosen else home.config
    if config != home.config and not config.exists():
        advice = "Put it back, or run `substrate serve` once, with the config that is to be used from now on."
        raise SubstrateError(Reason.BAD_CONFIG, f"This home was last served with {config}, which is gone. {advice}")
    return (None if config == home.config else config), (store_of(home, None) if "store" in chosen else None)


def _address(text: str | None, flag: str) -> Address | None:
    with misusing(f"{flag}: {{}}."):
        return None if text is None else Address.parse(text)


def _status_view(state: JsonObject) -> Iterator[View]:
    facts = {
        "broker": state["did"],
        "version": f"{state['version']}, running since {state['started']} as process {state['pid']}",
        "gRPC": state["grpc"],
        "HTTP": state["http"],
        "config": state["config"],
        "store": state["store"],
        "calls": f"{state['running_calls']} running",
    }
    yield "\n".join(f"{name:<8} {fact}" for name, fact in facts.items()) + "\n"
    if state.get("restored"):
        from substrate.cli.doctor.broker import restored_notice

        yield restored_notice(state["restored"]) + "\n"
    if not state["store"].startswith("sqlite:"):
        columns = ["id", "host", "version", "started", "state"]
        nodes = ([*map(node.get, columns), "this one" * (node["id"] == state["node"])] for node in state["nodes"])
        yield Table(["node", *columns[1:], ""], nodes, "No node holds a lease."), ""
    yield providers_view(state["providers"])
    if state.get("unmatched"):
        yield "\nThese names in the config match nothing:", (f"  {name['message']}" for name in state["unmatched"])
