"""The whole broker inside a Python program: the same gate, store and ledger, and no socket."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import anyio

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Announcement, Home
from substrate.base.strictjson import JsonObject
from substrate.client.asynchronous import AsyncClient
from substrate.client.blocking import Client, like
from substrate.client.loop import entered
from substrate.client.target import Credential, PathLike, no_identity
from substrate.client.transport import Info, OnEvent, Progress
from substrate.config.model import Config
from substrate.daemon.assembly import Assembly, assemble, claim_home
from substrate.daemon.config import load_config, parse_config
from substrate.daemon.shared_config import ActiveConfig
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.kernel.calls.gateway import Gateway
from substrate.model.call import Call
from substrate.model.envelope import Draft, Envelope
from substrate.model.pending import outcome_pending
from substrate.version import __version__
from substrate_identity import Key

Functions: TypeAlias = Mapping[str, Iterable[Callable[..., Any]]]


class AsyncBroker:
    """A broker on the running event loop, for the length of an `async with`."""

    def __init__(
        self,
        config: PathLike | Mapping[str, Any] | None = None,
        *,
        home: PathLike | None = None,
        functions: Functions | None = None,
    ) -> None:
        """
        config: a config file, or its content as data. Default: the home's, if it has one.
        home: where keys and store are kept. Default: $SUBSTRATE_HOME, else ~/.substrate.
        functions: more providers, each a name and the functions that are its tools.
        """
        self._home = Home.find(home)
        self._config = config
        self._functions = {name: tuple(members) for name, members in (functions or {}).items()}
        self._assembly: Assembly | None = None

    async def __aenter__(self) -> Self:
        # In a task of its own, because a program may leave the block in another task than it entered it in.
        started, self._stop = asyncio.get_running_loop().create_future(), asyncio.Event()
        self._life = life = asyncio.create_task(self._live(started, self._stop))
        try:
            await asyncio.wait([started, life], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._assembly = None
            life.cancel()
            with anyio.CancelScope(shield=True):
                await asyncio.wait([life])
            raise
        if life.done():
            life.result()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._assembly = None
        self._stop.set()
        with anyio.CancelScope(shield=True):
            await self._life

    async def _live(self, started: asyncio.Future[None], stop: asyncio.Event) -> None:
        async with AsyncExitStack() as stack:
            claim_home(self._home, stack)
            broker = await stack.enter_async_context(assemble(self._home, ActiveConfig(self._load)))
            stack.push_async_callback(broker.drain)
            broker.run()
            host = broker.host
            self._home.announce(Announcement(host.key.did, host.store.url, str(self._home.config), os.getpid()))
            self._assembly = broker
            started.set_result(None)
            await stop.wait()

    @property
    def did(self) -> str:
        return self._gateway().did

    def client(
        self, agent: str | None = None, *, key: Key | PathLike | None = None, token: str | None = None
    ) -> AsyncClient:
        """A client that acts as `agent`, whose key is in the home, or by the given credential."""
        if agent is None and key is None and token is None:
            raise no_identity()
        credential = Credential.choose(agent, key, token, self._home)
        return AsyncClient._over(_DirectTransport(self._gateway, credential))

    def _gateway(self) -> Gateway:
        if self._assembly is None:
            raise SubstrateError(Reason.BAD_USAGE, "The broker is not running. Use it inside its `with` block.")
        return self._assembly.host.gateway

    def _load(self) -> Config:
        if isinstance(self._config, Mapping):
            config = parse_config(strictjson.dump(_plain(self._config)), Path.cwd() / "<config>")
        elif self._config is None and not self._home.config.exists():
            config = parse_config(b"", self._home.config)
        else:
            config = load_config(Path(self._config or self._home.config).absolute())
        if not self._functions:
            return config
        functions = {**config.sections.get("functions", {}), **self._functions}
        return replace(config, sections={**config.sections, "functions": functions})


class Broker:
    """`AsyncBroker` for blocking code. It runs in a thread for the length of a `with`."""

    @like(AsyncBroker.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._async = AsyncBroker(*args, **kwargs)
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(entered(self._async))
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    @property
    def did(self) -> str:
        return self._async.did

    @like(AsyncBroker.client)
    def client(self, *args: Any, **kwargs: Any) -> Client:
        return Client._of(self._async.client(*args, **kwargs))


class _DirectTransport:
    """The embedded door."""

    def __init__(self, gateway: Callable[[], Gateway], credential: Credential) -> None:
        self._gateway = gateway
        self._credential = credential
        self._known: Caller | None = None

    async def info(self) -> Info:
        return Info(self._gateway().did, __version__, (await self._caller()).name)

    async def tools(self) -> list[JsonObject]:
        return await self._gateway().tools(await self._caller())

    async def call(self, draft: Draft, wait: bool, on_event: OnEvent | None) -> Call:
        gateway, caller, key = self._gateway(), await self._caller(), self._credential.key
        request = Envelope.seal(draft, key, agent=caller.name, broker=gateway.did, now_ms=now_ms()) if key else draft
        ids: list[str] = []
        try:
            return await gateway.call(caller, request, Follow(wait, on_event and Progress(on_event), on_id=ids.append))
        except SubstrateError as error:
            raise (outcome_pending(ids[-1], error) if ids else error) from None
        except asyncio.CancelledError:
            with suppress(SubstrateError):
                if ids:
                    await gateway.cancel(caller, ids[-1])
            raise

    async def watch(self, call_id: str, after: int, on_event: OnEvent | None) -> Call:
        return await self._gateway().watch(await self._caller(), call_id, Follow(True, Progress(on_event), after))

    async def cancel(self, call_id: str) -> Call:
        return await self._gateway().cancel(await self._caller(), call_id)

    async def close(self) -> None:
        return

    async def _caller(self) -> Caller:
        if self._known is None:
            gateway = self._gateway()
            self._known = await gateway.authenticate(self._credential.authorization(gateway.did), "embedded")
        return self._known


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(member) for member in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
