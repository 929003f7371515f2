"""Gives entries their positions, a batch at a time, so that writers never contend for the head of the tree."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter, sub

from substrate.base.clock import new_id, now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.kernel.ledger.checkpoint import Checkpoint
from substrate.kernel.ledger.merkle import CompactRange
from substrate.kernel.ledger.records import HANDOVER, Seal, as_bytes, entry_leaf
from substrate.kernel.ledger.tree import damaged, signed_tree
from substrate.model.lineage import HANDOVER_TYPE, Handover, Lineage
from substrate.store import Reader, Store, Transaction
from substrate_identity import Key, Signed

log = logging.getLogger("substrate.ledger")

SEALED = "ledger"
"""The topic that is signalled when entries have got their positions."""

_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 1.0
_LARGEST_BATCH = 512

# Not "after the last one sealed": where writers run side by side, an earlier row can commit later.
# Ordered by arrival alone, PostgreSQL may choose to walk the whole ledger from its start.
_UNSEALED = """
SELECT arrival, id, kind, payload, signature FROM ledger WHERE position IS NULL ORDER BY position, arrival LIMIT $1
"""
_ANY_UNSEALED = "SELECT 1 FROM ledger WHERE position IS NULL LIMIT 1"
_PLACE = "UPDATE ledger SET position = arrival + $1 WHERE arrival BETWEEN $2 AND $3"
_ADD_SEAL = "INSERT INTO ledger_seals (start, size, signature, nodes, payload) VALUES ($1, $2, $3, $4, $5)"


class Sealer:
    """Each batch reads the tree afresh in its own transaction, under a lock, so every node can run one."""

    def __init__(self, store: Store, key: Key, on_sealed: Callable[[], object]) -> None:
        self._store = store
        self._key = key
        self._on_sealed = on_sealed
        self._wanted = asyncio.Event()
        self._sealed_size = 0
        self._fault: str | None = None

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._wanted.clear()
            if not await self.try_to_seal():
                await asyncio.sleep(_RETRY_SECONDS)

    async def try_to_seal(self) -> bool:
        """A failure is logged once and leaves the entries, which are safe on disk, for `run` to try again."""
        try:
            await self._seal_all()
        except Exception as error:
            if str(error) != self._fault:
                log.error("Cannot seal the ledger: %s", error, exc_info=not isinstance(error, SubstrateError))
            self._fault = str(error)
            self.wake()
            return False
        if self._fault:
            log.info("The ledger is being sealed again")
        self._fault = None
        return True

    async def checkpoint(self) -> Checkpoint:
        """Seal what is waiting, if that can be done, and return the head as it is on disk."""
        await self.try_to_seal()
        known_size = self._sealed_size
        tree = await signed_tree(self._store, self._key.public)
        _require_no_loss(tree.size, known_size)
        return Checkpoint(tree.size, tree.root)

    async def _seal_all(self) -> None:
        waiting = await self._store.fetch_one(_ANY_UNSEALED) is not None
        while waiting:
            waiting = await self._store.write(self._seal_batch) == _LARGEST_BATCH

    async def _seal_batch(self, tx: Transaction) -> int:
        await tx.lock("sealer")
        tree = await signed_tree(tx, self._key.public)
        _require_no_loss(tree.size, self._sealed_size)
        if count := await seal_batch(tx, tree, self._key):
            tx.after_commit(lambda: self._note_sealed(tree.size))
            tx.signal(SEALED)
        return count

    def _note_sealed(self, size: int) -> None:
        self._sealed_size = max(size, self._sealed_size)
        self._on_sealed()


async def seal_batch(tx: Transaction, tree: CompactRange, key: Key) -> int:
    """Add the next unsealed entries to `tree`, and return how many they were. The caller holds the sealer's lock."""
    rows = await tx.fetch(_UNSEALED, _LARGEST_BATCH)
    if not rows:
        return 0
    start = tree.size
    nodes = tree.append(*[entry_leaf(kind, payload, signature) for _, _, kind, payload, signature in rows])
    seal = Seal(start, [row[1] for row in rows], tree.root).sign(key)
    await tx.execute(_ADD_SEAL, start, tree.size, seal.signature, nodes, seal.payload)
    await tx.execute_many(_PLACE, _runs([row[0] for row in rows], start))
    return len(rows)


def _require_no_loss(size: int, known_size: int) -> None:
    """Signing on would fork the history that this process has already vouched for."""
    if size < known_size:
        raise damaged(f"it has shrunk from {known_size} entries to {size} while the broker ran")


def _runs(arrivals: Sequence[int], start: int) -> Iterator[tuple[int, int, int]]:
    """Each run of consecutive arrivals as (position minus arrival, first, last). A batch is usually one run."""
    for shift, run in groupby(
        zip(map(sub, range(start, start + len(arrivals)), arrivals), arrivals, strict=True), key=itemgetter(0)
    ):
        members = list(run)
        yield shift, members[0][1], members[-1][1]


_HANDOVERS = "SELECT payload, signature FROM ledger WHERE kind = 'handover' ORDER BY position"
_APPEND = "INSERT INTO ledger (id, kind, time, signature, payload) VALUES ($1, $2, $3, $4, $5)"


async def stored_lineage(store: Reader, did: str) -> Lineage:
    rows = await store.fetch(_HANDOVERS)
    return Lineage.of(did, (Signed(*map(as_bytes, row)).to_json(HANDOVER_TYPE) for row in rows))


async def hand_over(tx: Transaction, old: Key, new: Key) -> Handover:
    """The old key seals what is waiting and signs the hand-over, and the new key seals that. Nobody else may write."""
    await tx.lock("sealer")
    tree = await signed_tree(tx, old.public)
    while await seal_batch(tx, tree, old):
        pass
    # A receipt that is dated after the hand-over is taken for forged, and a node's clock may have been ahead of ours.
    ((latest,),) = await tx.fetch("SELECT COALESCE(MAX(time), '') FROM ledger")
    id, time = new_id(), max(rfc3339(now_ms()), latest)
    handover = Handover.sign(old, new, id=id, time=time, position=tree.size, root=tree.root)
    await tx.execute(_APPEND, id, HANDOVER, time, handover.signed.signature, handover.signed.payload)
    await seal_batch(tx, tree, new)
    return handover
