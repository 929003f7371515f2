"""Agents that break off, forget, flood or refuse."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.adapters.a2a.scripted import Http, error, in_turn, scripted, task
from tests.adapters.mcp.upstream.support import reaches
from tests.harness import PATIENCE, eventually

SEND, GET, CANCEL = "SendStreamingMessage", "GetTask", "CancelTask"
BEGUN = [{"task": task("WORKING")}]
SECRET = "open-sesame-1234"
GATEWAY = Http(504, error(-32601, "The upstream did not answer.").body)


@pytest.fixture(scope="module")
def server():
    with scripted() as server:
        yield server


@pytest.fixture(scope="module")
def broker(serve_for_module, server):
    entry = {"url": server.url, "reconnect": 1, "headers": {"Authorization": "Bearer ${TOKEN}", "X-Region": "europe"}}
    return serve_for_module({"a2aAgents": {"odd": entry}, "caps": {"result": "64KB"}}, env={"TOKEN": SECRET})


@pytest.fixture
def agent(server, broker):
    server.requests, server.script = [], {}
    yield server
    server.script = {CANCEL: task("CANCELED")}  # or a cancel that is still owed would reach the next test
    eventually(lambda: not owed(broker))


def owed(broker):
    return broker.sql("SELECT 1 FROM queue WHERE name LIKE 'a2a-cancels:%'")


@pytest.fixture(scope="module")
def ada(broker):
    return broker.enrol("ada", "odd.*")


def send(client, **options):
    return client.call("odd.send", {"text": "go"}, check=False, **options)


def outcome(call):
    return call.state, call.error and call.error.reason


def test_a_dropped_stream_is_followed_by_polling_and_the_message_is_not_sent_again(ada, agent):
    agent.script = {SEND: BEGUN, GET: in_turn(None, Http(502), task("WORKING"), task("COMPLETED", "Done."))}
    call = send(ada)
    assert call.value == "Done."
    assert [request["params"]["message"]["messageId"] for request in agent.received(SEND)] == [call.id]


@pytest.mark.parametrize(
    "answer",
    [None, [], *map(Http, (302, 303, 408, 409, 502, 503)), GATEWAY, Http(200, b"<html>"), Http(200, b"[]"), {"x": 1}],
)
def test_a_message_that_may_have_arrived_is_unknown(ada, agent, answer):
    agent.script = {SEND: answer}
    assert outcome(send(ada)) == ("unknown", "PROVIDER_LOST")
    assert len(agent.received(SEND)) == 1


@pytest.mark.parametrize("answer", [Http(401), Http(404), Http(429), error(-32601, "What?")])
def test_a_message_that_was_turned_away_is_refused(ada, agent, answer):
    agent.script = {SEND: answer}
    assert outcome(send(ada)) == ("refused", "PROVIDER_UNAVAILABLE")


def test_an_operator_is_told_why_and_a_caller_when_to_retry(broker, ada, agent):
    agent.script = {SEND: Http(429, headers={"retry-after": "7"})}
    assert send(ada).error.details == {"retry_after": 7}
    assert "HTTP 429" in broker.provider("odd")["cause"]


@pytest.mark.parametrize("answer", [error(-32001, "Gone."), None])
def test_a_task_that_is_forgotten_or_out_of_reach_is_unknown(ada, agent, answer):
    agent.script = {SEND: BEGUN, GET: answer}
    assert outcome(send(ada)) == ("unknown", "PROVIDER_LOST")
    eventually(lambda: agent.received(CANCEL))


def test_an_error_reaches_the_caller_without_the_credential_that_it_quotes(broker, ada, agent):
    agent.script = {SEND: error(-32602, f"Bad text, from {SECRET}.")}
    call = send(ada)
    assert outcome(call) == ("failed", "PROVIDER_ERROR") and "Bad text, from [hidden]." in call.error.message
    agent.script = {SEND: [{"task": task("FAILED", saying=f"{SECRET} has no credit.")}]}
    assert "[hidden] has no credit." in send(ada).text
    assert agent.received(SEND)[0]["headers"]["authorization"] == f"Bearer {SECRET}"
    assert SECRET not in broker.log + str(broker.admin("status"))


def test_the_log_does_not_quote_an_agent_which_may_quote_the_arguments(broker, ada, agent):
    agent.script = {
        SEND: Http(200, b'{"jsonrpc": "2.0", "id": 1, "error": {"code": 7, "message": "Card 4242 is bad"}}')
    }
    send(ada)
    assert "Card 4242" in broker.provider("odd")["cause"]
    assert "Card 4242" not in broker.log


@pytest.mark.parametrize("size", [70_000, 400_000])
def test_a_result_above_the_cap_is_dropped(ada, agent, size):
    agent.script = {SEND: [*BEGUN, {"task": task("COMPLETED", "x" * size)}], GET: task("COMPLETED", "x" * size)}
    assert outcome(send(ada)) == ("failed", "TOO_LARGE")


def test_a_stream_that_is_long_only_with_chatter_still_gives_its_result(ada, agent):
    chatter = {"statusUpdate": {"taskId": "t", "status": task("WORKING", saying="x" * 10_000)["status"]}}
    agent.script = {SEND: BEGUN + [chatter] * 40, GET: task("COMPLETED", "Done.")}
    assert send(ada).value == "Done."


def test_a_timeout_cancels_the_task(ada, agent):
    agent.script = {SEND: BEGUN, GET: task("WORKING"), CANCEL: task("CANCELED")}
    assert outcome(send(ada, timeout=1)) == ("unknown", "TIMEOUT")
    assert [request["params"]["id"] for request in agent.received(CANCEL)] == ["t"]


def test_a_cancel_that_the_agent_refuses_is_not_confirmed(ada, agent):
    agent.script = {SEND: BEGUN, GET: task("WORKING"), CANCEL: error(-32002, "Too late.")}
    call = send(ada, wait=False)
    eventually(lambda: agent.received(GET))
    ada.cancel(call.id)
    assert outcome(ada.wait(call.id, check=False)) == ("unknown", "CANCELLED")


def test_a_cancel_that_comes_while_the_provider_is_stopping_is_seen_through(ada, agent, broker):
    agent.script = {SEND: BEGUN, GET: task("WORKING"), CANCEL: task("CANCELED")}
    call = send(ada, wait=False)
    eventually(lambda: agent.received(GET))
    with ThreadPoolExecutor() as pool:
        disabling = pool.submit(broker.admin, "provider_disable", name="odd")
        reaches(broker, "odd", "disabled")
        ended = ada.cancel(call.id)
        disabling.result()
    broker.admin("provider_enable", name="odd")
    reaches(broker, "odd", "ready")
    assert ended.state == "cancelled"


def test_a_task_whose_id_comes_only_after_the_timeout_is_still_cancelled(ada, agent):
    late = threading.Event()
    agent.script = {SEND: lambda: late.wait(PATIENCE) and BEGUN, CANCEL: task("CANCELED")}
    assert outcome(send(ada, timeout=0.5)) == ("unknown", "TIMEOUT")
    late.set()
    eventually(lambda: agent.received(CANCEL))


def test_a_question_that_is_declined_cancels_the_task(ada, agent):
    agent.script = {SEND: [{"task": task("INPUT_REQUIRED", saying="Sure?")}], CANCEL: task("CANCELED")}
    assert outcome(send(ada, inputs={"elicitation": lambda _: {"action": "decline"}})) == ("failed", "UNANSWERED")
    eventually(lambda: agent.received(CANCEL))


def test_a_question_that_the_task_still_shows_is_not_asked_twice(ada, agent):
    asking, asked = task("INPUT_REQUIRED", saying="Sure?"), []
    agent.script = {SEND: [{"task": asking}], GET: in_turn(asking, task("COMPLETED", "Done."))}
    answer = {"action": "accept", "content": {"answer": "Yes."}}
    call = send(ada, inputs={"elicitation": lambda params: asked.append(params) or answer})
    assert (call.value, len(asked)) == ("Done.", 1)
    reply = agent.received(SEND)[1]["params"]["message"]
    assert (reply["messageId"], reply["taskId"], reply["contextId"]) == (f"{call.id}-1", "t", "c")


def test_an_answer_that_is_turned_away_does_not_make_the_call_look_unsent(ada, agent):
    agent.script = {SEND: in_turn([{"task": task("INPUT_REQUIRED", saying="Sure?")}], Http(401))}
    answer = {"action": "accept", "content": {"answer": "Yes."}}
    assert outcome(send(ada, inputs={"elicitation": lambda _: answer})) == ("failed", "PROVIDER_ERROR")
    eventually(lambda: agent.received(CANCEL))


def test_a_task_goes_on_once_it_is_authorised_at_the_agents_end(ada, agent):
    waiting, events = task("AUTH_REQUIRED", saying="Approve it."), []
    agent.script = {SEND: [{"task": waiting}], GET: in_turn(waiting, task("COMPLETED", "Done."))}
    assert send(ada, on_event=events.append).value == "Done."
    assert [event.data["message"] for event in events] == ["Approve it."]


@pytest.mark.parametrize(
    "arguments",
    [{}, {"files": [{}]}, {"files": [{"base64": "!"}]}, {"text": "", "contextId": "c"}, {"text": "", "skill": "x"}],
)
def test_bad_arguments_never_reach_the_agent(broker, ada, agent, arguments):
    reaches(broker, "odd", "ready")
    assert outcome(ada.call("odd.send", arguments, check=False)) == ("refused", "BAD_ARGUMENTS")
    assert not agent.received(SEND)


def test_a_credential_is_hidden_in_data_in_progress_and_in_a_question_handed_back(ada, agent):
    failed, events = task("FAILED", saying="No."), []
    failed["status"]["message"]["parts"] = [{"data": {"saw": SECRET}}]
    agent.script = {SEND: [{"task": task("WORKING", saying=f"Trying {SECRET}.")}, {"task": failed}]}
    assert send(ada, on_event=events.append).result["structuredContent"] == {"saw": "[hidden]"}
    assert [event.data["message"] for event in events] == ["Trying [hidden]."]
    agent.script = {SEND: [{"task": task("INPUT_REQUIRED", saying=f"Is {SECRET} yours?")}]}
    assert "Is [hidden] yours?" in send(ada).text


def test_a_result_loses_only_the_credential(ada, agent):
    agent.script = {SEND: [{"task": task("COMPLETED", f"{SECRET} works in europe.")}]}
    assert send(ada).value == "[hidden] works in europe."


@pytest.mark.parametrize("streamed", [True, False])
def test_large_integers_in_a_data_part_keep_their_digits(ada, agent, streamed):
    data = {"ids": [2**53 + 1, -(10**30) - 1], "text": f'"{2**60}\\', "float": 0.1234567890123456, "small": 2**53 - 1}
    done = task("COMPLETED") | {"artifacts": [{"artifactId": "a", "parts": [{"data": data}]}]}
    agent.script = {SEND: [{"task": done}] if streamed else BEGUN, GET: done}
    assert send(ada).value == data


def test_the_task_of_a_question_handed_back_is_cancelled_though_its_answer_hangs(ada, agent):
    released, talk = threading.Event(), {"text": "go", "conversation": "hanging"}
    agent.script = {SEND: [{"task": task("INPUT_REQUIRED", saying="Sure?")}], CANCEL: task("CANCELED")}
    assert "Sure?" in ada.call("odd.send", talk, check=False).text
    agent.script[SEND] = lambda: released.wait(PATIENCE) and None
    call = ada.call("odd.send", talk, wait=False)
    eventually(lambda: agent.received(SEND)[1:])
    assert ada.cancel(call.id).state == "cancelled"
    released.set()


def test_an_agent_that_reads_plain_json_gets_integers_as_integers(agent, ada):
    agent.script[SEND] = [{"task": task("COMPLETED", "Done.")}]
    data = {"a": [42, -7, 0, 1.05, 2**53 - 1], "b": "version 2.0", "c": -0.5}
    ada.call("odd.send", {"data": data})
    assert json.dumps(agent.received(SEND)[0]["params"]["message"]["parts"][0]["data"], sort_keys=True) == json.dumps(
        data
    )
