"""One broker wraps another's A2A door."""

import pytest

from tests.adapters.a2a.door_world import CONFIG
from tests.harness import eventually


@pytest.fixture(scope="module")
def theirs(serve_for_module):
    broker = serve_for_module(CONFIG)
    broker.enrol("partner", "lab.echo", "lab.fail", "lab.until", "desk.interview")
    return broker


@pytest.fixture(scope="module")
def ada(serve_for_module, theirs):
    entry = {"headers": {"Authorization": "Bearer ${TOKEN}"}, "card_key": theirs.did}
    agents = {name: {"url": f"{theirs.http}/a2a/{name}", **entry} for name in ("lab", "desk")}
    ours = serve_for_module({"a2aAgents": agents}, env={"TOKEN": theirs.admin("token_create", name="partner")["token"]})
    return ours.enrol("ada", "lab.*", "desk.*")


def test_the_tools_that_the_token_may_call_are_skills_with_their_schemas(ada):
    ada.call("lab.send", {"skill": "echo"})
    [tool] = [tool for tool in ada.tools() if tool["name"] == "lab.send"]
    assert sorted(tool["inputSchema"]["properties"]["skill"]["enum"]) == ["echo", "fail", "until"]
    assert '"politely"' in tool["description"]


def test_results_and_errors_cross_unaltered(ada):
    value = {"id": 2**53 + 1, "n": 42}
    assert ada.call("lab.send", {"skill": "echo", "data": {"value": value}}).value == value
    assert "No such order." in ada.call("lab.send", {"skill": "fail", "data": {"politely": True}}, check=False).text


def test_a_tools_own_forms_reach_the_caller(ada):
    known = {"name": "Ada", "age": 36}

    def fill(params):
        return {"action": "accept", "content": {key: known[key] for key in params["requestedSchema"]["properties"]}}

    answers = ada.call("desk.send", {"skill": "interview"}, inputs={"elicitation": fill}).value
    assert (answers["name"]["content"], answers["age"]["content"]) == ({"name": "Ada"}, {"age": 36})


def test_a_cancel_stops_the_tool_at_the_other_broker(ada, tmp_path):
    data = {"gate": str(tmp_path / "never"), "marks": str(tmp_path / "started")}
    call = ada.call("lab.send", {"skill": "until", "data": data}, wait=False)
    eventually((tmp_path / "started").exists)
    ada.cancel(call.id)
    assert ada.wait(call.id, check=False).state == "cancelled"
