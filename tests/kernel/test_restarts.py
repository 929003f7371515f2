import asyncio
import collections
import json
import resource
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import substrate
from substrate import State
from tests.harness import PATIENCE, eventually
from tests.raw import LAB, refusal, start


def test_a_call_that_a_crash_interrupted_is_unknown_and_never_runs_again(serve, new_store, gate, marks):
    broker = serve(LAB, store=new_store())
    client = broker.client()
    done = client.call("lab.mark", {"path": str(marks)}, idempotency_key="done")
    running = start(client, "lab.until", gate=gate, marks=marks, idempotency_key="running")
    broker.kill()
    broker.start()

    assert client.call("lab.mark", {"path": str(marks)}, idempotency_key="done") == done
    call = client.call("lab.until", {"gate": str(gate), "marks": str(marks)}, idempotency_key="running", check=False)
    assert (call.id, call.state, call.verify(broker.did)["reason"]) == (running, State.UNKNOWN, "INTERRUPTED")
    assert marks.read_text() == "x\nx\n"


def test_a_watcher_that_left_after_two_events_gets_the_other_three_after_a_restart(serve, new_store, gate):
    broker = serve(LAB, store=new_store())
    client = broker.client()
    call = client.call("lab.five_steps", {"gate": str(gate)}, wait=False)
    events = client.watch(call.id)
    assert [next(events).seq, next(events).seq] == [1, 2]
    events.close()
    gate.touch()
    broker.stop()
    broker.start()

    *rest, final = client.watch(call.id, after=2)
    assert [event.data["progress"] for event in rest] == [3, 4, 5]
    assert final.state is State.SUCCEEDED


@pytest.mark.slow
@pytest.mark.anyio
async def test_kill_9_under_load_loses_nothing_acknowledged_and_runs_nothing_twice(serve, new_store, marks):
    broker = serve(LAB, store=new_store())
    heard = {}
    stop = asyncio.Event()

    async def caller(client, number):
        for turn in range(5000):
            if stop.is_set():
                return
            text = f"{number}-{turn}"
            heard[text] = await client.call("lab.mark", {"path": str(marks), "text": text}, check=False)

    async with substrate.AsyncClient("operator", home=broker.home) as client, asyncio.TaskGroup() as callers:
        for number in range(32):
            callers.create_task(caller(client, number))
        for _ in range(3):
            goal = len(heard) + 300
            await asyncio.to_thread(eventually, lambda goal=goal: len(heard) > goal)
            await asyncio.to_thread(broker.kill)
            await asyncio.to_thread(broker.start)
        stop.set()

    ran = collections.Counter(marks.read_text().split())
    assert max(ran.values()) == 1
    assert {call.state for call in heard.values()} <= {State.SUCCEEDED, State.UNKNOWN}
    assert {text for text, call in heard.items() if call.state is State.SUCCEEDED} <= ran.keys() <= heard.keys()
    logged = map(json.loads, broker.run("audit", "log", "--json").stdout.splitlines())
    assert {entry["id"]: entry["state"] for entry in logged} == {call.id: call.state for call in heard.values()}
    assert "intact" in broker.run("audit", "verify").stdout


def test_sigterm_lets_running_calls_finish_and_takes_no_new_ones(serve, new_store, gate):
    broker = serve(LAB, store=new_store())
    client = broker.client(reconnect=0)
    call_id = start(client, "lab.until", gate=gate)
    events = client.watch(call_id)
    next(events)
    broker.process.terminate()
    eventually(lambda: "Waiting up to" in broker.log)

    assert refusal(lambda: client.call("lab.echo")).reason == "SHUTTING_DOWN"
    gate.touch()
    assert next(events).value == "done"
    assert broker.process.wait(PATIENCE) == 0


@pytest.mark.parametrize("impatience", ["the drain time passes", "a second signal comes"])
def test_a_call_that_will_not_finish_is_recorded_as_unknown_when(serve, gate, impatience):
    broker = serve(LAB | {"timeouts": {"drain": "100ms" if "drain" in impatience else "1h"}})
    call_id = start(broker.client(), "lab.block", gate=gate)
    broker.process.terminate()
    if "signal" in impatience:
        eventually(lambda: "Waiting up to" in broker.log)
        broker.process.send_signal(signal.SIGINT)
    assert broker.process.wait(PATIENCE) == 0
    broker.start()
    assert "broker stopped" in broker.admin("call_get", id=call_id)["error"]["message"]


def test_the_sdk_carries_a_call_over_a_restart_and_gives_up_with_its_key(serve):
    broker = serve(LAB)
    patient, hasty = broker.client(), broker.client(reconnect=0.1)
    assert patient.info() == hasty.info()
    broker.stop()
    assert refusal(lambda: hasty.call("lab.echo")).reason == "BROKER_UNREACHABLE"
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(patient.call, "lab.echo", {"value": 5})
        broker.start()
        assert pending.result(PATIENCE).value == 5


def test_a_disk_that_takes_no_more_refuses_new_calls_and_loses_no_outcome(serve, gate, marks):
    broker = serve(LAB, store=None)
    client, process = broker.client(), psutil.Process(broker.process.pid)
    call_id = start(client, "lab.until", gate=gate)
    process.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))

    assert refusal(lambda: client.call("lab.mark", {"path": str(marks)})).reason == "STORE_UNAVAILABLE"
    assert marks.read_text() == ""
    gate.touch()
    assert "did run" in refusal(lambda: client.wait(call_id)).message

    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    eventually(lambda: broker.admin("call_get", id=call_id)["state"] == "succeeded")
    assert "intact" in broker.run("audit", "verify").stdout


def test_a_log_on_a_full_disk_keeps_its_form_and_owns_up(serve):
    broker = serve(LAB, store=None, args=["--log-format", "json"])
    client, process = broker.client(), psutil.Process(broker.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert refusal(lambda: client.call("lab.echo")).reason == "STORE_UNAVAILABLE"
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))

    assert refusal(lambda: client.call("lab.missing")).reason == "NOT_ALLOWED"
    assert any("lines may be missing" in json.loads(line)["message"] for line in broker.log.splitlines())


def test_a_store_that_fills_up_under_load_keeps_all_that_it_acknowledged(serve, marks):
    broker = serve(LAB, store=None)
    limit = (broker.home / "substrate.db-wal").stat().st_size + 2**19
    psutil.Process(broker.process.pid).rlimit(resource.RLIMIT_FSIZE, (limit, limit))
    client = broker.client()

    def attempt(number):
        try:
            return client.call("lab.mark", {"path": str(marks), "text": f"{number}-{'x' * 2000}"}).id
        except substrate.SubstrateError as error:
            ran = any(line.startswith(f"{number}-") for line in marks.read_text().split())
            assert error.reason == ("OUTCOME_PENDING" if ran else "STORE_UNAVAILABLE")

    with ThreadPoolExecutor(8) as pool:
        acknowledged = set(pool.map(attempt, range(300))) - {None}
    assert 0 < len(acknowledged) < 300
    broker.kill()
    broker.start()
    states = dict(broker.sql("SELECT id, state FROM calls WHERE state != 'refused'"))
    assert {states[call] for call in acknowledged} == {"succeeded"}
    assert len(marks.read_text().split()) <= len(states)
    assert "intact" in broker.run("audit", "verify").stdout
