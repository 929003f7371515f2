"""A model provider in each role, from the command line and in an agent loop."""

import json

import pytest

from tests.adapters.models.server import ModelServer, Say
from tests.features.workflows.casting import do, outcome, plan
from tests.features.workflows.support import SHOP

PLAN = ("workflow", "plan", "Note ${{ it }}.", "--planner", "llm.ask")


@pytest.fixture(scope="module")
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def broker(serve_for_module, server):
    return serve_for_module(SHOP | {"models": {"llm": server.entry()}})


def test_one_model_plans_executes_and_judges(broker, server, log):
    steps = {
        "write": {"task": "Write a word.", "success": {"criteria": "It is polite."}},
        "note": do(log, "${{ steps.write.value }}", {"that": "value.count == 1"}),
    }
    accept, retry = ({"decision": word, "reason": "Manners."} for word in ("accept", "retry"))
    good = plan("${{ steps.note.value.what }}", **steps)
    server.script(plan(a={"call": "shop.drop"}), good, "Oi", retry, "Please", accept)
    call = broker.json(*PLAN, "--tools", "shop.do", "shop.echo", "--executor", "llm.ask", "--evaluator", "llm.ask")
    first, second, _, judged, again, *_ = server.requests
    assert log.lines == ["Please"] and call["state"] == "succeeded"
    assert "Goal: Note ${{ it }}." in first.prompt and "shop.echo" in first.prompt and "shop.redo" not in first.prompt
    assert "no tool shop.drop" in second.prompt and "decision" in judged.schema["properties"]
    assert again.prompt == "Your last answer was not accepted: Manners.\n\nWrite a word."
    trace = broker.run("workflow", "show", call["id"]).stdout
    for label in ("[planner]", "[planner, retry 1]", "[executor]", "[executor, retry 1]", "[evaluator]"):
        assert label in trace
    broker.run("workflow", "replay", call["id"])


@pytest.mark.parametrize(
    ("more", "status", "said"),
    [
        ((), 2, "--tools"),
        (("--tools", "shop"), 2, "you may mean shop.*"),
        (("--tools", "shop.*", "--replans", "99"), 2, "replans"),
        (("--tools", "shop.*", "--evaluator", "llm.aks"), 1, "Did you mean llm.ask?"),
        (("--tools", "shp.*"), 1, "No tool that can be offered matches shp.*"),
    ],
)
def test_the_command_says_what_is_wrong_with_it(broker, more, status, said):
    assert said in broker.run(*PLAN, *more, status=status).stderr


def test_an_agent_loop_keeps_to_its_context_on_the_wire(broker, server):
    asking = Say("Looking.", calls=[("shop__echo", {"value": ['"'] * 60}), ("shop__echo", {"value": "x" * 5000})])
    server.script(*[asking] * 7, Say(calls=[("shop__echo", "{broken")]), "Done.")
    job = {"agent": {"model": "llm.chat", "prompt": "Go.", "tools": "shop.*", "context": "4KiB"}}
    assert outcome(broker.client(), job).value == "Done."
    assert server.requests[0].tools == ["shop__do", "shop__echo", "shop__redo"] and len(server.requests) == 9
    assert 2048 < max(int(request.headers["content-length"]) for request in server.requests) <= 4096
    assert json.loads(server.requests[1].messages[1]["tool_calls"][0]["function"]["arguments"])["value"][0] == '"'
    assert "one JSON object" in server.requests[-1].prompt
