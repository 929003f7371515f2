"""The daemon: a broker with listeners, from start to signal."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from starlette.responses import JSONResponse

from substrate.base import textfile
from substrate.base.background import background, spawn
from substrate.base.errors import SubstrateError
from substrate.base.home import Announcement, Home
from substrate.base.network.addresses import Address
from substrate.client.doors import IDENTITY
from substrate.config.model import Config
from substrate.daemon.assembly import Assembly, assemble, claim_home
from substrate.daemon.config import load_config
from substrate.daemon.configurator import Configurator
from substrate.daemon.shared_config import ActiveConfig
from substrate.doors.http.health import Health
from substrate.doors.http.listener import HttpListener, place
from substrate.doors.http.sockets import listen, listen_on_loopback, tls_context
from substrate.doors.rpc.server import GrpcListener
from substrate.features.connected.feature import Connected
from substrate.store.url import without_secrets
from substrate.version import __version__

log = logging.getLogger("substrate")

_FIRST_CONFIG = b"""\
# Substrate's config. Add a server with `substrate wrap NAME -- COMMAND`, or edit this and run `substrate reload`.
"""

# Python's 700 has it scan every call in flight several times, although nearly all are freed without it.
_GARBAGE_BATCH = 20_000

_Sockets = dict[str | None, socket.socket]
"""By the address that `doors` gives. None is the main listener."""


@dataclass(frozen=True, slots=True)
class Options:
    """The flags of `substrate serve`, which win over the config."""

    home: Home
    config: Path | None = None
    client: str | None = None
    grpc: Address | None = None
    http: Address | None = None
    store: str | None = None
    insecure: bool = False
    started_by: str | None = None

    def load(self) -> Config:
        """The flags hold each time that the config is read. `http` is how the broker knows its own URL and host."""
        config = load_config((self.config or self.home.config).absolute(), self.client)
        flagged = {"http": str(self.http)} if self.http else {}
        return replace(config, settings=config.settings.model_copy(update=flagged))


def run(options: Options) -> None:
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]

    with suppress(ValueError, OSError):  # each connection and each child takes descriptors
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(serve(options))


async def serve(options: Options) -> None:
    signals = _Signals()
    async with AsyncExitStack() as stack:
        home = options.home
        claim_home(home, stack)
        if options.config is None and not home.config.exists():
            textfile.replace_file(home.config, _FIRST_CONFIG)
        config = ActiveConfig(options.load)
        settings = config().settings
        tls_context(config())

        # All addresses are tried before any server is started. gRPC must bind its own socket.
        protected = options.insecure or settings.tls is not None
        bind = listen_on_loopback if options.started_by == "client" else partial(listen, protected=protected)
        grpc_address, reserved = bind(options.grpc or Address.parse(settings.grpc), "--grpc")
        stack.enter_context(reserved)
        http_address, main = bind(Address.parse(settings.http), "--http")
        sockets: _Sockets = {None: stack.enter_context(main)}
        for own in set(settings.doors.values()) - {"off"}:
            sockets[own] = stack.enter_context(bind(Address.parse(own), "`doors`")[1])

        broker = await stack.enter_async_context(assemble(home, config, options.store))
        reserved.close()
        services = {name: door for feature in broker.features for name, door in feature.grpc_services().items()}
        grpc = GrpcListener(
            broker.host.gateway, broker.features.get(Connected), config, grpc_address, settings.tls, services
        )
        health = broker.features.get(Health)
        await stack.enter_async_context(grpc.serving(health.is_ready))
        await _open_doors(broker, sockets, stack)
        broker.run()

        gc.freeze()  # what exists by now lives for ever, and need not be scanned again
        gc.set_threshold(_GARBAGE_BATCH)
        gc.enable()
        _announce(broker, options, grpc.address, http_address, stack)
        await signals.until_stopped(broker)
        log.info("Stopping")
        health.stopping = True
        await grpc.announce_stop()
        await broker.drain(signals.hurry)
    log.info("Stopped")


async def _open_doors(broker: Assembly, sockets: _Sockets, stack: AsyncExitStack) -> None:
    routes = broker.features.routes() | {IDENTITY: JSONResponse({"did": broker.host.key.did})}
    scheme = "https" if broker.host.config().settings.tls else "http"
    for own, served in place(routes, broker.host.config()).items():
        listener = HttpListener(served, broker.host.config)
        await listener.start(sockets[own])
        stack.push_async_callback(listener.stop)
        address = Address(*sockets[own].getsockname()[:2]).dialable
        broker.addresses.urls.update({path: f"{scheme}://{address}{path}" for path in served})
    for feature in broker.features:
        await stack.enter_async_context(feature.listening())


def _announce(broker: Assembly, options: Options, grpc: Address, http: Address, stack: AsyncExitStack) -> None:
    home, config = options.home, broker.host.config()
    tls = config.settings.tls
    secure = "s" if tls else ""
    broker.addresses.grpc, broker.addresses.http = str(grpc.dialable), f"http{secure}://{http.dialable}"
    usual = {
        "config": config.source.path == home.config,
        "store": broker.host.store.url == without_secrets(config.store_url or str(home.database)),
    }
    chosen = [what for what, is_usual in usual.items() if not is_usual]
    stopped = Announcement(
        broker.host.key.did, broker.host.store.url, str(config.source.path), os.getpid(), chosen=chosen
    )
    running = replace(
        stopped,
        grpc_url=f"grpc{secure}://{grpc.dialable}",
        http_url=broker.addresses.http,
        certificate=str(tls.cert) if tls else None,
        doors=broker.addresses.doors,
        started_by=options.started_by,
    )
    log.info("Substrate %s is ready: gRPC on %s, HTTP on %s, home %s", __version__, grpc, http, home.path)
    log.info("This broker is %s", broker.host.key.did)
    home.announce(running)
    stack.callback(home.announce, stopped)


class _Signals:
    """SIGTERM or SIGINT drains, a second one stops waiting for calls, and SIGHUP reloads."""

    def __init__(self) -> None:
        self.hurry = asyncio.Event()
        self._stop = asyncio.Event()
        self._reload = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, lambda: (self.hurry if self._stop.is_set() else self._stop).set())

    async def until_stopped(self, broker: Assembly) -> None:
        async with background() as tasks:
            spawn(tasks, self._reload_on_request(broker))
            await self._stop.wait()

    async def _reload_on_request(self, broker: Assembly) -> None:
        while await self._reload.wait():
            self._reload.clear()
            try:
                await broker.features.get(Configurator).reload()
                log.info("Reloaded %s", broker.host.config().source.path)
            except SubstrateError as error:
                for fault in error.message.splitlines():
                    log.error("The old config stays. %s", fault)
