"""Amounts, periods and the config, with no broker."""

from datetime import datetime
from decimal import Decimal, localcontext
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import SubstrateError
from substrate.base import money
from substrate.base.clock import rfc3339
from substrate.daemon.config import parse_config
from substrate.kernel.record import CallRecord
from substrate.model.call import State
from substrate.policy.limits.settings import Period, price_of


def settings(text):
    return parse_config(text.encode(), Path("substrate.yaml")).settings


@given(st.integers(0, money.MOST))
def test_an_amount_reads_back_exactly_whatever_the_threads_precision(billionths):
    with localcontext(prec=3):
        text = money.show(billionths)
        assert money.parse_amount(text) == money.claimed({"cost": text}, "cost") == billionths


def test_money_is_read_from_the_source_text():
    assert settings("costs: {a.b: 999999999.000000001, a.c: 1e-7}").costs == {"a.b": 10**18 - 10**9 + 1, "a.c": 100}


def test_a_charge_is_rounded_up_and_a_cap_down():
    assert (money.charged(Decimal("1e-12")), money.charged(0.1), money.allowed(Decimal("19e-10"))) == (1, 10**8, 1)


@pytest.mark.parametrize(
    ("state", "unreported", "reported"),
    [
        ("succeeded", "0.50", "0.20"),
        ("failed", "0.50", "0.20"),
        ("unknown", "0.50", "0.50"),
        ("refused", "0.00", "0.20"),
    ],
)
def test_the_final_cost_follows_the_outcome_and_the_providers_report(state, unreported, reported):
    for cost, expected in ((None, unreported), (200_000_000, reported)):
        record = CallRecord(*"abcdefg", 0, reserved=500_000_000, cost=cost)
        assert record.settled(State(state)).to_claims()["cost"] == expected


def test_the_most_specific_price_wins_in_any_order():
    costs = {"*": 9, "t.*": 3, "t.get*": 7, "t.get": 0, "*.get_": 1, "t.*all": 8}
    expected = {"x.y": 9, "t.put": 3, "t.get": 0, "t.get_one": 7, "t.get_all": 8, "admin.status": None}
    for ordered in (costs, dict(reversed(costs.items()))):
        assert {tool: price_of(tool, ordered) for tool in expected} == expected


@pytest.mark.parametrize(
    ("period", "start", "end"),
    [
        ("day", "2027-12-29T00:00", "2027-12-30T00:00"),
        ("24h", "2027-12-29T00:00", "2027-12-30T00:00"),
        ("Week", "2027-12-27T00:00", "2028-01-03T00:00"),
        ("month", "2027-12-01T00:00", "2028-01-01T00:00"),
        ("10 minutes", "2027-12-29T13:40", "2027-12-29T13:50"),
    ],
)
def test_a_budgets_period_follows_the_calendar(period, start, end):
    now = int(datetime.fromisoformat("2027-12-29T13:45:10Z").timestamp()) * 1000
    assert [rfc3339(ms)[:16] for ms in Period.parse(period).around(now)] == [start, end]


def test_a_limit_is_the_same_one_however_it_is_spelled():
    one, other = settings(
        "limits: [{tools: [a.b, c.d], rate: 5/min}, {agents: '*', tools: [c.d, a.b], rate: 9 / 60s, per: agent}]"
    ).limits
    assert (one.id, one.rate.period) == (other.id, other.rate.period)


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ("limits: [{rate: 60}]", "limits[0].rate: '60' is not a rate"),
        ("limits: [{rate: 0/min}]", "then: deny"),
        ("limits: [{rate: 5/fortnight}]", "'fortnight' is not a period"),
        ("limits: [{budget: 5/}]", "is not a period"),
        ("limits: [{budget: $5/day}]", "no currency"),
        ("limits: [{budget: 1,000/day}]", "without commas"),
        ("limits: [{agents: a, b, rate: 1/s}]", "lists like [a, b]"),
        ("limits: [{agents: 'a, b', rate: 1/s}]", "matches no name"),
        ("limits: [{agents: [], rate: 1/s}]", "at least 1"),
        ("limits: [{agents: a}]", "limits nothing"),
        ("limits: [{buget: 5}]", "Did you mean budget?"),
        ("limits: [{rate: 1/s, per: group}]", "needs `groups`"),
        ("limits: [{name: a, rate: 1/s}, {name: a, rate: 1/min}]", "two limits are called a"),
        ("limits: [{tools: 'a.b:c', rate: 1/s}]", "write a.b"),
        ("costs: {tickets: 1}", "you may mean tickets.*"),
        ("costs: {a.b: -1}", "between 0 and"),
        ("costs: {a.b: 1e999}", "between 0 and"),
        ("costs: {a.b: .nan}", "is not an amount"),
        ("costs: {a.b: true}", "is not an amount"),
        ("costs: {a.b: 0.0000000001}", "decimal places"),
    ],
)
def test_a_bad_limit_is_refused_with_its_line_and_a_remedy(config, advice):
    with pytest.raises(SubstrateError) as refusal:
        settings("\n" + config)
    assert refusal.value.message.startswith("substrate.yaml:2: ")
    assert advice in refusal.value.message
