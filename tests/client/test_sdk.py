import asyncio
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.harness import PATIENCE, eventually
from tests.raw import refusal, start


@pytest.fixture
def begin(gate, marks):
    """Starts a call that waits for the gate, and returns its future once the tool runs."""

    def begin(client):
        future = pool.submit(client.call, "lab.until", {"gate": str(gate), "marks": str(marks)}, idempotency_key="k")
        eventually(marks.read_text)
        return future

    with ThreadPoolExecutor() as pool:
        yield begin
        gate.touch()


def states(broker, name):
    return [entry["state"] for entry in broker.admin("audit_log", agent=name, tool="lab.*")["entries"]]


def assert_in_doubt(error, reason):
    assert not isinstance(error, substrate.CallError)
    assert (error.reason, error.details["idempotency_key"]) == (reason, "k")
    assert "may have been made" in error.message


@pytest.mark.parametrize("key", ["", uuid.UUID(int=1), 17, b"k"])
def test_an_idempotency_key_that_would_not_protect_the_call_is_turned_down(broker, agent, name, marks, key):
    client = broker.client(token=broker.admin("token_create", name=name)["token"])
    assert refusal(lambda: client.call("lab.mark", {"path": str(marks)}, idempotency_key=key)).reason == "BAD_USAGE"
    assert marks.read_text() == ""


def test_a_call_given_in_place_of_its_id_is_told_so(agent):
    call = agent.call("lab.echo")
    for attempt in (agent.wait, agent.cancel, lambda call: list(agent.watch(call))):
        error = refusal(lambda attempt=attempt: attempt(call))
        assert error.reason == "BAD_USAGE"
        assert "call.id" in error.message


def test_a_refused_resend_does_not_pass_for_a_call_that_never_ran(broker, agent, name, relay, begin):
    pending = begin(broker.client(name, url=relay.address))
    relay.cut()
    broker.admin("agent_disallow", name=name, allow=["lab.*"])
    relay.mend()
    assert_in_doubt(pending.exception(PATIENCE), "NOT_ALLOWED")


def test_a_token_that_is_revoked_in_mid_call_leaves_the_key_to_find_the_call_by(broker, agent, name, begin):
    token = broker.admin("token_create", name=name)
    pending = begin(broker.client(token=token["token"]))
    broker.admin("token_revoke", id=token["id"])
    assert_in_doubt(pending.exception(PATIENCE), "REVOKED")


def test_so_does_one_that_expires(broker, agent, name, begin):
    pending = begin(broker.client(token=broker.admin("token_create", name=name, ttl="1500ms")["token"]))
    assert_in_doubt(pending.exception(PATIENCE), "CREDENTIAL_EXPIRED")


def test_a_call_carries_on_across_a_rotation_of_its_key_file(broker, agent, name, begin, gate, marks):
    pending = begin(agent)
    broker.run("agent", "rotate", name)
    agent.call("lab.echo")
    gate.touch()
    assert (pending.result(PATIENCE).value, marks.read_text()) == ("done", "x\n")


def test_a_key_file_that_becomes_another_agents_does_not_make_the_call_again(broker, agent, name, begin, marks):
    keys = broker.home / "keys"
    broker.enrol(f"{name}-other", "lab.*")
    pending = begin(broker.client(key=keys / f"{name}.pem"))
    (keys / f"{name}-other.pem").replace(keys / f"{name}.pem")
    broker.admin("agent_rotate", name=name, did=substrate.Key.generate().did)
    assert_in_doubt(pending.exception(PATIENCE), "BAD_USAGE")
    assert marks.read_text() == "x\n"


async def until(condition):
    return await asyncio.to_thread(eventually, condition)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


@pytest.mark.anyio
async def test_a_cancel_made_while_reconnecting_arrives_and_spares_other_calls(broker, agent, name, relay, gate, marks):
    other = start(agent, "lab.until", gate=gate)
    async with substrate.AsyncClient(name, home=broker.home, url=relay.address) as client:
        calling = asyncio.create_task(client.call("lab.until", {"gate": str(gate), "marks": str(marks)}))
        await until(marks.read_text)
        relay.cut()
        await until(lambda: relay.turned_away)
        await cancel(calling)
        relay.mend()
        assert await until(lambda: states(broker, name)) == ["cancelled"]
    assert [(call["id"], call["door"]) for call in agent.call("substrate.call_list").value["calls"]] == [
        (other, "grpc")
    ]
    assert marks.read_text() == "x\n"


@pytest.mark.anyio
async def test_a_cancel_never_starts_a_call_whose_request_was_lost(broker, agent, name, relay, marks):
    async with substrate.AsyncClient(name, home=broker.home, url=relay.address) as client:
        relay.loses = b"lab.mark"
        calling = asyncio.create_task(client.call("lab.mark", {"path": str(marks)}))
        await until(lambda: relay.turned_away)
        calling.cancel()
        relay.mend()
        await asyncio.wait([calling])
        await client.call("lab.echo")
    assert (states(broker, name), marks.read_text()) == (["succeeded"], "")


@pytest.mark.anyio
async def test_a_cancel_that_cannot_be_delivered_is_warned_of(broker, agent, name, relay, gate, marks, caplog):
    async with substrate.AsyncClient(name, home=broker.home, url=relay.address) as client:
        arguments = {"gate": str(gate), "marks": str(marks)}
        calling = asyncio.create_task(client.call("lab.until", arguments, idempotency_key="ticket-9"))
        await until(marks.read_text)
        relay.cut()
        await cancel(calling)
    assert "may run on" in caplog.text
    assert "ticket-9" in caplog.text


def test_threads_that_make_a_programs_first_calls_together_share_one_loop(broker):
    program = """
import substrate, sys, threading
from concurrent.futures import ThreadPoolExecutor
sys.setswitchinterval(1e-6)
start = threading.Barrier(8)
with substrate.Client("operator") as client, ThreadPoolExecutor(8) as pool:
    print(sum(pool.map(lambda n: (start.wait(), client.call("lab.echo", {"value": n}).value)[1], range(8))))
"""
    done = subprocess.run([sys.executable, "-c", program], env=broker.env, capture_output=True, timeout=PATIENCE)
    assert done.stdout == b"28\n", done.stderr
