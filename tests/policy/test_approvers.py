"""An approval counts only if its approver could still give it when the call is released."""

import json
import time
from types import SimpleNamespace

import pytest

import substrate
from tests.harness import ROOT, eventually
from tests.policy.holding import enrol, runs

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "rules": [{"name": "two", "tools": "lab.mark", "then": "hold", "approvers": "finance", "approvals": 2}],
}
RIGHT = "admin.approve:lab.*"
LOSSES = {
    "revoked": lambda broker, name: broker.admin("agent_revoke", name=name),
    "paused": lambda broker, name: broker.admin("agent_pause", name=name),
    "rotated": lambda broker, name: broker.admin("agent_rotate", name=name, did=substrate.Key.generate().did),
    "out of the group": lambda broker, name: broker.admin("agent_disallow", name=name, groups=["finance"]),
    "right withdrawn": lambda broker, name: broker.admin("agent_disallow", name=name, allow=[RIGHT]),
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture
def held(broker, tmp_path):
    client, path = enrol(broker, "lab.*"), tmp_path / "marks"
    call = client.call("lab.mark", {"path": str(path), "text": "cheap"}, wait=False)
    return SimpleNamespace(id=call.id, agent=call.agent, client=client, runs=lambda: runs(path))


def approver(broker):
    return enrol(broker, RIGHT, groups=["finance"])


def approve(client, held):
    """Returns the approver's name, and what is still missing."""
    call = client.call("admin.approve", {"id": held.id})
    return call.agent, call.value["missing"]


def approved_by(broker, held):
    return [one["agent"] for one in held.client.wait(held.id).verify(broker.did)["approvals"]]


@pytest.mark.parametrize("loss", LOSSES)
def test_an_approver_who_has_lost_standing_no_longer_counts(broker, held, loss):
    first, _ = approve(approver(broker), held)
    LOSSES[loss](broker, first)
    second, missing = approve(approver(broker), held)
    assert (missing, held.runs()) == ({"two": 1}, 0)
    third, _ = approve(approver(broker), held)
    assert (approved_by(broker, held), held.runs()) == ([second, third], 1)


def test_a_call_that_was_fully_approved_and_has_not_started_waits_for_another_approver(broker, held):
    broker.admin("agent_pause", name=held.agent)
    (first, _), (second, missing) = approve(approver(broker), held), approve(approver(broker), held)
    assert missing == {}
    broker.admin("agent_revoke", name=first)
    broker.admin("agent_resume", name=held.agent)
    told = next(event for event in held.client.watch(held.id, after=1))
    assert f"That of {first} has lapsed (REVOKED)" in told.data["message"]
    third = approver(broker)
    (listed,) = [one for one in third.call("admin.approvals").value["approvals"] if one["id"] == held.id]
    assert (listed["approved_by"], listed["missing"], held.runs()) == ([second], {"two": 1}, 0)
    approve(third, held)
    assert approved_by(broker, held) == [second, third.info().agent]
    notes = map(json.loads, broker.run("audit", "log", "--notes", "--agent", held.agent, "--json").stdout.splitlines())
    assert [note["approver"] for note in notes if note.get("event") == "approval_lapsed"] == [first]


@pytest.mark.parametrize(("ending", "missing"), [("revoked", {"two": 1}), ("expired", {})])
def test_a_token_that_was_revoked_takes_its_approval_along_and_one_that_ran_out_does_not(broker, held, ending, missing):
    token = broker.admin("token_create", name=approver(broker).info().agent)
    with substrate.Client(token=token["token"], home=broker.home) as client:
        approve(client, held)
    if ending == "revoked":
        broker.admin("token_revoke", id=token["id"])
    else:  # enrolling the next approver has the roster read again
        broker.sql("UPDATE tokens SET expires_ms = $1 WHERE id = $2", round(time.time() * 1000) - 1, token["id"])
    assert approve(approver(broker), held)[1] == missing


@pytest.mark.parametrize(("loss", "missing"), [(None, {}), ("rotated", {"two": 1})])
def test_an_approval_that_was_stored_without_its_credential_is_judged_by_its_receipt(broker, held, loss, missing):
    first, _ = approve(approver(broker), held)
    [(given,)] = broker.sql("SELECT given FROM approvals WHERE call_id = $1", held.id)
    older = [{name: value for name, value in one.items() if name != "caller"} for one in json.loads(given)]
    broker.sql("UPDATE approvals SET given = $1 WHERE call_id = $2", json.dumps(older).encode(), held.id)
    if loss:
        LOSSES[loss](broker, first)
    assert approve(approver(broker), held)[1] == missing


def test_arguments_that_were_edited_in_the_store_do_not_run(broker, held):
    approve(approver(broker), held)
    [(body,)] = broker.sql("SELECT body FROM calls WHERE id = $1", held.id)
    broker.sql("UPDATE calls SET body = $1 WHERE id = $2", body.replace(b"cheap", b"dear"), held.id)
    approve(approver(broker), held)
    assert eventually(lambda: broker.admin("call_get", id=held.id)["error"])["reason"] == "BODY_ALTERED"
    assert held.runs() == 0
