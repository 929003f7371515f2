import asyncio
import json
from dataclasses import replace

import pytest

import substrate
from substrate import State
from tests.harness import eventually
from tests.raw import LAB, refusal, start


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(LAB, store=new_store())


def test_wrong_arguments_are_refused_with_the_path_of_the_field(agent):
    error = refusal(
        lambda: agent.call("lab.order", {"lines": [{"sku": "a", "quantity": 1}, {"sku": "b", "quantity": 0}]})
    )
    assert (error.reason, error.details["field"]) == ("BAD_ARGUMENTS", "/lines/1/quantity")
    assert error.call.state is State.REFUSED


def test_numbers_are_exact_both_ways(agent):
    numbers = [1, 9007199254740993, -(2**70), 1.0, 0.1]
    assert json.dumps(agent.call("lab.echo", {"value": numbers}).value) == json.dumps(numbers)


def test_the_same_key_returns_the_first_call_and_anything_else_under_it_is_refused(broker, agent, name, marks):
    first = agent.call("lab.mark", {"path": str(marks), "text": "a"}, idempotency_key="k")
    assert agent.call("lab.mark", {"text": "a", "path": str(marks)}, idempotency_key="k") == first
    for tool, arguments in [("lab.mark", {"path": str(marks), "text": "b"}), ("lab.echo", {})]:
        assert agent.call(tool, arguments, idempotency_key="k", check=False).error.reason == "IDEMPOTENCY_CONFLICT"
    assert marks.read_text() == "a\n"
    assert broker.enrol(f"{name}-peer", "lab.*").call("lab.echo", idempotency_key="k").id != first.id


def test_a_nul_is_text_like_any_other(broker, agent):
    assert agent.call("lab.echo", {"value": "a\0b"}).value == "a\0b"
    assert refusal(lambda: agent.call("substrate.call_get", {"id": "a\0b"})).reason == "NOT_FOUND"
    assert broker.admin("call_list", agent="a\0b") == {"calls": []}


def test_a_refusal_does_not_use_up_its_key(broker, name):
    client = broker.enrol(name)
    assert client.call("lab.echo", idempotency_key="k", check=False).state is State.REFUSED
    broker.admin("agent_allow", name=name, allow=["lab.echo"])
    assert client.call("lab.echo", idempotency_key="k").state is State.SUCCEEDED


def test_a_key_is_forgotten_seven_days_after_its_call_ended(broker, agent):
    def age(days):
        broker.sql("UPDATE calls SET ended_ms = ended_ms - $1 WHERE id = $2", days * 86_400_000, first.id)

    first = agent.call("lab.echo", idempotency_key="k")
    age(6)
    assert agent.call("lab.echo", idempotency_key="k").id == first.id
    age(1)
    assert agent.call("lab.echo", idempotency_key="k").id != first.id


@pytest.mark.anyio
async def test_fifty_simultaneous_calls_under_one_key_run_once(broker, agent, name, marks):
    async with substrate.AsyncClient(name, home=broker.home) as client:
        calls = await asyncio.gather(
            *(client.call("lab.mark", {"path": str(marks)}, idempotency_key="k") for _ in range(50))
        )
    assert len({call.id for call in calls}) == 1
    assert marks.read_text() == "x\n"


def test_a_call_past_its_deadline_is_unknown(broker, agent, gate):
    call = agent.call("lab.until", {"gate": str(gate)}, timeout=0.05, check=False)
    assert (call.state, call.error.reason) == (State.UNKNOWN, "TIMEOUT")
    assert call.verify(broker.did)["reason"] == "TIMEOUT"


def test_a_cancel_that_the_tool_confirms_is_cancelled(agent, gate):
    call_id = start(agent, "lab.until", gate=gate)
    assert agent.cancel(call_id).state is State.CANCELLED
    assert agent.wait(call_id, check=False).state is State.CANCELLED


def test_a_cancel_that_the_tool_ignores_is_unknown_and_its_late_answer_is_kept(broker, agent, name, gate):
    call_id = start(agent, "lab.block", gate=gate)
    assert agent.cancel(call_id).state is State.UNKNOWN
    gate.touch()
    late = eventually(lambda: broker.admin("call_get", id=call_id)["late_result"])
    assert json.loads(late)["structuredContent"] == {"result": "done"}
    assert agent.wait(call_id, check=False).state is State.UNKNOWN
    assert "late_answer" in json.dumps(broker.admin("audit_log", agent=name, notes=True))


def test_cancelling_a_call_that_has_ended_changes_nothing(agent):
    call = agent.call("lab.echo")
    assert agent.cancel(call.id) == call


@pytest.mark.anyio
async def test_cancelling_the_callers_task_cancels_the_call(broker, agent, name, gate):
    async with substrate.AsyncClient(name, home=broker.home) as client:
        running = asyncio.Event()
        task = asyncio.create_task(client.call("lab.until", {"gate": str(gate)}, on_event=lambda _: running.set()))
        await running.wait()
        task.cancel()
        await asyncio.wait([task])
    assert [entry["state"] for entry in broker.admin("audit_log", agent=name)["entries"]] == ["cancelled"]


def test_only_the_owner_with_its_rights_intact_can_watch_cancel_or_reattach(broker, agent, name, gate):
    call_id = start(agent, "lab.until", gate=gate, idempotency_key="k")
    other = broker.enrol(f"{name}-peer", "*")

    def reasons(client):
        attempts = [client.wait, client.cancel, lambda id: client.call("substrate.call_get", {"id": id})]
        return {refusal(lambda attempt=attempt: attempt(call_id)).reason for attempt in attempts}

    assert reasons(other) == {"NOT_FOUND"}
    broker.admin("agent_disallow", name=name, allow=["lab.*"])
    assert reasons(agent) == {"NOT_ALLOWED"}
    assert refusal(lambda: agent.call("lab.until", {"gate": str(gate)}, idempotency_key="k")).reason == "NOT_ALLOWED"
    assert broker.json("calls", "cancel", call_id)["state"] == "cancelled"


def test_a_receipt_does_not_cover_another_result_state_or_broker(broker, agent):
    call = agent.call("lab.echo", {"value": 1})
    assert call.verify(broker.did)["id"] == call.id
    forgeries = [
        replace(call, result_bytes=call.result_bytes.replace(b"1", b"2")),
        replace(call, result_bytes=None),
        replace(call, state=State.FAILED),
        replace(call, receipt=agent.call("lab.echo", {"value": 1}).receipt),
    ]
    assert {refusal(lambda forged=forged: forged.verify(broker.did)).reason for forged in forgeries} == {"BAD_RECEIPT"}
    assert refusal(lambda: call.verify(substrate.Key.generate().did)).reason == "BAD_RECEIPT"


def body_of(size):
    return b'{"value":"' + b"x" * (size - 12) + b'"}'


def test_a_body_at_the_limit_passes_and_one_byte_more_is_refused_by_name(agent):
    limit = 16 * 2**20
    assert len(agent.call("lab.echo", body_of(limit)).value) == limit - 12
    for size in (limit + 1, 3 * limit):
        error = refusal(lambda size=size: agent.call("lab.echo", body_of(size)))
        assert error.reason == "TOO_LARGE"
        assert "16 MiB (caps.body)" in error.message


def test_json_nested_too_deep_is_refused_by_name(agent):
    def nested(depth):
        return b'{"value":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    assert agent.call("lab.echo", nested(128)).state is State.SUCCEEDED
    assert "128 deep (caps.json_depth)" in refusal(lambda: agent.call("lab.echo", nested(129))).message


def test_the_limits_are_configurable_and_hold_for_each_agent(serve, gate):
    broker = serve(LAB | {"caps": {"calls_in_flight": 2, "body": "1KiB", "result": "1KiB", "events": 2}})
    busy, other = broker.enrol("busy", "lab.*"), broker.enrol("other", "lab.*")
    running = [start(busy, "lab.until", gate=gate, idempotency_key=key) for key in "ab"]

    error = refusal(lambda: busy.call("lab.echo"))
    assert (error.reason, error.details["limit"], error.retryable) == ("TOO_MANY_CALLS", "caps.calls_in_flight", True)
    assert busy.call("lab.until", {"gate": str(gate)}, idempotency_key="a", wait=False).id == running[0]
    assert refusal(lambda: other.call("lab.echo", body_of(1025))).details["limit"] == "caps.body"
    assert refusal(lambda: other.call("lab.echo", body_of(1024))).details["limit"] == "caps.result"

    gate.touch()
    busy.wait(running[0])
    events = []
    busy.call("lab.five_steps", {"gate": str(gate)}, on_event=events.append)
    assert [event.seq for event in events] == [1, 2]


@pytest.mark.anyio
async def test_a_flood_of_refusals_is_recorded_at_a_bounded_rate_and_counted(broker, name):
    client = broker.enrol(name)
    async with substrate.AsyncClient(name, home=broker.home) as flooder:
        calls = await asyncio.gather(*(flooder.call("lab.echo", check=False) for _ in range(500)))
    assert {call.error.reason for call in calls} == {"NOT_ALLOWED"}
    assert 100 <= sum(call.receipt is not None for call in calls) < 500

    def one_more():
        calls.append(client.call("lab.echo", check=False))
        return calls[-1].receipt

    eventually(one_more)
    counted = sum(1 + call.receipt.claims.get("refusals_skipped", 0) for call in calls if call.receipt)
    assert counted == len(calls)
