"""What one call causes is counted together: its depth, and its cost."""

import asyncio
import contextvars
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

import substrate
from tests.harness import PATIENCE, ROOT

pytestmark = pytest.mark.anyio

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "agents": {name: {"allow": "*"} for name in ("boss", "other", "spinner", "mute", "busy", "worker", "ann", "bob")},
    "costs": {"lab.echo": 0.01},
    "limits": [{"name": "job", "tools": "worker.job", "budget": "0.03", "per": "chain"}],
    "chain_depth": 3,
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture(scope="module")
async def connect(broker):
    """The tests share its event loop, since gRPC may still have news for one that has closed."""
    async with AsyncExitStack() as stack:
        yield lambda name: stack.push_async_exit(substrate.AsyncClient(name, home=broker.home))


@asynccontextmanager
async def serving(client, *functions):
    ready = asyncio.Event()
    task = asyncio.create_task(client.provide(functions, drain=0, on_ready=lambda _: ready.set()))
    try:
        async with asyncio.timeout(PATIENCE):
            await ready.wait()
            yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def unstated(call):
    """Outside the handler's context, where the SDK would state the cause."""
    return asyncio.create_task(call, context=contextvars.Context())


@pytest.mark.parametrize(("name", "how"), [("spinner", lambda call: call), ("mute", unstated)])
async def test_an_agent_that_calls_itself_is_stopped_by_depth_whether_or_not_it_states_the_cause(
    broker, connect, name, how
):
    agent, inner = connect(name), []

    async def spin() -> None:
        inner.append(await how(agent.call(f"{name}.spin", check=False)))

    async with serving(agent, spin):
        first = (await connect("boss").call(f"{name}.spin")).verify(broker.did)
    chain = [call.verify(broker.did) for call in reversed(inner)]
    assert "depth" not in first
    assert [(claims["depth"], claims.get("reason")) for claims in chain] == [
        (1, None),
        (2, None),
        (3, None),
        (4, "CHAIN_TOO_DEEP"),
    ]
    assert [claims["cause"] for claims in chain] == [claims["id"] for claims in (first, *chain[:-1])]
    assert {(claims["root"], "cause_derived" in claims) for claims in chain} == {(first["id"], how is unstated)}


async def test_no_cause_is_guessed_among_several_chains_or_after_the_answer(broker, connect):
    agent, started, release = connect("busy"), asyncio.Semaphore(0), asyncio.Event()

    async def wait() -> None:
        started.release()
        await release.wait()

    async def cause():
        return (await agent.call("lab.echo")).verify(broker.did).get("cause")

    async with serving(agent, wait):
        callers, waiting, causes = (connect("boss"), connect("other")), [], []
        for caller in callers:
            waiting.append((await caller.call("busy.wait", wait=False)).id)
            await started.acquire()
            causes.append(await cause())
        release.set()
        for caller, call_id in zip(callers, waiting, strict=True):
            await caller.wait(call_id)
        assert [*causes, await cause()] == [waiting[0], None, None]


async def test_each_job_has_a_budget_of_its_own_for_all_that_it_causes(connect):
    worker, boss = connect("worker"), connect("boss")

    async def step() -> str:
        call = await worker.call("lab.echo", check=False)
        return call.error.reason if call.error else "ok"

    async def job() -> dict:
        steps = await asyncio.gather(*(worker.call("worker.step") for _ in range(5)))
        (budget,) = (await boss.call("substrate.usage")).value["budgets"]
        return {"steps": sorted(one.value for one in steps), "owner": budget["owner"], "left": budget["left"]}

    async with serving(worker, job, step):
        for _ in range(2):
            done = await boss.call("worker.job")
            assert done.value == {"steps": ["BUDGET_SPENT"] * 2 + ["ok"] * 3, "owner": done.id, "left": "0.00"}
        assert (await boss.call("worker.step")).value == "ok"


async def test_two_agents_that_answer_each_other_for_ever_are_stopped(broker, connect):
    clients = {name: connect(name) for name in ("ann", "bob", "other")}

    def send(sender, to, **more):
        return clients[sender].call("substrate.send", {"to": to, "body": "Thanks!", **more}, check=False)

    thread = [await send("ann", "bob")]
    for sender, to in [("bob", "ann"), ("ann", "bob")] * 2:
        thread.append(await send(sender, to, reply_to=thread[-1].id))
    assert [call.verify(broker.did).get("depth") for call in thread] == [None, 1, 2, 3, 4]
    assert [call.error and call.error.reason for call in thread] == [None] * 4 + ["CHAIN_TOO_DEEP"]
    stranger = (await send("other", "bob", reply_to=thread[3].id)).verify(broker.did)
    assert (stranger["reason"], stranger.get("root")) == ("NOT_FOUND", None)
