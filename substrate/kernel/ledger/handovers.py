"""Hand-overs of the broker's key, as the store keeps them."""

from substrate.base.clock import new_id, now_ms, rfc3339
from substrate.kernel.ledger.records import HANDOVER, as_bytes
from substrate.kernel.ledger.sealer import seal_batch
from substrate.kernel.ledger.tree import signed_tree
from substrate.model.lineage import HANDOVER_TYPE, Handover, Lineage
from substrate.store import Reader, Transaction
from substrate_identity import Key, Signed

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
