"""Runs the checks. One that fails stops no other that can do without it."""

from collections.abc import Iterator
from pathlib import Path

from substrate.base.errors import SubstrateError
from substrate.base.finding import Finding, Level
from substrate.base.home import Home
from substrate.cli.doctor import broker, machine
from substrate.cli.doctor.config import config_findings, findings_without_a_broker
from substrate.cli.doctor.store import store_findings
from substrate.client import autostart
from substrate.daemon.config import load_config
from substrate.features.audit.remote import Ask


def examine(home: Home, ask: Ask, file: Path | None, store: str | None) -> Iterator[Finding]:
    """`file` and `store` are what `substrate serve` would be given. By default they are those last served."""
    last = home.announcement()
    running = autostart.running(home)
    path = file or (Path(last.config) if last else home.config)
    config = None
    try:
        if file or last or path.exists():
            config = load_config(path.absolute())
            yield from config_findings(config, home, running=bool(running))
        else:
            yield Finding("config", Level.OK, f"There is none yet. The first start makes {path}.")
    except SubstrateError as error:
        yield from (Finding("config", Level.BROKEN, line) for line in error.message.splitlines())
    if config and not running:
        yield from findings_without_a_broker(config, home, store)
    unreadable = config is None and bool(file or last or path.exists())
    yield from machine.key_findings(home, config)
    if unreadable and not running:
        yield Finding("ports", Level.SKIPPED, "Mend the config first.")
    else:
        yield from machine.port_findings(config, running)
    yield from store_findings(home, config, store, running=bool(running))
    if running:
        yield from broker.findings(ask, config)
    elif last and last.grpc_url:
        message = f"Process {last.pid} ended without stopping in order. Read its log, and run `substrate start`."
        yield Finding("broker", Level.WARNING, message)
    else:
        yield Finding(
            "broker",
            Level.SKIPPED,
            "None is running, so no provider was tried. A client or `substrate start` starts it.",
        )
