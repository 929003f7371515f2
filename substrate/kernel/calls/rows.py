"""The calls' SQL."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.resumption import Resumed, Resumption
from substrate.kernel.calls.states import NOWHERE, STORED, Move
from substrate.kernel.record import CallRecord
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Envelope
from substrate.model.questions import Questions
from substrate.store import Reader, Row, Transaction
from substrate.store.cluster.membership import IS_GONE

_INSERT = """
INSERT INTO calls (id, agent, tool, state, node, idempotency_key, fingerprint, started_ms, claims, salt,
                   header, signature, body, root)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) ON CONFLICT DO NOTHING
"""
_FINISH = """
UPDATE calls SET state = $2, ended_ms = $3, result = $4, error = $5, claims = NULL, resumption = NULL
WHERE id = $1 AND node = $6 AND ended_ms IS NULL
"""
_TOPIC = "call:"
_RECORD = "claims, salt"


@dataclass(frozen=True, slots=True)
class Earlier:
    id: str
    tool: str
    ended_ms: int | None
    body: bytes
    same_envelope: bool


@dataclass(frozen=True, slots=True)
class Kept:
    """What is stored of a call beside its outcome."""

    header: bytes | None = None
    signature: bytes | None = None
    body: bytes | None = None
    late_result: bytes | None = None


async def insert(tx: Transaction, requests: Sequence[Request], node: str) -> list[bool]:
    """False for each whose key or envelope is taken."""
    state = str((Move.HOLD if node == NOWHERE else Move.ADMIT).target)
    values = []
    for request in requests:
        record, envelope, key = request.record, request.envelope, request.header.idempotency_key
        fingerprint = request.fingerprint if request.route.repeatable else None
        call = record.id, record.agent, record.tool, state, node, key, fingerprint, record.started_ms
        sent = record.salt, envelope.header, envelope.signature, envelope.body
        values.append((*call, strictjson.dump(record.to_claims()), *sent, record.root))
    return await tx.execute_each(_INSERT, values)


async def insert_unadmitted(tx: Transaction, record: CallRecord, node: str, envelope: Envelope | None) -> bool:
    """A row for a refusal to be written to. It has no fingerprint, takes no key, and keeps no body."""
    call = record.id, record.agent, record.tool, str(State.RUNNING), node, None, None, record.started_ms
    sent = (envelope.header, envelope.signature) if envelope else (None, None)
    claims = strictjson.dump(record.to_claims())
    return bool(await tx.execute(_INSERT, *call, claims, record.salt, *sent, None, record.root))


async def was_kept(tx: Transaction, record: CallRecord) -> bool:
    """Whether the call's record committed. A read would miss a commit that is under way, but an insert waits for it."""
    if absent := await insert_unadmitted(tx, record, NOWHERE, None):
        await tx.execute("DELETE FROM calls WHERE id = $1", record.id)
    return not absent


async def finish(tx: Transaction, endings: Sequence[tuple[Call, str, int]]) -> list[bool]:
    """Each is a call, its node and the time. False for one that has an outcome, or is no longer that node's."""
    values, topics = [], []
    for call, node, ended_ms in endings:
        error = strictjson.dump(call.error.to_json()) if call.error else None
        values.append((call.id, str(call.state), ended_ms, call.result_bytes, error, node))
        topics.append(_TOPIC + call.id)
    written = await tx.execute_each(_FINISH, values)
    tx.signal(*topics)
    for call, _, _ in compress(endings, written):
        if call.state is State.REFUSED:
            await free_key(tx, call.id)
    return written


async def lock(tx: Transaction, call_id: str) -> None:
    """Taken by whatever gives a call to another node, and by a cancel while it looks for the call's node."""
    await tx.lock(f"approval:{call_id}")


async def release(tx: Transaction, record: CallRecord, node: str) -> bool:
    """Give a held call to a node. False if it is no longer held."""
    sql = f"UPDATE calls SET {Move.RELEASE.sets}, node = $1, claims = $2 WHERE id = $3 AND {Move.RELEASE.allowed}"
    tx.signal(topic_of(record.id))
    return bool(await tx.execute(sql, node, strictjson.dump(record.to_claims()), record.id))


async def hold_again(tx: Transaction, call_id: str, node: str) -> bool:
    """Take back a call that was released to a node and has not started. False if it is no longer that node's."""
    back = Move.HOLD_AGAIN
    sql = f"UPDATE calls SET {back.sets}, node = $1 WHERE id = $2 AND node = $3 AND {back.allowed}"
    tx.signal(topic_of(call_id))
    return bool(await tx.execute(sql, NOWHERE, call_id, node))


async def keep_resumption(
    tx: Transaction, call_id: str, node: str, resumption: Resumption | None, record: CallRecord
) -> None:
    """What the call has cost so far is left out, since whoever closes it after a crash cannot know the rest."""
    await tx.execute(
        "UPDATE calls SET resumption = $1, claims = $2 WHERE id = $3 AND node = $4 AND ended_ms IS NULL",
        resumption and resumption.to_bytes(),
        strictjson.dump(replace(record, cost=None).to_claims()),
        call_id,
        node,
    )


async def move(tx: Transaction, call_id: str, old: str, new: str) -> bool:
    """Give a resumable call to another node. False if it is not resumable, has ended, or is no longer the old one's."""
    sql = "UPDATE calls SET node = $1 WHERE id = $2 AND node = $3 AND resumption IS NOT NULL"
    return bool(await tx.execute(sql, new, call_id, old))


async def resumed(db: Reader, call_id: str, node: str) -> Resumed | None:
    """None unless it is that node's to resume."""
    sql = "SELECT resumption, state FROM calls WHERE id = $1 AND node = $2 AND resumption IS NOT NULL"
    if (row := await db.fetch_one(sql, call_id, node)) is None:
        return None
    ((events,),) = await db.fetch("SELECT COALESCE(MAX(seq), 0) FROM call_events WHERE call_id = $1", call_id)
    questions = await _last_questions(db, call_id)
    return Resumed(Resumption.from_bytes(row[0]), events, questions, row[1] == State.INPUT_REQUIRED)


async def open_round(tx: Transaction, call_id: str, round: int) -> None:
    await tx.execute(
        f"UPDATE calls SET {Move.ASK.sets}, round = $1 WHERE id = $2 AND {Move.ASK.allowed}", round, call_id
    )
    tx.signal(topic_of(call_id))


async def close_round(tx: Transaction, call_id: str, round: int) -> str | None:
    """Returns the call's node, or None if that round is not the open one."""
    sql = f"UPDATE calls SET {Move.ANSWER.sets} WHERE id = $1 AND round = $2 AND {Move.ANSWER.allowed} RETURNING node"
    row = await tx.fetch_one(sql, call_id, round)
    return row[0] if row else None


async def free_key(tx: Transaction, call_id: str) -> None:
    await tx.execute("UPDATE calls SET idempotency_key = NULL WHERE id = $1", call_id)


async def earlier(db: Reader, agent: str, key: str | None, fingerprint: str) -> Earlier | None:
    row = await db.fetch_one(
        """SELECT id, tool, ended_ms, body, TRUE FROM calls WHERE fingerprint = $1
           UNION ALL
           SELECT id, tool, ended_ms, body, FALSE FROM calls WHERE agent = $2 AND idempotency_key = $3
           LIMIT 1""",
        fingerprint,
        agent,
        key,
    )
    return Earlier(*row) if row else None


async def load(db: Reader, call_id: str) -> Call | None:
    """The call without its receipt, which the ledger has."""
    row = await db.fetch_one("SELECT agent, tool, state, result, error, salt FROM calls WHERE id = $1", call_id)
    if row is None:
        return None
    agent, tool, state, result, error, salt = row
    cause = SubstrateError.from_json(strictjson.load(error)) if error else None
    questions = await _last_questions(db, call_id) if state == State.INPUT_REQUIRED else None
    return Call(call_id, agent, tool, State(state), result, cause, salt=salt, questions=questions)


async def outline(db: Reader, call_id: str) -> Call | None:
    """Only whose it is, of which tool, and in what state. Its result may be long."""
    row = await db.fetch_one("SELECT agent, tool, state FROM calls WHERE id = $1", call_id)
    return Call(call_id, row[0], row[1], State(row[2])) if row else None


async def _last_questions(db: Reader, call_id: str) -> Questions | None:
    sql = "SELECT data FROM call_events WHERE call_id = $1 AND kind = 'input_required' ORDER BY seq DESC LIMIT 1"
    row = await db.fetch_one(sql, call_id)
    return Questions(**strictjson.load(row[0])) if row else None


async def load_kept(db: Reader, call_id: str) -> Kept:
    row = await db.fetch_one("SELECT header, signature, body, late_result FROM calls WHERE id = $1", call_id)
    return Kept(*row or ())


async def orphans(db: Reader, most: int, *, resumable: bool) -> list[tuple[str, CallRecord]]:
    """Unfinished calls of nodes that have ended, each with its node: those that can be resumed, or the others."""
    # A node's id is hexadecimal. As a range, this keeps the index from leading through the runs that are waiting.
    held = f"node > '{NOWHERE}' AND node < '{STORED}' AND resumption IS {'NOT ' if resumable else ''}NULL"
    sql = f"SELECT node, {_RECORD} FROM calls WHERE ended_ms IS NULL AND {held} AND node {IS_GONE} LIMIT $1"
    return [(row[0], _record(row[1:])) for row in await db.fetch(sql, most)]


async def unfinished(db: Reader, call_id: str) -> tuple[CallRecord, Envelope] | None:
    sql = f"SELECT header, signature, body, {_RECORD} FROM calls WHERE id = $1 AND ended_ms IS NULL"
    row = await db.fetch_one(sql, call_id)
    return (record := _record(row[3:]), Envelope(row[0], row[1], row[2], record.salt)) if row else None


async def record_of(db: Reader, call_id: str) -> tuple[CallRecord, bool] | None:
    """Of an unfinished call, with whether it is held."""
    row = await db.fetch_one(f"SELECT {_RECORD}, state FROM calls WHERE id = $1 AND ended_ms IS NULL", call_id)
    return (_record(row), row[2] == State.HELD) if row else None


async def served_by(db: Reader, provider: str, most: int) -> list[CallRecord]:
    """The calls that a provider is working on."""
    provided = f"node > '{NOWHERE}' AND tool > $1 AND tool < $2"
    sql = f"SELECT {_RECORD} FROM calls WHERE ended_ms IS NULL AND {provided} LIMIT $3"
    return [_record(row) for row in await db.fetch(sql, f"{provider}.", f"{provider}/", most)]


async def keep_record(tx: Transaction, record: CallRecord) -> bool:
    """Store the record of an unfinished call anew. False if it has ended."""
    sql = "UPDATE calls SET claims = $2 WHERE id = $1 AND ended_ms IS NULL"
    return bool(await tx.execute(sql, record.id, strictjson.dump(record.to_claims())))


async def running(db: Reader, agent: str | None, behind: str | None = None) -> list[Row]:
    """Id, agent, tool, state, start and door of each unfinished call. `behind` names one of a peer's agents."""
    columns = "id, agent, tool, state, started_ms, claims"
    found = await db.fetch(f"SELECT {columns} FROM calls WHERE ended_ms IS NULL AND agent = COALESCE($1, agent)", agent)
    calls = ((row[:-1], strictjson.load(row[-1])) for row in found)
    return sorted((*row, claims["door"]) for row, claims in calls if behind in (None, claims.get("behind")))


async def node_of(db: Reader, call_id: str) -> str | None:
    """None once it has ended."""
    row = await db.fetch_one("SELECT node FROM calls WHERE id = $1 AND ended_ms IS NULL", call_id)
    return row[0] if row else None


def topic_of(call_id: str) -> str:
    """The signal that a call has moved on."""
    return _TOPIC + call_id


def _record(row: Row) -> CallRecord:
    return CallRecord.from_claims(strictjson.load(row[0]), row[1])


async def add_events(tx: Transaction, call_id: str, events: Sequence[tuple[Event, bytes]]) -> None:
    await tx.execute_many(
        "INSERT INTO call_events VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        [(call_id, event.seq, event.kind, data) for event, data in events],
    )
    tx.signal(topic_of(call_id))


async def events(db: Reader, call_id: str, after: int) -> list[Event]:
    return [
        Event(seq, kind, strictjson.load(data))
        for seq, kind, data in await db.fetch(
            "SELECT seq, kind, data FROM call_events WHERE call_id = $1 AND seq > $2 ORDER BY seq", call_id, after
        )
    ]


async def count_events(db: Reader, call_id: str) -> int:
    return int((await db.fetch("SELECT COUNT(*) FROM call_events WHERE call_id = $1", call_id))[0][0])


async def keep_late_answer(tx: Transaction, call_id: str, result: bytes | None) -> bool:
    """False if the call has one already."""
    return bool(
        await tx.execute("UPDATE calls SET late_result = $1 WHERE id = $2 AND late_result IS NULL", result, call_id)
    )


async def rename_broker(tx: Transaction, did: str) -> None:
    """The receipts of unfinished calls are still to be signed, and a receipt names the key that signs it."""
    for call_id, claims in await tx.fetch("SELECT id, claims FROM calls WHERE ended_ms IS NULL"):
        renamed = strictjson.dump(strictjson.load(claims) | {"broker": did})
        await tx.execute("UPDATE calls SET claims = $1 WHERE id = $2", renamed, call_id)
