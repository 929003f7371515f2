"""The check by itself, over a real store: grants' budgets, issuers, dry requests, and how many statements it takes."""

import random
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import pytest

from substrate import SubstrateError
from substrate.daemon.config import parse_config
from substrate.kernel.calls.gate import run_checks
from substrate.kernel.calls.request import Budget, Request
from substrate.kernel.record import CallRecord
from substrate.model.provider import Tool
from substrate.policy.limits import rows
from substrate.policy.limits.counters import Counter, Debit
from substrate.policy.limits.feature import Limits
from substrate.store import migrate, open_store
from substrate.store.cluster.replicas import Replicas

pytestmark = pytest.mark.anyio

PRICED = "costs: {p.t: 1}\n"


@pytest.fixture
async def store(new_store, tmp_path):
    opened = await open_store(new_store() or str(tmp_path / "store.db"))
    await migrate(opened, ["substrate.limits"])
    yield opened
    await opened.close()


def agent(name, *groups):
    return SimpleNamespace(name=name, groups=groups)


async def attempt(store, config, who, **more):
    """The refusal's reason and limit, or the number of statements that admitting it took."""
    config, statements = parse_config(config.encode(), Path("substrate.yaml")), []
    flags = {"delegated": bool(more.keys() - {"dry"}), "within": False, "foreign": False}
    route = SimpleNamespace(agent=who, config=config, name="p.t", tool=Tool({}), handle=SimpleNamespace(kind="mcp"))
    vars(route).update(flags)
    request = Request(None, route, CallRecord(*"abcdefgh"), None, SimpleNamespace(tool="p.t"), {}, store.now_ms())
    vars(request).update(more)

    async def record(tx):
        await request.charge.take(counting(tx, statements), [request.charge.amounts])

    try:
        await run_checks(request, Limits(SimpleNamespace(store=store, replicas=Replicas(store, None))).checks(route))
        if request.charge:
            await store.write(record)
    except SubstrateError as error:
        return error.reason, error.details["limit"]
    return len(statements)


def counting(tx, statements):
    return SimpleNamespace(fetch=lambda *args: statements.append(args) or tx.fetch(*args))


async def test_a_rate_takes_one_statement_and_a_limit_for_others_none(store):
    config = "limits: [{agents: a, rate: 5/hour}]"
    assert [await attempt(store, config, agent(name)) for name in "aab"] == [1, 1, 0]


async def test_a_call_must_fit_every_budget_and_takes_from_none_if_it_does_not(store):
    wide, narrow = Budget("wide", Decimal(2), "the wide one"), Budget("narrow", Decimal("1.5"), "the narrow one")
    ends = [await attempt(store, PRICED, agent("a"), budgets=of) for of in ([wide, narrow],) * 2 + ([wide],) * 2]
    assert ends == [2, ("BUDGET_SPENT", "the narrow one"), 1, ("BUDGET_SPENT", "the wide one")]


async def test_a_delegated_call_counts_for_its_issuers_and_once_for_what_they_share(store):
    config = PRICED + "limits: [{name: staff, groups: staff, budget: 1}, {name: pool, budget: 2, per: all}]"
    boss, temp = agent("boss", "staff"), agent("temp")
    assert await attempt(store, config, temp, issuers=[boss]) == 2
    assert await attempt(store, config, temp, issuers=[boss]) == ("BUDGET_SPENT", "staff")
    assert await attempt(store, config, boss) == ("BUDGET_SPENT", "staff")
    assert await attempt(store, config, temp) == 1


async def test_a_dry_request_gets_the_verdict_and_takes_nothing(store):
    config, refused = "limits: [{name: one, rate: 1/hour}]", ("RATE_LIMITED", "one")
    ends = [await attempt(store, config, agent("a"), dry=dry) for dry in (True, True, False, True, False)]
    assert ends == [0, 0, 1, refused, refused]


async def wait_for_rate(store, counter, now_ms):
    """None if the call is admitted at that time, or else the milliseconds that it is told to wait."""
    try:
        await store.write(lambda tx: rows.take(tx, [[Debit(counter, 1)]], now_ms))
    except SubstrateError as error:
        return round(error.details["retry_after"] * 1000)
    return None


@pytest.mark.parametrize(("most", "period"), [(1, 7), (5, 4000), (30, 60_000)])
async def test_a_rate_holds_over_every_span_and_refuses_no_more_than_it_must(store, most, period):
    counter, chance = Counter("rate/k", "rate", "k", most, "", period_ms=period), random.Random(most)
    now, admitted = 1_800_000_000_000, []
    for _ in range(150):
        now += chance.choice([0, 1, period // most // 2, period // most, chance.randrange(period) // most])
        if wait := await wait_for_rate(store, counter, now):
            assert sum(at > now - period * 1.1 for at in admitted) >= most
            if chance.random() < 0.7:
                continue
            now += wait
            assert [await wait_for_rate(store, counter, at) for at in (now - 1, now)] == [1, None]
        admitted.append(now)
    assert len(admitted) > most
    assert all(later - earlier >= period for earlier, later in zip(admitted, admitted[most:], strict=False))


async def test_a_window_that_the_first_release_opened_still_counts(store):
    opened = "INSERT INTO limit_counters (key, used, ends_ms, keep_ms, name, most) VALUES ('k', 2, 9000, 9000, 'k', 3)"
    await store.write(lambda tx: tx.execute(opened))
    counter = Counter("k", "rate", "k", 3, "", period_ms=4000)
    assert [await wait_for_rate(store, counter, now) for now in (6000, 7000, 9000)] == [None, 2000, None]


@pytest.mark.parametrize(
    "counter", [Counter("r", "rate", "r", 5, "", period_ms=4000), Counter("b", "budget", "b", 5, "")]
)
async def test_calls_that_are_recorded_together_take_one_statement_and_fit_together_or_take_nothing(store, counter):
    async def together(calls):
        statements = []
        try:
            await store.write(lambda tx: rows.take(counting(tx, statements), [[Debit(counter, 1)]] * calls, 0))
        except SubstrateError:
            return None
        return len(statements)

    assert [await together(calls) for calls in (3, 3, 2, 1)] == [1, None, 1, None]
    assert (await rows.count(store, counter, 0)).used == 5
