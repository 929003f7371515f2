"""We ask a peer something. Its answer comes on the return route, or by a POST of its own to any node."""

import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakSet

import anyio
from anyio import TaskHandle

from substrate.base import strictjson
from substrate.base.background import spawn
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.remote_cancels import RemoteCancels
from substrate.model.call import State
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.inbound import Inbound, compose
from substrate_adapters.didcomm.parties import BROKER
from substrate_adapters.didcomm.problems import REPORT, Problem, is_warning
from substrate_adapters.didcomm.tools import messages
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

# A row goes with its request. This is for those that a crash leaves behind.
_ABANDONED_MS = 30 * 86400 * 1000
# An answer may hold its result twice, and each layer of an envelope is base64 of the last.
_GROWTH = 4
_SMALLEST_LIMIT = 8 * 2**20
# A peer's clock may be behind ours, and it takes a message for a minute after its `expires_time`.
_SKEW_SECONDS = 360
_UNFINISHED = tuple(state.value for state in State if not state.final)

_ANSWER = "UPDATE didcomm_requests SET answer = $3 WHERE thread = $1 AND peer = $2 AND answer IS NULL"
_KEPT = "SELECT answer FROM didcomm_requests WHERE thread = $1"


class Requests(Component):
    """Owns `didcomm_requests`, where an answer that a peer posts waits for whichever node asked, and the cancels."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self.cancels = RemoteCancels(self._store, self._host.queue, "didcomm-cancels", self._send_cancel)
        self._ending = WeakSet[TaskHandle[None]]()

    async def compose(self, peer: str, type: str, body: JsonObject, **fields: Any) -> Message:
        ours, theirs = await self._peers.known_as(peer), self._roster.named(peer).did
        return compose(type, body, ours, theirs, headers={"return_route": "all"}, **fields)

    async def send(self, request: Message, timeout: float | None = None) -> Message | None:
        """Returns the answer if it came on the return route. Raises `Undelivered`."""
        limit, to = max(_GROWTH * self._host.config().settings.caps.result, _SMALLEST_LIMIT), request.to[0]
        sealed, once = await self._transport.seal(request), request.is_a(messages.CALL)
        returned = await self._transport.deliver(sealed, to, limit=limit, timeout=timeout, once=once)
        if not returned.lstrip().startswith(b"{"):  # some servers say "Accepted"
            return None
        try:
            opened = await self._transport.open(returned)
        except EnvelopeError as error:
            raise Undelivered(f"Its answer does not open. {error}", certain=False, status=200) from None
        if self._peers.as_enrolled(opened.sender) != to:
            why = "Its answer does not prove who sent it. It must use authcrypt."
            raise Undelivered(why, certain=False, status=200)
        answer = opened.message
        return answer if _thread_answered(answer) == request.thread and not is_warning(answer) else None

    @asynccontextmanager
    async def expecting(self, peer: str, request: Message) -> AsyncIterator[None]:
        """Meanwhile, an answer that the peer posts is kept for `posted`."""
        try:
            await self._store.write(lambda tx: self._expect(tx, peer, request))
            yield
        finally:
            self._afterwards(self._forget(request.thread))

    async def begin_call(self, call_id: str, peer: str, call: Message) -> None:
        """Like `expecting`, up to `end_call`. If a crash comes first, the peer is sent a cancel."""

        async def write(tx: Transaction) -> None:
            await self._expect(tx, peer, call)
            await self.cancels.note(tx, call_id, _work(peer, call))

        await self._store.write(write)

    def end_call(self, call_id: str, peer: str, call: Message, *, cancel: bool) -> None:
        work = _work(peer, call)
        if cancel:
            self._afterwards(self.cancels.cancel(call_id, work))
        self._afterwards(self._forget(call.thread, None if cancel else (call_id, work)))

    async def posted(self, request: Message) -> Message:
        """Waits for as long as its caller lets it."""
        with self._store.signals.watch(_topic(request.thread)) as watch:
            while not (answer := await self.kept(request)):
                await watch.again()
            return answer

    async def kept(self, request: Message) -> Message | None:
        """The answer, if the peer has posted it."""
        row = await despite_outages(lambda: self._store.fetch_one(_KEPT, request.thread))
        return Message.from_json(strictjson.load(row[0])) if row and row[0] else None

    async def take(self, inbound: Inbound) -> None:
        """An answer that nobody waits for is dropped, and so is word that a call is still going on."""
        if inbound.message.body.get("state") not in _UNFINISHED:
            await self._keep(inbound)

    async def take_report(self, inbound: Inbound) -> bool:
        """Whether the message is a problem report about one of our requests, and so its answer."""
        may_be_ours = inbound.address.agent == BROKER and inbound.message.is_a(REPORT)
        return may_be_ours and not is_warning(inbound.message) and await self._keep(inbound)

    async def close(self) -> None:
        """Calls that the stop has cut off are still being cancelled at their peers."""
        with anyio.move_on_after(1):
            for task in list(self._ending):
                await task.wait()

    def _afterwards(self, work: Awaitable[None]) -> None:
        """For what must be done although the request was cancelled."""
        self._ending.add(spawn(self._host.tasks, work))

    async def _keep(self, inbound: Inbound) -> bool:
        thread, answer = _thread_answered(inbound.message) or "", inbound.message.to_bytes().decode()

        async def write(tx: Transaction) -> bool:
            if awaited := bool(await tx.execute(_ANSWER, thread, inbound.caller.name, answer)):
                tx.signal(_topic(thread))
            return awaited

        return await self._store.write(write)

    async def _expect(self, tx: Transaction, peer: str, request: Message) -> None:
        row = request.thread, peer, self._store.now_ms() + _ABANDONED_MS
        await tx.execute("INSERT INTO didcomm_requests VALUES ($1, $2, NULL, $3)", *row)

    async def _forget(self, thread: str, note: tuple[str, JsonObject] | None = None) -> None:
        async def write(tx: Transaction) -> None:
            await tx.execute("DELETE FROM didcomm_requests WHERE thread = $1", thread)
            if note:
                await self.cancels.settle(tx, *note)

        with suppress(SubstrateError):
            await self._store.write(write)

    async def _send_cancel(self, work: JsonObject) -> bool:
        """A peer that we have revoked may still hold a call of ours, so it is told too."""
        peer = work["peer"]
        try:
            answer = await self.send(await self.compose(peer, messages.CANCEL, {"parsed": False}, thid=work["thread"]))
        except Undelivered as fault:
            # A status alone settles nothing: a proxy says 404 or 403 as readily as 503 while its server is away.
            parted = self._roster.named(peer).state != "active"
            return fault.reason in (Reason.UNAUTHENTICATED, Reason.REVOKED) or (parted and fault.status == 200)
        if answer is None:  # a broker always answers, so that was a proxy
            return not await self._peers.is_broker(peer)
        if (problem := Problem.reported(answer)) is None:
            return True
        # A cancel may overtake its call, so while that could still arrive, "no such call" is not the last word.
        overtook = problem.code.endswith(".not-found") and time.time() < work["expires"] + _SKEW_SECONDS
        return problem.turned_down and not overtook


def _work(peer: str, call: Message) -> JsonObject:
    return {"peer": peer, "thread": call.thread, "expires": call.expires_time}


def _thread_answered(answer: Message) -> str | None:
    return (answer.pthid or answer.thid) if answer.is_a(REPORT) else answer.thid


def _topic(thread: str) -> str:
    return f"didcomm-request:{thread}"
