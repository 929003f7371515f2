"""Agents that are slightly off the spec, in either version, and those that are too far off."""

import base64
import json

import pytest

from tests.adapters.a2a.scripted import Http, scripted
from tests.harness import eventually

METHODS = {"new": ("SendStreamingMessage", "GetTask"), "old": ("message/stream", "tasks/get")}
BYTES = b"\xfb\xff\xfe\xfa"
DONE = {"artifactId": "a", "parts": [{"text": "Done."}]}


@pytest.fixture(scope="module")
def servers():
    with scripted() as new, scripted() as old:
        new.card |= {"version": 2, "provider": "Acme", "skills": [None, {"id": 7, "tags": "x", "examples": None}]}
        new.card["supportedInterfaces"] = [{"url": "/rpc", "protocol_binding": "json-rpc", "protocol_version": 1.0}]
        old.card = {"name": "Old", "url": f"{old.url}/rpc", "protocolVersion": 0.3, "preferredTransport": None}
        old.card |= {"capabilities": {"streaming": "true"}, "securitySchemes": ["bearer"]}
        yield {"new": new, "old": old}


@pytest.fixture(scope="module")
def broker(serve_for_module, servers):
    return serve_for_module({"a2aAgents": {name: {"url": one.url, "reconnect": 0.1} for name, one in servers.items()}})


@pytest.fixture(params=METHODS)
def answered(request, broker, servers):
    """Calls an agent that streams these events, and then gives this task when it is asked for it."""
    name, operator = request.param, broker.client()

    def call(events, task=None):
        servers[name].script = dict(zip(METHODS[name], (events, task), strict=True))
        return operator.call(f"{name}.send", {"text": "go"}, check=False)

    call.cause = lambda: eventually(lambda: broker.provider(name)["cause"])
    return call


def task(state="completed", artifacts=(DONE,), **status):
    return {"id": "t", "status": {"state": state, **status}, "artifacts": list(artifacts)}


def test_a_time_is_read_in_any_usual_form_and_never_costs_the_answer(answered):
    for time in ("2026-03-01T10:00:00.123456", "2026-03-01 10:00:00+02:00", 1772359200, 1772359200000, "noon", "", []):
        assert answered([{"task": task(timestamp=time)}]).value == "Done.", time


def test_a_state_is_read_however_it_is_spelled(answered):
    for state in ("completed", "COMPLETED", "TASK_STATE_COMPLETED", "TaskState.completed", 3):
        assert answered([task(state)]).value == "Done.", state
    for state in ("cancelled", "TASK_STATE_CANCELLED"):
        assert "cancelled at the agent's end" in answered([task(state)]).text
    assert "more input" in answered([task("input_required")]).text
    assert answered([task("queued", [])], task()).value == "Done."


def test_nulls_unknown_fields_and_missing_ids_do_no_harm(answered):
    parts = [None, {"type": "text", "text": "Done.", "data": None, "file": None, "metadata": None}]
    loose = task(artifacts=[{"parts": parts, "name": None, "index": 0}], message=None) | {"id": 7, "history": None}
    assert answered([{"kind": "heartbeat"}, loose | {"usage": {"tokens": 3}}]).value == "Done."
    assert answered([{"role": "assistant", "parts": {"text": "Hello."}}]).value == "Hello."
    assert answered([task("working", [])], {"task": task()}).value == "Done."


def test_chunks_without_ids_keep_to_their_artifacts(answered):
    def chunk(text, append):
        return {"task_id": "t", "artifact": {"parts": [{"text": text}]}, "append": append}

    chunks = [chunk("One ", None), chunk("two.", True), chunk("Three.", False)]
    result = answered([task("working", []), *chunks, {"task_id": "t", "status": "completed"}]).result
    assert [block["text"] for block in result["content"]] == ["One two.", "Three."]


def test_a_file_in_either_shape_and_alphabet_keeps_its_bytes(answered):
    for encoded in (base64.b64encode(BYTES).decode(), base64.urlsafe_b64encode(BYTES).decode().rstrip("=")):
        for part in ({"raw": encoded, "mediaType": "image/png"}, {"file": {"bytes": encoded, "mimeType": "image/png"}}):
            [block] = answered([task(artifacts=[{"parts": [part]}])]).result["content"]
            assert (block["type"], base64.b64decode(block["data"])) == ("image", BYTES)


def test_data_is_left_as_it_is(answered):
    data = {"state": "done", "timestamp": "noon", "parts": [None], "task_id": None}
    assert answered([task(artifacts=[{"parts": [{"data": data}]}])]).value == data
    assert json.loads(answered([task(artifacts=[{"parts": [{"data": [1, None]}]}])]).text) == [1, None]


def test_a_stream_may_have_pings_a_null_error_and_no_last_blank_line(answered):
    body = f"data: ping\n\ndata: {json.dumps({'result': task(), 'error': None})}".encode()
    assert answered(Http(200, body, {"content-type": "text/event-stream"})).value == "Done."


def test_status_names_the_field_that_cannot_be_read(answered):
    for events, polled, named in [
        ([task(artifacts=[{"parts": "Done."}])], None, "`task.artifacts[0].parts` is not a list"),
        ([task(artifacts=[{"parts": [{"raw": "a!"}]}])], None, "`task.artifacts[0].parts[0].raw` is not base64"),
        ([task() | {"metadata": "none"}], None, "`task.metadata` is not an object"),
        ([{"task": {"status": "working"}}], None, "`task.id` is missing"),
        ([task("working")], task("done"), "`status.state` is 'done', which is no state of A2A"),
    ]:
        assert answered(events, polled).error.reason == "PROVIDER_LOST"
        assert named in answered.cause()
