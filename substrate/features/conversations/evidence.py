"""The calls that moves cite."""

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.conversations.events import Evidence
from substrate.features.conversations.protocol import Move, expression
from substrate.kernel.retention.pruning import BATCH
from substrate.model.call import Call, State
from substrate.model.receipt import Receipt
from substrate.store import Transaction

_CALL = """
SELECT calls.id, calls.agent, calls.tool, calls.state, started_ms, payload, conversation, body, result FROM calls
JOIN ledger ON ledger.id = calls.id LEFT JOIN conversation_evidence ON call_id = calls.id WHERE calls.id = $1
"""
# An MCP client is not always shown a call's id, so a move need not give one.
_LATEST = """
SELECT id FROM calls WHERE pruned = FALSE AND ended_ms IS NOT NULL AND ended_ms >= $3 AND started_ms >= $3
AND agent = $1 AND tool = $2 AND state = 'succeeded'
AND NOT EXISTS (SELECT 1 FROM conversation_evidence WHERE call_id = id) ORDER BY ended_ms DESC, id DESC LIMIT 1
"""
_PRUNE = f"""
DELETE FROM conversation_evidence WHERE call_id IN (
    SELECT call_id FROM conversation_evidence
    WHERE used_ms <= $1 AND NOT EXISTS (SELECT 1 FROM calls WHERE id = call_id) LIMIT {BATCH}
)
"""


async def find(tx: Transaction, move: Move, agent: str, id: str | None, since_ms: int, largest: int) -> Evidence | None:
    if id is None:
        (id,) = await tx.fetch_one(_LATEST, agent, move.evidence, since_ms) or ("",)
    row = await tx.fetch_one(_CALL, id)
    if row is None or row[1] != agent:
        return None
    receipt, used, body, result = row[5:]
    spent = used is not None or "cached_from" in strictjson.load(receipt)
    evidence = Evidence(id=row[0], agent=row[1], tool=row[2], state=row[3], started_ms=row[4], spent=spent)
    read = (
        {path[1] if path[1:] else "" for path in expression(move.when).paths if path[0] == "evidence"}
        if move.when
        else set()
    )
    if row[2] != move.evidence or not (body and result):
        return evidence
    if read & {"", "args"} and len(body) <= largest:
        evidence.args = strictjson.load(body)
    if read & {"", "value"} and len(result) <= 2 * largest:  # a result often says everything twice
        evidence.value = Call(evidence.id, agent, evidence.tool, State.SUCCEEDED, bytes(result)).value
    return evidence


async def receipt_of(tx: Transaction, evidence: Evidence) -> JsonObject:
    ((payload, signature),) = await tx.fetch("SELECT payload, signature FROM ledger WHERE id = $1", evidence.id)
    return Receipt(bytes(payload), bytes(signature)).to_json()


async def spend(tx: Transaction, evidence: Evidence, conversation: str, now_ms: int) -> None:
    sql = "INSERT INTO conversation_evidence VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
    if not await tx.execute(sql, evidence.id, conversation, now_ms):  # in another conversation, just now
        raise SubstrateError(Reason.NO_EVIDENCE, f"The call {evidence.id} has been used as evidence. Make another.")


async def prune(tx: Transaction, before_ms: int) -> int:
    return await tx.execute(_PRUNE, before_ms)
