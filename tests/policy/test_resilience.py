import uuid
from pathlib import Path

import pytest

from substrate.base.errors import SubstrateError
from substrate.daemon.config import parse_config
from substrate.policy.resilience.feature import Breaker, Cache, Cached
from substrate.policy.resilience.settings import BreakerSettings
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import eventually

QUICK = {"timeout": "0.2s", "backoff": "0.01s"}
RESILIENCE = [
    {"tools": "flaky.retried", "idempotent": True, "retries": 2, **QUICK},
    {"tools": "flaky.patient", "idempotent": True, "retries": 2, "timeout": "0.2s", "backoff": "20s"},
    {"tools": "flaky.unsafe", "fallback": "flaky.spare", **QUICK},
    {"tools": "flaky.broken", "breaker": {"failures": 2, "cooldown": "1h"}, **QUICK},
    {"tools": "flaky.first", "idempotent": True, "fallback": "flaky.spare", **QUICK},
    {"tools": "flaky.spare", "idempotent": True, "fallback": "flaky.first", **QUICK},
    {"tools": "flaky.cached", "cache": "1h"},
    {"tools": "own.crash", "breaker": {"failures": 1, "cooldown": "1h"}, "fallback": "own.whoami"},
]


@pytest.fixture(scope="module")
def broker(serve_for_module):
    functions = {"flaky": Path(__file__).parent / "flaky.py"}
    return serve_for_module({"functions": functions, "mcpServers": {"own": unruly()}, "resilience": RESILIENCE})


@pytest.fixture
def agent(broker):
    return lambda *allow: broker.enrol(f"agent-{uuid.uuid4().hex[:8]}", *allow or ["*"])


@pytest.fixture
def run(agent, tmp_path):
    """Gives the call, and which tools have run so far."""
    usual, path = agent(), tmp_path / "runs"
    path.touch()

    def run(tool, client=usual, options=None, **arguments):
        call = client.call(f"flaky.{tool}", {"path": str(path), **arguments}, check=False, **options or {})
        return call, path.read_text().split()

    return run


def test_an_idempotent_tool_is_tried_again_as_one_call(run):
    call, runs = run("retried", hangs=2)
    assert (call.state, call.receipt.claims["attempts"], len(runs)) == ("succeeded", 3, 3)


def test_retries_end_and_the_outcome_is_honest(run):
    call, runs = run("retried", hangs=9)
    assert (call.state, call.error.reason, len(runs)) == ("unknown", "TIMEOUT", 3)


def test_a_tools_own_error_is_not_retried(run):
    call, runs = run("retried", fails=True)
    assert (call.state, runs) == ("failed", ["retried"])


def test_a_call_is_cancelled_between_attempts(run, agent, tmp_path):
    client = agent()
    call, _ = run("patient", client, {"wait": False}, hangs=9)
    eventually((tmp_path / "runs").read_text)
    ended = client.cancel(call.id)
    assert ended.error.reason == "CANCELLED"
    assert (tmp_path / "runs").read_text().split() == ["patient"]


def test_a_tool_that_may_have_run_gets_no_fallback_unless_it_is_idempotent(run):
    call, runs = run("unsafe", hangs=1)
    assert (call.state, runs) == ("unknown", ["unsafe"])


def test_a_fallback_is_the_callers_own_call_through_the_gate(run, agent, broker):
    client = agent()
    call, _ = run("first", client, hangs=1)
    assert call.value == f"spare for {client.info().agent}"
    assert client.wait(call.verify(broker.did)["fallback"]).receipt.claims["cause"] == call.id
    call, runs = run("first", agent("flaky.first"), hangs=3)
    assert (call.error.reason, runs) == ("TIMEOUT", ["first", "spare", "first"])


def test_two_tools_that_fall_back_on_each_other_do_not_loop(run):
    assert run("first", hangs=9)[1] == ["first", "spare"]


def test_the_breaker_opens_for_all_but_not_for_a_timeout_that_a_caller_shortened(run, agent):
    for _ in range(2):
        run("broken", options={"timeout": 0.05}, hangs=9)
    assert [run("broken", hangs=9)[0].error.reason for _ in range(2)] == ["TIMEOUT"] * 2
    call, runs = run("broken", agent())
    assert (call.state, call.error.reason, len(runs)) == ("refused", "PROVIDER_UNAVAILABLE", 4)
    assert call.error.details["retry_after"] > 3000


def test_an_agent_with_a_process_of_its_own_has_its_own_breaker(agent):
    clumsy, other = agent(), agent()
    assert clumsy.call("own.crash", check=False).error.reason == "PROVIDER_LOST"
    assert "pid" in clumsy.call("own.crash").value
    assert other.call("own.crash", check=False).error.reason == "PROVIDER_LOST"


def test_the_cache_answers_the_same_agent_with_the_same_arguments_alone(run, agent):
    (first, _), (again, runs) = run("cached"), run("cached")
    assert (again.value, again.receipt.claims["cached_from"], len(runs)) == (first.value, first.id, 1)
    assert run("cached", agent())[0].value != first.value
    assert [len(run("cached", fails=True)[1]) for _ in range(2)] == [3, 4]


def test_an_open_breaker_lets_one_call_try_after_each_cooldown():
    breaker, settings = Breaker(), BreakerSettings(failures=1, cooldown=10)
    breaker.failed(settings, now=0)
    assert [breaker.wait(settings, now) for now in (4, 10, 11, 20)] == [6, 0, 9, 0]


def test_the_cache_forgets_what_is_old_and_what_was_used_longest_ago():
    cache = Cache(room=8000)
    for number in range(6):
        cache.put(b"%d" % number, Cached("", bytes(1000), at=0))
        cache.get(b"0", lasts=5, now=0)
    assert [number for number in range(6) if not cache.get(b"%d" % number, lasts=5, now=4)] == [1]
    assert cache.get(b"0", lasts=5, now=5) is None


def test_retries_of_a_tool_that_is_not_idempotent_are_a_config_error():
    with pytest.raises(SubstrateError, match=r"c.yaml:2: resilience\[0\].*idempotent: true"):
        parse_config(b"resilience:\n  - {tools: a.b, retries: 1}", Path("c.yaml"))
