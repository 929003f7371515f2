import json

import pytest

from substrate.kernel.ledger.merkle import CompactRange
from substrate.kernel.ledger.records import entry_leaf
from tests.harness import eventually


def complaint(broker, *args):
    return broker.run("audit", "verify", *args, status=1).stderr


def renumber_and_rehash(broker):
    """Cover the tracks as far as one can without the broker's key."""
    rows = broker.sql("SELECT id, kind, payload, signature FROM ledger ORDER BY position")
    broker.sql("UPDATE ledger SET position = NULL")
    tree, nodes = CompactRange(), []
    for entry_id, *signed in rows:
        broker.sql("UPDATE ledger SET position = ? WHERE id = ?", tree.size, entry_id)
        nodes.append(tree.append(entry_leaf(*signed)))
    for start, size in broker.sql("SELECT start, size FROM ledger_seals"):
        broker.sql("UPDATE ledger_seals SET nodes = ? WHERE start = ?", b"".join(nodes[start:size]), start)


def cut_back_to(broker, size):
    broker.sql("DELETE FROM calls WHERE id IN (SELECT id FROM ledger WHERE position >= ?)", size)
    broker.sql("DELETE FROM ledger WHERE position >= ?", size)
    broker.sql("DELETE FROM ledger_seals WHERE start >= ?", size)


def size_of(checkpoint):
    return int(checkpoint.read_text(encoding="utf-8").splitlines()[1])


def test_a_stopped_brokers_store_verifies_against_what_was_saved(history, copy):
    saved = ["--checkpoint", history.early_checkpoint, "--checkpoint", history.last_checkpoint]
    report = copy.json("audit", "verify", *saved, "--receipt", history.last_call)
    assert (report["size"], report["unsealed"], report["checkpoints"], report["receipts"]) == (history.size, 0, 2, 1)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("ledger SET payload = replace(payload, 'succeeded', 'failed')", "not signed by"),
        ("ledger SET payload = x'ff00'", "not signed by"),
        ("ledger SET agent = 'mallory'", "'agent'"),
        ("calls SET ended_ms = 1", "stored time"),
        ("calls SET body = NULL", "stored body"),
        ("calls SET state = 'failed'", "stored state"),
        ("calls SET header = replace(header, 'shop', 'bank')", "stored header"),
        ("calls SET body = CAST('{}' AS BLOB)", "stored body"),
        ("calls SET result = replace(result, '3', '4')", "stored result"),
    ],
)
def test_an_edit_is_named(history, copy, edit, named):
    copy.sql(f"UPDATE {edit} WHERE id = ?", history.victim["id"])
    said = complaint(copy)
    assert history.names_victim("edited", said)
    assert named in said


@pytest.mark.parametrize("cover_up", [lambda broker: None, renumber_and_rehash], ids=["plainly", "covered up"])
def test_a_removal_is_named(history, copy, cover_up):
    for table in ("ledger", "calls"):
        copy.sql(f"DELETE FROM {table} WHERE id = ?", history.victim["id"])
    cover_up(copy)
    assert history.names_victim("removed", complaint(copy))


def test_a_reordering_is_named_though_every_hash_was_recomputed(history, copy):
    copy.sql("UPDATE ledger SET position = position + 1.5 WHERE id = ?", history.victim["id"])
    renumber_and_rehash(copy)
    assert history.names_victim("reordered", complaint(copy))


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE ledger_seals SET nodes = zeroblob(length(nodes))", "stored hashes were edited"),
        ("UPDATE ledger_seals SET payload = replace(payload, 'ids', 'idz')", "seal before entry 0 was edited"),
        ("DELETE FROM ledger_seals", "Entry 0 has no seal"),
        ("DELETE FROM ledger_seals; DELETE FROM ledger", "has ended, but its entry was removed"),
        ("DELETE FROM ledger_seals; DELETE FROM ledger; DELETE FROM calls", "Entry 0 and all after it were removed"),
        ("DROP TABLE ledger_seals", "cannot be read as a ledger"),
    ],
)
def test_damage_to_the_seals_is_found(copy, damage, named):
    copy.sql(damage)
    assert named in complaint(copy)


def test_a_truncated_history_is_exposed_by_a_saved_checkpoint_or_receipt(history, copy):
    size = size_of(history.early_checkpoint)
    cut_back_to(copy, size)
    assert copy.json("audit", "verify", "--checkpoint", history.early_checkpoint)["size"] == size
    assert f"Entry {size} and all after it are missing" in complaint(copy, "--checkpoint", history.last_checkpoint)
    assert json.loads(history.last_call.read_text())["id"] in complaint(copy, "--receipt", history.last_call)


def test_a_history_rewritten_with_the_brokers_key_is_exposed_by_a_saved_checkpoint(history, copy):
    size = size_of(history.early_checkpoint)
    cut_back_to(copy, size)
    operator = copy.start().client()
    for _ in range(history.size):
        operator.call("shop.price", {"item": "alibi"})
    assert "fails to prove" in copy.run("audit", "proof", "--checkpoint", history.last_checkpoint, status=1).stderr
    said = complaint(copy, "--checkpoint", history.early_checkpoint, "--checkpoint", history.last_checkpoint)
    assert f"Entries {size} to {history.size - 1} were rewritten" in said


def test_an_unsealed_tail_is_reported_checked_and_sealed_at_the_next_start(history, copy):
    size = size_of(history.early_checkpoint)
    copy.sql("UPDATE ledger SET position = NULL WHERE position >= ?", size)
    copy.sql("DELETE FROM ledger_seals WHERE start >= ?", size)
    assert f"Not sealed yet: {history.size - size} entries" in copy.run("audit", "verify").stdout

    copy.sql("UPDATE ledger SET tool = 'x.y' WHERE id = ?", history.victim["id"])
    assert f"The unsealed entry {history.victim['id']} was edited" in complaint(copy)
    copy.sql("UPDATE ledger SET tool = 'shop.price' WHERE id = ?", history.victim["id"])

    copy.start().stop()
    assert copy.json("audit", "verify", "--checkpoint", history.last_checkpoint)["unsealed"] == 0


def test_a_broker_signs_nothing_on_top_of_rewritten_hashes_but_still_serves(history, copy):
    copy.sql("DELETE FROM ledger WHERE id = ?", history.victim["id"])
    renumber_and_rehash(copy)
    call = copy.start().client().call("shop.price", {"item": "tea"})
    assert call.verify(copy.did)["state"] == "succeeded"
    assert "damaged" in copy.run("audit", "checkpoint", status=1).stderr
    eventually(lambda: "Cannot seal the ledger" in copy.log)
    assert copy.sql("SELECT MAX(size) FROM ledger_seals") == [(history.size,)]
