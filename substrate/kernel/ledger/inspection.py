"""Verifies a store, with all that it keeps beside the signed bytes. A broker may be writing to it meanwhile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.ledger.kept import CONTENT, PRUNED, RECORDS, differing, load_call
from substrate.kernel.ledger.queries import ENTRY_COLUMNS, Stored, read_page, stored_entry
from substrate.kernel.ledger.records import NOTE, RECEIPT, Record
from substrate.kernel.ledger.sealer import stored_lineage
from substrate.kernel.ledger.verifier import Reading, Report, Verifier, broken
from substrate.model.lineage import Lineage
from substrate.store import Reader
from substrate_identity import PublicKey

# One statement, so that all four are of the same moment.
_EXTENT = """
SELECT (SELECT COALESCE(MAX(size), 0) FROM ledger_seals),
       (SELECT COUNT(*) FROM ledger WHERE position IS NOT NULL),
       (SELECT COALESCE(MIN(arrival), 0) FROM ledger WHERE position IS NULL),
       (SELECT COALESCE(MAX(arrival), -1) FROM ledger WHERE position IS NULL)
"""
_TAIL = f"""
SELECT arrival, {ENTRY_COLUMNS} FROM ledger
WHERE arrival BETWEEN $1 AND $2 AND (position IS NULL OR position >= $3) ORDER BY arrival LIMIT 512
"""
_LATER_NOTES = "SELECT payload, signature FROM ledger WHERE (position IS NULL OR position >= $1) AND kind = 'note'"
_UNRECEIPTED = """
SELECT id FROM calls WHERE ended_ms IS NOT NULL AND NOT EXISTS (SELECT 1 FROM ledger WHERE ledger.id = calls.id)
ORDER BY id LIMIT 1
"""


async def lineage_in(store: Reader, did: str) -> Lineage:
    with _whatever_is_in_it(lambda: 0):
        return await stored_lineage(store, did)


async def verify_store(store: Reader, verifier: Verifier) -> Report:
    with _whatever_is_in_it(lambda: verifier.position):
        return await _verify(store, verifier)


@contextmanager
def _whatever_is_in_it(reached: Callable[[], int]) -> Iterator[None]:
    """Whoever can edit rows can also drop a table or put text where a number belongs."""
    try:
        yield
    except SubstrateError:
        raise
    except Exception as error:
        finding = f"The store cannot be read as a ledger from entry {reached()} on ({error})"
        raise broken(finding, position=reached()) from None


async def _verify(store: Reader, verifier: Verifier) -> Report:
    ((size, placed, first_unsealed, last_unsealed),) = await store.fetch(_EXTENT)
    calls = _Calls(store)
    cursor: int | None = 0
    while cursor is not None:
        page = await read_page(store, cursor, size)
        for stored in page.rows:
            verifier.read(Reading(stored.record, await calls.fault(stored), nodes=stored.nodes))
        cursor = page.next
    while rows := await store.fetch(_TAIL, first_unsealed, last_unsealed, size):
        for stored in (stored_entry(row[1:]) for row in rows):
            verifier.read_unsealed(stored.record, await calls.fault(stored))
        first_unsealed = rows[-1][0] + 1
    report = verifier.finish()
    if placed != report.size:
        raise broken(f"Entry {report.size} has no seal: the seal was removed, or the entry added", position=report.size)
    if row := await store.fetch_one(_UNRECEIPTED):
        raise broken(f"The call {row[0]} has ended, but its entry was removed", id=str(row[0]))
    if not (report.size or report.unsealed):
        raise broken("Entry 0 and all after it were removed: a broker notes its config as it starts", position=0)
    await calls.account_for_the_missing(size, verifier.lineage.key_at(None))
    return report


class _Calls:
    """Holds each entry's call to it, one at a time, as a body can be large."""

    def __init__(self, store: Reader) -> None:
        self._store = store
        self._pruned_through = {CONTENT: "", RECORDS: ""}
        self._newest_without: dict[str, JsonObject] = {}

    async def fault(self, stored: Stored) -> str | None:
        if column := differing(stored.copies, stored.record.claims):
            return f"its column {column!r} is not what was signed"
        if part := await self._altered_part(stored.record):
            return f"the call's stored {part} is not what was signed for"
        return None

    async def account_for_the_missing(self, size: int, broker: PublicKey) -> None:
        """Whatever is gone must have been pruned. A broker that runs may have done that since the reading began."""
        for row in await self._store.fetch(_LATER_NOTES, size):
            if (note := Record.stored(NOTE, *row)).is_signed_by(broker):
                self._take_note(note.claims)
        for what, claims in self._newest_without.items():
            if claims["time"] > self._pruned_through[what]:
                part = "content" if what == CONTENT else "record"
                finding = f"The {part} of the call {claims['id']} was removed, and no pruning has reached its time"
                raise broken(finding, id=claims["id"])

    async def _altered_part(self, record: Record) -> str | None:
        claims = record.claims
        if record.kind == RECEIPT:
            call = await load_call(self._store, claims.get("id"))
            if call is None or call.pruned:
                what = RECORDS if call is None else CONTENT
                self._newest_without[what] = max(self._newest_without.get(what, claims), claims, key=_time_of)
            return call.altered_part(claims) if call else None
        self._take_note(claims)
        if claims.get("event") == "late_answer" and "result_hash" in claims:
            call = await load_call(self._store, claims.get("call"))
            return "late answer" if call and not call.holds_late_answer(claims) else None
        return None

    def _take_note(self, claims: JsonObject) -> None:
        if claims.get("event") == PRUNED and (what := claims.get("what")) in (CONTENT, RECORDS):
            self._pruned_through[what] = max(self._pruned_through[what], str(claims.get("through")))


def _time_of(claims: JsonObject) -> str:
    return str(claims.get("time"))
