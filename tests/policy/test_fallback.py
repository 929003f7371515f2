"""A fallback is under the guards of the tool that it stands in for, also where that tool's provider never started."""

import sys
from functools import partial

import pytest

import substrate
from tests.adapters.models.server import ModelServer
from tests.harness import ROOT, eventually
from tests.policy import sieving
from tests.policy.sieving import LEAKY, address, did

EMAIL = "[redacted:email]"
LAB = ROOT / "tests" / "lab.py"
DEAD = {"command": sys.executable, "args": ["-c", "raise SystemExit(1)"]}
SLOW = {"idempotent": True, "timeout": "0.05s"}
CONFIG = {
    "functions": {"leaky": LEAKY, "lab": LAB, "main": ROOT / "tests/policy/silent.py"},
    "mcpServers": {"dead": DEAD},
    "agents": {"screener": {"allow": "leaky.judge"}},
    "resilience": [
        {"tools": ["main.tell", "dead.tell"], "fallback": "leaky.tell", **SLOW},
        {"tools": "main.count", "fallback": "leaky.count", **SLOW},
        {"tools": ["dead.mark", "dead.resources/list"], "fallback": "lab.mark"},
        {"tools": "dead.block", "fallback": "lab.block"},
        {"tools": "dead.ask", "fallback": "leaky.ask"},
        {"tools": "dead.twice", "fallback": "dead.mark"},
    ],
    "checked_results": "main.count",
    "costs": {"dead.*": "0.50", "lab.mark": "0.10"},
    "rules": [
        {"name": "no", "tools": "dead.mark", "when": "has(args.text) && args.text == 'deny'", "then": "deny"},
        {"name": "ask", "tools": "dead.mark", "when": "has(args.text) && args.text == 'hold'", "then": "hold"},
    ],
    "filters": [
        {"name": "tidy", "tools": ["main.*", "dead.*"], "agents": "tidy", "find": "email", "then": "redact"},
        {"name": "strict", "tools": "main.*", "agents": "strict", "find": "email", "then": "block"},
        {
            "name": "judged",
            "tools": "main.*",
            "agents": "judged",
            "on": "results",
            "judge": {"tool": "leaky.judge", "as": "screener"},
        },
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    with ModelServer() as server:
        models = {"keyless": server.entry(api_key="${NO_SUCH_KEY}", fallback="spare"), "spare": server.entry()}
        yield serve_for_module(CONFIG | {"models": models}, store=new_store())


@pytest.fixture(scope="module")
def tidy(broker):
    return broker.enrol("tidy", "*")


@pytest.fixture
def stored(request, broker):
    return partial(sieving.stored, request, broker)


def fallback_of(client, call):
    return client.wait(call.receipt.claims["fallback"], check=False)


@pytest.mark.parametrize("tool", ["main.tell", "dead.tell"])
@pytest.mark.parametrize("how", ["result", "error"])
def test_a_fallback_read_by_its_id_shows_only_what_the_filters_left(broker, tidy, stored, tool, how):
    secret = address()
    call = tidy.call(tool, {"backwards": secret[::-1], "how": how}, check=False)
    other = fallback_of(tidy, call)
    assert EMAIL in call.text and other.text == call.text
    assert (other.tool, other.verify(broker.did)["fallback_for"]) == ("leaky.tell", tool)
    assert did(call) == [("tidy", "result", "redacted")]
    assert not stored(secret)


def test_called_for_itself_the_other_tool_is_under_no_such_filter(tidy):
    secret = address()
    assert tidy.call("leaky.tell", {"backwards": secret[::-1]}).value == {"said": secret}


def test_a_blocked_or_replaced_result_is_so_in_both_calls_and_is_judged_once(broker, stored):
    strict, judged, secret = broker.enrol("strict", "*"), broker.enrol("judged", "*"), address()
    call = strict.call("main.tell", {"backwards": secret[::-1]}, check=False)
    assert (call.error.reason, fallback_of(strict, call).error.reason, stored(secret)) == ("BLOCKED", "BLOCKED", False)
    call = judged.call("main.tell", {"backwards": "replace"[::-1]})
    assert (call.text, fallback_of(judged, call).text, did(call)) == (
        "tamed",
        "tamed",
        [("judged", "result", "replaced")],
    )


def test_a_fallback_is_given_the_filtered_arguments(tidy, stored, tmp_path):
    secret = address()
    assert tidy.call("dead.mark", {"path": str(tmp_path / "marks"), "text": secret}).value == EMAIL
    assert not stored(secret)


def test_a_fallback_is_held_to_the_first_tools_output_schema(tidy):
    call = tidy.call("main.count", {"wrongly": False}, check=False)  # 9 fits the fallback's own
    assert (call.state, call.error.reason, call.error.details["field"]) == ("failed", "PROVIDER_ERROR", "/result")


def test_a_provider_that_failed_to_start_is_stood_in_for_once_and_costs_nothing(broker, tidy, tmp_path):
    marks = tmp_path / "marks"
    call, again = (tidy.call("dead.mark", {"path": str(marks)}, idempotency_key=str(marks)) for _ in range(2))
    assert (broker.provider("dead")["state"], again.id, marks.read_text().split()) == ("failed", call.id, ["x"])
    assert [one.verify(broker.did)["cost"] for one in (call, fallback_of(tidy, call))] == ["0.00", "0.10"]


def test_a_model_that_lacks_its_key_falls_back(tidy):
    assert tidy.call("keyless.ask", {"prompt": "x"}).value == "Hello"


def test_a_delegated_call_falls_back_too(broker, tidy, tmp_path):
    deputy = broker.enrol("deputy")
    key, holder = (substrate.load_key(broker.home / "keys" / f"{name}.pem") for name in ("tidy", "deputy"))
    grant = substrate.Grant.issue(key, holder.did, ["dead.*", "lab.mark"], broker=broker.did)
    assert deputy.call("dead.mark", {"path": str(tmp_path / "marks")}, grants=grant).value == "x"


@pytest.mark.parametrize(
    ("tool", "text", "reason"),
    [
        ("dead.mark", "deny", "DENIED"),
        ("dead.mark", "hold", "PROVIDER_UNAVAILABLE"),
        ("dead.other", "x", "PROVIDER_UNAVAILABLE"),
        ("dead.twice", "x", "PROVIDER_UNAVAILABLE"),
        ("dead.resources/list", "x", "PROVIDER_UNAVAILABLE"),
    ],
)
def test_a_provider_that_is_down_opens_no_way_round_a_rule_or_to_other_tools(tidy, tmp_path, tool, text, reason):
    call = tidy.call(tool, {"path": str(tmp_path / "marks"), "text": text}, check=False)
    assert (call.state, call.error.reason, (tmp_path / "marks").exists()) == ("refused", reason, False)


def test_a_call_whose_fallback_may_have_run_is_never_refused(broker, tidy, tmp_path):
    gate = {"gate": str(tmp_path / "gate")}
    timed_out = tidy.call("dead.block", gate, timeout=0.05, check=False)
    running = tidy.call("dead.block", gate, wait=False)
    eventually(lambda: broker.sql("SELECT 1 FROM calls WHERE tool = 'lab.block' AND ended_ms IS NULL"))
    cancelled = tidy.cancel(running.id)
    asked = tidy.call("dead.ask", {"backwards": "x"}, check=False, inputs={"elicitation": lambda params: None})
    (tmp_path / "gate").touch()
    assert [call.state for call in (timed_out, cancelled, asked)] == ["unknown", "unknown", "failed"]


def test_a_call_that_may_have_run_stays_unknown_when_its_fallback_is_refused(broker):
    call = broker.enrol("narrow", "main.*").call("main.tell", {"backwards": "x"}, check=False)
    assert (call.state, call.error.reason) == ("unknown", "TIMEOUT")
