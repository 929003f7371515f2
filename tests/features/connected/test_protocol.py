"""What the broker makes of an agent that gets the protocol wrong, or goes away."""

import json

import pytest

from substrate.v1 import broker_pb2 as pb
from tests.features.connected.support import ECHO, PROVIDE, Scripted, agent, offered_by

DONE = pb.ToolResult(json=b'{"content": []}')


@pytest.fixture
def name(broker):
    return agent(broker, PROVIDE)


@pytest.fixture
def script(broker, name):
    with Scripted(broker, name) as script:
        assert script.offer(ECHO, concurrency=1).state == pb.CALL_STATE_SUCCEEDED
        yield script


@pytest.fixture
def call(caller, name, script):
    """One that the scripted agent has been sent."""
    call = caller.call(f"{name}.echo", wait=False, timeout=20)
    invocation = script.hear("invocation")
    assert (invocation.id, invocation.caller, invocation.tool) == (call.id, "caller", "echo")
    assert 0 < invocation.timeout_ms <= 20_000
    return call


def test_the_result_is_stored_byte_for_byte(caller, script, call):
    said = b'{ "content" : [],\n "structuredContent": {"n": 1.50, "s": "\\u00e5"} }'
    script.report(call.id, result=pb.ToolResult(json=said))

    assert caller.wait(call.id).result_bytes == said


def test_a_result_that_will_not_do_fails_the_call_and_the_agent_is_told(caller, name, script):
    for result, fault in (
        (pb.ToolResult(json=DONE.json, signature=bytes(64)), "signature does not verify"),
        (pb.ToolResult(json=DONE.json, signature=b"short"), "signature does not verify"),
        (pb.ToolResult(json=b'{"content": [], "content": []}'), "appears twice"),
        (pb.ToolResult(json=b"[]"), "not a JSON object"),
        (pb.ToolResult(json=b'{"text": "hello"}'), "not an MCP tool result"),
    ):
        call = caller.call(f"{name}.echo", wait=False)
        script.report(script.hear("invocation").id, result=result)
        ended = caller.wait(call.id, check=False)

        assert (ended.state, ended.error.reason, ended.result) == ("failed", "PROVIDER_ERROR", None)
        assert fault in ended.error.message
        assert fault in script.hear("abort").why.message


def test_an_error_decides_the_state_and_cannot_pass_for_the_brokers(caller, name, script):
    for reason, ending in {
        "PROVIDER_UNAVAILABLE": ("refused", "PROVIDER_UNAVAILABLE"),
        "PROVIDER_LOST": ("unknown", "PROVIDER_LOST"),
        "REVOKED": ("failed", "PROVIDER_ERROR"),
    }.items():
        call = caller.call(f"{name}.echo", wait=False)
        error = pb.Error(reason=reason, message="No.", details=b'{"retry_after": "soon", "field": 1}')
        script.report(script.hear("invocation").id, error=error)
        ended = caller.wait(call.id, check=False)

        assert (ended.state, ended.error.reason, ended.error.details) == (*ending, {})


def test_malformed_events_are_dropped_and_the_call_goes_on(caller, script, call):
    for kind, data in ("progress", b"{"), ("progress", b"{}"), ("input_required", b"{}"), ("log", b'{"data": 1}'):
        script.report(call.id, event=pb.Event(kind=kind, data=data))
    script.report(call.id, result=DONE)

    *events, ended = caller.watch(call.id)
    assert ([event.kind for event in events], ended.state) == (["log"], "succeeded")


def test_only_the_stream_that_was_sent_a_call_can_answer_it(broker, caller, script, call):
    with Scripted(broker, agent(broker, PROVIDE)) as other:
        other.report(call.id, result=pb.ToolResult(json=b'{"content": [], "isError": true}'))
        assert other.call("substrate.directory", {}, cause=call.id).error.reason == "BAD_ENVELOPE"
    script.report(call.id, result=DONE)

    assert caller.wait(call.id).result_bytes == DONE.json


def test_a_cancel_that_is_not_confirmed_leaves_the_call_unknown(caller, script, call):
    assert caller.cancel(call.id).state == "unknown"
    assert script.hear("abort").why.reason == "CANCELLED"


def test_a_broken_stream_leaves_what_was_sent_unknown_and_refuses_the_rest(caller, name, script, call):
    waiting = caller.call(f"{name}.echo", wait=False)
    script.close()

    sent, unsent = (caller.wait(one.id, check=False) for one in (call, waiting))
    assert (sent.state, sent.error.reason) == ("unknown", "PROVIDER_LOST")
    assert (unsent.state, unsent.error.retryable) == ("refused", True)


def test_a_new_offer_replaces_the_last_and_a_bad_one_does_not(caller, name, script):
    for tools, fault in (
        ([{"inputSchema": {"type": "object"}}], "'number 1' cannot be offered: name: Field required"),
        ([{"name": "bare"}], "inputSchema: Field required"),
        ([ECHO | {"name": "two words"}], "its name must have"),
        ([ECHO | {"name": "resources/read"}], "an MCP method"),
        ([ECHO, ECHO], "another has the same name"),
        ([ECHO | {"description": None}], "description: Input should be a valid string"),
        ([ECHO | {"annotations": {"readOnlyHint": "yes"}}], "annotations.readOnlyHint"),
        ([ECHO | {"inputSchema": {"type": "object", "required": "a"}}], "not a JSON Schema at /required"),
        ([ECHO | {"description": "x" * 2**17}], "larger than 128 KiB"),
        ([ECHO | {"name": f"t{n}", "description": "x" * 100_000} for n in range(50)], "4 MiB in all"),
        ([ECHO | {"name": f"t{n}"} for n in range(1001)], "more than 1000 items"),
    ):
        assert fault in script.offer(*tools).error.message
    assert offered_by(caller, name) == ["echo"]

    accepted = script.offer(ECHO | {"name": "other"})

    assert json.loads(accepted.result)["structuredContent"]["tools"] == [f"{name}.other"]
    assert offered_by(caller, name) == ["other"]
