import json
from base64 import b64decode
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate.kernel.ledger import merkle
from tests.harness import vectors


def cases(name):
    return [json.loads(line) for line in (vectors("merkle") / f"{name}.jsonl").read_text().splitlines()]


def accepts_inclusion(case):
    proof = [b64decode(node) for node in case["proof"] or ()]
    leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
    return merkle.proves_inclusion(proof, leaf, case["leafIdx"], case["treeSize"], root)


def accepts_consistency(case):
    proof = [b64decode(node) for node in case["proof"] or ()]
    old_root, root = b64decode(case["root1"]), b64decode(case["root2"])
    return merkle.proves_consistency(proof, case["size1"], old_root, case["size2"], root)


@pytest.mark.parametrize(("name", "accepts"), [("inclusion", accepts_inclusion), ("consistency", accepts_consistency)])
def test_every_published_proof_gets_the_published_verdict(name, accepts):
    published = cases(name)
    assert len(published) == 98
    assert [case["file"] for case in published if accepts(case) == case["wantErr"]] == []


def defined_root(start, end):
    """The RFC's recursive definition, which shares no code with the tree under test."""
    if end - start == 1:
        return sha256(b"\0%d" % start).digest()
    split = max(2**power for power in range(20) if 2**power < end - start)
    return sha256(b"\1" + defined_root(start, start + split) + defined_root(start + split, end)).digest()


class Tree:
    def __init__(self, size):
        compact = merkle.CompactRange()
        self.nodes = b"".join(compact.append(merkle.leaf_hash(b"%d" % index)) for index in range(size))
        self.root = compact.root
        self.reads = 0

    def proof(self, spans):
        return [merkle.fold([self.node(subtree) for subtree in merkle.perfect_subtrees(span)]) for span in spans]

    def node(self, subtree):
        self.reads += 1
        return self.nodes[32 * merkle.node_number(subtree) :][:32]


def spoiled(proof):
    yield [*proof, bytes(32)]
    for place in range(len(proof)):
        yield proof[:place] + proof[place + 1 :]
        yield [*proof[:place], bytes(32), *proof[place + 1 :]]


index_and_size = st.integers(1, 600).flatmap(lambda size: st.tuples(st.integers(0, size - 1), st.just(size)))


@given(st.integers(1, 600))
def test_appending_gives_the_root_that_the_rfc_defines(size):
    assert Tree(size).root == defined_root(0, size)


@given(index_and_size)
def test_a_leaf_is_proven_in_few_reads_and_by_no_other_proof(drawn):
    index, size = drawn
    tree, leaf = Tree(size), defined_root(index, index + 1)
    proof = tree.proof(merkle.inclusion_spans(index, size))
    assert merkle.proves_inclusion(proof, leaf, index, size, tree.root)
    assert tree.reads <= 2 * size.bit_length()
    assert not merkle.proves_inclusion(proof, leaf, index + 1, size, tree.root)
    assert not any(merkle.proves_inclusion(wrong, leaf, index, size, tree.root) for wrong in spoiled(proof))


@given(index_and_size)
def test_growth_is_proven_in_few_reads_and_by_no_other_proof(drawn):
    old_size, size = drawn[0] + 1, drawn[1]
    tree, old_root = Tree(size), defined_root(0, old_size)
    proof = tree.proof(merkle.consistency_spans(old_size, size))
    assert merkle.proves_consistency(proof, old_size, old_root, size, tree.root)
    assert tree.reads <= 2 * size.bit_length()
    assert not merkle.proves_consistency(proof, old_size, bytes(32), size, tree.root)
    assert not any(merkle.proves_consistency(wrong, old_size, old_root, size, tree.root) for wrong in spoiled(proof))
