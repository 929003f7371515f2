"""A run belongs to its agent: it outlives a key and a token's expiry, and stops with a revocation."""

import os
import pty
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

import substrate
from tests.features.workflows.casting import act, begin, nested
from tests.features.workflows.support import SHOP, finish, reaches
from tests.harness import PATIENCE, eventually

RIGHTS = "substrate.workflow_run", "shop.do"
HOLD = {"name": "ask", "tools": "shop.do", "when": "args.what == 'held'", "then": "hold"}
_numbers = count()


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(SHOP | {"rules": [HOLD]}, store=new_store())


@pytest.fixture
def name():
    return f"agent{next(_numbers)}"


def waiting(client, log, last="b", **options):
    """A run that has done `a`, and waits for a signal. Its last step fails."""
    steps = {
        "a": act(log, "a", undo=True),
        "wait": {"needs": "a", "signal": "go"},
        "b": act(log, last, fails=1) | {"needs": "wait"},
    }
    id = client.call(
        "substrate.workflow_run", {"workflow": {"workflow": "saga", "steps": steps}}, wait=False, **options
    ).id
    reaches(client, id, "wait")
    return id


def go(broker, id):
    broker.client().call("substrate.workflow_signal", {"id": id, "name": "go"})


def error_of(broker, id):
    return eventually(lambda: broker.admin("call_get", id=id).get("error"))


def is_stopped_and_can_be_undone(broker, log, id):
    error = error_of(broker, id)
    assert (error["details"]["not_undone"], log.lines) == (["a"], ["a"]) and f"workflow undo {id}" in error["message"]
    broker.admin("workflow_undo", id=id)
    trace = eventually(lambda: (trace := broker.admin("workflow_get", id=id))["ended"] and trace)
    assert (trace["undos"], log.lines) == ([], ["a", "una"])
    assert broker.admin("call_get", id=trace["steps"][-1]["attempts"][-1]["call"])["agent"] == "operator"
    assert broker.admin("workflow_replay", id=id)["divergence"] is None
    return error


def test_a_run_goes_on_under_a_new_key_and_rotate_lists_it(broker, log, name):
    id = waiting(broker.enrol(name, *RIGHTS), log)
    said = broker.run("agent", "rotate", name)
    assert id in said.stdout and f"agent stop-runs {name}" in said.stderr
    go(broker, id)
    assert finish(broker.client(name), id).error.details["undone"] == ["a"] and log.lines == ["a", "b", "una"]


def test_a_step_that_is_held_while_the_key_is_replaced_runs_once_it_is_approved(broker, log, name):
    go(broker, id := waiting(broker.enrol(name, *RIGHTS), log, "held"))
    [held] = eventually(lambda: broker.admin("approvals")["approvals"])
    broker.admin("agent_rotate", name=name, did=substrate.Key.generate().did)
    broker.admin("approve", id=held["id"])
    assert error_of(broker, id) and log.lines == ["a", "held", "una"]


def test_a_run_outlives_the_expiry_of_its_token(broker, log, name):
    broker.enrol(name, *RIGHTS)
    token = broker.admin("token_create", name=name)
    id = waiting(bearer := broker.client(token=token["token"]), log)
    broker.sql("UPDATE tokens SET expires_ms = 1 WHERE id = $1", token["id"])
    broker.admin("token_create", name=name)  # so that the broker reads its tokens again
    with pytest.raises(substrate.SubstrateError, match="CREDENTIAL_EXPIRED"):
        bearer.tools()
    go(broker, id)
    assert finish(broker.client(name), id).error.details["undone"] == ["a"] and log.lines == ["a", "b", "una"]


def test_rotate_stops_the_runs_when_told_to_and_no_other_agents(broker, log, name):
    id = waiting(broker.enrol(name, *RIGHTS), log)
    other = broker.client().call(
        "admin.workflow_run", {"workflow": {"workflow": "w", "steps": {"s": {"signal": "go"}}}}, wait=False
    )
    reaches(broker.client(), other.id, "s")
    assert broker.json("agent", "rotate", name, "--stop-runs")["stopped_runs"] == [id]
    assert is_stopped_and_can_be_undone(broker, log, id)["reason"] == "CANCELLED"
    go(broker, other.id)
    assert finish(broker.client(), other.id).state == "succeeded"


def test_on_a_terminal_rotate_offers_to_stop_them(broker, log, name):
    id, (ours, theirs) = waiting(broker.enrol(name, *RIGHTS), log), pty.openpty()
    with os.fdopen(ours, "r+b", 0) as keyboard, os.fdopen(theirs, "r+b", 0) as terminal:
        keyboard.write(b"y\n")
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        program = Path(sys.executable).with_name("substrate")
        subprocess.run([program, "agent", "rotate", name], env=broker.env, timeout=PATIENCE, check=True, **streams)
    is_stopped_and_can_be_undone(broker, log, id)


@pytest.mark.parametrize("what", ["agent", "token"])
def test_a_revocation_stops_a_run_at_once(broker, log, name, what):
    broker.enrol(name, *RIGHTS)
    token = broker.admin("token_create", name=name)
    id = waiting(broker.client(token=token["token"]), log)
    broker.admin(f"{what}_revoke", **({"name": name} if what == "agent" else {"id": token["id"]}))
    assert is_stopped_and_can_be_undone(broker, log, id)["reason"] == "REVOKED"


@pytest.mark.parametrize("own", [True, False], ids=["with undos of its own", "with none"])
def test_undo_reaches_the_workflows_that_a_stopped_run_was_in(broker, log, name, own):
    def doing(what, then):
        return {"first": act(log, what, undo=True), "then": then | {"needs": "first"}}

    inner = nested(**doing("b", nested(**doing("c", {"signal": "go"}))))
    id = begin(broker.enrol(name, *RIGHTS), {"steps": doing("a", inner)} if own else inner)
    eventually(
        lambda: "c" in log.lines and not broker.sql("SELECT 1 FROM calls WHERE tool = 'shop.do' AND ended_ms IS NULL")
    )
    broker.admin("agent_revoke", name=name)
    error, done = error_of(broker, id), ["a", "b", "c"] if own else ["b", "c"]
    assert len(error["details"]["not_undone"]) == len(done) and f"workflow undo {id}" in error["message"]
    broker.run("workflow", "undo", id, "--yes")
    assert log.lines == done + [f"un{what}" for what in reversed(done)]
    trace = broker.admin("workflow_get", id=id)
    assert (trace["not_undone"], trace["undos"], trace["undos_in"]) == ([], [], [])
    assert broker.admin("workflow_replay", id=id)["divergence"] is None


@pytest.mark.parametrize("how", ["revoked", "expired"])
def test_the_end_of_its_grant_stops_a_run(broker, log, name, how):
    owner, holder = broker.enrol(f"{name}-owner", "*"), broker.enrol(name)
    owners, holders = (substrate.load_key(broker.home / "keys" / f"{one}.pem") for one in (f"{name}-owner", name))
    grant = substrate.Grant.issue(owners, holders.did, RIGHTS, broker=broker.did, ttl=4 if how == "expired" else 600)
    id = waiting(holder, log, grants=grant)
    if how == "revoked":
        owner.call("substrate.grant_revoke", {"grant": str(grant)})
    assert how in is_stopped_and_can_be_undone(broker, log, id)["message"]
