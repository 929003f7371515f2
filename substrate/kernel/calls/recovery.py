"""Closes the calls of nodes that have ended, or adopts those that can be resumed. None is ever dispatched again."""

import json
import logging
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import rows
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.placement import Placement, inbox_of
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.runner import Runner
from substrate.kernel.calls.states import STORED
from substrate.kernel.record import CallRecord
from substrate.model.provider import NotDelivered
from substrate.store import Store, Transaction
from substrate.store.cluster.membership import IS_GONE

log = logging.getLogger("substrate.calls")

_BATCH = 256
_UNREAD = "DELETE FROM queue WHERE name = $1 AND call_id = $2 AND attempts = 0 RETURNING data"
_DEAD_INBOXES = f"FROM queue WHERE name > 'node:' AND name < '{inbox_of(STORED)}' AND substr(name, 6) {IS_GONE}"
_ENDED = "NOT EXISTS (SELECT 1 FROM calls WHERE calls.id = queue.call_id AND ended_ms IS NULL)"


async def recover(recorder: Recorder) -> None:
    store = recorder.store
    while orphans := await rows.orphans(store, _BATCH, resumable=False):
        if closed := await store.write(partial(_close, recorder, orphans)):
            log.warning("%d calls were running on a broker that ended, and are now closed", closed)
    if await store.fetch_one(f"SELECT 1 {_DEAD_INBOXES} LIMIT 1"):
        await store.write(lambda tx: tx.execute(f"DELETE {_DEAD_INBOXES} AND {_ENDED}"))


async def adopt(store: Store, runner: Runner, placement: Placement) -> None:
    """A node that is stopping leaves them to the others, or to the next start."""

    async def write(orphans: list[tuple[str, CallRecord]], tx: Transaction) -> int:
        await tx.lock("recovery")
        return sum([await placement.move(tx, record.id, node, placement.here) for node, record in orphans])

    while not runner.draining and await store.fetch_one("SELECT 1 FROM nodes WHERE id = $1", placement.here):
        if not (orphans := await rows.orphans(store, _BATCH, resumable=True)):
            return
        if adopted := await store.write(partial(write, orphans)):
            log.info("%d calls were running on a broker that ended, and are taken up again", adopted)


async def _close(recorder: Recorder, orphans: list[tuple[str, CallRecord]], tx: Transaction) -> int:
    await tx.lock("recovery")
    closed = 0
    for node, record in orphans:
        if any(json.loads(data)["do"] == "run" for (data,) in await tx.fetch(_UNREAD, inbox_of(node), record.id)):
            outcome = Outcome.raised(NotDelivered("The node that was to run this call ended first. Try again."))
        else:
            why = SubstrateError(Reason.INTERRUPTED, "The broker ended while this call was running.")
            outcome = Outcome.interrupted(why, dispatched=True)
        closed += await recorder.finish(tx, record, outcome, node) is not None
    return closed
