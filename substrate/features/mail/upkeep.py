"""Tools for seeing how full mailboxes are, and for dealing with dead letters: an agent's own, or anyone's."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.features.mail import letters
from substrate.features.mail.boxes import Depth, Fate, dead
from substrate.features.mail.letters import Letter
from substrate.features.mail.receive import LONGEST_NOTE, MOST_AT_ONCE
from substrate.features.mail.subscriptions import MailTools
from substrate.kernel.calls import lookup
from substrate.kernel.calls.lookup import SentCall
from substrate.kernel.providers.builtin import CURSOR, BuiltinCall, Kind, builtin
from substrate.model import mailboxes as names
from substrate.store import Reader, Transaction
from substrate.store.cluster.queue import Item

_Only = Annotated[str | None, Field(max_length=256, description="Only this mailbox or subscription.")]
_Ids = Annotated[
    list[Annotated[str, Field(max_length=64)]],
    Field(min_length=1, max_length=MOST_AT_ONCE, description="The `id` of each dead letter."),
]
_Most = Annotated[int, Field(ge=1, le=MOST_AT_ONCE)]
_Cursor = Annotated[Annotated[int, Field(ge=0, lt=2**63)] | None, CURSOR]
# A control character takes six bytes as data and seven as text.
_NOTE_WEIGHT = 13 * LONGEST_NOTE


class Mailbox(BaseModel):
    mailbox: str
    topic: str | None
    group: str | None
    members: list[str]
    messages: int = Field(description="Not yet acknowledged: waiting, delayed or being worked on.")
    dead: int
    bytes: int


class Mailboxes(BaseModel):
    mailboxes: list[Mailbox]


class DeadLetter(Letter):
    reason: Fate
    note: str | None
    attempts: int
    died: str


class DeadLetters(TypedDict):
    letters: list[DeadLetter]
    next: int | None


class Handled(BaseModel):
    count: int


_Limit = Annotated[_Most, Field(description="The most to list.")]


class UpkeepTools(MailTools):
    @builtin("substrate.mailbox_list", Kind.QUERY, personal=True)
    async def list_own(self, call: BuiltinCall) -> Mailboxes:
        """List your mailbox and your subscriptions, with how many messages and dead letters each holds."""
        return self._listing(
            await self._boxes.depths(self._store, [call.agent, *self._subscriptions.table.of(call.agent)])
        )

    @builtin("admin.mailbox_list", Kind.QUERY)
    async def list_all(self) -> Mailboxes:
        """List every subscription, and every mailbox that has had mail, with how much each holds."""
        return self._listing(await self._boxes.depths(self._store))

    @builtin("substrate.dead_list", Kind.QUERY, personal=True)
    async def dead_own(
        self, call: BuiltinCall, mailbox: _Only = None, limit: _Limit = 20, cursor: _Cursor = None
    ) -> DeadLetters:
        """List your dead letters: messages for you that expired, were rejected, or were never acknowledged."""
        return await self._page(self._subscriptions.readable(call.caller, mailbox), limit, cursor or 0)

    @builtin("admin.dead_list", Kind.QUERY, object="mailbox")
    async def dead_any(self, mailbox: _Only = None, limit: _Limit = 20, cursor: _Cursor = None) -> DeadLetters:
        """List the dead letters of one mailbox or of all, with their bodies and why each died."""
        return await self._page(await self._anyones(self._store, mailbox), limit, cursor or 0)

    @builtin("substrate.dead_requeue", Kind.CHANGE, personal=True)
    async def requeue_own(self, call: BuiltinCall, ids: _Ids, mailbox: _Only = None) -> Handled:
        """Have dead letters of yours delivered again, with all their attempts and no expiry."""
        return await self._requeue(call.tx, self._subscriptions.readable(call.caller, mailbox), ids)

    @builtin("admin.dead_requeue", Kind.CHANGE, object="mailbox")
    async def requeue_any(self, call: BuiltinCall, ids: _Ids, mailbox: _Only = None) -> Handled:
        """Have anyone's dead letters delivered again, with all their attempts and no expiry."""
        return await self._requeue(call.tx, await self._anyones(call.tx, mailbox), ids)

    @builtin("substrate.dead_discard", Kind.CHANGE, personal=True)
    async def discard_own(self, call: BuiltinCall, ids: _Ids, mailbox: _Only = None) -> Handled:
        """Throw away dead letters of yours for good. Until then they take up room in their mailbox."""
        return await self._discard(call.tx, self._subscriptions.readable(call.caller, mailbox), ids)

    @builtin("admin.dead_discard", Kind.CHANGE, object="mailbox")
    async def discard_any(self, call: BuiltinCall, ids: _Ids, mailbox: _Only = None) -> Handled:
        """Throw away anyone's dead letters for good."""
        return await self._discard(call.tx, await self._anyones(call.tx, mailbox), ids)

    def _listing(self, depths: Mapping[str, Depth]) -> Mailboxes:
        return Mailboxes(mailboxes=[self._mailbox(name, depth) for name, depth in depths.items()])

    def _mailbox(self, name: str, depth: Depth) -> Mailbox:
        pattern = names.pattern_of(name)
        return Mailbox(
            mailbox=name,
            topic=pattern or None,
            group=names.group_of(name),
            members=self._subscriptions.table.members.get(name, []) if pattern else [name],
            messages=depth.messages - depth.dead,
            dead=depth.dead,
            bytes=depth.bytes,
        )

    async def _anyones(self, db: Reader, only: str | None) -> list[str]:
        if only is None:
            return [name for name, depth in (await self._boxes.depths(db)).items() if depth.dead]
        self._subscriptions.check_exists(only, self._subscriptions.table)
        return [only]

    async def _page(self, mailboxes: Sequence[str], most: int, after: int) -> DeadLetters:
        queue, largest = self._queue, self._largest_result
        found = [item for name in mailboxes for item in await queue.waiting(self._store, dead(name), after, most + 1)]
        page = letters.batch(sorted(found, key=lambda item: item.id)[:most], largest, _NOTE_WEIGHT)
        stored = await lookup.sent(self._store, [item.call_id for item in page])
        return DeadLetters(
            letters=[_dead_letter(item, stored.get(item.call_id), largest) for item in page],
            next=page[-1].id if len(page) < len(found) else None,
        )

    async def _requeue(self, tx: Transaction, mailboxes: Sequence[str], ids: list[str]) -> Handled:
        for item in (items := await self._find(tx, mailboxes, ids)):
            await self._boxes.revive(tx, item)
        return Handled(count=len(items))

    async def _discard(self, tx: Transaction, mailboxes: Sequence[str], ids: list[str]) -> Handled:
        await self._boxes.remove(tx, items := await self._find(tx, mailboxes, ids))
        return Handled(count=len(items))

    async def _find(self, tx: Transaction, mailboxes: Sequence[str], ids: list[str]) -> list[Item]:
        items = [item for name in sorted(mailboxes) for item in await self._queue.idle(tx, dead(name), ids)]
        if missing := sorted(set(ids) - {item.call_id for item in items}):
            message = f"There is no dead letter {missing[0]!r} here, so nothing was changed. List them for their ids."
            raise SubstrateError(Reason.NOT_FOUND, message)
        return items


def _dead_letter(item: Item, stored: SentCall | None, largest_result: int) -> Any:
    envelope = stored.envelope if stored and letters.fits(item.data["weight"] + _NOTE_WEIGHT, largest_result) else None
    fate = {name: item.data[name] for name in ("reason", "note", "attempts")} | {"died": rfc3339(item.data["died_ms"])}
    return letters.describe(item, stored) | (letters.opened(envelope) if envelope else {}) | fate
