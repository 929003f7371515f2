import json

import pytest

from tests.harness import eventually
from tests.kernel.ledger.history import parsed, shop_config


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return shop_config(serve_for_module(start=False, store=new_store())).start()


def log(broker, *args):
    return parsed(broker.run("audit", "log", "--json", *args).stdout)


def buy(client, count=1):
    return [client.call("shop.price", {"item": "tea"}).id for _ in range(count)]


def test_the_log_lists_calls_oldest_first_and_filters_them(broker):
    alice = broker.enrol("alice", "shop.*")
    calls = [alice.call(tool, check=False) for tool in ("shop.crash", "admin.status")]
    failed, refused, bought = [call.id for call in calls] + buy(alice)
    entries = log(broker, "--agent", "alice")
    assert [(entry["id"], entry["tool"], entry["state"]) for entry in entries] == [
        (failed, "shop.crash", "failed"),
        (refused, "admin.status", "refused"),
        (bought, "shop.price", "succeeded"),
    ]

    def ids(**filters):
        return {entry["id"] for entry in broker.admin("audit_log", agent="alice", **filters)["entries"]}

    assert ids(tool="shop.*") == {failed, bought}
    assert ids(tool="SHOP.*") == ids(tool="shop_price") == set()
    assert ids(state="refused") == ids(id=refused) == {refused}
    assert bought in ids(since=entries[2]["time"]) - ids(until=entries[2]["time"])
    in_range = log(broker, "--agent", "alice", "--since", "1h", "--until", "2999-01-01")
    assert [entry["id"] for entry in in_range] == [failed, refused, bought]
    assert "--since cannot be" in broker.run("audit", "log", "--since", "teatime", status=2).stderr


def test_the_table_shows_the_latest_calls_and_json_shows_all(broker):
    ids = buy(broker.enrol("bob", "shop.*"), 55)
    table = broker.run("audit", "log", "--agent", "bob")
    assert [row.split()[1] for row in table.stdout.splitlines()[1:]] == ids[-50:]
    assert "latest 50" in table.stderr
    assert [entry["id"] for entry in log(broker, "--agent", "bob")] == ids
    assert [entry["id"] for entry in log(broker, "--agent", "bob", "--limit", "2")] == ids[-2:]


def test_notes_are_listed_only_on_request(broker):
    buy(broker.client())
    assert {entry["kind"] for entry in log(broker)} == {"receipt"}
    assert "config_loaded" in broker.run("audit", "log", "--notes", "--limit", "1000").stdout


def test_an_entry_is_sealed_without_anyone_asking(broker):
    (call,) = buy(broker.client())
    assert eventually(lambda: broker.sql("SELECT 1 FROM ledger WHERE id = $1 AND position IS NOT NULL", call))


def test_a_running_broker_verifies_from_its_store_and_over_the_network(broker, auditor):
    buy(broker.client())
    size = broker.admin("audit_checkpoint")["size"]
    remotely = ["--url", broker.address, "--key", broker.home / "keys" / "operator.pem"]
    report = auditor.json("audit", "verify", *remotely)
    assert report == broker.json("audit", "verify")
    assert report["size"] == size


def test_resumed_exports_verify_joined_and_alone_but_not_with_a_gap(broker):
    pieces = []
    for _ in range(3):
        buy(broker.client(), 2)
        pieces.append(broker.run("audit", "export", "--cursor-file", "cursor").stdout)
    size = int((broker.folder / "cursor").read_text())

    def verify(*chosen, status=0):
        (broker.folder / "joined.jsonl").write_text("".join(chosen))
        return broker.run("audit", "verify", "joined.jsonl", status=status)

    assert f"The ledger is intact: {size} entries" in verify(*pieces).stdout
    assert f"It begins at entry {size - 2}" in verify(pieces[2]).stdout
    assert f"the next piece begins at entry {size - 2}" in verify(pieces[0], pieces[2], status=1).stderr


def test_an_export_that_was_cut_off_is_completed_from_any_cursor(broker):
    buy(broker.client(), 5)
    lines = broker.run("audit", "export").stdout.splitlines(keepends=True)
    (broker.folder / "resumed.jsonl").write_text("".join(lines[:-1]))
    cursor = json.loads(lines[-1])["position"]
    broker.run("audit", "export", "--cursor", cursor, "--output", "resumed.jsonl")
    assert broker.json("audit", "verify", "resumed.jsonl")["size"] == cursor + 1
    assert "cut short" in broker.run("audit", "export", "--cursor", cursor + 100, status=1).stderr


def test_a_feed_that_lost_its_cursor_is_not_begun_again_in_the_same_file(broker):
    feed = ["audit", "export", "--cursor-file", "lost.cursor", "--output", "feed.jsonl"]
    broker.run(*feed)
    size = int((broker.folder / "lost.cursor").read_text())
    (broker.folder / "lost.cursor").unlink()
    buy(broker.client())
    assert "--cursor" in broker.run(*feed, status=2).stderr
    broker.run(*feed, "--cursor", size)
    assert broker.json("audit", "verify", "feed.jsonl")["size"] > size


def test_an_agent_gets_the_proof_of_its_own_call_and_of_no_other(broker):
    carol = broker.enrol("carol", "shop.*")
    (own,), (foreign,) = buy(carol), buy(broker.client())
    assert f"Proven: {own}" in broker.run("audit", "proof", own, "--as", "carol").stdout
    assert carol.call("substrate.call_proof", {"id": foreign}, check=False).error.reason == "NOT_FOUND"
    assert carol.call("admin.audit_export", check=False).error.reason == "NOT_ALLOWED"


def test_growth_since_a_checkpoint_is_proven(broker):
    buy(broker.client())
    broker.run("audit", "checkpoint", "--output", "before")
    buy(broker.client(), 3)
    answer = broker.json("audit", "proof", "--checkpoint", "before")
    assert answer["size"] == answer["old_size"] + 3


def test_checkpoints_are_saved_on_schedule_through_a_bad_folder_and_a_reload_and_at_stop(serve):
    broker = shop_config(serve(start=False), checkpoints={"path": "first", "every": "100ms"})
    first, second = broker.folder / "first", broker.folder / "second"
    first.write_text("a file where the folder should be")
    broker.start()

    def has_latest(folder):
        return any(folder.glob(f"{broker.sql('SELECT COUNT(*) FROM ledger')[0][0]:012d}-*.checkpoint"))

    eventually(lambda: "Cannot save a checkpoint" in broker.log)
    buy(broker.client())
    first.unlink()
    eventually(lambda: has_latest(first))

    shop_config(broker, checkpoints={"path": "second", "every": "1d"}).run("reload")
    eventually(lambda: any(second.glob("*.checkpoint")))
    buy(broker.client())
    assert broker.stop() == 0
    assert has_latest(second)
    report = broker.json("audit", "verify", "--checkpoint", first, "--checkpoint", second)
    assert report["checkpoints"] == len([*first.iterdir(), *second.iterdir()])
