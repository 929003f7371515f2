"""A request under a commission's key is the broker's own, and is the only call that the commission becomes."""

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.calls.request import Request
from substrate.kernel.record import CallRecord
from substrate.store import Transaction

PREFIX = "broker/"
CLAIM = "commission"


def is_commissioned(request: Request) -> None:
    key = request.header.idempotency_key
    if not (key and key.startswith(PREFIX)):
        return
    if request.caller.door != WITHIN:
        advice = f"Idempotency keys that begin with {PREFIX} are the broker's own. Choose another."
        raise SubstrateError(Reason.IDEMPOTENCY_CONFLICT, advice)
    request.claims[CLAIM] = key.removeprefix(PREFIX)
    request.on_record += (_take,)


async def _take(tx: Transaction, call: CallRecord) -> None:
    sql = "UPDATE commissions SET call_id = $2 WHERE key = $1 AND call_id IS NULL"
    if not await tx.execute(sql, call.notes[CLAIM], call.id):
        raise SubstrateError(Reason.CANCELLED, "The call is no longer wanted.")


def note_idempotent(request: Request) -> None:
    if CLAIM in request.notes:
        request.notes["idempotent"] = True  # whoever closes it after a crash may not know the tool yet
