"""A peer lists and calls our tools. A result that has no return route waits in the queue until its call has ended."""

from __future__ import annotations

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.calls.following import Follow
from substrate.kernel.calls.gateway import Gateway
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Draft
from substrate.model.pending import despite_outages
from substrate.model.principal import CALLER, name_behind
from substrate.model.provider import RENEWED_TIMEOUT
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import DOOR, Handler, Inbound, compose, id_digest, key_of
from substrate_adapters.didcomm.problems import REPORT, Problem
from substrate_adapters.didcomm.settings import PROVIDE
from substrate_adapters.didcomm.tools import messages
from substrate_adapters.didcomm.tools.messages import GetBody
from substrate_adapters.didcomm.transport import Component, Outbox, Transport, Undelivered

log = logging.getLogger("substrate.didcomm")


# After an event, so that a burst of them, or a result that follows at once, goes in the same answer.
_LINGER_SECONDS = 0.02

_QUEUE = "didcomm-results"
_WATCH = messages.GetBody(wait=5, round=2**31 - 1)
_AT_ONCE = 1000
_MOST_ATTEMPTS, _RETRY_SECONDS = 10_000, 10

_NOTE = "INSERT INTO didcomm_calls VALUES ($1, $2, $3, $4) ON CONFLICT (peer, thread) DO UPDATE SET call_id = $3"
_FIND = "SELECT call_id FROM didcomm_calls WHERE peer = $1 AND thread = $2"


async def progress_of(gateway: Gateway, caller: Caller, call_id: str, asked: GetBody) -> tuple[Call, list[Event]]:
    """Waits up to `asked.wait` for the call's end, for new questions or, if the peer wants those, for an event."""
    events: dict[int, Event] = {}

    def keep(event: Event) -> None:
        events[event.seq] = event

    def keep_and_hurry(event: Event) -> None:
        if not (events or timeout.expired()):
            timeout.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        keep(event)

    async def watch(*, wait: bool) -> Call:
        listener = None if asked.after is None else keep_and_hurry if wait else keep
        follow = Follow(wait, listener, max(events, default=asked.after or 0), known_round=asked.round)
        return await gateway.watch(caller, call_id, follow)

    with suppress(TimeoutError):
        async with asyncio.timeout(asked.wait) as timeout:
            return await despite_outages(lambda: watch(wait=True)), list(events.values())
    call = await watch(wait=False)
    if call.state.final and asked.after is not None:  # it may have ended after its events were read
        call = await watch(wait=False)
    return call, list(events.values())


@dataclass(frozen=True, slots=True)
class OwedResult:
    """A result that a peer is to be sent, as it waits in the queue."""

    call_id: str
    peer: str
    ours: str
    theirs: str
    thread: str
    parsed: bool
    letter: str | None = None
    """The id of a message that became mail, and is held. Only a refusal is owed for it, as a problem report."""

    @classmethod
    def to(cls, inbound: Inbound, call_id: str, *, parsed: bool) -> OwedResult:
        return cls(call_id, inbound.caller.name, inbound.address.did, inbound.sender, inbound.message.thread, parsed)


class Results(Component):
    """Makes the body of a `result`, and sends those that are owed once their calls have ended."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._handovers: list[JsonObject] | None = None

    async def body(self, caller: Caller, call: Call, *, parsed: bool) -> JsonObject:
        if self._handovers is None:  # the key changes only while the broker is stopped
            asked = await self._host.gateway.call_within(caller, Draft("substrate.handovers"))
            self._handovers = None if asked.error else asked.value["handovers"]
        return messages.result_body(call, self._handovers or [], parsed=parsed)

    async def owe(self, tx: Transaction, owed: OwedResult) -> None:
        await self._host.queue.put(tx, _QUEUE, asdict(owed))

    async def report_if_refused(self, inbound: Inbound, call_id: str) -> None:
        owed = replace(OwedResult.to(inbound, call_id, parsed=False), letter=inbound.message.id)
        await self._store.write(lambda tx: self.owe(tx, owed))

    async def run(self) -> None:
        await self._host.queue.serve(_QUEUE, self._settle, at_once=_AT_ONCE)

    async def _settle(self, item: Item) -> float | None:
        owed = OwedResult(**item.data)
        try:
            await self._send_when_ended(owed)
        except (SubstrateError, Undelivered) as fault:
            passing = fault.retryable if isinstance(fault, SubstrateError) else not fault.lasting
            if passing and item.attempts < _MOST_ATTEMPTS:
                return _RETRY_SECONDS
            log.warning("The result of the call %s is not sent to the peer %s. %s", owed.call_id, owed.peer, fault)
        return None

    async def _send_when_ended(self, owed: OwedResult) -> None:
        gateway, outbox = self._host.gateway, Outbox(self._transport)
        caller = await gateway.recognise(self._roster.named(owed.peer).did, DOOR)
        while not (call := (await progress_of(gateway, caller, owed.call_id, _WATCH))[0]).state.final:
            pass  # each round checks the peer's right anew
        if owed.letter is None:
            body = await self.body(caller, call, parsed=owed.parsed)
            await outbox.put(owed.peer, compose(messages.RESULT, body, owed.ours, owed.theirs, thid=owed.thread))
        elif call.error:
            about = {"pthid": owed.thread, "headers": {"ack": [owed.letter]}}
            await outbox.put(owed.peer, compose(REPORT, Problem.of(call.error).body(), owed.ours, owed.theirs, **about))


class ToolHandler(Component):
    """Answers a peer's `list`, `call`, `get`, `answer` and `cancel`, and notes which call each thread began."""

    def __init__(self, transport: Transport, results: Results) -> None:
        super().__init__(transport)
        self._results = results
        self.handlers: dict[str, Handler] = {
            "list": self._list,
            "call": self._call,
            "get": self._get,
            "answer": self._answer,
            "cancel": self._cancel,
        }

    async def _list(self, inbound: Inbound) -> Message:
        """Never its own tools, or two brokers would each list the other's listing, without end."""
        own = f"{inbound.caller.name}."
        tools = await self._host.gateway.tools(inbound.caller)
        listed = [tool for tool in tools if tool["name"] != PROVIDE and not tool["name"].startswith(own)]
        return inbound.reply(messages.TOOLS, {"tools": listed})

    async def _call(self, inbound: Inbound) -> Message | None:
        asked = inbound.body(messages.CallBody)
        try:  # before the tool runs, as nobody could be told what came of it
            if not (inbound.returns or await self._transport.has_endpoint(inbound.sender)):
                raise Undelivered("Your DID names no HTTP endpoint.", lasting=True)
        except Undelivered as fault:
            what = "Nothing was called, as the result could not be sent to you."
            raise fault.as_problem(what, "Set `return_route`.") from None
        self._check_not_forgotten(inbound.message)
        caller = _principal(inbound, asked.meta)
        meta = messages.portable(asked.meta, followed=inbound.returns and asked.after is not None)
        draft = Draft(
            asked.tool,
            strictjson.dump(_arguments(asked, caller)),
            _stated_key(asked, caller) or inbound.idempotency_key,
            None if asked.renews else asked.timeout_ms,
            detach=True,
            traceparent=asked.traceparent,
            meta=meta | ({RENEWED_TIMEOUT: asked.timeout_ms} if asked.renews and asked.timeout_ms else {}),
            grants=asked.grants,
        )
        call = await self._host.gateway.call(caller, draft, Follow(wait=False, on_id=inbound.made.append))
        owed = (
            OwedResult.to(inbound, call.id, parsed=asked.parsed) if not (inbound.returns or call.state.final) else None
        )

        async def write(tx: Transaction) -> None:
            if call.state is State.REFUSED and await call_lookup.key_is_taken(tx, caller.name, inbound.idempotency_key):
                return  # an earlier copy of this message made a call, and the thread is that one's
            await tx.execute(_NOTE, *_thread_of(inbound), call.id, self._store.now_ms())
            if owed:
                await self._results.owe(tx, owed)

        if call.id:
            await despite_outages(lambda: self._store.write(write))
        if owed:
            return None
        events: list[Event] = []
        if call.id and call.state not in (State.REFUSED, State.HELD):
            with suppress(SubstrateError):  # it stands as it did for all that we know, and the peer will ask again
                call, events = await progress_of(self._host.gateway, inbound.caller, call.id, asked)
        return await self._reply(inbound, call, asked, events)

    async def _get(self, inbound: Inbound) -> Message:
        return await self._progress(inbound, await self._begun(inbound), inbound.body(messages.GetBody))

    async def _answer(self, inbound: Inbound) -> Message:
        """An answer may come twice, or after the tool has stopped waiting. Then it is only a `get`."""
        asked, call_id = inbound.body(messages.AnswerBody), await self._begun(inbound)
        answer = {"id": call_id, "round": asked.round, "responses": asked.responses, "error": asked.error}
        draft = Draft("substrate.call_answer", strictjson.dump(answer), f"didcomm-answer:{call_id}:{asked.round}")
        error = (await self._host.gateway.call(_principal(inbound, asked.meta), draft, Follow(wait=False))).error
        if error and error.reason not in (Reason.CONFLICT, Reason.IDEMPOTENCY_CONFLICT):
            raise error
        return await self._progress(inbound, call_id, asked)

    async def _progress(self, inbound: Inbound, call_id: str, asked: messages.GetBody) -> Message:
        asked = asked if inbound.returns else asked.model_copy(update={"wait": 0})
        call, events = await progress_of(self._host.gateway, inbound.caller, call_id, asked)
        return await self._reply(inbound, call, asked, events)

    async def _cancel(self, inbound: Inbound) -> Message:
        asked = inbound.body(messages.GetBody)
        return await self._reply(
            inbound, await self._host.gateway.cancel(inbound.caller, await self._begun(inbound)), asked
        )

    async def _reply(
        self, inbound: Inbound, call: Call, asked: messages.GetBody, events: Sequence[Event] = ()
    ) -> Message:
        body = await self._results.body(inbound.caller, call, parsed=asked.parsed)
        if asked.after is not None:
            body = messages.with_events(body, call, events, asked.after)
        return inbound.reply(messages.RESULT, body)

    async def _begun(self, inbound: Inbound) -> str:
        if row := await self._store.fetch_one(_FIND, *_thread_of(inbound)):
            return str(row[0])
        # A crash can come between a call's record and the note of its thread.
        if call_id := await call_lookup.id_for_key(self._store, inbound.caller.name, key_of(inbound.message.thread)):
            return call_id
        raise SubstrateError(Reason.NOT_FOUND, "No call began this thread. Set `thid` to the id of your `call`.")

    def _check_not_forgotten(self, call: Message) -> None:
        """A backup knows nothing of the calls that came after it, so one that is sent again could run twice."""
        if call.created_time is not None and 1000 * (call.created_time + 1) <= self._roster.restored_ms:
            advice = "This broker was restored from a backup after this message was made, and may have acted on it."
            raise Problem("e.m.me.restored", advice, 409)


def _principal(inbound: Inbound, meta: JsonObject) -> Caller:
    return replace(inbound.caller, behind=name_behind(meta.get(CALLER)))


def _arguments(asked: messages.CallBody, caller: Caller) -> JsonObject:
    """Mail that is sent by a call says whose it is, so that the reply finds that agent."""
    speaks = asked.tool == "substrate.send" and caller.behind
    return {"speaker": caller.behind} | asked.arguments if speaks else asked.arguments


def _stated_key(asked: messages.CallBody, caller: Caller) -> str | None:
    """Two agents behind one peer may well choose the same key."""
    if not (asked.idempotency_key and caller.behind):
        return asked.idempotency_key
    return f"didcomm-for:{hashlib.sha256(strictjson.canonical([caller.behind, asked.idempotency_key])).hexdigest()}"


def _thread_of(inbound: Inbound) -> tuple[str, str]:
    return inbound.caller.name, id_digest(inbound.message.thread)
