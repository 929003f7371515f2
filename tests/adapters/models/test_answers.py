"""What `ask` and `chat` send, and what they make of the answers."""

import threading

import pytest

from tests.adapters.models.server import Fail, Raw, Say, events
from tests.harness import PATIENCE

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def broker(serve_for_module, server):
    models = {
        "llm": server.entry(defaults={"temperature": 0.2, "max_tokens": 100, "top_k": 5}),
        "plain": server.entry(url=f"{server.url}/chat/completions", streaming=False, response_format=False),
        "picky": server.entry(defaults={"max_tokens": 100}),
    }
    return serve_for_module({"models": models})


@pytest.fixture(scope="module")
def client(broker):
    return broker.enrol("user", "*")


def delta(finish=None, **members):
    return {"choices": [{"index": 0, "delta": members, "finish_reason": finish}]}


@pytest.mark.parametrize("model", ["llm", "plain"])
def test_ask_gives_the_text_and_the_receipt_names_model_and_usage(broker, client, server, model):
    server.script(Say("Grüße\u2028aus Köln 🙂", usage=(12, 7)))
    call = client.call(f"{model}.ask", {"prompt": "Greet me", "system": "Be brief"})
    assert call.value == "Grüße\u2028aus Köln 🙂"
    assert server.requests[0].messages == [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Greet me"},
    ]
    claims = call.verify(broker.did)
    assert (claims["model"], claims["finish_reason"]) == ("tiny-0125", "stop")
    assert claims["usage"] == {"requests": 1, "input_tokens": 12, "output_tokens": 7}


def test_ask_takes_none_of_the_members_that_a_role_offers_to_programs(client):
    ask = next(tool for tool in client.tools() if tool["name"] == "llm.ask")
    for_programs = {"goal", "tools", "feedback", "done", "step", "criteria", "value", "task"}
    assert not for_programs & ask["inputSchema"]["properties"].keys()


@pytest.mark.parametrize(("asked", "sent"), [(20, 20), (5000, 100)])
def test_a_call_overrides_defaults_but_cannot_raise_max_tokens(client, server, asked, sent):
    server.script("ok")
    client.call("llm.ask", {"prompt": "x", "temperature": 0, "max_tokens": asked})
    body = server.requests[0].body
    assert (body["temperature"], body["max_tokens"], body["top_k"]) == (0, sent, 5)


def test_a_model_is_sent_the_reading_of_a_near_miss(client, server):
    server.script("ok")
    client.call("llm.ask", {"prompt": "5", "system": None, "max_tokens": "20", "wait_for_previous": True})
    body = server.requests[0].body
    assert (body["messages"], body["max_tokens"]) == ([{"role": "user", "content": "5"}], 20)
    assert "wait_for_previous" not in body


def test_a_long_stream_is_few_events_that_begin_before_it_ends(client, server):
    text, heard, seen = "word " * 8000, threading.Event(), []
    server.script(Say(text, hold=heard))
    call = client.call(
        "llm.ask", {"prompt": "x"}, on_event=lambda e: (seen.append(e), heard.set()), timeout=PATIENCE - 5
    )
    assert "".join(event.data["message"] for event in seen) == call.value == text
    assert 2 <= len(seen) < 60 and seen[-1].data["progress"] == len(text)


@pytest.mark.parametrize(
    "said",
    [
        '{"city": "Oslo"}',
        'Here you are:\n```json\n{"city": "Oslo"}\n```\nAnything else {at all}?',
        '<think>Maybe {"city": 1}?</think>\nIt is {"city": "Oslo"}.',
    ],
)
def test_json_is_found_in_what_models_say(client, server, said):
    server.script(said)
    assert client.call("llm.ask", {"prompt": "Where?", "schema": CITY}).value == {"city": "Oslo"}
    (request,) = server.requests
    assert request.schema == CITY and '"required":["city"]' in request.messages[0]["content"]


@pytest.mark.parametrize(
    ("kind", "said", "value"), [("array", "[1]", [1]), ("null", "null", None), ("integer", "4", 4)]
)
def test_the_value_need_not_be_an_object(client, server, kind, said, value):
    server.script(said)
    assert client.call("plain.ask", {"prompt": "x", "schema": {"type": kind}}).value == value
    assert "response_format" not in server.requests[0].body


def test_the_fault_goes_back_to_the_model(broker, client, server):
    server.script("Oslo, I think", {"city": 7}, {"city": "Oslo"})
    call = client.call("llm.ask", {"prompt": "Where?", "schema": CITY})
    assert call.value == {"city": "Oslo"} and call.verify(broker.did)["repairs"] == 2
    _, second, third = server.requests
    assert "is not JSON" in second.prompt and "wrong at /city" in third.prompt
    assert third.messages[-2] == {"role": "assistant", "content": '{"city": 7}'}


@pytest.mark.parametrize(
    ("said", "fault"), [({"town": "Oslo"}, "wrong at /city"), (Say('{"city": "Os', finish="length"), "max_tokens")]
)
def test_repair_is_bounded(client, server, said, fault):
    server.script(said)
    call = client.call("llm.ask", {"prompt": "Where?", "schema": CITY}, check=False)
    assert (call.state, len(server.requests)) == ("failed", 3) and fault in call.text


@pytest.mark.parametrize("model", ["llm", "plain"])
@pytest.mark.parametrize(
    ("finish", "ending", "words"),
    [("length", "length", "cut off"), ("MAX_TOKENS", "length", "cut off"), ("odd", "odd", "may not be whole")],
)
def test_ask_fails_on_an_answer_that_is_cut_off_and_gives_the_part(client, server, model, finish, ending, words):
    server.script(Say("The total is 12 ", finish=finish))
    call = client.call(f"{model}.ask", {"prompt": "x"}, check=False)
    assert (call.state, call.error.reason, len(server.requests)) == ("failed", "TOOL_ERROR", 1)
    assert words in call.text and call.text.endswith("The total is 12")
    assert call.result["structuredContent"] == {"content": "The total is 12 ", "finish_reason": ending}


@pytest.mark.parametrize(
    ("said", "words"),
    [
        (events(delta(reasoning_content="Hmm"), delta("length")), "reasoning used all of `max_tokens`"),
        (events(delta("length") | {"usage": {"prompt_tokens": 1, "total_tokens": 101}}), "reasoning used all"),
        (Say("", usage=(10, 100), finish="stop"), "used all of `max_tokens`"),
        (events(delta(reasoning="Hmm"), delta("stop")), "stopped after its reasoning"),
    ],
)
def test_ask_fails_on_an_answer_that_reasoning_left_empty(client, server, said, words):
    server.script(said)
    call = client.call("llm.ask", {"prompt": "x"}, check=False)
    assert call.state == "failed" and words in call.text


@pytest.mark.parametrize("said", [Say(""), Say("Just fits", usage=(10, 100)), Say("Done", finish="end_turn")])
def test_an_answer_that_the_model_ended_itself_is_whole(client, server, said):
    server.script(said)
    assert client.call("llm.ask", {"prompt": "x"}).value == said.text


def test_a_part_that_happens_to_fit_the_schema_is_no_answer(client, server):
    server.script(Say("12", finish="length"), "125")
    assert client.call("llm.ask", {"prompt": "x", "schema": {"type": "integer"}}).value == 125


@pytest.mark.parametrize(("finish", "arguments"), [("length", ""), ("tool_calls", '{"all": fal')])
def test_chat_says_that_it_was_cut_off_and_makes_up_no_arguments(client, server, finish, arguments):
    server.script(Say("So", calls=[("look", ""), ("delete", arguments)], finish=finish, usage=(10, 100)))
    said = client.call("llm.chat", {"messages": HELLO}).value
    assert (said["finish_reason"], [one["arguments"] for one in said["tool_calls"]]) == ("length", [{}, arguments])


def test_a_broken_schema_is_refused_before_any_request(client, server):
    server.script("unused")
    call = client.call("llm.ask", {"prompt": "x", "schema": {"type": "thing"}}, check=False)
    assert (call.state, call.error.details["field"], server.requests) == ("refused", "/schema", [])


@pytest.mark.parametrize("refusal", [Fail(400, "Unknown parameter"), Fail(500, "Failed to convert the schema")])
def test_a_server_that_refuses_response_format_is_asked_without(client, server, refusal):
    server.script(refusal, "no", {"city": "Oslo"})
    assert client.call("llm.ask", {"prompt": "Where?", "schema": CITY}).value == {"city": "Oslo"}
    assert [request.schema for request in server.requests] == [CITY, None, None]


def test_a_servers_dialect_is_learned_once(client, server):
    def picky(request):
        if "stream_options" in request.body:
            return Fail(422, "Extra inputs are not permitted: stream_options")
        if "max_tokens" in request.body:
            return Fail(400, "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.")
        return {"city": "Oslo"}

    server.answer, server.requests = picky, []
    for _ in range(2):
        assert client.call("picky.ask", {"prompt": "x", "schema": CITY}).value == {"city": "Oslo"}
    assert len(server.requests) == 4 and server.requests[2].schema == CITY
    assert server.requests[-1].body["max_completion_tokens"] == 100


def test_a_refusal_is_no_answer(client, server):
    server.script(events(delta(refusal="I will not."), delta("stop"), "[DONE]"))
    call = client.call("llm.ask", {"prompt": "x", "schema": CITY}, check=False)
    assert (call.state, call.text, len(server.requests)) == ("failed", "The model declined to answer. I will not.", 1)


@pytest.mark.parametrize("model", ["llm", "plain"])
def test_chat_carries_a_round_of_tool_calls(client, server, model):
    tools = [{"name": "git.status", "description": "Status", "inputSchema": CITY}, {"name": "git_status"}]
    server.answer = lambda request: Say(calls=[(request.tools[0], {"city": "Oslo"}), (request.tools[1], "{oops")])
    said = client.call(f"{model}.chat", {"messages": HELLO, "tools": tools}).value
    assert said == {
        "content": "",
        "finish_reason": "tool_calls",
        "tool_calls": [
            {"id": "call_0", "name": "git.status", "arguments": {"city": "Oslo"}},
            {"id": "call_1", "name": "git_status", "arguments": "{oops"},
        ],
    }

    server.script("All clean")
    result = {"role": "tool", "tool_call_id": "call_0", "content": "clean"}
    messages = [*HELLO, {"role": "assistant", **said}, result]
    answer = client.call(f"{model}.chat", {"messages": messages, "tools": tools}).value
    assert answer == {"content": "All clean", "tool_calls": [], "finish_reason": "stop"}
    (request,) = server.requests
    assert request.body["tools"][0]["function"]["parameters"] == CITY and request.messages[2] == result
    assert [call["function"] for call in request.messages[1]["tool_calls"]] == [
        {"name": request.tools[0], "arguments": '{"city":"Oslo"}'},
        {"name": "git_status", "arguments": '{"malformed":"{oops"}'},
    ]


@pytest.mark.parametrize(
    "marks", [[{"index": 0, "id": "a"}, {"index": 0, "id": "b"}], [{"id": "a"}, {"id": "b"}], [{}, {}]]
)
def test_calls_stay_apart_where_a_server_does_not_number_them(client, server, marks):
    pieces = [mark | {"function": {"name": "f", "arguments": {"n": n}}} for n, mark in enumerate(marks)]
    server.script(events(*(delta(tool_calls=[piece]) for piece in pieces), delta("stop")))
    said = client.call("llm.chat", {"messages": HELLO}).value
    assert [call["arguments"] for call in said["tool_calls"]] == [{"n": 0}, {"n": 1}]
    assert said["finish_reason"] == "tool_calls" and len({call["id"] for call in said["tool_calls"]}) == 2


def test_comments_reasoning_and_carriage_returns_are_no_part_of_the_answer(client, server):
    stream = events({"choices": []}, delta(reasoning_content="Hmm"), delta(content="Yes"), "[DONE]")
    server.script(Raw(": waiting\r\n\r\n" + stream.body.replace("\n", "\r\n")))
    assert client.call("llm.ask", {"prompt": "x"}).value == "Yes"


def test_a_tools_message_must_name_its_call(client):
    call = client.call("llm.chat", {"messages": [{"role": "tool", "content": "x"}]}, check=False)
    assert call.error.details["field"] == "/messages/0/tool_call_id"
