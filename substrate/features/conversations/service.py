"""Conversations in the store. Each event is ruled on under the conversation's lock, which gives them one order."""

import typing
from collections.abc import Sequence
from dataclasses import replace

from pydantic import Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Document
from substrate.config.types import Name, Section, Setting, Size
from substrate.features.conversations import referee, rows, transcript
from substrate.features.conversations.checker import parse_protocol
from substrate.features.conversations.position import Elapsed, Event, Judged, Opened, Outcome, Position
from substrate.features.conversations.protocol import Protocol
from substrate.features.conversations.referee import Ruling
from substrate.features.conversations.rows import Conversation
from substrate.features.documents.store import DocumentStore
from substrate.kernel.feature import Host
from substrate.kernel.scheduler.feature import Scheduler
from substrate.model.call import Call
from substrate.model.envelope import Draft
from substrate.store import Reader, Transaction
from substrate.store.cluster.queue import Item

_DEADLINES = "conversation-deadlines"
_OWNER = "conversation"

Proof = JsonObject | None
"""The `call` by which an agent caused an event, and the `receipt` of any that the event cites."""


class ConversationSettings(Section):
    agent_keys = ("referee",)

    referee: Name = "referee"
    """The agent as which judges are called and people are asked. Its rights must cover the judges' tools."""
    body: Size = Field(256 * 2**10, gt=0, le=2**24)
    """The largest move or verdict, and the largest goal with its input."""
    open: int = Field(1000, gt=0, strict=True)
    """How many unfinished conversations one agent may have opened."""


CONVERSATIONS = Setting(
    "conversations",
    ConversationSettings,
    ConversationSettings(),
    "The referee, and the limits of conversations.",
    shared=True,
)


def topic_of(id: str) -> str:
    """Is signalled when a turn begins, and at the end."""
    return f"conversation:{id}"


def turns_of(agent: str) -> str:
    return f"turns:{agent}"


async def lock_conversation(tx: Transaction, id: str) -> Conversation | None:
    await tx.lock(topic_of(id))
    return await rows.load(tx, id)


class EndListener(typing.Protocol):
    async def conversation_ended(self, tx: Transaction, id: str, outcome: Outcome) -> None:
        """Is called in the transaction that ends the conversation."""


class ConversationService:
    """Puts each event to the referee and stores the ruling, with the deadline and the judge's call that follow."""

    def __init__(self, host: Host, scheduler: Scheduler, listeners: Sequence[EndListener]) -> None:
        self.host = host
        self.store = host.store
        self.protocols = DocumentStore("protocol", host.replicas, parse_protocol)
        self._scheduler = scheduler
        self._listeners = listeners
        self.call_listeners = {_OWNER: self._judged}

    async def run(self) -> None:
        await self.host.queue.serve(_DEADLINES, self._elapse)

    async def find(self, db: Reader, id: str, viewer: str | None) -> tuple[Conversation, Protocol]:
        """`viewer` is None for an operator."""
        conversation = await rows.load(db, id)
        if conversation is None or not (viewer is None or conversation.admits(viewer)):
            advice = f"You are in no conversation {id[:64]!r}. List yours to see their ids."
            raise SubstrateError(Reason.NOT_FOUND, advice)
        return conversation, await self.protocols.version(db, conversation.version)

    async def lock(self, tx: Transaction, id: str, viewer: str | None) -> tuple[Conversation, Protocol]:
        await tx.lock(topic_of(id))
        return await self.find(tx, id, viewer)

    async def open(
        self, tx: Transaction, id: str, document: Document, event: Opened, proof: JsonObject
    ) -> Conversation:
        protocol = self.protocols.parsed(document)
        ruling = referee.begin(protocol, event)
        await self.protocols.keep(tx, document)
        new = Conversation(id, document.name, document.version, ruling.position, 0, "", event.at_ms)
        await rows.insert(tx, new)
        return await self._record(tx, new, protocol, event, ruling, proof)

    async def apply(
        self, tx: Transaction, old: Conversation, protocol: Protocol, event: Event, proof: Proof = None
    ) -> Conversation:
        return await self._record(tx, old, protocol, event, referee.step(protocol, old.position, event), proof)

    async def _record(
        self, tx: Transaction, old: Conversation, protocol: Protocol, event: Event, ruling: Ruling, proof: Proof
    ) -> Conversation:
        before, after = old.position if old.entries else None, ruling.position
        turn, seq = before.turn if before else 0, old.entries + 1
        entry = transcript.entry_of(seq, turn, event, ruling, proof)
        now = replace(old, position=after, entries=seq, head=transcript.chain(old.head, transcript.hash_of(entry)))
        await rows.append(tx, now, turn, ruling, event, entry)
        awaited, was_awaited = after.awaited(protocol), before.awaited(protocol) if before else []
        await rows.set_awaited(tx, now.id, sorted({*was_awaited} - {*awaited}), None)
        if before and (after.turn != turn or after.outcome):
            await self._close_turn(tx, now.id, before)
        if after.outcome:
            await self._end(tx, now, after.outcome)
        elif after.turn != turn:
            await self._open_turn(tx, now.id, after, awaited)
        return now

    async def _close_turn(self, tx: Transaction, id: str, position: Position) -> None:
        await self.host.queue.drop(tx, _DEADLINES, id)
        if position.question:
            await self._scheduler.withdraw(tx, f"{_OWNER}/{id}/{position.turn}")
        tx.signal(topic_of(id))

    async def _open_turn(self, tx: Transaction, id: str, position: Position, awaited: list[str]) -> None:
        assert position.due_ms is not None
        await self.host.queue.put(tx, _DEADLINES, {"turn": position.turn}, call_id=id, due_ms=position.due_ms)
        await rows.set_awaited(tx, id, awaited, position.due_ms)
        for agent in awaited:
            tx.signal(turns_of(agent))
        if question := position.question:
            config = self.host.config()
            timeout_ms = min(position.due_ms - position.entered_ms, round(config.settings.timeouts.longest_call * 1000))
            draft = Draft(question["tool"], strictjson.dump(question["arguments"]), timeout_ms=timeout_ms)
            await self._scheduler.order(tx, f"{_OWNER}/{id}/{position.turn}", config[CONVERSATIONS].referee, draft)

    async def _end(self, tx: Transaction, ended: Conversation, outcome: Outcome) -> None:
        facts = {"conversation": ended.id, "protocol": ended.protocol, "version": ended.version, "head": ended.head}
        how = {name: value for name, value in outcome.items() if name in ("end", "cause", "awaited")}
        await self.host.ledger.add_note(tx, "conversation_ended", facts | how)
        for listener in self._listeners:
            await listener.conversation_ended(tx, ended.id, outcome)

    async def _elapse(self, timer: Item) -> None:
        async def write(tx: Transaction) -> None:
            conversation, protocol = await self.lock(tx, str(timer.call_id), None)
            position = conversation.position
            if position.turn == timer.data["turn"] and position.due_ms is not None:
                # Nodes agree on the time only nearly, and the one that took this item has said that it is due.
                await self.apply(tx, conversation, protocol, Elapsed(at_ms=max(self.store.now_ms(), position.due_ms)))

        await self.store.write(write)

    async def _judged(self, tx: Transaction, key: str, call: Call) -> None:
        _, id, turn = key.split("/")
        conversation = await lock_conversation(tx, id)
        if conversation is None or conversation.position.turn != int(turn) or conversation.position.outcome:
            return
        fault, verdict = call.error.reason if call.error else None, None if call.error else call.value
        if len(strictjson.dump(verdict)) > self.host.config()[CONVERSATIONS].body:
            fault, verdict = Reason.TOO_LARGE, None
        event = Judged(at_ms=self.store.now_ms(), call=call.id, verdict=verdict, fault=fault)
        await self.apply(tx, conversation, await self.protocols.version(tx, conversation.version), event)
