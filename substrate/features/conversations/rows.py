"""The SQL of conversations, and of the calls that their moves cite as evidence."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.features.conversations.position import Event, Evidence, Position
from substrate.features.conversations.referee import Ruling
from substrate.kernel.calls import lookup
from substrate.kernel.retention.schedule import BATCH
from substrate.store import Reader, Row, Transaction

_COLUMNS = "id, protocol, version, position, entries, head, opened_ms"
# $2 is the viewer between commas, or empty for an operator, and $3 the turn whose sealed moves are still sealed.
_VISIBLE = """($2 = '' OR (
    (audience IS NULL OR replace(audience, $2, '') <> audience)
    AND (sealed_for IS NULL OR sealed_for = $2 OR turn <> $3)
))"""
_HISTORY = f"""
SELECT entry FROM conversation_entries WHERE conversation = $1 AND turn >= $4 AND {_VISIBLE}
ORDER BY turn DESC, seq DESC LIMIT $5
"""
_TO_ANSWER = f"""
SELECT COUNT(*) FROM conversation_entries WHERE conversation = $1 AND {_VISIBLE} AND turn >= (
    SELECT COALESCE(MAX(turn), 0) FROM conversation_entries WHERE conversation = $1 AND turn < $3 AND {_VISIBLE}
)
"""
_PAGE = f"""
SELECT entry, CASE WHEN {_VISIBLE} THEN 1 ELSE 0 END FROM conversation_entries
WHERE conversation = $1 AND seq > $4 AND seq <= $5 ORDER BY seq
"""
_SEATED = f"""
SELECT {_COLUMNS} FROM conversation_seats JOIN conversations ON id = conversation
WHERE agent = $1 AND id < $2 AND (ended_ms IS NULL OR $3 = 1) ORDER BY conversation DESC LIMIT $4
"""
_ALL = f"SELECT {_COLUMNS} FROM conversations WHERE id < $1 AND (ended_ms IS NULL OR $2 = 1) ORDER BY id DESC LIMIT $3"
_TELL = """
UPDATE conversation_seats SET told_turn = $3 WHERE agent = $1 AND conversation = $2 AND COALESCE(due_ms, 0) = $4
"""
_DROP_ENTRIES = f"""
DELETE FROM conversation_entries WHERE conversation = $1
AND seq IN (SELECT seq FROM conversation_entries WHERE conversation = $1 ORDER BY seq LIMIT {BATCH})
"""

# An MCP client is not always shown a call's id, so a move need not give one.
_LATEST = f"""
SELECT id FROM {lookup.SUCCEEDED} AS made WHERE ended_ms >= $3 AND started_ms >= $3 AND agent = $1 AND tool = $2
AND NOT EXISTS (SELECT 1 FROM conversation_evidence WHERE call_id = id) ORDER BY ended_ms DESC, id DESC LIMIT 1
"""
_PRUNE_EVIDENCE = f"""
DELETE FROM conversation_evidence WHERE call_id IN (
    SELECT call_id FROM conversation_evidence
    WHERE used_ms <= $1 AND NOT EXISTS (SELECT 1 FROM {lookup.CALLS} AS kept WHERE id = call_id) LIMIT {BATCH}
)
"""


@dataclass(frozen=True, slots=True)
class Conversation:
    id: str
    protocol: str
    version: str
    position: Position
    entries: int
    head: str
    opened_ms: int

    def admits(self, agent: str) -> bool:
        return agent == self.position.opener or self.position.role_of(agent) is not None

    def visibility_for(self, viewer: str | None) -> tuple[str, str, int]:
        """The first parameters of a query for entries.

        A turn that was cut short stays sealed. Otherwise to cancel, or to repeat oneself, would open the others' bids.
        """
        return self.id, _listed([viewer]) if viewer else "", self.position.turn


async def insert(tx: Transaction, new: Conversation) -> None:
    sql = "INSERT INTO conversations VALUES ($1, $2, $3, $4, $5, 0, '', $6, NULL)"
    await tx.execute(sql, new.id, new.protocol, new.version, new.position.opener, b"", new.opened_ms)
    seats = [(agent, new.id) for agent in sorted({new.position.opener, *new.position.participants})]
    await tx.execute_many("INSERT INTO conversation_seats (agent, conversation) VALUES ($1, $2)", seats)


async def load(db: Reader, id: str) -> Conversation | None:
    row = await db.fetch_one(f"SELECT {_COLUMNS} FROM conversations WHERE id = $1", id)
    return _conversation(row) if row else None


async def append(tx: Transaction, now: Conversation, turn: int, ruling: Ruling, event: Event, entry: bytes) -> None:
    audience = None if ruling.audience is None else _listed(ruling.audience)
    row = now.id, now.entries, turn, audience, _listed([getattr(event, "by", "")]) if ruling.sealed else None, entry
    await tx.execute("INSERT INTO conversation_entries VALUES ($1, $2, $3, $4, $5, $6)", *row)
    sql = "UPDATE conversations SET position = $2, entries = $3, head = $4, ended_ms = $5 WHERE id = $1"
    ended_ms = event.at_ms if now.position.outcome else None
    await tx.execute(sql, now.id, now.position.to_bytes(), now.entries, now.head, ended_ms)


async def set_awaited(tx: Transaction, id: str, agents: Iterable[str], due_ms: int | None) -> None:
    sql = "UPDATE conversation_seats SET due_ms = $3 WHERE agent = $1 AND conversation = $2"
    if seats := [(agent, id, due_ms) for agent in agents]:
        await tx.execute_many(sql, seats)


async def told_turn(db: Reader, id: str, agent: str) -> int | None:
    """The turn for which the agent was last told that it is awaited, unless it has since been told that it is not."""
    sql = "SELECT told_turn FROM conversation_seats WHERE agent = $1 AND conversation = $2"
    (turn,) = await db.fetch_one(sql, agent, id) or (None,)
    return None if turn is None else int(turn)


async def set_told_turn(tx: Transaction, seen: Conversation, agent: str, turn: int | None) -> None:
    """Does nothing if the agent's seat has changed since `seen`, as it has if the agent has moved meanwhile."""
    due_ms = seen.position.due_ms if turn else 0
    await tx.execute(_TELL, agent, seen.id, turn, due_ms)


async def most_urgent(db: Reader, agent: str) -> str | None:
    sql = "SELECT conversation FROM conversation_seats WHERE agent = $1 AND due_ms IS NOT NULL ORDER BY due_ms LIMIT 1"
    row = await db.fetch_one(sql, agent)
    return row[0] if row else None


async def count_unfinished(db: Reader, opener: str) -> int:
    ((count,),) = await db.fetch("SELECT COUNT(*) FROM conversations WHERE opener = $1 AND ended_ms IS NULL", opener)
    return int(count)


async def listed(db: Reader, agent: str | None, before: str, ended: bool, most: int) -> list[Conversation]:
    """Newest first."""
    terms = before, int(ended), most
    return list(map(_conversation, await (db.fetch(_SEATED, agent, *terms) if agent else db.fetch(_ALL, *terms))))


async def history(db: Reader, conversation: Conversation, viewer: str | None, since: int, most: int) -> list[bytes]:
    """Newest first."""
    return [bytes(entry) for (entry,) in await db.fetch(_HISTORY, *conversation.visibility_for(viewer), since, most)]


async def count_to_answer(db: Reader, conversation: Conversation, viewer: str | None) -> int:
    """How many entries the viewer sees of this turn, and of the latest before it in which it saw any."""
    ((count,),) = await db.fetch(_TO_ANSWER, *conversation.visibility_for(viewer))
    return int(count)


async def page(db: Reader, conversation: Conversation, viewer: str | None, after: int, most: int) -> Sequence[Row]:
    """Each entry, and whether the viewer may see it."""
    return await db.fetch(_PAGE, *conversation.visibility_for(viewer), after, min(after + most, conversation.entries))


async def prune(tx: Transaction, before_ms: int) -> int:
    row = await tx.fetch_one("SELECT id FROM conversations WHERE ended_ms <= $1 ORDER BY ended_ms LIMIT 1", before_ms)
    if row is None:
        return 0
    if dropped := await tx.execute(_DROP_ENTRIES, *row):
        return dropped
    await tx.execute("DELETE FROM conversation_seats WHERE conversation = $1", *row)
    return await tx.execute("DELETE FROM conversations WHERE id = $1", *row)


def _listed(agents: Iterable[str]) -> str:
    return f",{','.join(agents)},"


def _conversation(row: Row) -> Conversation:
    return Conversation(row[0], row[1], row[2], Position.parse(row[3]), *row[4:])


async def latest_unspent(db: Reader, agent: str, tool: str, since_ms: int) -> str | None:
    row = await db.fetch_one(_LATEST, agent, tool, since_ms)
    return row[0] if row else None


async def is_spent(db: Reader, call_id: str) -> bool:
    return bool(await db.fetch_one("SELECT 1 FROM conversation_evidence WHERE call_id = $1", call_id))


async def spend_evidence(tx: Transaction, evidence: Evidence, conversation: str, now_ms: int) -> None:
    sql = "INSERT INTO conversation_evidence VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
    if not await tx.execute(sql, evidence.id, conversation, now_ms):  # in another conversation, just now
        raise SubstrateError(Reason.NO_EVIDENCE, f"The call {evidence.id} has been used as evidence. Make another.")


async def prune_evidence(tx: Transaction, before_ms: int) -> int:
    return await tx.execute(_PRUNE_EVIDENCE, before_ms)
