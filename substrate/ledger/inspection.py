"""Verifies a store, with all that it keeps beside the signed bytes. A broker may be writing to it meanwhile."""

from hashlib import sha256

from substrate.envelope import SALT_BYTES, salted_hash
from substrate.errors import SubstrateError
from substrate.ledger.pages import ENTRY_COLUMNS, Stored, read_page, stored_entry
from substrate.ledger.records import RECEIPT, Record, as_bytes
from substrate.ledger.verifier import Reading, Report, Verifier, broken
from substrate.store import Reader, Row
from substrate.strictjson import JsonObject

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
_CALL = "SELECT agent, tool, state, salt, header, body, result FROM calls WHERE id = $1"
_LATE_ANSWER = "SELECT salt, late_result FROM calls WHERE id = $1 AND late_result IS NOT NULL"
_UNRECEIPTED = """
SELECT id FROM calls WHERE ended_ms IS NOT NULL AND NOT EXISTS (SELECT 1 FROM ledger WHERE ledger.id = calls.id)
ORDER BY id LIMIT 1
"""


async def verify_store(store: Reader, verifier: Verifier) -> Report:
    try:
        return await _verify(store, verifier)
    except SubstrateError:
        raise
    except Exception as error:
        # Whoever can edit rows can also drop a table or put text where a number belongs.
        raise broken(
            f"The store cannot be read as a ledger from entry {verifier.position} on ({error})",
            position=verifier.position,
        ) from None


async def _verify(store: Reader, verifier: Verifier) -> Report:
    ((size, placed, first_unsealed, last_unsealed),) = await store.fetch(_EXTENT)
    cursor: int | None = 0
    while cursor is not None:
        page = await read_page(store, cursor, size)
        for stored in page.rows:
            verifier.read(Reading(stored.record, await _fault(store, stored), nodes=stored.nodes))
        cursor = page.next
    while rows := await store.fetch(_TAIL, first_unsealed, last_unsealed, size):
        for stored in (stored_entry(row[1:]) for row in rows):
            verifier.read_unsealed(stored.record, await _fault(store, stored))
        first_unsealed = rows[-1][0] + 1
    report = verifier.finish()
    if placed != report.size:
        raise broken(f"Entry {report.size} has no seal: the seal was removed, or the entry added", position=report.size)
    if row := await store.fetch_one(_UNRECEIPTED):
        raise broken(f"The call {row[0]} has ended, but its entry was removed", id=str(row[0]))
    if not (report.size or report.unsealed):
        raise broken("Entry 0 and all after it were removed: a broker notes its config as it starts", position=0)
    return report


async def _fault(store: Reader, stored: Stored) -> str | None:
    if column := _differing(stored.copies, stored.record.claims):
        return f"its column {column!r} is not what was signed"
    if part := await _altered_in_call(store, stored.record):
        return f"the call's stored {part} is not what was signed for"
    return None


async def _altered_in_call(store: Reader, record: Record) -> str | None:
    """Calls are read one at a time, as a body can be large. One that was pruned has no row."""
    claims = record.claims
    if record.kind == RECEIPT and (call := await store.fetch_one(_CALL, claims["id"])):
        return _altered_part(call, claims)
    if claims.get("event") == "late_answer" and (late := await store.fetch_one(_LATE_ANSWER, claims.get("call"))):
        return None if _is_bound(as_bytes(late[0]), as_bytes(late[1]), claims.get("result_hash")) else "late answer"
    return None


def _altered_part(call: Row, claims: JsonObject) -> str | None:
    """What is NULL was never kept or has been pruned, and is no fault."""
    agent, tool, state, salt, header, body, result = call
    if column := _differing({"agent": agent, "tool": tool, "state": state}, claims):
        return column
    if header is not None and sha256(as_bytes(header)).hexdigest() != claims.get("request_hash"):
        return "header"
    for part, content in (("body", body), ("result", result)):
        if content is not None and not _is_bound(as_bytes(salt), as_bytes(content), claims.get(f"{part}_hash")):
            return part
    return None


def _is_bound(salt: bytes, content: bytes, signed_hash: object) -> bool:
    # With a salt of any other length, bytes could be moved between salt and content under one hash.
    return len(salt) == SALT_BYTES and salted_hash(salt, content) == signed_hash


def _differing(copies: JsonObject, claims: JsonObject) -> str | None:
    return next((name for name, copy in copies.items() if copy != claims.get(name)), None)
