"""The ledger's built-in tools. None is recorded, so reading the ledger does not grow it."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.feature import Feature, Gauge, Host
from substrate.kernel.ledger import merkle
from substrate.kernel.ledger.queries import (
    Filter,
    Page,
    count_unsealed,
    entry_by_id,
    read_page,
    seal_across,
    sealed_from,
    sealed_size,
    search,
)
from substrate.kernel.ledger.records import RECEIPT, TYPES, Opening, Record, to_base64
from substrate.kernel.ledger.sealer import SEALED
from substrate.kernel.ledger.tree import span_hashes, tree_at
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model.call import State
from substrate.store import Reader
from substrate_identity import Signed

_PAGE_BYTES = 512 * 1024
_FOLLOWED_AT_ONCE = 500

_Count = Annotated[int, Field(ge=0, lt=2**53)]
_Text = Annotated[str, Field(min_length=1, max_length=256, pattern=r"^[^\x00]*$")]


class LogPage(BaseModel):
    entries: list[JsonObject]
    next: int | None


class ExportPage(BaseModel):
    lines: list[str]
    size: int
    unsealed: int
    next: int | None


class Head(BaseModel):
    size: int
    root: str
    checkpoint: str


class Inclusion(Head):
    id: str
    position: int
    entry: JsonObject
    proof: list[str]


class Consistency(Head):
    old_size: int
    proof: list[str]


class Handovers(BaseModel):
    handovers: list[JsonObject]


_OnlyAgent = Annotated[_Text | None, Field(description="Only this agent's.")]
_OnlyTools = Annotated[_Text | None, Field(description="Only these tools, as a glob.")]
_OnlyState = Annotated[State | None, Field(description="Only calls that ended so.")]
_Since = Annotated[AwareDatetime | None, Field(description="Nothing earlier than this.")]
_Notes = Annotated[bool, Field(description="Also the broker's own notes.")]
_EntryId = Annotated[_Text, Field(description="The id of a call or a note.")]
_OnlyId = Annotated[_Text | None, Field(description="Only this call.")]
_Until = Annotated[AwareDatetime | None, Field(description="Nothing later than this.")]
_Limit = Annotated[int, Field(ge=1, le=500, description="The most to list.")]
_OldestFirst = Annotated[bool, Field(description="List the oldest first instead.")]
_CallId = Annotated[_Text, Field(description="The call's id.")]


class Audit(Feature):
    """The tools that read the ledger and prove what is in it."""

    tables = "substrate.ledger"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._store, self._key = host.store, host.key
        self._lineage, self._sealer = host.ledger.lineage, host.ledger.sealer

    async def gauges(self, db: Reader) -> list[Gauge]:
        return [
            Gauge("ledger_unsealed_entries", "Entries of the ledger that no seal covers yet", await count_unsealed(db))
        ]

    async def sweep(self) -> None:
        """Another node may have ended before it had sealed its entries."""
        self._sealer.wake()

    @builtin("admin.audit_log", Kind.QUERY)
    async def log(
        self,
        *,
        id: _OnlyId = None,
        agent: _OnlyAgent = None,
        tool: _Text | None = None,
        state: _OnlyState = None,
        since: _Since = None,
        until: _Until = None,
        notes: bool = False,
        limit: _Limit = 50,
        oldest_first: _OldestFirst = False,
        cursor: _Count | None = None,
    ) -> LogPage:
        """List ended calls, newest first, and with `notes` the broker's other events. `tool` is a glob.

        A page may be short or empty. Ask again with its `next` as `cursor` until that is null.
        """
        wanted = Filter(id, agent, tool, state and state.value, _as_stored(since), _as_stored(until), notes)
        found = await search(self._store, wanted, cursor=cursor, limit=limit, oldest_first=oldest_first)
        return LogPage(entries=[entry.readable() for entry in found.entries], next=found.next)

    @builtin("admin.audit_follow", Kind.QUERY)
    async def follow(
        self,
        *,
        cursor: _Count | None = None,
        agent: _OnlyAgent = None,
        tool: _OnlyTools = None,
        state: _OnlyState = None,
        since: _Since = None,
        notes: _Notes = False,
        wait: Annotated[float, Field(ge=0, le=50)] = 0,
    ) -> LogPage:
        """List the entries from position `cursor` on, each exactly once. Ask again with `next` as `cursor`.

        With no cursor, `next` is the ledger's end. At the end, the answer is empty, and comes when there is more
        or after `wait` seconds.
        """
        with self._store.signals.watch(SEALED, timeout=wait) as sealed:
            size = await sealed_size(self._store)
            if cursor is None:
                return LogPage(entries=[], next=size)
            if cursor == _within(cursor, size):
                # What it waited for is left to the next request, which the gate checks against the rights of that time.
                await sealed.again()
                return LogPage(entries=[], next=cursor)
        wanted = Filter(agent=agent, tool=tool, state=state and state.value, since=_as_stored(since), notes=notes)
        found = await sealed_from(self._store, wanted, position=cursor, size=size, limit=_FOLLOWED_AT_ONCE)
        return LogPage(entries=[entry.readable() for entry in found.entries], next=found.next)

    @builtin("admin.audit_export", Kind.QUERY)
    async def export(self, *, cursor: _Count = 0, size: _Count | None = None) -> ExportPage:
        """Export the ledger from position `cursor` as JSON Lines, a page at a time.

        Leave `size` out at first. Then give the page's `size`, and its `next` as `cursor`, until that is null.
        """
        opening: list[Record] = []
        if size is None:
            head = await self._sealer.checkpoint()
            size = _within(cursor, head.size)
            opening.append(Opening(await tree_at(self._store, cursor), size, head.root).sign(self._key, self._lineage))
            opening.extend(filter(None, [await seal_across(self._store, cursor)]))
        lines, following = _bounded_lines(await read_page(self._store, cursor, size))
        unsealed = await count_unsealed(self._store)
        lines = [record.to_line() for record in opening] + lines
        return ExportPage(lines=lines, size=size, unsealed=unsealed, next=following)

    @builtin("admin.audit_checkpoint", Kind.QUERY)
    async def checkpoint(self) -> Head:
        """Get a signed checkpoint of the ledger as it is now. Kept elsewhere, it exposes any later rewriting."""
        head = await self._sealer.checkpoint()
        return Head(size=head.size, root=to_base64(head.root), checkpoint=head.sign(self._key))

    @builtin("admin.audit_inclusion", Kind.QUERY)
    async def inclusion(self, *, id: _EntryId) -> Inclusion:
        """Get the proof that a call's receipt, or a note, is in the ledger."""
        return await self._prove(id, owner=None)

    @builtin("substrate.call_proof", Kind.QUERY, personal=True)
    async def call_proof(self, call: BuiltinCall, *, id: _CallId) -> Inclusion:
        """Get the proof that the receipt of one of your own calls is in the broker's ledger."""
        return await self._prove(id, owner=call.agent)

    @builtin("substrate.handovers", Kind.QUERY, personal=True, behind_peers=True)
    async def handovers(self) -> Handovers:
        """Get the signed hand-overs between the keys that this broker has had, with which old receipts verify."""
        return Handovers(handovers=self._lineage.to_json())

    @builtin("admin.audit_consistency", Kind.QUERY)
    async def consistency(self, *, old_size: Annotated[int, Field(ge=1)]) -> Consistency:
        """Get the proof that the ledger has only grown since it had `old_size` entries."""
        head = await self.checkpoint()
        spans = merkle.consistency_spans(old_size, _within(old_size, head.size))
        return Consistency(**dict(head), old_size=old_size, proof=await self._proof(spans))

    async def _prove(self, entry_id: str, owner: str | None) -> Inclusion:
        await self._entry(entry_id, owner)  # Before sealing, so that nobody can force seals with made-up ids.
        head = await self.checkpoint()
        entry = await self._entry(entry_id, owner)
        if entry.position is None or not 0 <= entry.position < head.size:
            raise SubstrateError(
                Reason.STORE_UNAVAILABLE, f"The broker cannot seal {entry_id} now, and its log says why. Try later."
            )
        return Inclusion(
            **dict(head),
            id=entry_id,
            position=entry.position,
            entry=Signed(entry.payload, entry.signature).to_json(TYPES.get(entry.kind, "")),
            proof=await self._proof(merkle.inclusion_spans(entry.position, head.size)),
        )

    async def _entry(self, entry_id: str, owner: str | None) -> Record:
        entry = await entry_by_id(self._store, entry_id)
        if entry and (owner is None or (entry.kind, entry.claims.get("agent")) == (RECEIPT, owner)):
            return entry
        what = "call of yours" if owner else "entry"
        raise SubstrateError(
            Reason.NOT_FOUND, f"The ledger has no {what} with the id {entry_id}. A call is entered when it ends."
        )

    async def _proof(self, spans: list[merkle.Span]) -> list[str]:
        return [to_base64(node) for node in await span_hashes(self._store, spans)]


def _within(position: int, size: int) -> int:
    """Returns `size`."""
    if position > size:
        raise SubstrateError(
            Reason.BAD_ARGUMENTS,
            f"The ledger has {size} entries, not {position}. If it once had that many, it has been cut short: "
            "run `substrate audit verify` with a saved checkpoint.",
        )
    return size


def _bounded_lines(page: Page) -> tuple[list[str], int | None]:
    """The lines that fit, and where to go on. A page never ends between a seal and its first entry."""
    lines: list[str] = []
    used, place = 0, None
    for stored in page.rows:
        if used >= _PAGE_BYTES and stored.place != place:
            return lines, stored.place
        lines.append(stored.record.to_line())
        used, place = used + len(lines[-1]), stored.place
    return lines, page.next


def _as_stored(time: datetime | None) -> str | None:
    if time is None:
        return None
    try:
        return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except OverflowError:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The time {time} is out of range. Give a nearer one.") from None
