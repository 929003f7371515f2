"""Retries, fallback, the cache, the bill, and the key."""

import json
import socket
import threading
from email.utils import formatdate

import pytest

from substrate_adapters.models.client import retry_after
from tests.adapters.models.server import Fail, ModelServer, Raw, Say, events
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow

KEY = "sk-test-0123456789abcdefghij"
PRICES = {"input": 2.5, "output": "10.00"}
X = {"prompt": "x"}


@pytest.fixture(scope="module")
def spare():
    with ModelServer(lambda request: Say("From the spare", usage=(100, 100))) as running:
        yield running


@pytest.fixture(scope="module")
def broker(serve_for_module, server, spare):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        models = {
            "llm": server.entry(api_key="${MODEL_KEY}", prices=PRICES, retries=1),
            "main": server.entry(fallback="spare", retries=0, prices=PRICES),
            "slow": server.entry(fallback="spare"),
            "down": server.entry(url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1", fallback="spare", retries=0),
            "spare": spare.entry(prices={"input": 1, "output": 1}),
            "kept": server.entry(cache="5m", prices=PRICES),
            "flat": server.entry(api_key="ollama"),
            "astray": server.entry(url=server.url.removesuffix("/v1")),
            "keyless": server.entry(api_key="${NO_SUCH_KEY}"),
        }
        config = {
            "models": models,
            "costs": {"flat.*": 0.25},
            "limits": [{"agents": "thrifty", "budget": "0.01/day"}],
            "resilience": [{"tools": "slow.*", "timeout": "1s"}],
        }
        yield serve_for_module(config, env={"MODEL_KEY": KEY})


@pytest.fixture(scope="module")
def client(broker):
    return broker.enrol("user", "*")


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "6500"}, 6.5),
        ({"retry-after": formatdate(1030, usegmt=True)}, 30),
        ({"retry-after": formatdate(5030, usegmt=True), "date": formatdate(5000, usegmt=True)}, 30),
        ({"retry-after": "Thu Jan  1 00:17:10 1970"}, 30),
        ({"retry-after": formatdate(10, usegmt=True)}, 0),
        ({"retry-after": "1e30"}, 86400),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "soon"}, None),
    ],
)
def test_retry_after_is_read_in_each_form(headers, seconds):
    assert retry_after(headers, now=1000) == seconds


def test_retry_after_is_waited_for(client, server):
    server.script(Fail(429, headers={"Retry-After": "1"}), "ok")
    assert client.call("llm.ask", X).value == "ok"
    assert server.requests[1].at - server.requests[0].at >= 0.99


def test_a_wait_beyond_the_calls_time_is_passed_on_at_once(broker, client, server):
    server.script(Fail(429, "Slow down", {"Retry-After": "120"}))
    call = client.call("llm.ask", X, timeout=60, check=False)
    assert (call.state, call.error.details, len(server.requests)) == ("refused", {"retry_after": 120}, 1)
    assert "Slow down" in broker.provider("llm")["cause"]


@pytest.mark.parametrize(
    "fault",
    [
        Fail(502),
        Fail(503),
        Fail(408),
        Say("Half", finish="insufficient_system_resource"),
        Say("Half of an answer", break_after=3),
        events({"choices": [{"delta": {"content": "Half"}}]}),
        events({"error": {"message": "Out of memory"}}, "[DONE]"),
        events("{not json"),
        Raw("[]", "application/json"),
    ],
)
def test_a_failure_at_the_server_is_retried_within_bounds(client, server, fault):
    server.script(fault, "Whole")
    assert client.call("llm.ask", X).value == "Whole"
    server.script(fault)
    call = client.call("llm.ask", X, check=False)
    assert (call.state, call.error.reason, len(server.requests)) == ("unknown", "PROVIDER_LOST", 2)


@pytest.mark.parametrize(
    ("model", "fault", "state", "words"),
    [
        ("llm", Fail(400, "The context is 2048 tokens"), "failed", "The context is 2048 tokens"),
        ("llm", Fail(401), "refused", "Check `api_key`"),
        ("llm", Fail(429, "No credit", code="insufficient_quota"), "refused", "No credit"),
        ("llm", Raw("<html>", "text/html"), "unknown", "web page"),
        ("llm", Fail(303), "unknown", "HTTP 303"),
        ("astray", "unused", "refused", "ends in /v1"),
    ],
)
def test_what_would_fail_again_is_not_retried(client, server, model, fault, state, words):
    server.script(fault)
    call = client.call(f"{model}.ask", X, check=False)
    assert (call.state, len(server.requests)) == (state, 1) and words in call.error.message


@pytest.mark.parametrize("first", [Fail(503), Say("Half", break_after=1)])
@pytest.mark.parametrize("then", [Fail(429), Fail(401)])
def test_a_call_is_not_refused_once_any_of_its_requests_may_have_reached_the_model(client, server, first, then):
    server.script(first, then)
    assert client.call("llm.ask", X, check=False).state == "unknown"


@pytest.mark.parametrize(
    ("model", "fault"),
    [("down", "unused"), ("main", Fail(429)), ("main", Fail(500)), ("main", Say("a", break_after=1))],
)
def test_another_model_stands_in_as_a_call_of_its_own(broker, client, server, model, fault):
    server.script(fault)
    call = client.call(f"{model}.ask", X)
    stand_in = client.wait(call.verify(broker.did)["fallback"])
    assert (call.value, stand_in.tool, stand_in.agent) == ("From the spare", "spare.ask", "user")
    assert stand_in.verify(broker.did)["cost"] == "0.0002"


def test_an_entry_under_resilience_adds_to_the_models_own_settings(client, server):
    server.script(Say("Never ends", hold=(hold := threading.Event())))
    said = client.call("slow.chat", {"messages": [{"role": "user", "content": "x"}]}).value
    hold.set()
    assert said["content"] == "From the spare"


def test_a_fallback_needs_the_callers_own_right(broker, server, spare):
    server.script(Fail(429))
    asked = len(spare.requests)
    call = broker.enrol("narrow", "main.*").call("main.ask", X, check=False)
    assert (call.error.reason, len(spare.requests)) == ("PROVIDER_UNAVAILABLE", asked)


def test_a_cached_answer_is_free_and_for_its_own_agent_alone(broker, client, server):
    server.script("one", "two")
    first, again = client.call("kept.ask", X), client.call("kept.ask", X)
    claims = again.verify(broker.did)
    assert (again.value, claims["cached_from"], claims["cost"]) == ("one", first.id, "0.00")
    assert broker.enrol("other", "kept.*").call("kept.ask", X).value == "two"


def test_repairs_are_paid_for_also_when_they_fail(broker, client, server):
    server.script(Say("no", usage=(1001, 3)))
    claims = client.call("llm.ask", X | {"schema": {"type": "object"}}, check=False).verify(broker.did)
    assert claims["usage"] == {"requests": 3, "input_tokens": 3003, "output_tokens": 9}
    assert claims["cost"] == "0.0075975"


@pytest.mark.parametrize("answers", [[Say("a" * 400, usage=None)], [Say("a" * 800, break_after=101), Fail(400)]])
def test_tokens_that_the_server_did_not_count_are_estimated(broker, client, server, answers):
    server.script(*answers)
    claims = client.call("llm.ask", {"prompt": "p" * 364}, check=False).verify(broker.did)
    assert claims["usage"] == {"requests": len(answers), "estimated": 1, "input_tokens": 100, "output_tokens": 100}
    assert claims["cost"] == "0.00125"


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1100},
        {"prompt_tokens": 100, "total_tokens": 1100},
        {"completion_tokens": 1000, "total_tokens": 1100},
        {"prompt_tokens": 100, "completion_tokens": 1000, "total_tokens": 0},
    ],
)
def test_reasoning_that_shows_only_in_the_total_is_paid_for_as_output(broker, client, server, usage):
    server.script(events({"choices": [{"delta": {"content": "4"}, "finish_reason": "stop"}], "usage": usage}))
    claims = client.call("llm.ask", X).verify(broker.did)
    assert claims["usage"] == {"requests": 1, "input_tokens": 100, "output_tokens": 1000}
    assert claims["cost"] == "0.01025"


def test_a_cancelled_call_pays_for_what_it_got(broker, client, server):
    server.script(Say("abc " * 50, hold=(hold := threading.Event())))
    started = client.call("llm.ask", X, wait=False)
    next(client.watch(started.id))
    call = client.cancel(started.id)
    hold.set()
    claims = call.verify(broker.did)
    assert call.state == "cancelled" and claims["usage"]["output_tokens"] > 0 and float(claims["cost"]) > 0


def test_tokens_use_up_a_budget(broker, server):
    server.script(Say("ok", usage=(0, 0)), Say("ok", usage=(1000, 1000)))
    thrifty = broker.enrol("thrifty", "llm.*")
    errors = [thrifty.call("llm.ask", X, check=False).error for _ in range(3)]
    assert [error and error.reason for error in errors] == [None, None, "OVER_BUDGET"]


def test_without_prices_a_call_costs_what_costs_says(broker, client, server):
    server.script("Run ollama serve")
    call = client.call("flat.ask", X)
    assert (call.value, call.verify(broker.did)["cost"]) == ("Run ollama serve", "0.25")


def test_the_key_goes_to_the_server_and_nowhere_else(broker, client, server):
    shown = []
    for echo in (f"Your key is {KEY} indeed", KEY, Fail(400, f"Bad {KEY}"), Fail(401, KEY), Fail(500, KEY)):
        server.script(echo)
        seen = []
        call = client.call("llm.ask", X, check=False, on_event=seen.append, timeout=PATIENCE)
        shown += [call.to_json(), [event.data for event in seen], "".join(e.data.get("message", "") for e in seen)]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert "[hidden]" in broker.provider("llm")["cause"]
    eventually(lambda: "The last call of llm failed" in broker.log)
    assert KEY not in json.dumps([shown, broker.admin("status"), broker.log])
    assert not any(KEY.encode() in path.read_bytes() for path in broker.home.glob("substrate.db*"))


def test_a_missing_variable_is_named(broker):
    provider = broker.provider("keyless")
    assert provider["state"] == "failed" and "NO_SUCH_KEY, used in `api_key`" in provider["cause"]
