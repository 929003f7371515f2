"""The stored Merkle tree. Every answer takes O(log n) reads."""

from collections.abc import Iterable

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.ledger.merkle import (
    HASH_BYTES,
    CompactRange,
    Span,
    fold,
    node_count,
    node_number,
    perfect_subtrees,
)
from substrate.kernel.ledger.records import SEAL, Record, Seal, as_bytes
from substrate.store import Reader
from substrate_identity import PublicKey

_LAST_SEAL = "SELECT payload, signature FROM ledger_seals ORDER BY start DESC LIMIT 1"
_NODES = "SELECT start, nodes FROM ledger_seals WHERE start < $1 ORDER BY start DESC LIMIT 1"


async def signed_tree(store: Reader, broker: PublicKey) -> CompactRange:
    """The tree as the broker last sealed it.

    Whatever the broker signs next builds on this, so it is checked against the last seal. Otherwise someone who
    rewrote the store would only have to wait for the broker to sign the result.
    """
    row = await store.fetch_one(_LAST_SEAL)
    if row is None:
        return CompactRange()
    record = Record.stored(SEAL, *row)
    if not record.is_signed_by(broker):
        raise damaged("its last seal does not bear this broker's signature")
    seal = Seal.of(record)
    tree = await tree_at(store, seal.size)
    if tree.root != seal.root:
        raise damaged("its stored hashes are not those that were sealed")
    return tree


async def tree_at(store: Reader, size: int) -> CompactRange:
    return CompactRange(size, await _subtree_hashes(store, Span(0, size)))


async def span_hashes(store: Reader, spans: Iterable[Span]) -> list[bytes]:
    return [fold(await _subtree_hashes(store, span)) for span in spans]


def damaged(fault: str) -> SubstrateError:
    return SubstrateError(
        Reason.LEDGER_BROKEN,
        f"The ledger is damaged: {fault}. Run `substrate audit verify` on the broker's machine to find where.",
    )


async def _subtree_hashes(store: Reader, span: Span) -> list[bytes]:
    return [await _stored_hash(store, subtree) for subtree in perfect_subtrees(span)]


async def _stored_hash(store: Reader, subtree: Span) -> bytes:
    start, nodes = await store.fetch_one(_NODES, subtree.end) or (0, b"")
    offset = (node_number(subtree) - node_count(start)) * HASH_BYTES
    node = as_bytes(nodes)[offset : offset + HASH_BYTES]
    if len(node) != HASH_BYTES:
        raise damaged(f"the hash of entry {subtree.end - 1} is missing")
    return node
