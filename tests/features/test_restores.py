"""A restored broker repeats nothing that its backup had waiting, and lets in nobody who may have been revoked."""

import json
import shutil
import socket
import subprocess
import urllib.error
from contextlib import closing
from types import SimpleNamespace

import apsw
import grpc
import pytest

import substrate
from substrate.base.clock import now_ms
from tests.harness import PATIENCE, ROOT, eventually
from tests.policy.holding import over_mcp, runs
from tests.raw import Raw

pytestmark = pytest.mark.slow

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "rules": [{"name": "review", "tools": "lab.mark", "when": "has(args.text) && args.text == 'held'", "then": "hold"}],
    "workflows": "pay.yaml",
}
PAY = """\
workflow: pay
input: {properties: {path: {type: string}}}
steps:
  go: {signal: go}
  first: {call: lab.mark, with: {path: "${{ input.path }}", text: first}, needs: go}
  second: {call: lab.mark, with: {path: "${{ input.path }}", text: second}, needs: first}
"""


def new_broker(serve, store, config=CONFIG):
    broker = serve(config, store=store, start=False)
    (broker.folder / "pay.yaml").write_text(PAY)
    return broker


def move_to(broker, store):
    broker.store, broker.args = store, ["--store", store] if store else []


def put_in_place(file, broker):
    for old in broker.home.glob("substrate.db*"):
        old.unlink()
    shutil.copy(file, broker.home / "substrate.db")


def hold(client, path, **options):
    return client.call("lab.mark", {"path": str(path), "text": "held"}, wait=False, **options).id


def go(broker, run):
    broker.client().call("substrate.workflow_signal", {"id": run, "name": "go"})


def numbers_in(memory, space):
    """A new version, and then a new fencing token."""
    memory.update(f"{space}/stock", lambda _: 2)
    return memory.get(f"{space}/stock").version, memory.acquire(f"{space}/printer").token


def state_of(broker, call_id):
    return broker.admin("call_get", id=call_id)["state"]


def refusal(client):
    with pytest.raises(substrate.SubstrateError) as refused:
        client.call("lab.echo")
    return refused.value


def is_kept_out(client):
    error = refusal(client)
    return error.reason == "PAUSED" and "substrate store reopen" in error.message


def unknown_steps(broker, run):
    return [step["path"] for step in broker.admin("workflow_get", id=run)["steps"] if step["state"] == "unknown"]


@pytest.fixture(scope="module")
def past(serve_for_module, new_store, tmp_path_factory):
    """A backup with all kinds of work waiting, which was then done. The broker is restored from it, and closed."""
    folder = tmp_path_factory.mktemp("effects")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = CONFIG | {"approvals": {"webhook": {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/"}}}
        broker = new_broker(serve_for_module, new_store(), config).start()
        ann, bob, cat = (broker.enrol(name, "lab.*", "pay.run", "substrate.send") for name in ("ann", "bob", "cat"))
        broker.enrol("deputy", "*", "admin.*")
        tokens = {name: broker.admin("token_create", name=name) for name in ("ann", "operator")}
        held, approved = hold(ann, folder / "held", idempotency_key="invoice"), hold(cat, folder / "approved")
        waiting = ann.call("pay.run", {"path": str(folder / "waiting")}, wait=False).id
        ordered = cat.call("pay.run", {"path": str(folder / "ordered")}, wait=False).id
        eventually(lambda: len(broker.sql("SELECT id FROM runs")) == 2)
        broker.admin("agent_pause", name="cat")
        broker.admin("approve", id=approved)
        go(broker, ordered)
        letter = ann.send("bob", "Ship it.").id
        reminder = ann.send("bob", "Renew it.", delay=3600).id
        memory = broker.client().memory
        memory.put("old/stock", 1)
        broker.run("store", "backup", folder / "saved.db")
        assert broker.sql("SELECT 1 FROM queue WHERE name = 'webhook'")

        broker.admin("agent_resume", name="cat")
        broker.admin("approve", id=held)
        go(broker, waiting)
        eventually(lambda: {state_of(broker, id) for id in (held, approved, waiting, ordered)} == {"succeeded"})
        bob.receive()[0].ack()
        numbers = {space: numbers_in(memory, space) for space in ("old", "new")}
        raw = Raw(broker, "ann")
        body, expires_ms = json.dumps({"path": str(folder / "signed")}).encode(), now_ms() + 290_000
        envelope = raw.envelope("lab.mark", body, expires_ms=expires_ms)
        raw.send(envelope)
        broker.admin("token_revoke", id=tokens["ann"]["id"])
        shutil.copy(broker.home / "keys" / "operator.pem", folder / "stolen.pem")
        broker.run("agent", "rotate", "operator")
        broker.stop()

    broker.configure(CONFIG)
    for old in broker.home.glob("substrate.db*"):
        old.unlink()
    move_to(broker, new_store())
    assert "store reopen" in broker.run("store", "restore", folder / "saved.db", *broker.args).stderr
    broker.start()
    return SimpleNamespace(
        broker=broker,
        folder=folder,
        tokens=tokens,
        calls={"held": held, "approved": approved},
        runs={"waiting": waiting, "ordered": ordered},
        letter=letter,
        reminder=reminder,
        numbers=numbers,
        envelope=envelope,
    )


@pytest.fixture(scope="module")
def reopened(past, serve_for_module):
    """What was seen while it was closed, before it was opened."""
    broker, seen = past.broker, {}
    broker.kill()
    broker.start()
    node = broker
    if broker.store:
        node = serve_for_module(beside=broker, start=False)
        (node.folder / "pay.yaml").write_text(PAY)
        node.start()
    seen["keys"] = {name: is_kept_out(node.client(name)) for name in ("ann", "deputy")}
    seen["tokens"] = {
        name: is_kept_out(substrate.Client(token=token["token"], home=node.home)) for name, token in past.tokens.items()
    }
    seen["stolen"] = refusal(substrate.Client(key=past.folder / "stolen.pem", home=node.home)).reason
    with pytest.raises(urllib.error.HTTPError) as turned_away:
        over_mcp(node, past.tokens["ann"]["token"], "lab__echo", {})
    seen["mcp"] = turned_away.value.read().decode()
    seen["status"], seen["doctor"] = broker.run("status"), broker.run("doctor", status=1)
    broker.admin("token_revoke", id=past.tokens["ann"]["id"])
    broker.admin("agent_resume", name="cat")
    assert broker.json("store", "reopen") == {"changed": True}
    return SimpleNamespace(seen=seen, node=node, **vars(past))


def test_only_the_operators_current_key_is_served_over_restarts_and_on_every_node(reopened):
    seen = reopened.seen
    assert seen["keys"] == {"ann": True, "deputy": True}
    assert seen["tokens"] == {"ann": True, "operator": True}
    assert seen["stolen"] == "REVOKED"
    assert "store reopen" in seen["mcp"]


def test_status_and_doctor_say_so_until_it_is_reopened(reopened):
    assert all("store reopen" in done.stdout + done.stderr for done in map(reopened.seen.get, ("status", "doctor")))
    assert reopened.broker.admin("status")["restored"] is None
    assert reopened.broker.json("store", "reopen") == {"changed": False}


def test_once_reopened_it_serves_all_but_those_who_were_revoked_again(reopened):
    assert reopened.node.client("ann").call("lab.echo", {"value": 1}).value == 1
    with substrate.Client(token=reopened.tokens["ann"]["token"], home=reopened.node.home) as revoked:
        assert refusal(revoked).reason == "REVOKED"


@pytest.mark.parametrize("which", ["held", "approved"])
def test_a_call_that_was_held_is_unknown_and_cannot_be_approved(reopened, which):
    broker, call_id = reopened.broker, reopened.calls[which]
    call = broker.admin("call_get", id=call_id)
    assert (call["state"], call["error"]["reason"]) == ("unknown", "RESTORED")
    assert broker.client().call("admin.approve", {"id": call_id}, check=False).error.reason == "NOT_FOUND"
    assert runs(reopened.folder / which) == 1


def test_its_key_still_leads_to_it(reopened):
    again = hold(reopened.broker.client("ann"), reopened.folder / "held", idempotency_key="invoice", check=False)
    assert again == reopened.calls["held"]


@pytest.mark.parametrize("which", ["waiting", "ordered"])
def test_a_run_asks_about_each_step_that_it_may_have_made_since(reopened, which):
    broker, run, marks = reopened.broker, reopened.runs[which], reopened.folder / which
    if which == "waiting":
        go(broker, run)
    eventually(lambda: unknown_steps(broker, run) == ["first"])
    broker.admin("workflow_resolve", id=run, step="first", outcome="succeeded", value="first")
    eventually(lambda: unknown_steps(broker, run) == ["second"])
    assert marks.read_text().split() == ["first", "second"]
    broker.admin("workflow_resolve", id=run, step="second", outcome="retry")
    eventually(lambda: state_of(broker, run) == "succeeded")
    assert marks.read_text().split() == ["first", "second", "second"]
    broker.run("workflow", "replay", run)


def test_a_run_that_begins_afterwards_asks_nothing(reopened):
    run = reopened.broker.client("ann").call("pay.run", {"path": str(reopened.folder / "new")}, wait=False).id
    eventually(lambda: reopened.broker.sql("SELECT 1 FROM runs WHERE id = $1", run))
    go(reopened.broker, run)
    eventually(lambda: state_of(reopened.broker, run) == "succeeded")


def test_mail_that_was_waiting_comes_again_only_if_somebody_says_so(reopened):
    broker, bob = reopened.broker, reopened.broker.client("bob")
    assert bob.receive(wait=0) == []
    assert [(one["id"], one["reason"]) for one in broker.admin("dead_list")["letters"]] == [
        (reopened.letter, "restored")
    ]
    broker.run("mail", "requeue", "--all")
    assert [message.body for message in bob.receive()] == ["Ship it."]


def test_mail_that_is_not_yet_due_still_waits(reopened):
    assert reopened.broker.sql("SELECT name FROM queue WHERE call_id = $1 AND name LIKE 'mail:%'", reopened.reminder)


def test_an_envelope_that_was_admitted_after_the_backup_is_not_admitted_again(reopened):
    with pytest.raises(grpc.RpcError, match="restored from a backup"):
        Raw(reopened.broker, "ann").send(reopened.envelope)
    assert runs(reopened.folder / "signed") == 1


@pytest.mark.parametrize("space", ["old", "new"])
def test_no_version_or_fencing_token_is_given_twice(reopened, space):
    memory, (version, token) = reopened.broker.client().memory, reopened.numbers[space]
    assert next(memory.watch(prefix=f"{space}/", after=version)).kind == "missed"
    position = memory.position(prefix=f"{space}/")
    next_version, next_token = numbers_in(memory, space)
    assert token < next_version < next_token < 2**53
    assert next(memory.watch(prefix=f"{space}/", after=position)).version == next_version


def test_the_ledger_notes_the_restore_and_verifies(reopened):
    notes = map(json.loads, reopened.broker.run("audit", "log", "--notes", "--json").stdout.splitlines())
    assert [note.get("event") for note in notes].count("store_restored") == 1
    reopened.broker.run("audit", "verify")


@pytest.fixture(scope="module")
def stopped(serve_for_module):
    """A broker on SQLite that was stopped with a call held, a notice unsent and a console session, and its backup."""
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = CONFIG | {"approvals": {"webhook": {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}/"}}}
        broker = new_broker(serve_for_module, None, config).start()
        broker.held = hold(broker.enrol("ann", "lab.*"), broker.folder / "marks")
        broker.client().call("substrate.console_link")
        broker.stop()
    broker.run("store", "backup", "saved.db")
    return broker


@pytest.fixture
def copy(stopped, serve):
    """Its whole home, in another place."""
    broker = new_broker(serve, None)
    shutil.copytree(stopped.home, broker.home, ignore=shutil.ignore_patterns("broker.json"))
    broker.held, broker.backup = stopped.held, stopped.folder / "saved.db"
    return broker


def is_restored(broker):
    facts = state_of(broker, broker.held), broker.admin("status")["restored"] is not None
    assert facts in (("held", False), ("unknown", True))
    return facts[1]


def decide_and_stop(broker):
    broker.admin("deny", id=broker.held)
    broker.stop()


def test_a_home_that_was_only_moved_is_not_taken_for_a_restored_one(copy, postgres):
    assert not is_restored(copy.start())
    copy.stop()
    move_to(copy, postgres.new_store())
    copy.run("store", "copy", copy.store)
    assert not is_restored(copy.start())
    copy.kill()
    assert not is_restored(copy.start())


def test_a_backup_that_is_put_in_place_by_hand_is_known_by_its_mark(copy):
    waiting = "SELECT 1 FROM queue WHERE name = 'webhook' UNION ALL SELECT 2 FROM console_secrets"
    put_in_place(copy.backup, copy)
    (copy.home / "reached.json").unlink()
    assert sorted(copy.sql(waiting)) == [(1,), (2,)]
    copy.configure(CONFIG | {"approvals": {"webhook": {"url": "${UNSET}"}}})
    assert is_restored(copy.start())
    assert copy.sql(waiting) == []


def test_a_backup_stays_one_when_it_is_copied_to_postgres(copy, postgres):
    move_to(copy, postgres.new_store())
    copy.run("store", "copy", copy.store, "--from", shutil.copy(copy.backup, copy.folder))
    assert is_restored(copy.start())


def test_a_backup_without_a_mark_is_known_by_replacing_a_served_file(copy):
    copy.start().stop()
    put_in_place(copy.backup, copy)
    (copy.home / "reached.json").unlink()
    with closing(apsw.Connection(str(copy.home / "substrate.db"))) as database:
        database.execute("DELETE FROM queue WHERE name = 'restored'")
    assert is_restored(copy.start())


def test_a_plain_copy_of_the_file_is_known_by_what_the_ledger_lacks(copy):
    earlier = shutil.copy(copy.home / "substrate.db", copy.folder)
    decide_and_stop(copy.start())
    put_in_place(earlier, copy)
    assert is_restored(copy.start())
    copy.run("store", "reopen")
    copy.kill()
    assert copy.start().admin("status")["restored"] is None


def test_a_snapshot_of_the_whole_home_is_declared_by_the_operator(copy):
    assert "either a file" in copy.run("store", "restore", status=2).stderr
    copy.run("store", "restore", "--in-place")
    assert is_restored(copy.start())
    assert "Stop it first" in copy.run("store", "restore", "--in-place", status=1).stderr


def test_postgres_own_backups_are_known(copy, postgres):
    move_to(copy, original := postgres.new_store())
    copy.run("store", "copy", original)
    copy.start().stop()
    dump = subprocess.run([postgres.bin / "pg_dump", original], capture_output=True, check=True, timeout=PATIENCE)
    name = original.rpartition("/")[2]
    postgres.sql(postgres.new_store(), f"CREATE DATABASE {name}_files TEMPLATE {name}")
    decide_and_stop(copy.start())

    move_to(copy, f"{original}_files")  # the same files, as after a physical restore or a replica that was behind
    assert is_restored(copy.start())
    copy.stop()

    move_to(copy, postgres.new_store())
    load = [postgres.bin / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", copy.store]
    subprocess.run(load, input=dump.stdout, capture_output=True, check=True, timeout=PATIENCE)
    (copy.home / "reached.json").unlink()
    assert is_restored(copy.start())


def test_a_node_whose_store_goes_back_under_it_takes_no_more_calls(copy):
    ann = copy.start().client("ann", reconnect=0)
    last = ann.call("lab.echo").id
    eventually(lambda: last in (copy.home / "reached.json").read_text())
    copy.sql("UPDATE ledger SET id = 'another' WHERE id = $1", last)
    ann.call("lab.echo")
    eventually(lambda: "Restart every node" in copy.log)
    assert refusal(ann).reason == "SHUTTING_DOWN"
