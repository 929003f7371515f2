"""A legacy client's session at the HTTP door, and its stream."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from substrate.adapter import SubstrateError
from substrate.base.backoff import Backoff
from substrate.base.tasks import Tasks
from substrate.doors.relay.messages import Relayed
from substrate_adapters.mcp.bridge.link import CANCELLED, Link, Listener, SessionGone, Unsent, read

_LONGEST_PAUSE = 1.0
_STREAM_PATIENCE = 5.0
_CANCEL_PAUSES = (0.1, 0.5, 2.0)


class Legacy:
    """It outlasts a broken network. Once the door has forgotten it, `on_gone` is called and it is of no more use."""

    def __init__(self, link: Link, client: Listener, on_gone: Callable[[], None]) -> None:
        self._link = link
        self._client = client
        self._on_gone = on_gone
        self._keeper = Tasks()
        self._turn = asyncio.Lock()
        """Held by a message that those behind it depend on, since HTTP keeps no order."""
        self._headers: dict[str, str] = {}
        self._stream_tried = asyncio.Event()
        self._sent: set[Relayed] = set()
        self._unanswered: set[str | int | None] = set()

    async def request(self, message: Relayed) -> Relayed:
        return await self._link.patiently(lambda: self._attempt(message))

    async def tell(self, message: Relayed) -> None:
        """A notification or an answer is tried once."""
        self._unanswered.discard(message.id)
        async with self._turn:
            await self._tell(message)

    async def cancel(self, request: Relayed, work: asyncio.Task[None], notice: Relayed) -> None:
        """The notice may overtake its request, so it is repeated until the door ends the response."""
        for pause in _CANCEL_PAUSES:
            if request in self._sent:
                await self._tell(notice)
                await asyncio.wait([work], timeout=pause)
        work.cancel()

    async def close(self) -> None:
        await self._keeper.close()
        headers, self._headers = self._headers, {}
        if headers:
            with suppress(SubstrateError):
                async with self._link.request("DELETE", headers):
                    pass

    async def _attempt(self, message: Relayed) -> Relayed:
        async with self._turn:
            if message.method == "initialize":
                return await self._begin(message)
            if message.method == "logging/setLevel":
                return await self._post(message)
        if self._headers:
            with suppress(TimeoutError):  # or a change that this request causes could go unheard
                async with asyncio.timeout(_STREAM_PATIENCE):  # `wait_for` can swallow a cancellation
                    await self._stream_tried.wait()
        return await self._post(message)

    async def _begin(self, initialize: Relayed) -> Relayed:
        await self.close()
        answer = await self._link.post(initialize, {}, self._client)
        if (result := answer.required().result) and answer.session_id:
            version = str(result.get("protocolVersion"))
            self._headers = {"mcp-session-id": answer.session_id, "mcp-protocol-version": version}
            self._stream_tried.clear()
            self._keeper.spawn(self._keep_stream())
        return answer.required()

    async def _post(self, request: Relayed) -> Relayed:
        """The questions that came with a response which broke off are withdrawn."""
        asking = _Asking(self._client, self._unanswered)
        if self._headers:
            self._sent.add(request)
        try:
            return (await self._link.post(request, self._headers, asking)).required()
        finally:
            self._sent.discard(request)
            for question in asking.asked & self._unanswered:
                asking.say(Relayed.of(method=CANCELLED, params={"requestId": question}))

    async def _tell(self, message: Relayed) -> None:
        with suppress(SubstrateError):
            await self._link.post(message, self._headers, self._client)

    async def _keep_stream(self) -> None:
        backoff, loop = Backoff(), asyncio.get_running_loop()
        while True:
            began, absent = loop.time(), False
            try:
                async with self._link.request("GET", self._headers) as http:
                    self._stream_tried.set()
                    await read(http, self._client)
            except SessionGone:
                self._on_gone()
                return
            except SubstrateError as error:
                absent = isinstance(error, Unsent)
            finally:
                self._stream_tried.set()
            pause = backoff.after_lasting(loop.time() - began)
            await asyncio.sleep(min(pause, _LONGEST_PAUSE) if absent else pause)


class _Asking(Listener):
    """Notes which questions one response puts to the client."""

    def __init__(self, client: Listener, unanswered: set[str | int | None]) -> None:
        self.asked: set[str | int | None] = set()
        self._client = client
        self._unanswered = unanswered

    def say(self, message: Relayed) -> None:
        if message.id is not None:
            self.asked.add(message.id)
            self._unanswered.add(message.id)
        elif message.method == CANCELLED:
            self._unanswered.discard(message.params.get("requestId"))
        self._client.say(message)

    async def room(self) -> None:
        await self._client.room()
