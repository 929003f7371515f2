"""A model that calls tools, within bounds, through a real broker. Every run is replayed too."""

import pytest

from substrate.base import strictjson
from tests.features.workflows.casting import begin, outcome
from tests.features.workflows.support import finish, steps_of
from tests.harness import eventually

DONE = {"content": "Done.", "tool_calls": []}
IS = "type(args.value) == string && args.value == '%s'"
RULES = [
    {"name": "no", "tools": "shop.echo", "when": IS % "forbidden", "then": "deny", "message": "Not that."},
    {"name": "ask", "tools": "shop.echo", "when": IS % "risky", "then": "hold"},
]


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, scripts):
    broker = serve_for_module(scripts.config | {"rules": RULES}, store=new_store())
    for name in ("bob", "eve"):
        broker.enrol(name)
    return broker


@pytest.fixture(scope="module")
def agent(broker):
    return broker.enrol("starter", "substrate.workflow_run", "shop.echo", "shop.do", "staff.*", "substrate.send")


def loop(**terms):
    return {"agent": {"model": "staff.chat", "prompt": "Go.", "tools": "shop.*"} | terms}


def calls(*wanted, content=""):
    return {"content": content, "tool_calls": [{"name": name, "arguments": arguments} for name, arguments in wanted]}


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def test_a_model_calls_tools_as_the_starter_and_answers(broker, agent, scripts, log):
    doing = {"log": log.path, "what": "a"}
    scripts.give(model=[calls(("shop__echo", '{"value": [1]}'), ("shop__do", doing | {"fails": 1})), DONE])
    call = outcome(agent, loop(system="Be brief.", prompt="Mind ${{ input.secret }}."))
    first, second = scripts.asked("model")
    assert call.value == "Done." and [tool["name"] for tool in first["tools"]] == ["shop__do", "shop__echo"]
    assert [message["content"] for message in first["messages"]] == ["Be brief.", "Mind hidden."]
    assert results_in(second) == ["[1]", "Error: TOOL_ERROR: a failed."]
    steps = steps_of(agent, call.id)
    assert [step["role"] for step in steps.values() if "role" in step] == ["model", "executor", "executor", "model"]
    assert broker.admin("call_get", id=steps["job/turn-1/call-1"]["attempts"][0]["call"])["agent"] == "starter"


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        (("staff__judge", {}), "You have no tool staff__judge"),
        (("shop__redo", {}), "You have no tool shop__redo"),
        (("substrate__workflow_run", {}), "You have no tool"),
        (("substrate__send", {"to": "eve", "body": "x"}), "not among the listed tools"),
        (("shop__echo", {"value": "forbidden"}), "Not that."),
        (("shop__echo", {"value": 1, "wrong": 1}), "BAD_ARGUMENTS"),
        (("shop__echo", "{not JSON"), "must be one JSON object"),
        (("shop__echo", [1]), "must be one JSON object"),
        ((None, None), "You have no tool"),
    ],
)
def test_a_call_that_the_list_or_the_gate_refuses_is_reported_to_the_model(agent, scripts, wanted, said):
    scripts.give(model=[calls(wanted, ("substrate__send", {"to": "bob", "body": "x"})), DONE])
    call = outcome(agent, loop(tools=["shop.*", "substrate.send:bob", "substrate.workflow_*"]))
    refused, sent = results_in(scripts.asked("model")[1])
    assert refused.startswith("Error") and said in refused and not sent.startswith("Error")
    assert steps_of(agent, call.id)["job/turn-1/call-1"]["state"] == "failed"


def test_a_persons_no_ends_the_loop(broker, agent, scripts):
    scripts.give(model=[calls(("shop__echo", {"value": "risky"}))])
    id = begin(agent, loop())
    broker.admin("deny", id=eventually(lambda: broker.admin("approvals")["approvals"])[0]["id"])
    assert finish(agent, id).error.details["cause"] == "APPROVAL_DENIED" and len(scripts.asked("model")) == 1


@pytest.mark.parametrize(("bound", "turns", "made"), [({"turns": 3}, 3, 4), ({"calls": 5}, 3, 4), ({"calls": 0}, 1, 0)])
def test_a_model_that_never_stops_is_stopped(agent, scripts, log, bound, turns, made):
    turn = lambda n: calls(*[("shop__do", {"log": log.path, "what": f"{n}{one}"}) for one in "ab"])  # noqa: E731
    scripts.give(model=[turn(n) for n in range(5)])
    call = outcome(agent, loop(**bound))
    assert call.error.details["cause"] == "OUT_OF_BOUNDS" and f"`{next(iter(bound))}`" in call.error.message
    assert (len(scripts.asked("model")), len(log.lines)) == (turns, made)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["short", "x" * 50_000, '"\x01é😀' * 5000], ids=["short", "long", "escaped"])
def test_every_request_is_within_the_context(agent, scripts, text):
    turns = [calls(*[("shop__echo", {"value": f"{n} {text}"})] * (1 + n % 3), content=text) for n in range(20)]
    scripts.give(model=[*turns, DONE])
    assert outcome(agent, loop(turns=21, calls=60, context="3KiB", tools="shop.echo")).value == "Done."
    asked = scripts.asked("model")
    assert len(asked) == 21 and max(len(strictjson.dump(request)) for request in asked) <= 3072
    for number, request in enumerate(asked[1:]):
        assert request["messages"][0]["content"] == "Go." and results_in(request)[-1].startswith(f"{number} {text[:3]}")
    assert "left out" in asked[-1]["messages"][1]["content"]
    assert results_in(asked[-1])[-1].endswith("[cut short]") == (text != "short")


def test_a_prompt_that_is_over_the_context_is_not_sent(agent, scripts):
    scripts.give(model=[DONE])
    assert "(`context`)" in outcome(agent, loop(prompt="x" * 2000, context="2KiB")).error.message
    assert scripts.asked("model") == []
