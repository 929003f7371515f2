"""Finds out which era a server speaks, and opens the conversation in it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from substrate.adapter import JsonObject
from substrate_adapters.mcp.headers import request_headers
from substrate_adapters.mcp.jsonrpc import notification
from substrate_adapters.mcp.protocol import (
    LEGACY,
    MODERN,
    SERVER_INFO,
    UNSUPPORTED_VERSION,
)
from substrate_adapters.mcp.servers.entry import Era
from substrate_adapters.mcp.upstream.failures import BadAnswer, Failure, Rejected, RpcError
from substrate_adapters.mcp.upstream.hello import Hello
from substrate_adapters.mcp.upstream.peer import Peer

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
        said = {
            "serverInfo": self.result.get("serverInfo") or (meta.get(SERVER_INFO) if isinstance(meta, dict) else None),
            "instructions": self.result.get("instructions"),
            "_meta": {k: v for k, v in meta.items() if k != SERVER_INFO} if isinstance(meta, dict) else None,
        }
        said |= {key: value for key, value in self.result.items() if key not in (*said, *_OF_THE_ERA, "capabilities")}
        offered = (
            [name for name in capabilities if self.offers(name) is not None] if isinstance(capabilities, dict) else []
        )
        return {"capabilities": {name: self.offers(name) for name in offered}} | {k: v for k, v in said.items() if v}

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
