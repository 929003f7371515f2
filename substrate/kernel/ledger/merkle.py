"""The Merkle tree of RFC 9162, section 2.1, over SHA-256.

A proof is a list of hashes of spans of leaves. Which spans depends on the sizes alone, so prover and verifier share
one description of each proof's shape.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


class Span(NamedTuple):
    """The leaves from `start` up to, and not including, `end`."""

    start: int
    end: int


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def fold(hashes: Sequence[bytes]) -> bytes:
    """The hash of a span, from those of its `perfect_subtrees`."""
    if not hashes:
        return EMPTY_ROOT
    root = hashes[-1]
    for left in reversed(hashes[:-1]):
        root = node_hash(left, root)
    return root


class CompactRange:
    """All of a tree that is needed to extend it: the hashes of its perfect subtrees, largest first."""

    def __init__(self, size: int = 0, hashes: Iterable[bytes] = ()) -> None:
        self.size = size
        self.hashes = list(hashes)

    @property
    def root(self) -> bytes:
        return fold(self.hashes)

    def append(self, *leaves: bytes) -> bytes:
        """Add leaves' hashes. Returns each, followed by the hash of each subtree that it completes."""
        hashes, nodes = self.hashes, []
        for node in leaves:
            nodes.append(node)
            carry = self.size
            while carry & 1:
                nodes.append(node := node_hash(hashes.pop(), node))
                carry >>= 1
            hashes.append(node)
            self.size += 1
        return b"".join(nodes)


def node_count(size: int) -> int:
    """How many hashes `CompactRange.append` has returned by the time that the tree has this size."""
    return 2 * size - size.bit_count()


def node_number(subtree: Span) -> int:
    """Where a perfect subtree's hash comes among all that `CompactRange.append` returns."""
    return node_count(subtree.end - 1) + (subtree.end - subtree.start).bit_length() - 1


def perfect_subtrees(span: Span) -> list[Span]:
    """Split a whole tree, or a span of a proof, into subtrees whose hashes never change."""
    start, subtrees = span.start, []
    while start < span.end:
        subtrees.append(Span(start, start + _floor_power(span.end - start)))
        start = subtrees[-1].end
    return subtrees


def inclusion_spans(index: int, size: int) -> list[Span]:
    """What the proof that leaf `index` is in a tree of `size` consists of. Needs `0 <= index < size`."""
    inside, siblings = Span(0, size), []
    while inside.end - inside.start > 1:
        inside, sibling = _descend(inside, index)
        siblings.append(sibling)
    return siblings[::-1]


def consistency_spans(old_size: int, size: int) -> list[Span]:
    """What the proof that a tree of `size` extends one of `old_size` consists of. Needs `0 < old_size <= size`."""
    inside, spans = Span(0, size), []
    while inside.end != old_size:
        inside, sibling = _descend(inside, old_size - 1)
        spans.append(sibling)
    if inside.start:  # Otherwise it is the whole old tree, whose root the verifier has.
        spans.append(inside)
    return spans[::-1]


def proves_inclusion(proof: Sequence[bytes], leaf: bytes, index: int, size: int, root: bytes) -> bool:
    if not 0 <= index < size or len(leaf) != HASH_BYTES:
        return False
    spans = inclusion_spans(index, size)
    if not _fits(proof, spans):
        return False
    node = leaf
    for span, sibling in zip(spans, proof, strict=True):
        node = node_hash(node, sibling) if span.start > index else node_hash(sibling, node)
    return node == root


def proves_consistency(proof: Sequence[bytes], old_size: int, old_root: bytes, size: int, root: bytes) -> bool:
    if not 0 < old_size <= size:
        return False
    spans = consistency_spans(old_size, size)
    if not _fits(proof, spans):
        return False
    old = new = old_root
    for span, node in zip(spans, proof, strict=True):
        if span.end == old_size:
            old = new = node
        elif span.end < old_size:
            old, new = node_hash(node, old), node_hash(node, new)
        else:
            new = node_hash(new, node)
    return old == old_root and new == root


def _descend(span: Span, index: int) -> tuple[Span, Span]:
    """The child of `span` that holds `index`, and the other."""
    middle = span.start + _floor_power(span.end - span.start - 1)
    left, right = Span(span.start, middle), Span(middle, span.end)
    return (left, right) if index < middle else (right, left)


def _floor_power(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _fits(proof: Sequence[bytes], spans: Sequence[Span]) -> bool:
    return len(proof) == len(spans) and all(len(node) == HASH_BYTES for node in proof)
