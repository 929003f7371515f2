"""Ends whatever was waiting in a backup to have an effect. Each step takes a batch, and says whether there was any."""

from collections.abc import Awaitable, Callable

from substrate.base.errors import Reason, SubstrateError
from substrate.features.mail.boxes import Boxes
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import inbox_of
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.feature import Host
from substrate.store import Transaction

_BATCH = 64
_WHY = SubstrateError(Reason.RESTORED, "The broker was restored from a backup in which this call had not ended.")
_UNKNOWN = Outcome.interrupted(_WHY, dispatched=True)

# A run that has begun goes on, and asks a person about each step. One that has not is a call like any other.
_OPEN_CALLS = f"""
SELECT id, node FROM calls WHERE ended_ms IS NULL AND NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = calls.id)
LIMIT {_BATCH}
"""


class Leftovers:
    def __init__(self, host: Host, commissions: Commissions) -> None:
        self._store = host.store
        self._recorder = host.recorder
        self._commissions = commissions
        self._boxes = Boxes(host)

    @staticmethod
    async def discard(tx: Transaction) -> None:
        """What needs no ending: nodes and their orders, notices that may have been posted, and console logins."""
        await tx.execute("DELETE FROM nodes")
        orders = "name LIKE 'node:%' AND name <> $1"
        await tx.execute(f"DELETE FROM queue WHERE name = 'webhook' OR ({orders})", inbox_of(calls.STORED))
        await tx.execute("DELETE FROM console_secrets")

    def steps(self) -> list[Callable[[Transaction], Awaitable[bool]]]:
        return [self._give_up_commissions, self._close_calls, self._boxes.set_aside]

    async def _give_up_commissions(self, tx: Transaction) -> bool:
        return await self._commissions.give_up(tx, _UNKNOWN.error or _WHY, _BATCH)

    async def _close_calls(self, tx: Transaction) -> bool:
        found = await tx.fetch(_OPEN_CALLS)
        for call_id, node in found:
            if waiting := await calls.unfinished(tx, call_id):
                await self._recorder.closing(waiting[0], _UNKNOWN, node)(tx)
        return bool(found)
