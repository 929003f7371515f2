"""Finds out which era a server speaks, and opens the conversation: the client's `Hello`, the server's `Greeting`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from substrate.adapter import Invocation, JsonObject
from substrate.base import strictjson
from substrate.model import questions
from substrate.model.clientsession import ClientSession, Workspace
from substrate_adapters.mcp.headers import request_headers
from substrate_adapters.mcp.jsonrpc import notification
from substrate_adapters.mcp.protocol import (
    BROKER,
    CAPABILITIES,
    CLIENT_INFO,
    LEGACY,
    METHOD_NOT_FOUND,
    MODERN,
    SERVER_INFO,
    UNSUPPORTED_VERSION,
    VERSION,
)
from substrate_adapters.mcp.servers.entry import Era
from substrate_adapters.mcp.upstream.failures import BadAnswer, Failure, Rejected, RpcError
from substrate_adapters.mcp.upstream.peer import Peer

_EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {"listChanged": True}}


@dataclass(frozen=True, eq=False)
class Hello:
    """An MCP client's own account of itself, less the capabilities that the server's entry does not forward."""

    version: str | None
    """None for the broker's own, which leaves the era to the server."""
    capabilities: JsonObject
    client: JsonObject

    @classmethod
    def of_broker(cls, forwards: Collection[str]) -> Hello:
        """For callers that are no MCP clients. Each of their calls may offer something else, so it has it all."""
        return cls(None, passed_on(_EVERYTHING, forwards), BROKER)

    @classmethod
    def of_session(cls, stated: JsonObject, forwards: Collection[str]) -> Hello:
        """`stated` is a `ClientSession.hello`."""
        client = stated.get("clientInfo")
        capabilities = passed_on(stated.get("capabilities"), forwards)
        return cls(stated["protocolVersion"], capabilities, client if isinstance(client, dict) else BROKER)

    @classmethod
    def of_call(cls, invocation: Invocation, forwards: Collection[str]) -> Hello | None:
        """None if its caller is no MCP client."""
        meta, session = invocation.meta, invocation.session
        if session and session.hello:
            return cls.of_session(session.hello, forwards)
        if meta.get(VERSION) != MODERN:
            return None
        stated = {
            "protocolVersion": MODERN,
            "capabilities": meta.get(CAPABILITIES),
            "clientInfo": meta.get(CLIENT_INFO),
        }
        return cls.of_session(stated, forwards)

    @cached_property
    def key(self) -> bytes:
        """Equal for clients that a server could not tell apart."""
        return strictjson.dump([self.version, self.capabilities, self.client])

    @property
    def is_legacy(self) -> bool:
        return self.version in LEGACY

    def as_meta(self) -> JsonObject:
        return {VERSION: MODERN, CLIENT_INFO: self.client, CAPABILITIES: self.capabilities}

    def as_params(self, version: str) -> JsonObject:
        """Those of `initialize`. The broker announces a modern client's new roots for it."""
        announces = {"roots": _EVERYTHING["roots"]} if "roots" in self.capabilities and not self.is_legacy else {}
        return {"protocolVersion": version, "capabilities": self.capabilities | announces, "clientInfo": self.client}


def passed_on(capabilities: Any, forwards: Collection[str]) -> JsonObject:
    kept_back = questions.METHODS.keys() - forwards
    declared = capabilities if isinstance(capabilities, dict) else {}
    return {name: value for name, value in declared.items() if name not in kept_back}


_OF_THE_ERA = ("protocolVersion", "supportedVersions", "resultType", "ttlMs", "cacheScope")
_PROBE_TIMEOUT = 1.0
# A server that has refused `initialize` is running, so its silence after that is no slow start.
_AFTER_REFUSAL = 10.0


@dataclass(frozen=True, slots=True)
class Greeting:
    version: str
    result: JsonObject
    """What the server said of itself."""

    @property
    def era(self) -> Era:
        return "modern" if self.version == MODERN else "legacy"

    @property
    def about(self) -> JsonObject:
        """The same in both eras."""
        meta, capabilities = self.result.get("_meta"), self.result.get("capabilities")
        about = {
            "serverInfo": self.result.get("serverInfo") or (meta.get(SERVER_INFO) if isinstance(meta, dict) else None),
            "instructions": self.result.get("instructions"),
            "_meta": {k: v for k, v in meta.items() if k != SERVER_INFO} if isinstance(meta, dict) else None,
        }
        about |= {key: value for key, value in self.result.items() if key not in (*about, *_OF_THE_ERA, "capabilities")}
        offered = (
            [name for name in capabilities if self.offers(name) is not None] if isinstance(capabilities, dict) else []
        )
        return {"capabilities": {name: self.offers(name) for name in offered}} | {k: v for k, v in about.items() if v}

    def offers(self, capability: str) -> JsonObject | None:
        capabilities = self.result.get("capabilities")
        offered = capabilities.get(capability) if isinstance(capabilities, dict) else None
        return offered if isinstance(offered, dict) else None


class StartOver(Failure):
    """The probe has spoilt this connection, but has shown which era to use on the next."""

    def __init__(self, era: Era) -> None:
        super().__init__(f"It has to be started again in the {era} era.")
        self.era: Era = era


async def shake_hands(peer: Peer, era: Era, hello: Hello) -> Greeting:
    """With `auto`, a server that speaks both eras is spoken to in the client's."""
    either = _initialize_or_discover if hello.is_legacy else _detect
    greeting = await {"auto": either, "modern": _discover, "legacy": _initialize}[era](peer, hello)
    peer.transport.version = greeting.version
    if greeting.era == "legacy":
        await peer.transport.deliver(notification("notifications/initialized"))
        peer.transport.listen()
    return greeting


async def _discover(peer: Peer, hello: Hello) -> Greeting:
    method, params = "server/discover", {"_meta": hello.as_meta()}
    headers = request_headers(method, params)
    result = await _negotiate((MODERN,), lambda _: peer.request(method, params, headers=headers, cancellable=False))
    versions = result.get("supportedVersions")
    if not isinstance(versions, list) or MODERN not in versions:
        raise BadAnswer(f"It does not speak MCP {MODERN}. Remove `protocol: modern`.")
    return Greeting(MODERN, result)


async def _initialize(peer: Peer, hello: Hello) -> Greeting:
    ours = tuple(sorted(LEGACY, key=lambda version: version != hello.version))
    result = await _negotiate(
        ours, lambda version: peer.request("initialize", hello.as_params(version), cancellable=False)
    )
    if result.get("protocolVersion") not in LEGACY:
        raise BadAnswer(f"It speaks none of these versions of MCP: {', '.join((MODERN, *LEGACY))}.")
    return Greeting(result["protocolVersion"], result)


async def _initialize_or_discover(peer: Peer, hello: Hello) -> Greeting:
    try:
        return await _initialize(peer, hello)
    except (RpcError, Rejected):
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(_AFTER_REFUSAL):
                return await _discover(peer, hello)
        raise


async def _negotiate(ours: tuple[str, ...], ask: Callable[[str], Awaitable[JsonObject]]) -> JsonObject:
    """Ask in our first version, and if the refusal offers others, once more in the first of ours among them."""
    try:
        return await ask(ours[0])
    except RpcError as refusal:
        data = refusal.error.get("data") if refusal.error.get("code") == UNSUPPORTED_VERSION else None
        offered = data.get("supported") if isinstance(data, dict) else None
        common = [version for version in ours if isinstance(offered, list) and version in offered]
        if not common:
            raise
    return await ask(common[0])


async def _detect(peer: Peer, hello: Hello) -> Greeting:
    """Silence after the probe may be a slow start or a legacy server that ignores it.

    No timeout tells those apart, so `initialize` is sent behind the probe and the answers decide.
    """
    asked = [probe := asyncio.create_task(_discover(peer, hello))]
    try:
        await asyncio.wait(asked, timeout=_PROBE_TIMEOUT)
        if _succeeded(probe):
            return probe.result()
        asked.append(legacy := asyncio.create_task(_initialize(peer, hello)))
        await asyncio.wait(asked, return_when=asyncio.FIRST_COMPLETED)
        if _succeeded(probe):
            await asyncio.wait([legacy], timeout=_PROBE_TIMEOUT)
        else:
            await asyncio.wait([legacy])
            if not _succeeded(legacy):
                await asyncio.wait([probe])
        return _decide(peer, probe, legacy)
    finally:
        for task in asked:
            task.cancel()
        await asyncio.gather(*asked, return_exceptions=True)


def _decide(peer: Peer, probe: asyncio.Task[Greeting], legacy: asyncio.Task[Greeting]) -> Greeting:
    if _succeeded(probe):
        if _succeeded(legacy) or peer.failure:
            raise StartOver("modern")
        return probe.result()
    if peer.failure:
        # Some legacy servers exit on a method that they do not know.
        raise StartOver("legacy")
    return legacy.result()


def _succeeded(task: asyncio.Task[Greeting]) -> bool:
    return task.done() and task.exception() is None


class ProbingClient(ClientSession):
    """A client at the home's socket. The door and its server's connection meet here while the era is open.

    Many clients open with `server/discover`, and send `initialize` if that is refused. Where the client has a server of
    its own, that server's answer counts: the two agree on an era as they would directly, and it is launched only once.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.refuse_probe: Callable[[JsonObject], None] | None = None
        """Set if its first request is `server/discover`. Answers that with a JSON-RPC error."""
        self.probe_passed_on = False
        """Its server has been sent the probe and nothing else, and so can still be greeted in either era."""
        self.moved_on = asyncio.Event()
        """It has sent a request after the probe, and `hello` is what it says now."""


_NO_SUCH_METHOD = {"code": METHOD_NOT_FOUND, "message": "Method not found"}


async def pass_probe_on(peer: Peer, hello: Hello, client: ProbingClient) -> Greeting | None:
    """None if the server did not take it up, and the client has gone on to something else."""
    if client.refuse_probe is None or client.moved_on.is_set():
        return None
    probe = asyncio.create_task(shake_hands(peer, "modern", hello))
    moved_on = asyncio.create_task(client.moved_on.wait())
    client.probe_passed_on = True
    try:
        await asyncio.wait([probe, moved_on], return_when=asyncio.FIRST_COMPLETED)
        if not client.moved_on.is_set():
            try:
                return probe.result()
            except (RpcError, BadAnswer, Rejected) as refusal:
                client.refuse_probe(refusal.error if isinstance(refusal, RpcError) else _NO_SUCH_METHOD)
            await moved_on
        peer.transport.version = None
        return None
    finally:
        client.probe_passed_on = False
        for task in (probe, moved_on):
            task.cancel()
        await asyncio.gather(probe, moved_on, return_exceptions=True)
