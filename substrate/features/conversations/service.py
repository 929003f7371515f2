"""Conversations in the store. Each event is ruled on under the conversation's lock, which gives them one order."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Document
from substrate.config.model import Config
from substrate.features.conversations import referee, rows, transcript
from substrate.features.conversations.position import Elapsed, Event, Judged, Opened, Position
from substrate.features.conversations.protocol import Protocol
from substrate.features.conversations.referee import Ruling
from substrate.features.conversations.rows import Conversation
from substrate.features.conversations.settings import CONVERSATIONS
from substrate.features.documents.store import Shelf
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.ledger.ledger import Ledger
from substrate.model.call import Call
from substrate.model.envelope import Draft
from substrate.store import Reader, Store, Transaction
from substrate.store.cluster.queue import Item, Queue

_DEADLINES = "conversation-deadlines"
_OWNER = "conversation"


def topic_of(id: str) -> str:
    """Is signalled when a turn begins, and at the end."""
    return f"conversation:{id}"


def turns_of(agent: str) -> str:
    return f"turns:{agent}"


def no_such_conversation(id: str) -> SubstrateError:
    return SubstrateError(Reason.NOT_FOUND, f"You are in no conversation {id[:64]!r}. List yours to see their ids.")


class Hall:
    def __init__(
        self,
        config: Callable[[], Config],
        store: Store,
        queue: Queue,
        ledger: Ledger,
        shelf: Shelf[Protocol],
        commissions: Commissions,
    ) -> None:
        self.store = store
        self.on_end: list[Callable[[Transaction, Conversation], Awaitable[None]]] = []
        self._config = config
        self._queue = queue
        self._ledger = ledger
        self._shelf = shelf
        self._commissions = commissions
        commissions.listeners[_OWNER] = self._judged

    async def run(self) -> None:
        await self._queue.serve(_DEADLINES, self._elapse)

    async def find(self, db: Reader, id: str, viewer: str | None) -> tuple[Conversation, Protocol]:
        """`viewer` is None for an operator."""
        conversation = await rows.load(db, id)
        if conversation is None or not (viewer is None or conversation.admits(viewer)):
            raise no_such_conversation(id)
        return conversation, await self._shelf.version(db, conversation.version)

    async def lock(self, tx: Transaction, id: str, viewer: str | None) -> tuple[Conversation, Protocol]:
        await tx.lock(topic_of(id))
        return await self.find(tx, id, viewer)

    async def open(
        self, tx: Transaction, id: str, document: Document, event: Opened, proof: JsonObject
    ) -> Conversation:
        protocol = self._shelf.parsed(document)
        ruling = referee.begin(protocol, event)
        await self._shelf.keep(tx, document)
        new = Conversation(id, document.name, document.version, ruling.position, 0, "", event.at_ms)
        await rows.insert(tx, new)
        return await self._record(tx, new, None, protocol, event, ruling, proof)

    async def apply(
        self,
        tx: Transaction,
        conversation: Conversation,
        protocol: Protocol,
        event: Event,
        proof: JsonObject | None = None,
    ) -> Conversation:
        """`proof` has the `call` by which an agent caused the event, and the `receipt` of any that it cites."""
        ruling = referee.step(protocol, conversation.position, event)
        return await self._record(tx, conversation, conversation.position, protocol, event, ruling, proof)

    async def _record(
        self,
        tx: Transaction,
        conversation: Conversation,
        before: Position | None,
        protocol: Protocol,
        event: Event,
        ruling: Ruling,
        proof: JsonObject | None,
    ) -> Conversation:
        after, turn, seq = ruling.position, before.turn if before else 0, conversation.entries + 1
        entry = transcript.entry_of(seq, turn, event, ruling, proof)
        now = replace(
            conversation,
            position=after,
            entries=seq,
            head=transcript.chain(conversation.head, transcript.hash_of(entry)),
        )
        by = getattr(event, "by", "")
        await rows.append(tx, now, turn, ruling, by, entry, event.at_ms)
        awaited, was_awaited = after.awaited(protocol), before.awaited(protocol) if before else []
        await rows.set_awaited(tx, now.id, sorted({*was_awaited} - {*awaited}), None)
        if before and (after.turn != turn or after.outcome):
            await self._close_turn(tx, now.id, before)
        if after.outcome:
            await self._note_end(tx, now)
            for listener in self.on_end:
                await listener(tx, now)
        elif after.turn != turn:
            await self._open_turn(tx, now.id, after, awaited)
        return now

    async def _close_turn(self, tx: Transaction, id: str, position: Position) -> None:
        await self._queue.drop(tx, _DEADLINES, id)
        if position.question:
            await self._commissions.withdraw(tx, f"{_OWNER}/{id}/{position.turn}")
        tx.signal(topic_of(id))

    async def _open_turn(self, tx: Transaction, id: str, position: Position, awaited: list[str]) -> None:
        assert position.due_ms is not None
        await self._queue.put(tx, _DEADLINES, {"turn": position.turn}, call_id=id, due_ms=position.due_ms)
        await rows.set_awaited(tx, id, awaited, position.due_ms)
        for agent in awaited:
            tx.signal(turns_of(agent))
        if question := position.question:
            config = self._config()
            timeout_ms = min(position.due_ms - position.entered_ms, round(config.settings.timeouts.longest_call * 1000))
            draft = Draft(question["tool"], strictjson.dump(question["arguments"]), timeout_ms=timeout_ms)
            await self._commissions.order(tx, f"{_OWNER}/{id}/{position.turn}", config[CONVERSATIONS].referee, draft)

    async def _note_end(self, tx: Transaction, ended: Conversation) -> None:
        assert ended.position.outcome
        outcome = {name: value for name, value in ended.position.outcome.items() if name in ("end", "cause", "awaited")}
        facts = {"conversation": ended.id, "protocol": ended.protocol, "version": ended.version, "head": ended.head}
        await self._ledger.add_note(tx, "conversation_ended", facts | outcome)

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
        await tx.lock(topic_of(id))
        conversation = await rows.load(tx, id)
        if conversation is None or conversation.position.turn != int(turn) or conversation.position.outcome:
            return
        fault, verdict = call.error.reason if call.error else None, None if call.error else call.value
        if len(strictjson.dump(verdict)) > self._config()[CONVERSATIONS].body:
            fault, verdict = Reason.TOO_LARGE, None
        event = Judged(at_ms=self.store.now_ms(), call=call.id, verdict=verdict, fault=fault)
        await self.apply(tx, conversation, await self._shelf.version(tx, conversation.version), event)
