"""One broker calls another's tools, as its pair and through its other doors, while a store or the network is out."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import grpc
import psutil
import pytest

import substrate
from tests.adapters.didcomm.support import LOOPBACK, fixed_port
from tests.adapters.mcp.upstream.support import reaches
from tests.harness import PATIENCE, eventually
from tests.raw import LAB, Raw
from tests.relay import Relay

WAYS = ["paired", "mcp", "a2a"]
NO_SPACE = """
CREATE OR REPLACE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN RAISE EXCEPTION USING ERRCODE = ''disk_full'', MESSAGE = ''No space left on device''; END'
"""


@pytest.fixture(scope="module")
def both(serve_for_module, new_store):
    listener = fixed_port()
    with closing(Relay(SimpleNamespace(address=listener[1]))) as network:
        config = {
            "public_url": f"http://{network.address}",
            "rules": [{"name": "review", "tools": ["lab.order"], "then": "hold"}],
            "caps": {"result": "64KB"},
        }
        far = serve_for_module(LAB | LOOPBACK | config, args=listener, store=new_store())
        far.enrol("wrapper", "lab.*")
        headers = {"Authorization": f"Bearer {far.admin('token_create', name='wrapper')['token']}"}
        agent = {"url": f"http://{network.address}/a2a/lab", "headers": headers, "auth_wait": "5m", "reconnect": "1s"}
        config = {
            "mcpServers": {"mcp": {"url": f"{far.http}/mcp/lab", "headers": headers}},
            "a2aAgents": {"a2a": agent},
            "timeouts": {"node": "3s"},
        }
        near = serve_for_module(LOOPBACK | config, args=fixed_port(), store=new_store())
        invitation = far.admin("didcomm_invite", name="near", allow=["lab.*"])["url"]
        near.admin("didcomm_accept", name="paired", url=invitation, allow=["substrate.provide"])
        for way in WAYS:
            reaches(near, way, "ready")
        yield SimpleNamespace(near=near, far=far, network=network, caller=near.client(), operator=far.client())


def by(way, tool, **arguments):
    """A tool of the far broker's as the near one names it, and its arguments."""
    if way == "a2a":
        return "a2a.send", {"skill": tool, "data": arguments}
    return f"paired.lab.{tool}" if way == "paired" else f"mcp.{tool}", arguments


@contextmanager
def unwritable(broker):
    if broker.store:
        broker.sql(NO_SPACE)
        broker.sql("CREATE TRIGGER no_space BEFORE INSERT OR UPDATE ON calls EXECUTE FUNCTION no_space()")
    else:
        psutil.Process(broker.process.pid).rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    try:
        yield
    finally:
        if broker.store:
            broker.sql("DROP TRIGGER no_space ON calls")
        else:
            psutil.Process(broker.process.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def unfinished(both, count):
    """The ids of the far broker's open calls, once it has that many."""

    def ids():
        return [call["id"] for call in both.operator.call("admin.call_list").value["calls"]]

    eventually(lambda: len(ids()) == count)
    return ids()


def test_a_store_that_is_unwritable_refuses_new_calls_and_only_delays_those_that_have_run(both, tmp_path):
    gate, calls = tmp_path / "gate", []
    for way in WAYS:
        tool, arguments = by(way, "until", gate=str(gate), marks=str(tmp_path / way))
        flow = {"workflow": "pay", "steps": {"pay": {"call": tool, "with": arguments, "retry": 3}}}
        calls.append(both.caller.call("admin.workflow_run", {"workflow": flow}, wait=False))
    eventually(lambda: all((tmp_path / way).exists() for way in WAYS))
    last = both.operator.call("lab.until", {"gate": str(gate)}, wait=False)

    with unwritable(both.far):
        gate.touch()
        with pytest.raises(substrate.SubstrateError, match="STORE_UNAVAILABLE"):
            both.operator.wait(last.id)
        # By the time that this has been there and back, the others have failed to write their outcomes too.
        early = both.caller.call(*by("paired", "mark", path=str(tmp_path / "unrecorded")), check=False)

    assert (early.state, early.error.retryable, (tmp_path / "unrecorded").exists()) == ("refused", True, False)
    assert [both.caller.wait(call.id).state for call in calls] == ["succeeded"] * 3
    assert [(tmp_path / way).read_text() for way in WAYS] == ["x\n"] * 3
    assert not both.near.sql("SELECT tool, state FROM calls WHERE state != 'succeeded' AND tool LIKE '%until'")
    unfinished(both, 0)


def test_grpc_and_the_sdk_are_not_invited_to_repeat_a_call_whose_outcome_is_pending(both, tmp_path):
    arguments, raw = {"gate": str(tmp_path / "gate"), "marks": str(tmp_path / "marks")}, Raw(both.far, "operator")
    with ThreadPoolExecutor() as pool:
        by_sdk = pool.submit(both.operator.call, "lab.until", arguments)
        by_grpc = pool.submit(raw.send, raw.envelope("lab.until", json.dumps(arguments).encode()))
        ids = unfinished(both, 2)
        with unwritable(both.far):
            (tmp_path / "gate").touch()
            error, status = by_sdk.exception(PATIENCE), by_grpc.exception(PATIENCE)

    assert (error.reason, error.retryable, error.details["id"] in ids) == ("OUTCOME_PENDING", False, True)
    assert status.code() == grpc.StatusCode.UNKNOWN
    unfinished(both, 0)
    assert both.operator.call("lab.until", arguments, idempotency_key=error.details["idempotency_key"]).value == "done"
    assert (tmp_path / "marks").read_text() == "x\n" * 2


@pytest.mark.parametrize("way", WAYS)
def test_what_the_far_broker_does_not_know_is_unknown_here_too(both, way, tmp_path):
    call = both.caller.call(*by(way, "block", gate=str(tmp_path / "gate")), wait=False)
    [id] = unfinished(both, 1)
    eventually(lambda: both.far.sql("SELECT 1 FROM call_events WHERE call_id = $1", id))
    assert both.operator.call("admin.call_cancel", {"id": id}).value["state"] == "unknown"
    assert both.caller.wait(call.id, check=False).state == "unknown"
    (tmp_path / "gate").touch()


@pytest.mark.parametrize("way", WAYS)
def test_a_tool_whose_result_the_far_broker_dropped_is_known_to_have_run(both, way):
    call = both.caller.call(*by(way, "echo", value="x" * 70_000), check=False)
    assert call.state == "failed"
    assert (call.result["_meta"]["substrate/ran"] if call.result else call.error.details["ran"]) is True


def test_a_caller_that_is_paused_while_its_tool_runs_is_not_told_that_the_call_was_refused(both, tmp_path):
    gate = str(tmp_path / "gate")
    calls = [both.caller.call(*by(way, "block", gate=gate), wait=False) for way in WAYS]
    for id in unfinished(both, len(WAYS)):
        eventually(lambda id=id: both.far.sql("SELECT 1 FROM call_events WHERE call_id = $1", id))
    for name in ("near", "wrapper"):
        both.operator.call("admin.agent_pause", {"name": name})
    try:
        assert [both.caller.wait(call.id, check=False).state for call in calls] == ["unknown"] * 3
    finally:
        (tmp_path / "gate").touch()
        for name in ("near", "wrapper"):
            both.operator.call("admin.agent_resume", {"name": name})
    unfinished(both, 0)


def held(both):
    """Two calls that the far broker holds, and that the near one has noted."""
    calls = [both.caller.call(*by(way, "order", lines=[]), wait=False).id for way in ("paired", "a2a")]
    eventually(lambda: all(both.near.sql("SELECT 1 FROM queue WHERE call_id = $1", id) for id in calls))
    return calls


def assert_cancelled(both, ids):
    unfinished(both, 0)
    assert {both.operator.call("admin.call_get", {"id": id}).value["state"] for id in ids} == {"cancelled"}
    eventually(lambda: not both.near.sql("SELECT 1 FROM queue WHERE name LIKE '%-cancels%'"))


def test_a_cancel_outlasts_an_outage_of_the_network(both):
    calls, ids = held(both), unfinished(both, 2)
    both.network.cut()
    try:
        assert [both.caller.cancel(id).state for id in calls] == ["unknown"] * 2
        for id in calls:
            eventually(lambda id=id: both.near.sql("SELECT 1 FROM queue WHERE call_id = $1 AND attempts > 2", id))
        assert unfinished(both, 2) == ids
    finally:
        both.network.mend()
    assert_cancelled(both, ids)


def test_a_broker_that_was_killed_can_still_cancel_what_it_had_begun_elsewhere(both):
    calls, ids = held(both), unfinished(both, 2)
    both.near.kill()
    caller = both.near.start().client()
    assert [caller.cancel(id).state for id in calls] == ["unknown", "cancelled"]  # an A2A agent confirms
    assert_cancelled(both, ids)
