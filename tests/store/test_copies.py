"""`store copy`, `store backup` and `store restore`."""

import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually
from tests.raw import LAB, refusal, start


@pytest.fixture(scope="module")
def lived(serve_for_module):
    """A stopped broker on SQLite, with a past."""
    broker = serve_for_module(LAB, store=None)
    alice, bob = broker.enrol("alice", "lab.*"), broker.enrol("bob", "lab.*")
    alice.call("lab.echo", {"value": "thé"}, idempotency_key="key")
    bob.call("lab.five_steps", {"gate": str(broker.folder)})
    broker.admin("agent_revoke", name="bob")
    broker.stop()
    broker.sql("INSERT INTO disabled_providers VALUES ($1)", "text with a \0")
    broker.sql("INSERT INTO queue (id, name, due_ms, attempts, data) VALUES (41, 'x', 0, 0, $1)", b"{}")
    return broker


@pytest.fixture
def old(lived, serve):
    broker = serve(LAB, store=None, start=False)
    shutil.copytree(lived.home, broker.home, ignore=shutil.ignore_patterns("broker.json"))
    return broker


def with_keys_of(broker, serve, store):
    fresh = serve(LAB, store=store, start=False)
    shutil.copytree(broker.home / "keys", fresh.home / "keys")
    return fresh


def tables(postgres, url):
    return {name for (name,) in postgres.sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")}


def test_a_home_moves_to_postgres_with_every_table_and_goes_on_there(old, serve, postgres):
    moved = with_keys_of(old, serve, postgres.new_store())
    rows = old.json("store", "copy", moved.store)["rows"]
    names = {name for (name,) in old.sql("SELECT name FROM sqlite_schema WHERE type = 'table'")}
    assert rows.keys() == names == tables(postgres, moved.store)
    assert all(
        set(old.sql(f"SELECT * FROM {name}")) == set(moved.sql(f"SELECT * FROM {name}")) for name in ("agents", "queue")
    )
    assert "is in use" in old.run("store", "copy", moved.store, status=1).stderr

    alice = moved.start().client("alice")
    again = alice.call("lab.echo", {"value": "thé"}, idempotency_key="key")
    assert old.sql("SELECT id FROM calls WHERE agent = 'alice'") == [(again.id,)]
    assert refusal(moved.client("bob").info).reason == "REVOKED"
    put = "INSERT INTO queue (name, due_ms, attempts, data) VALUES ('x', 0, 0, '') RETURNING id"
    assert moved.sql(put) == [(42,)]
    alice.call("lab.echo")
    moved.stop()
    assert moved.json("audit", "verify")["size"] == rows["ledger"] + 2


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("UPDATE calls SET result = x'7b7d' WHERE agent = 'alice'", "stored result is not what was signed for"),
        ("UPDATE queue SET due_ms = 'soon'", "In the table queue"),
        ("INSERT INTO migrations VALUES ('substrate.calls', 99, '9.1.0', 0)", "written by Substrate 9.1.0"),
    ],
)
def test_a_copy_that_fails_leaves_the_target_empty(old, postgres, damage, complaint):
    old.sql(damage)
    target = postgres.new_store()
    assert complaint in old.run("store", "copy", target, status=1).stderr
    assert tables(postgres, target) == set()


def test_a_running_broker_is_not_copied(old, postgres):
    assert "Stop it first" in old.start().run("store", "copy", postgres.new_store(), status=1).stderr


def test_a_backup_taken_under_load_is_restored_on_either_database(serve, new_store, postgres, tmp_path):
    broker, file, stop, heard = serve(LAB, store=new_store()), tmp_path / "saved.db", threading.Event(), []
    client = broker.client()
    running = start(client, "lab.until", gate=tmp_path / "gate", timeout=600)

    def keep_calling():
        while len(heard) < 3000 and not stop.wait(0.005):
            heard.append(client.call("lab.echo").id)

    with ThreadPoolExecutor() as pool:
        load = pool.submit(keep_calling)
        try:
            before = eventually(lambda: len(heard) > 10 and set(heard))
            broker.run("store", "backup", file)
        finally:
            stop.set()
        load.result()
    assert (list(tmp_path.iterdir()), stat.S_IMODE(file.stat().st_mode)) == ([file], 0o600)
    (tmp_path / "gate").touch()

    restored = with_keys_of(broker, serve, None if broker.store else postgres.new_store())
    restored.run("store", "restore", file, *restored.args)
    restored.start()
    assert before <= {id for (id,) in restored.sql("SELECT id FROM calls WHERE state = 'succeeded'")}
    assert restored.admin("call_get", id=running)["state"] == "unknown"
    restored.client().call("lab.echo")
    restored.run("audit", "verify")


def test_neither_a_backup_nor_a_restore_replaces_anything(old, serve):
    old.run("store", "backup", "saved.db")
    file = old.folder / "saved.db"
    saved = file.read_bytes()
    assert "replaces nothing" in old.run("store", "backup", file, status=2).stderr
    assert "No such file" in old.run("store", "backup", "no/folder.db", status=2).stderr
    assert "is in use" in old.run("store", "restore", file, status=1).stderr
    assert "intact" in old.run("audit", "verify", "--store", file).stdout
    assert file.read_bytes() == saved

    stranger = serve(store=None, start=False)
    assert "keys/ back first" in stranger.run("store", "restore", file, status=2).stderr
    (stranger.home / "keys").mkdir(parents=True)
    shutil.copy(old.home / "keys" / "alice.pem", stranger.home / "keys" / "broker.pem")
    assert "has another key" in stranger.run("store", "restore", file, status=1).stderr
    assert "not a database" in stranger.run("store", "restore", old.config, status=1).stderr
