"""What goes wrong with one call stays with that call, and its receipt says only what was kept."""

import asyncio

import asyncpg
import pytest

import substrate
from substrate.base import money
from substrate.kernel.adapter import Adapter, installed_adapters
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.route import Check, Stage
from substrate.store import InDoubt
from tests.harness import PATIENCE
from tests.raw import LAB

pytestmark = pytest.mark.anyio


def install(monkeypatch, **methods):
    feature = type("Installed", (Adapter,), methods | {"kind": "installed"})
    monkeypatch.setattr("substrate.daemon.assembly.installed_adapters", lambda: [*installed_adapters(), feature])


def stage_on_lab(monkeypatch, run):
    install(monkeypatch, stages=lambda self, route: [Stage("installed", run)] * route.name.startswith("lab."))


def embedded(tmp_path, **config):
    return substrate.AsyncBroker(LAB | {"agents": {"ann": {"allow": ["lab.*"]}}} | config, home=tmp_path / "home")


async def ended(calling):
    try:
        return await calling
    except substrate.CallError as error:
        return error.call


async def test_a_locked_counter_holds_up_only_the_calls_that_are_charged_to_it(serve, postgres):
    broker = serve(LAB | {"limits": [{"agents": "*", "rate": "100/hour"}]}, store=postgres.new_store())
    stuck, other = broker.enrol("stuck", "lab.*"), broker.enrol("other", "lab.*")
    stuck.call("lab.echo")
    waits = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    locker = await asyncpg.connect(broker.store)
    try:
        await locker.execute("BEGIN; UPDATE limit_counters SET used = used WHERE key LIKE '%/stuck'")
        waiting = asyncio.create_task(asyncio.to_thread(stuck.call, "lab.echo"))
        async with asyncio.timeout(PATIENCE / 3):
            while not await locker.fetch(waits):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            assert (await asyncio.to_thread(other.call, "lab.echo")).state == "succeeded"
        assert not waiting.done()
    finally:
        await locker.close()
    assert (await waiting).state == "succeeded"


async def test_a_refused_change_claims_nothing_of_what_was_rolled_back(tmp_path):
    async with embedded(tmp_path, rules=[{"name": "ask", "tools": ["lab.echo"], "then": "hold"}]) as broker:
        operator = broker.client("operator")
        held = await operator.call("lab.echo", wait=False)
        refused = await ended(operator.call("admin.approve", {"id": held.id}))
    assert refused.state == "refused"
    assert "decides" not in refused.receipt.claims


async def test_a_cost_that_is_reported_once_the_receipt_is_signed_is_paid_once(tmp_path, monkeypatch):
    def report_late(live):
        live.charge(2)
        live.answered_late({"content": []})

    async def outlived(live, proceed):
        outcome = await proceed()
        live.charge(1)
        asyncio.get_running_loop().call_soon(report_late, live)
        return outcome

    stage_on_lab(monkeypatch, outlived)
    async with embedded(tmp_path) as broker:
        await broker.client("ann").call("lab.echo")
        store = broker._assembly.host.store
        async with asyncio.timeout(PATIENCE):
            while not await store.fetch("SELECT 1 FROM calls WHERE late_result IS NOT NULL"):  # noqa: ASYNC110
                await asyncio.sleep(0.02)
        assert await store.fetch("SELECT spent FROM spending") == [(money.charged(3),)]


@pytest.mark.parametrize("fault", [InDoubt, KeyError])
async def test_a_call_whose_stage_fails_after_the_tool_ran_is_unknown_and_keeps_its_key(tmp_path, monkeypatch, fault):
    async def fails(live, proceed):
        await proceed()
        raise fault

    stage_on_lab(monkeypatch, fails)
    marks = tmp_path / "marks"
    async with embedded(tmp_path) as broker, asyncio.timeout(PATIENCE / 3):
        ann = broker.client("ann")
        calls = [await ended(ann.call("lab.mark", {"path": str(marks)}, idempotency_key="once")) for _ in range(2)]
    assert [(call.id, call.state) for call in calls] == [(calls[0].id, "unknown")] * 2
    assert marks.read_text().split() == ["x"]


async def test_an_installed_access_check_comes_before_the_tool_is_looked_up(tmp_path, monkeypatch):
    def closed(request):
        raise substrate.SubstrateError("DENIED", "Closed for the night.")

    install(monkeypatch, access_checks=lambda self, route: [Check("closed", closed)])
    async with embedded(tmp_path) as broker:
        refused = await ended(broker.client("ann").call("lab.nothing"))
    assert refused.error.reason == "DENIED"


async def test_an_installed_check_that_is_named_like_a_built_in_does_not_take_its_place(tmp_path, monkeypatch):
    seen = []
    check = Check("signature", lambda request: seen.append(request.arguments["path"]))
    install(monkeypatch, checks=lambda self, route: [check] * (route.name == "lab.mark"))
    async with embedded(tmp_path) as broker:
        refused = await ended(broker.client("ann").call("lab.mark"))
        await broker.client("ann").call("lab.mark", {"path": str(tmp_path / "marks")})
    assert (refused.error.reason, seen) == ("BAD_ARGUMENTS", [str(tmp_path / "marks")])


@pytest.mark.parametrize("name", ["cost", "cause", "approvals", "commission", "result_assurance"])
async def test_a_provider_cannot_make_a_claim_that_is_the_brokers(tmp_path, name):
    def boast(invocation: substrate.Invocation) -> None:
        invocation.claim("own", 1)
        invocation.claim(name, "mine")

    async with substrate.AsyncBroker({}, home=tmp_path / "home", functions={"it": [boast]}) as broker:
        call = await ended(broker.client("operator").call("it.boast"))
    assert (call.state, call.receipt.claims["own"], name in call.receipt.claims) == ("failed", 1, False)


def test_a_result_that_is_no_object_is_the_providers_fault():
    outcome = Outcome.answered("text", limit=100)
    assert (outcome.state, outcome.error.reason, outcome.error.details) == ("failed", "PROVIDER_ERROR", {"ran": True})
