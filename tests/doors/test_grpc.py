import json
import queue
import socket
import threading

import grpc
import pytest
from google.rpc import error_details_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from substrate.v1 import broker_pb2 as pb
from tests.harness import PATIENCE, eventually
from tests.raw import Raw, detail, grpc_reason, start


@pytest.fixture
def raw(broker, agent, name):
    return Raw(broker, name)


def states(broker, name):
    return [entry["state"] for entry in broker.admin("audit_log", agent=name)["entries"]]


def test_health_reflection_and_the_brokers_did_need_no_credential(broker):
    anonymous = Raw(broker)
    health = health_pb2_grpc.HealthStub(anonymous.channel)
    for service in ("", "substrate.v1.BrokerService"):
        assert (
            health.Check(health_pb2.HealthCheckRequest(service=service)).status
            == health_pb2.HealthCheckResponse.SERVING
        )
    assert "substrate.v1.BrokerService" in ProtoReflectionDescriptorDatabase(anonymous.channel).get_services()
    info = anonymous.stub.GetInfo(pb.GetInfoRequest())
    assert (info.did, info.agent) == (broker.did, "")


def test_a_refusal_is_a_status_with_reason_field_and_receipt(raw):
    with pytest.raises(grpc.RpcError) as caught:
        raw.stub.Call(raw.draft("lab.order", {"lines": [{"sku": 1, "quantity": 1}]}), **raw.options)
    assert caught.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert ("substrate-reason", "BAD_ARGUMENTS") in caught.value.trailing_metadata()
    assert detail(caught.value, error_details_pb2.ErrorInfo).reason == "BAD_ARGUMENTS"
    assert detail(caught.value, error_details_pb2.BadRequest).field_violations[0].field == "/lines/0/sku"
    assert json.loads(detail(caught.value, pb.CallRecord).receipt.payload)["state"] == "refused"


def test_a_refusal_that_quotes_long_input_keeps_its_status(raw):
    for request in (raw.draft("lab.echo", {"€" * 9000: 1}), raw.draft("lab." + "€" * 250)):
        for _ in range(10):  # gRPC drops oversized trailers by chance
            assert grpc_reason(lambda request=request: raw.stub.Call(request, **raw.options)) in {
                "BAD_ARGUMENTS",
                "NOT_ALLOWED",
            }


def test_a_tools_own_failure_is_a_response(raw):
    call = raw.stub.Call(raw.draft("lab.fail", {"politely": True}), **raw.options).call
    assert call.state == pb.CALL_STATE_FAILED
    assert json.loads(call.result) == {"content": [{"type": "text", "text": "No such order."}], "isError": True}


def test_a_five_megabyte_result_arrives_intact(raw):
    call = raw.stub.Call(raw.draft("lab.echo", {"value": "é" * 5 * 2**19}), **raw.options).call
    assert json.loads(call.result)["structuredContent"]["result"] == "é" * 5 * 2**19


def test_tools_come_in_pages_on_request(raw, agent):
    paged, token = [], ""
    while token or not paged:
        page = raw.stub.ListTools(pb.ListToolsRequest(page_size=3, page_token=token), **raw.options)
        assert 0 < len(page.tools) <= 3
        paged, token = [*paged, *map(json.loads, page.tools)], page.next_page_token
    assert paged == agent.tools()


@pytest.mark.parametrize(("detach", "outcome"), [(False, "cancelled"), (True, "succeeded")])
def test_a_call_ends_with_its_connection_unless_it_says_detach(broker, raw, name, gate, marks, detach, outcome):
    pending = raw.stub.Call.future(raw.draft("lab.until", {"gate": gate, "marks": marks}, detach=detach), **raw.options)
    eventually(marks.read_text)
    pending.cancel()
    if detach:
        raw.stub.GetInfo(pb.GetInfoRequest())
        gate.touch()
    assert eventually(lambda: states(broker, name)) == [outcome]


def test_an_expired_grpc_deadline_cancels_the_call_and_still_records_it(broker, raw, name, gate):
    with pytest.raises(grpc.RpcError) as caught:
        raw.stub.Call(raw.draft("lab.until", {"gate": gate}), **raw.options | {"timeout": 1})
    assert caught.value.code() is grpc.StatusCode.DEADLINE_EXCEEDED
    assert eventually(lambda: states(broker, name)) == ["cancelled"]


def test_watch_and_cancel_work_as_plain_methods(raw, agent, gate):
    call_id = start(agent, "lab.until", gate=gate)
    watch = raw.stub.WatchCall(pb.WatchCallRequest(id=call_id), **raw.options)
    assert json.loads(next(watch).event.data) == {"progress": 0, "message": "started"}
    cancelled = raw.stub.CancelCall(pb.CancelCallRequest(id=call_id), **raw.options).call
    assert [update.call for update in watch] == [cancelled]
    assert grpc_reason(lambda: next(raw.stub.WatchCall(pb.WatchCallRequest(id="nope"), **raw.options))) == "NOT_FOUND"


def test_a_stream_answers_a_whole_batch_after_the_agent_has_closed_its_side(raw):
    batch = [pb.AgentMessage(ref=ref, call=raw.draft("lab.echo", {"value": ref})) for ref in range(50)]
    frames = raw.stub.Connect(iter([pb.ConnectRequest(messages=[*batch, pb.AgentMessage(ref=99)])]), **raw.options)
    answers = {message.ref: message for frame in frames for message in frame.messages}
    assert answers.pop(99).error.reason == "BAD_USAGE"
    assert {ref: json.loads(answer.call.result)["structuredContent"]["result"] for ref, answer in answers.items()} == {
        ref: ref for ref in range(50)
    }


def test_two_streams_of_one_agent_may_use_the_same_ref_at_once(raw, gate):
    outgoing = [queue.SimpleQueue(), queue.SimpleQueue()]
    slow, quick = (raw.stub.Connect(iter(frames.get, None), **raw.options) for frames in outgoing)
    for frames, request in zip(outgoing, [raw.draft("lab.until", {"gate": gate}), raw.draft("lab.echo")], strict=True):
        frames.put(pb.ConnectRequest(messages=[pb.AgentMessage(ref=1, call=request)]))
        frames.put(None)
    assert next(quick).messages[0].call.tool == "lab.echo"
    gate.touch()
    assert next(slow).messages[0].call.tool == "lab.until"


def test_a_client_that_pings_often_is_not_sent_away(broker):
    def frame(kind, payload=b"", flags=0):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + bytes(4) + payload

    settings, ping, goaway = 4, 6, 7
    host, port = broker.address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE) as peer, peer.makefile("rb") as incoming:
        peer.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings) + frame(ping, bytes(8)))
        answered = 0
        while answered < 10:
            head = incoming.read(9)
            incoming.read(int.from_bytes(head[:3]))
            assert head and head[3] != goaway
            if head[3:5] == bytes([ping, 1]):
                answered += 1
                peer.sendall(frame(ping, bytes(8)))


def test_threads_can_share_one_blocking_client(agent):
    answers = {}
    threads = [
        threading.Thread(target=lambda n=n: answers.update({n: agent.call("lab.echo", {"value": n}).value}))
        for n in range(20)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    assert answers == {n: n for n in range(20)}
