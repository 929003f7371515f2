"""One client's session at the home's socket. Its messages are served as they are over HTTP, less the headers."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import anyio
from anyio import TaskHandle

from substrate.adapter import Host, JsonObject, Reason, SubstrateError
from substrate.base.background import spawn
from substrate.base.backoff import Backoff
from substrate_adapters.mcp import jsonrpc
from substrate_adapters.mcp.door import legacy, modern
from substrate_adapters.mcp.door.caller import RelayHello, SocketCaller
from substrate_adapters.mcp.door.endpoints import McpEndpoint, endpoint_for
from substrate_adapters.mcp.door.handler import pass_on
from substrate_adapters.mcp.door.sessions import LegacySession, LegacySessions
from substrate_adapters.mcp.door.shapes import fault_for, refused_for_shutdown
from substrate_adapters.mcp.door.streams import Outlet
from substrate_adapters.mcp.jsonrpc import Fault, Message
from substrate_adapters.mcp.protocol import CAPABILITIES, CLIENT_INFO, LISTEN, MODERN, VERSION
from substrate_adapters.mcp.upstream.handshake import ProbingClient

if TYPE_CHECKING:
    from substrate_adapters.mcp.door.local import SocketConnection


class _LineOutlet(Outlet):
    """On a socket, what precedes a response goes the same way as everything else."""

    task: TaskHandle[None]

    def __init__(self, connection: SocketConnection, on_life: Callable[[], None] | None = None) -> None:
        self.made = []
        self._connection = connection
        self._on_life = on_life

    def push(self, message: JsonObject | None) -> None:
        if message is not None:
            self._connection.push(message)
        elif self._on_life:
            self._on_life()

    def stop(self) -> None:
        self.task.cancel()


class SocketSession:
    """Owns the client's `ClientSession`, its legacy session if it begins one, and its open requests."""

    def __init__(self, host: Host, connection: SocketConnection, caller: SocketCaller, hello: RelayHello) -> None:
        self._host = host
        self._gateway = host.gateway
        self._connection = connection
        self._caller = caller
        self._workspace = hello.workspace
        self._server = hello.server
        self._options = [b"tools=search"] if hello.search else []
        self._sessions = LegacySessions()
        self._session: LegacySession | None = None
        self._presence = ExitStack()
        self._client = self._new_client()
        self._probe: Message | None = None
        self._working: dict[_LineOutlet, bool] = {}
        """All that has a task, with whether that ends by itself."""
        self._open: dict[str | int, _LineOutlet] = {}
        self._handshake = asyncio.Lock()
        """Held from `initialize` until the session hears of changes. What was sent behind it waits."""

    def take(self, request_id: str | int | None, line: bytes) -> None:
        try:
            message = Message(jsonrpc.parse(line), strict=True)
        except Fault as fault:
            self.turn_down(request_id, fault)
            return
        if message.method == "notifications/cancelled":
            cancelled = message.params.get("requestId")
            if isinstance(cancelled, str | int) and cancelled in self._open:
                self._open.pop(cancelled).stop()
            return
        reply = _LineOutlet(self._connection)
        reply.task = spawn(self._host.tasks, self._serve(message, reply))
        self._working[reply] = message.method != LISTEN
        if message.method and message.id is not None:
            self._open[message.id] = reply

    def turn_down(self, request_id: str | int | None, fault: Fault) -> None:
        if request_id is not None:
            self._connection.push(fault.response(request_id))

    async def settle(self) -> None:
        while ending := [reply for reply, ends in self._working.items() if ends]:
            await ending[0].task.wait()

    def end(self) -> None:
        for reply in self._working:
            reply.stop()
        self._end_client()

    def leave(self, grace_over: asyncio.Future[None]) -> asyncio.Future[list[int]]:
        """End, and give the client's own servers time to save their work. The result is done once they have exited."""
        self._client.client_gone = grace_over
        exits = asyncio.gather(*self._client.exits)
        self.end()
        return exits

    async def _serve(self, message: Message, reply: _LineOutlet) -> None:
        try:
            await self._answer(message, reply)
        finally:
            del self._working[reply]

    async def _answer(self, message: Message, reply: _LineOutlet) -> None:
        try:
            await anyio.lowlevel.checkpoint_if_cancelled()
            async with self._handshake:
                endpoint = await self._endpoint()
                if message.method == "initialize" and message.id is not None and VERSION not in message.meta:
                    await self._initialize(endpoint, message)
                    return
            async with self._gateway.while_valid(endpoint.caller):
                response = await self._response(endpoint, message, reply)
        except Exception as error:
            response = fault_for(error, reply.made).response(message.id)
        finally:
            if message.method and message.id is not None and self._open.get(message.id) is reply:
                del self._open[message.id]
        if response and refused_for_shutdown(response):
            self._connection.remark("unsent", message.id)
        elif response and message.method and message.id is not None:
            await self._connection.respond(response)

    async def _response(self, endpoint: McpEndpoint, message: Message, reply: Outlet) -> JsonObject | None:
        if VERSION not in message.meta:
            return await legacy.serve(endpoint, message, self._session, reply, reply.stop)
        if message.id is None:
            await pass_on(endpoint, message)
            return None
        if self._client.hello is not None:
            self._client.moved_on.set()
        elif isinstance(message.meta.get(CAPABILITIES), dict):
            if message.method == "server/discover" and self._server:
                self._probe, self._client.refuse_probe = message, self._refuse_probe
            self._client.hello = {"protocolVersion": MODERN, "capabilities": message.meta[CAPABILITIES]}
            if isinstance(message.meta.get(CLIENT_INFO), dict):
                self._client.hello["clientInfo"] = message.meta[CLIENT_INFO]
        return (await modern.serve(endpoint, message, None, reply))[0]

    async def _initialize(self, endpoint: McpEndpoint, request: Message) -> None:
        """A client may have tried the modern era first, or be starting afresh.

        It then gets new servers, unless its own is waiting for just this.
        """
        if self._client.probe_passed_on:
            self._drop_probe()
        elif self._client.hello:
            self._end_client()
            self._client = self._new_client()
            endpoint = await self._endpoint()
        try:
            async with self._gateway.while_valid(endpoint.caller):
                self._client.moved_on.set()
                self._session, response = await legacy.initialize(endpoint, request, self._sessions)
        finally:
            if self._client.ended:  # as it is by a handshake that fails
                self._end_client()
                self._client = self._new_client()
        await self._connection.respond(response)
        await anyio.lowlevel.checkpoint_if_cancelled()
        tried = asyncio.Event()
        stream = _LineOutlet(self._connection, tried.set)
        stream.task = spawn(self._host.tasks, self._keep_stream(self._session, stream, tried))
        self._working[stream] = False
        await tried.wait()

    def _refuse_probe(self, error: JsonObject) -> None:
        if self._probe and self._drop_probe():
            self._connection.push({"jsonrpc": "2.0", "id": self._probe.id, "error": error})

    def _drop_probe(self) -> bool:
        """Returns whether the client was still waiting for its answer."""
        if self._probe is None or self._probe.id is None or self._probe.id not in self._open:
            return False
        self._open.pop(self._probe.id).stop()
        return True

    async def _keep_stream(self, session: LegacySession, stream: _LineOutlet, tried: asyncio.Event) -> None:
        """What belongs to no request. It ends with the agent's key or rights, and may then begin again."""
        backoff = Backoff()
        try:
            while session is self._session:
                began = time.monotonic()
                try:
                    endpoint = await self._endpoint()
                    async with self._gateway.while_valid(endpoint.caller):
                        await session.stream(endpoint, stream)
                except (Fault, SubstrateError) as error:
                    if fault_for(error, []).error.get("data", {}).get("reason") == Reason.SHUTTING_DOWN:
                        return
                tried.set()
                await asyncio.sleep(backoff.after_lasting(time.monotonic() - began))
        finally:
            tried.set()
            del self._working[stream]

    async def _endpoint(self) -> McpEndpoint:
        caller = replace(await self._caller.current(), session=self._client)
        return endpoint_for(self._host, caller, self._server, self._options)

    def _new_client(self) -> ProbingClient:
        client = ProbingClient(self._workspace)
        client.on_stderr, client.on_exit = self._connection.show_stderr, self._server_exited
        self._presence.enter_context(client.connected())
        return client

    def _end_client(self) -> None:
        self._client.on_stderr = self._client.on_exit = None
        self._sessions.close()
        self._sessions, self._session = LegacySessions(), None
        self._presence.close()
        self._client.end()

    def _server_exited(self, provider: str, status: int) -> None:
        if provider == self._server:
            self._connection.remark("exit", status)
