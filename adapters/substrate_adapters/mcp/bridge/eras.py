"""What HTTP needs beside the messages: a session and a stream in the legacy era, and headers in the modern one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from substrate.adapter import SubstrateError
from substrate.base.background import spawn
from substrate.base.backoff import Backoff
from substrate.doors.relay.messages import CANCELLED, Relayed
from substrate_adapters.mcp import protocol
from substrate_adapters.mcp.bridge.client import DoorClient, Recipient, SessionGone, Unsent, read
from substrate_adapters.mcp.headers import Mirrors, mirrors_of, request_headers


class Modern:
    """A modern client's requests, each of which stands alone."""

    def __init__(self, door: DoorClient, client: Recipient) -> None:
        self._door = door
        self._client = client
        self._mirrors: dict[str, Mirrors] = {}
        self._since: str | None = None

    async def request(self, message: Relayed) -> Relayed:
        """Cancelling this hangs up, which is how the door is told."""
        headers = self._headers(message)
        response = await self._post(message, headers)
        # Few tools have their arguments repeated in headers, so schemas are fetched only once the door insists.
        if message.method == "tools/call" and response.error.get("code") == protocol.HEADER_MISMATCH:
            await self._learn_mirrors()
            if self._headers(message) != headers:
                return await self._post(message, self._headers(message))
        return response

    async def notify(self, notification: Relayed) -> None:
        with suppress(SubstrateError):
            await self._door.post(notification, self._headers(notification), self._client)

    async def _post(self, message: Relayed, headers: dict[str, str], path: str | None = None) -> Relayed:
        headers = headers | {protocol.SINCE: self._since or "0"}
        answer = await self._door.retrying(lambda: self._door.post(message, headers, self._client, path))
        self._since = self._since or answer.time
        return answer.required()

    def _headers(self, message: Relayed) -> dict[str, str]:
        name = str(message.params.get("name"))
        mirrors = self._mirrors.get(name) or self._mirrors.get(name.replace(".", "__", 1))
        headers = request_headers(
            str(message.method), message.params, mirrors if message.method == "tools/call" else None
        )
        headers["mcp-protocol-version"] = str(message.meta[protocol.VERSION])
        # What HTTP cannot carry is left out, and the door then names it.
        return {
            name: text
            for name, text in headers.items()
            if text.isascii() and text.isprintable() and text == text.strip()
        }

    async def _learn_mirrors(self) -> None:
        listing = Relayed.of(id=0, method="tools/list", params={"_meta": protocol.modern_meta({})})
        unabridged = self._door.path.partition("?")[0]
        response = await self._post(listing, self._headers(listing), unabridged)
        for tool in response.result.get("tools", ()):
            with suppress(ValueError, RecursionError):
                self._mirrors[tool["name"]] = mirrors_of(tool.get("inputSchema"))


_LONGEST_PAUSE = 1.0
_STREAM_TIMEOUT = 5.0
_CANCEL_PAUSES = (0.1, 0.5, 2.0)


class Legacy:
    """A legacy client's session, which outlasts a broken network. `on_gone` is called if the door forgets it."""

    def __init__(self, door: DoorClient, client: Recipient, group: TaskGroup, on_gone: Callable[[], None]) -> None:
        self._door = door
        self._client = client
        self._on_gone = on_gone
        self._group = group
        self._stream = anyio.CancelScope()
        self._turn = asyncio.Lock()
        """Held by a message that those behind it depend on, since HTTP keeps no order."""
        self._headers: dict[str, str] = {}
        self._stream_tried = asyncio.Event()
        self._sent: set[Relayed] = set()
        self._unanswered: set[str | int | None] = set()

    async def request(self, message: Relayed) -> Relayed:
        return await self._door.retrying(lambda: self._attempt(message))

    async def notify(self, message: Relayed) -> None:
        """A notification or an answer is tried once."""
        self._unanswered.discard(message.id)
        async with self._turn:
            await self._notify(message)

    async def cancel(self, request: Relayed, ended: asyncio.Event, notice: Relayed) -> None:
        """The notice may overtake its request, so it is repeated until the door ends the response."""
        for pause in _CANCEL_PAUSES:
            if request in self._sent:
                await self._notify(notice)
                with anyio.move_on_after(pause):
                    await ended.wait()

    async def close(self) -> None:
        self._stream.cancel()
        headers, self._headers = self._headers, {}
        if headers:
            with suppress(SubstrateError):
                async with self._door.request("DELETE", headers):
                    pass

    async def _attempt(self, message: Relayed) -> Relayed:
        async with self._turn:
            if message.method == "initialize":
                return await self._begin(message)
            if message.method == "logging/setLevel":
                return await self._post(message)
        if self._headers:
            with anyio.move_on_after(_STREAM_TIMEOUT):  # or a change that this request causes could be missed
                await self._stream_tried.wait()
        return await self._post(message)

    async def _begin(self, initialize: Relayed) -> Relayed:
        await self.close()
        answer = await self._door.post(initialize, {}, self._client)
        if (result := answer.required().result) and answer.session_id:
            version = str(result.get("protocolVersion"))
            self._headers = {"mcp-session-id": answer.session_id, "mcp-protocol-version": version}
            self._stream_tried, self._stream = asyncio.Event(), anyio.CancelScope()
            spawn(self._group, self._keep_stream(self._stream, self._stream_tried))
        return answer.required()

    async def _post(self, request: Relayed) -> Relayed:
        """The questions that came with a response which broke off are withdrawn."""
        asking = _Asking(self._client, self._unanswered)
        if self._headers:
            self._sent.add(request)
        try:
            return (await self._door.post(request, self._headers, asking)).required()
        finally:
            self._sent.discard(request)
            for question in asking.asked & self._unanswered:
                asking.deliver(Relayed.of(method=CANCELLED, params={"requestId": question}))

    async def _notify(self, message: Relayed) -> None:
        with suppress(SubstrateError):
            await self._door.post(message, self._headers, self._client)

    async def _keep_stream(self, scope: anyio.CancelScope, tried: asyncio.Event) -> None:
        backoff, loop = Backoff(), asyncio.get_running_loop()
        with scope:
            while True:
                began, absent = loop.time(), False
                try:
                    async with self._door.request("GET", self._headers) as http:
                        tried.set()
                        await read(http, self._client)
                except SessionGone:
                    self._on_gone()
                    return
                except SubstrateError as error:
                    absent = isinstance(error, Unsent)
                finally:
                    tried.set()
                pause = backoff.after_lasting(loop.time() - began)
                await asyncio.sleep(min(pause, _LONGEST_PAUSE) if absent else pause)


class _Asking(Recipient):
    """Notes which questions one response puts to the client."""

    def __init__(self, client: Recipient, unanswered: set[str | int | None]) -> None:
        self.asked: set[str | int | None] = set()
        self._client = client
        self._unanswered = unanswered

    def deliver(self, message: Relayed) -> None:
        if message.id is not None:
            self.asked.add(message.id)
            self._unanswered.add(message.id)
        elif message.method == CANCELLED:
            self._unanswered.discard(message.params.get("requestId"))
        self._client.deliver(message)

    async def room(self) -> None:
        await self._client.room()
