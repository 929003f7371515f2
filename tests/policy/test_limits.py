"""Rates and repeats, on both databases."""

import json
import time
import uuid

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from substrate.v1 import broker_pb2 as pb
from substrate.v1.broker_pb2_grpc import BrokerServiceStub
from tests.harness import ROOT, eventually

LIMITS = [
    {"agents": "three-*", "tools": "lab.*", "rate": "3/hour"},
    {"name": "pool", "agents": "pooled-*", "rate": "3/hour", "per": "all"},
    {"name": "teams", "groups": "team-*", "rate": "2/hour", "per": "group"},
    {"name": "brief", "agents": "brief-*", "rate": "2/s"},
    {"name": "edge", "agents": "edge-*", "rate": "5/s"},
    {"name": "short", "agents": "one-*", "rate": "1/hour"},
    {"name": "long", "agents": "one-*", "rate": "1/day"},
    {"name": "listing", "agents": "lister-*", "tools": "substrate.call_list", "rate": "1/hour"},
    {"name": "loops", "agents": "looper-*", "repeats": "2/hour"},
    {"name": "enrolling", "agents": "admin-*", "tools": "admin.*", "rate": "1/hour"},
]
CONFIG = {"functions": {"lab": ROOT / "tests" / "lab.py"}, "limits": LIMITS}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


def enrol(broker, kind, *allow, **options):
    return broker.enrol(f"{kind}-{uuid.uuid4().hex[:8]}", "lab.*", *allow, **options)


def attempt(client, tool="lab.echo", arguments=None, **options):
    call = client.call(tool, arguments, check=False, **options)
    return call.error.reason if call.error else "ok"


def test_a_call_over_the_rate_never_reaches_the_tool_and_is_told_when_to_retry(broker, tmp_path):
    agent, arguments = enrol(broker, "three"), {"path": str(tmp_path / "marks")}
    *_, last = [agent.call("lab.mark", arguments, check=False) for _ in range(4)]
    assert (tmp_path / "marks").read_text().split() == ["x"] * 3
    assert (last.state, last.error.reason, last.error.retryable) == ("refused", "RATE_LIMITED", True)
    assert "limits[0] allows 3/hour" in last.error.message
    assert 0 < last.error.details["retry_after"] <= 3600
    assert last.verify(broker.did)["reason"] == "RATE_LIMITED"
    assert attempt(enrol(broker, "three")) == "ok"


def test_a_pool_is_shared_by_all_and_a_groups_count_by_its_members(broker):
    first, second = enrol(broker, "pooled"), enrol(broker, "pooled")
    assert [attempt(one) for one in (first, second, first, second)] == ["ok", "ok", "ok", "RATE_LIMITED"]
    red, both, blue = (enrol(broker, "a", groups=of) for of in (["team-r"], ["team-r", "team-b"], ["team-b"]))
    assert [attempt(one) for one in (red, both, both, blue, blue)] == ["ok", "ok", "RATE_LIMITED", "ok", "RATE_LIMITED"]


def test_a_refused_request_passes_under_the_same_key_once_the_window_has_ended(broker):
    agent, keys = enrol(broker, "brief"), map(str, range(10**4))
    key = eventually(lambda: attempt(agent, idempotency_key=(key := next(keys))) == "RATE_LIMITED" and key)
    eventually(lambda: attempt(agent, idempotency_key=key) == "ok")


def test_no_span_of_one_period_admits_more_than_the_rate(broker):
    agent, admitted = enrol(broker, "edge"), []

    def knock():
        before = time.time()
        if attempt(agent) == "ok":
            admitted.append((before, time.time()))
        return len(admitted) == 7

    # One call, and a burst half a period later. A fixed window would then let a second burst follow at once.
    knock()
    eventually(lambda: time.time() > admitted[0][0] + 0.5)
    eventually(knock)
    assert all(sixth[1] - first[0] >= 0.99 for first, sixth in zip(admitted, admitted[5:], strict=False))


def test_duplicates_and_refusals_do_not_count(broker):
    agent = enrol(broker, "three")
    assert {attempt(agent, idempotency_key="same") for _ in range(4)} == {"ok"}
    assert {attempt(agent, "lab.order") for _ in range(4)} == {"BAD_ARGUMENTS"}
    assert [attempt(agent) for _ in range(3)] == ["ok", "ok", "RATE_LIMITED"]


def test_an_agent_at_its_limit_hears_of_the_longest_wait_and_can_still_look_and_cancel(broker, tmp_path):
    agent = enrol(broker, "one", "*")
    running = agent.call("lab.until", {"gate": str(tmp_path / "never")}, wait=False)
    assert agent.call("lab.echo", check=False).error.details["limit"] == "long"
    assert attempt(agent, "substrate.call_list") == attempt(agent, "substrate.usage") == "ok"
    assert attempt(agent, "substrate.call_answer", {"id": running.id, "round": 1}) == "CONFLICT"
    assert attempt(agent, "substrate.call_cancel", {"id": running.id}) == "ok"


def test_a_tool_that_leaves_no_record_counts_for_a_rate_that_spells_out_its_name(broker):
    agent = enrol(broker, "lister")
    assert [attempt(agent, "substrate.call_list") for _ in range(2)] == ["ok", "RATE_LIMITED"]


def test_a_built_in_change_counts_and_is_not_made_when_over_the_rate(broker):
    agent = enrol(broker, "admin", "admin.*")
    made = [attempt(agent, "admin.group_allow", {"name": name, "allow": ["lab.echo"]}) for name in ("g1", "g2")]
    assert made == ["ok", "RATE_LIMITED"]
    assert "g2" not in json.dumps(broker.admin("group_list"))


def test_the_same_call_is_stopped_when_it_repeats_and_others_are_not(broker):
    agent = enrol(broker, "looper")
    same = [{"value": {"a": 1, "b": 2}}, {"value": {"b": 2, "a": 1}}, {"value": {"a": 1, "b": 2}}]
    assert [attempt(agent, "lab.echo", arguments) for arguments in same] == ["ok", "ok", "LOOPING"]
    assert {attempt(agent, "lab.echo", {"value": number}) for number in range(5)} == {"ok"}
    assert attempt(enrol(broker, "looper"), "lab.echo", same[0]) == "ok"


def test_grpc_says_resource_exhausted_with_the_delay(broker):
    agent = enrol(broker, "one")
    agent.call("lab.echo")
    token = broker.admin("token_create", name=agent.info().agent)["token"]
    with grpc.insecure_channel(broker.address) as channel, pytest.raises(grpc.RpcError) as refusal:
        BrokerServiceStub(channel).Call(
            pb.CallRequest(draft=pb.Draft(tool="lab.echo", body=b"{}")), metadata=[("authorization", f"Bearer {token}")]
        )
    retry = error_details_pb2.RetryInfo()
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert any(detail.Unpack(retry) for detail in rpc_status.from_call(refusal.value).details)
    assert 3600 < retry.retry_delay.seconds <= 86400
