"""A tool's questions reach its caller and nobody else, whichever era each of them speaks."""

import hashlib
import json
import re

import pytest

from substrate.base import strictjson
from tests.adapters.mcp.door.callers import CAPABILITIES, ERAS, META, RpcError, text, versatile
from tests.harness import eventually

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"name": {"type": "string"}}}
FORM = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": SCHEMA}}
URL = {"method": "elicitation/create", "params": {"mode": "url", "message": "Go", "url": "https://example.com/in"}}
SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 9007199254740993}}
ROOTS = {"method": "roots/list", "params": {}}
ACCEPT = {"action": "accept", "content": {"name": "Ada"}}
ONE_FORM = {"rounds": [{"q": FORM}]}
ELICITS = {f"{META}clientCapabilities": {"elicitation": {}}}

FUNCTIONS = """
import asyncio, os
import substrate

@substrate.tool
async def ask(rounds: list[dict], call: substrate.Invocation, after: str | None = None) -> dict:
    while after and not os.path.exists(after):
        await asyncio.sleep(0.01)
    try:
        return {"answers": [await call.ask(requests) for requests in rounds]}
    except substrate.Unanswered as error:
        raise substrate.ToolError(str(error)) from None
"""


def start(serve, **settings):
    servers = {era: versatile(era, forward_roots=True) for era in ERAS} | {
        **{f"mute-{era}": versatile(era, forward_elicitation=False) for era in ERAS},
        "shared": versatile("legacy", isolation="shared"),
    }
    broker = serve({"mcpServers": servers, "functions": {"function": "asking.py"}, **settings}, start=False)
    (broker.folder / "asking.py").write_text(FUNCTIONS)
    return broker.start()


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return start(serve_for_module)


@pytest.fixture(params=[*ERAS, "function"], ids="{} asks".format)
def asker(request):
    return request.param


def accept(params):
    return ACCEPT


def park(client, **arguments):
    """Call `ask`, and return the response and its question or interim result."""
    response = client.begin("ask", **ONE_FORM, **arguments)
    return response, next(response)


def retry(client, parked, tool="ask", arguments=ONE_FORM, **changes):
    answers = {"inputResponses": dict.fromkeys(parked["inputRequests"], ACCEPT), "requestState": parked["requestState"]}
    return client.request("tools/call", {"name": tool, "arguments": arguments} | answers | changes)


def test_every_kind_of_question_and_its_answer_pass_unchanged_in_one_call(agent, kind, asker):
    def mirror(params):
        return {"saw": {key: value for key, value in params.items() if key != "elicitationId"}}

    rounds = [{"form": FORM, "url": URL}, {"sample": SAMPLE}, {"roots": ROOTS}]
    client = agent().caller(kind, asker, **dict.fromkeys(CAPABILITIES, mirror))
    expected = [{key: {"saw": asked["params"]} for key, asked in requests.items()} for requests in rounds]
    assert client.value("ask", rounds=rounds) == {"answers": expected}


def test_a_legacy_client_gets_the_id_that_its_era_requires_of_a_url(agent):
    client = agent().caller("legacy", "modern", elicitation=lambda params: {"id": params["elicitationId"]})
    assert client.value("ask", rounds=[{"q": URL}])["answers"][0]["q"]["id"]


def test_a_legacy_servers_demand_to_visit_a_url_first_is_a_question_in_the_modern_era(agent):
    arguments, asked = {"elicitation": URL["params"] | {"elicitationId": "e1"}}, []
    modern = agent().caller("modern", "legacy", elicitation=lambda params: asked.append(params) or {"action": "accept"})
    assert (modern.value("sign_in", **arguments), asked) == ({"signed_in": True}, [URL["params"]])
    with pytest.raises(RpcError) as passed_on:
        agent().caller("legacy", "legacy", elicitation=accept).call("sign_in", arguments)
    assert passed_on.value.code == -32042


def test_a_demand_to_visit_a_url_is_a_tool_error_for_a_modern_client_that_will_not(agent):
    demand = {"error": {"code": -32042, "message": "Sign in first.", "data": {"elicitations": [URL["params"]]}}}
    for inputs in ({}, {"elicitation": lambda params: {"action": "decline"}}):
        result = agent().caller("modern", "legacy", **inputs).call("refuse", demand)
        assert result["isError"]
        assert "Sign in first." in text(result)


def test_a_prompt_can_ask_too(agent, kind, server):
    asking = {"name": "asking", "arguments": {"request": json.dumps(FORM)}}
    [message] = agent().caller(kind, server, elicitation=accept).request("prompts/get", asking)["messages"]
    assert json.loads(message["content"]["text"]) == ["asking", {"who": ACCEPT}]


def test_progress_is_heard_once_across_rounds(agent, era, server):
    client = agent().caller(era, server, elicitation=accept)
    client.call("ask", {"rounds": [{"q": FORM}] * 3}, progressToken=7)
    assert [message["params"]["progress"] for message in client.heard] == [0, 1, 2]


def test_the_sdk_answers_by_hand_and_only_its_own_call_and_each_round_once(agent, asker):
    sdk, stranger = agent().sdk, agent().sdk
    call = sdk.call(f"{asker}.ask", ONE_FORM, meta=ELICITS)
    [(key, asked)] = call.questions.requests.items()
    assert (call.state, asked) == ("input_required", FORM)
    wrong = {"id": call.id, "round": 1, "responses": {key: {"action": "decline"}}}
    assert stranger.call("substrate.call_answer", wrong, check=False).error.reason == "NOT_FOUND"
    sdk.answer(call, {key: ACCEPT})
    assert sdk.call("substrate.call_answer", wrong, check=False).state == "refused"
    assert sdk.wait(call.id).value == {"answers": [{"q": ACCEPT}]}


def test_a_handler_that_raises_cancels_the_sdks_call(agent, asker):
    with pytest.raises(ZeroDivisionError):
        (user := agent()).sdk.call(f"{asker}.ask", ONE_FORM, inputs={"elicitation": lambda params: 1 / 0})
    assert user.running() == []


def test_a_legacy_server_is_told_that_the_caller_cannot_answer(agent, kind):
    [answers] = agent().caller(kind, "legacy", sampling=accept).value("ask", **ONE_FORM)["answers"]
    assert "needs elicitation" in answers["q"]["error"]["message"]


@pytest.mark.parametrize("asker", ["modern", "function"])
def test_a_call_fails_with_the_capability_that_its_caller_lacks(agent, kind, asker):
    client = agent().caller(kind, asker, sampling=accept)
    if kind == asker == "modern":
        response = client.begin("ask", **ONE_FORM)
        assert (response.status, response.last()["error"]["data"]) == (
            400,
            {"requiredCapabilities": {"elicitation": {}}},
        )
    else:
        assert re.match("UNANSWERED: .*needs elicitation", text(client.call("ask", ONE_FORM)))


def test_a_legacy_clients_error_reaches_the_tool(agent, asker):
    def decline(params):
        raise RpcError({"code": -1, "message": "The user said no."})

    assert "The user said no." in json.dumps(agent().caller("legacy", asker, elicitation=decline).call("ask", ONE_FORM))


def test_a_question_that_is_malformed_fails_its_call_at_once(agent, kind):
    client = agent().caller(kind, "modern", elicitation=accept)
    assert client.call("ask", {"rounds": [{"q": FORM | {"params": ["Who?"]}}]})["isError"]


def test_a_kind_that_is_not_forwarded_is_neither_offered_nor_asked(agent, kind, server):
    asked = []
    client = agent().caller(kind, f"mute-{server}", **dict.fromkeys(CAPABILITIES, asked.append))
    for request in (FORM, ROOTS):
        client.call("ask", {"rounds": [{"q": request}]})
    told = client.value("received", method="initialize" if server == "legacy" else "tools/call")["messages"][0][
        "params"
    ]
    assert list(told.get("capabilities") or told["_meta"][f"{META}clientCapabilities"]) == ["sampling"]
    assert asked == []


def test_a_request_state_serves_only_its_agent_tool_and_arguments(agent, server):
    client, thief = (agent().caller("modern", server, elicitation=accept) for _ in range(2))
    parked = park(client)[1]["result"]
    assert "server-state" not in json.dumps(parked | {"inputRequests": [*parked["inputRequests"].values()]})
    for attempt in (
        lambda: retry(thief, parked),
        lambda: retry(client, parked, tool="echo"),
        lambda: retry(client, parked, arguments={"rounds": []}),
        lambda: retry(client, parked, requestState=parked["requestState"].replace(".1.", ".2.")),
    ):
        with pytest.raises(RpcError, match="not given to you"):
            attempt()
    first, again = retry(client, parked), retry(client, parked)
    assert first["structuredContent"] == {"answers": [{"q": ACCEPT}]}
    assert first == again


def test_a_request_state_that_its_owner_has_rewritten_for_another_method_is_refused(agent):
    client = agent().caller("modern", "legacy")
    place = client.call("reply", {"result": {"content": []}})["_meta"]["substrate/call"]["id"] + ".1.0"
    digest = hashlib.sha256(strictjson.canonical([place, "legacy.prompts/get", {"name": "greet"}])).hexdigest()
    with pytest.raises(RpcError, match="not given to you"):
        client.request("prompts/get", {"name": "greet", "requestState": f"{place}.{digest[:32]}"})


def test_a_retry_without_the_answer_is_asked_again(agent):
    client = agent().caller("modern", "legacy", elicitation=accept)
    assert retry(client, park(client)[1]["result"], inputResponses={})["structuredContent"]["answers"] == [
        {"q": ACCEPT}
    ]


def test_a_parked_call_can_be_cancelled(agent, era, asker):
    client = (user := agent()).caller(era, asker, elicitation=accept)
    response, asked = park(client)
    [call] = user.running()
    client.cancel(response) if era == "legacy" else user.sdk.cancel(call["id"])
    assert eventually(lambda: user.outcome(call["id"])) == (
        "unknown" if asker == "legacy" else "cancelled",
        "CANCELLED",
    )
    if era == "legacy":
        assert [message["params"] for message in response] == [{"requestId": asked["id"]}]
    else:
        assert text(retry(client, asked["result"])).startswith("CANCELLED")


def test_a_parked_call_ends_once_its_caller_has_lost_the_right_to_answer(agent, era):
    client = (user := agent("modern.ask")).caller(era, "modern", elicitation=accept)
    response, asked = park(client)
    user.admin("agent_disallow", allow=["modern.ask"])
    if era == "legacy":
        client.take(asked)
    assert "no longer have the right" in text(
        client.result(response) if era == "legacy" else retry(client, asked["result"])
    )
    eventually(lambda: not user.running(), 5)


def test_the_calls_clock_rests_while_the_input_clock_runs(serve, enrol):
    user = enrol(start(serve, timeouts={"input": 1}))
    params = {"name": "ask", "arguments": ONE_FORM}
    clients = [user.caller(era, asker, elicitation=accept) for asker in [*ERAS, "function"] for era in ERAS]
    responses, asked = [], []
    for client in clients:  # in turn, since a legacy server does not say which of two new calls its question is for
        responses.append(client.send("tools/call", params, **{"substrate/timeoutMs": 700}))
        asked.append(next(responses[-1]))
    eventually(lambda: not user.running())
    for client, response, question in zip(clients, responses, asked, strict=True):
        result = retry(client, question["result"]) if "result" in question else client.result(response)
        assert re.match(r"UNANSWERED: .*\(timeouts.input\)", text(result))


def test_a_stop_waits_for_no_question_and_a_retry_after_it_learns_the_outcome(serve, enrol):
    user = enrol(broker := start(serve, timeouts={"drain": "10m"}))
    legacy, modern = (user.caller(era, "legacy", elicitation=accept) for era in ERAS)
    (response, _), (_, parked) = park(legacy), park(modern)
    late = user.caller("legacy", "function", elicitation=accept).begin(
        "ask", **ONE_FORM, after=str(broker.folder / "go")
    )
    eventually(lambda: len(user.running()) == 3)
    broker.process.terminate()
    assert text(legacy.result(response)).startswith("INTERRUPTED")
    (broker.folder / "go").touch()
    assert broker.process.wait(10) == 0
    assert text(late.last()["result"]).startswith("INTERRUPTED")
    modern.url = f"{broker.start().http}/mcp/legacy"
    assert text(retry(modern, parked["result"])).startswith("INTERRUPTED")


def test_a_shared_server_asks_only_while_it_is_clear_whom_it_means(agent, kind):
    asked, user, other = [], agent(), agent()
    user.admin("provider_restart", name="shared")
    client = user.caller(kind, "shared", elicitation=lambda params: asked.append(params) or ACCEPT)
    assert client.value("ask", **ONE_FORM) == {"answers": [{"q": ACCEPT}]}
    hanging = other.sdk.call("shared.hang", meta=ELICITS, wait=False)
    other.sdk.call("shared.echo")
    assert "cannot tell whose" in json.dumps(client.value("ask", **ONE_FORM))
    other.sdk.cancel(hanging.id)
    assert "cannot tell whose" in json.dumps(client.value("ask", **ONE_FORM))
    assert len(asked) == 1


def test_a_shared_servers_log_reaches_no_other_agent(agent):
    user, other = agent(), agent()
    user.admin("provider_restart", name="shared")
    client = user.caller("legacy", "shared")
    client.call("log", {"levels": ["error"]})
    assert len(client.heard) == 1
    stream, response = client.listen(), client.begin("hang")
    user.hanging("shared")
    other.sdk.call("shared.log", {"levels": ["error"]})
    other.caller("legacy", "shared").request("resources/subscribe", {"uri": "legacy://host/loudly"})
    other.sdk.call("shared.change", {"what": "prompts"})
    assert next(stream)["method"] == "notifications/prompts/list_changed"
    client.cancel(response)
    assert list(response) == []


def test_what_an_agents_own_server_logs_between_calls_reaches_its_stream(agent):
    stream = agent().caller("legacy", "legacy").listen("legacy://host/loudly")
    assert next(stream)["params"] == {"level": "error", "data": "watching legacy://host/loudly"}


def test_the_end_of_a_url_elicitation_is_told_to_a_legacy_client_alone(agent, era):
    client, completed = agent().caller(era, "legacy"), {"method": "notifications/elicitation/complete"}
    client.call("notify", completed | {"params": {"elicitationId": "e1"}}, progressToken=1)
    assert [message["params"] for message in client.heard] == [{"elicitationId": "e1"}] * (era == "legacy")
