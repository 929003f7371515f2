"""Tools that show who spent what, and what is left of each budget."""

from collections.abc import Sequence
from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated, Literal, TypeAlias

from pydantic import BaseModel, Field

from substrate.base import money
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.policy.limits import rows
from substrate.policy.limits.counters import LIFELONG, NEVER, budget_counter, named
from substrate.policy.limits.settings import DAY_MS, LIMITS, Limit, Period
from substrate.store import Row

_Column: TypeAlias = Literal["agent", "tool", "day", "week", "month"]
_PERIODS = [Period.parse(name) for name in ("day", "week", "month")]


class Spent(BaseModel):
    """What the calls were not grouped by is null. A period is given by its first day."""

    period: str | None
    agent: str | None
    tool: str | None
    calls: int
    cost: str


class Budget(BaseModel):
    limit: str
    per: str
    owner: str
    """The agent, group, call or grant whose count this is. Empty for one that all share."""
    budget: str
    used: str
    """With what is reserved for calls that have not ended."""
    left: str
    renews: str | None


class Usage(BaseModel):
    """Amounts are decimal text."""

    since: str
    until: str
    spent: list[Spent]
    total: str
    budgets: list[Budget]


_OnlyAgent = Annotated[str | None, Field(description="Only this agent's.")]
_Since = Annotated[date | None, Field(description="Nothing earlier than this.")]
_Until = Annotated[date | None, Field(description="Nothing later than this.")]
_OnlyTools = Annotated[str, Field(description="Only these tools, as a glob.")]
_By = Annotated[list[_Column] | None, Field(description="What to total by.")]


class UsageTools:
    def __init__(self, host: Host) -> None:
        self._config, self._store, self._registry = host.config, host.store, host.registry

    @builtin("substrate.usage", Kind.QUERY, personal=True, behind_peers=True)
    async def own(
        self,
        call: BuiltinCall,
        since: _Since = None,
        until: _Until = None,
        tool: _OnlyTools = "*",
        by: _By = None,
    ) -> Usage:
        """Show what your calls have cost, by default this month, and what is left of your budgets. Days are UTC."""
        return await self._usage(self._registry.current(call.caller), since, until, tool, by)

    @builtin("admin.usage", Kind.QUERY)
    async def of_all(
        self,
        agent: _OnlyAgent = None,
        since: _Since = None,
        until: _Until = None,
        tool: _OnlyTools = "*",
        by: _By = None,
    ) -> Usage:
        """Show who spent what, by default this month, and what is left of each budget. Days are UTC."""
        return await self._usage(None if agent is None else self._registry.roster.named(agent), since, until, tool, by)

    async def _usage(
        self, agent: Agent | None, since: date | None, until: date | None, tool: str, by: list[_Column] | None
    ) -> Usage:
        now = self._store.now_ms()
        until = until or date.fromisoformat(rfc3339(now)[:10])
        since = since or until.replace(day=1)
        if since > until:
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"{since} is after {until}. Give an earlier day for `since`.")
        days = await rows.spending(self._store, _ms(since), _ms(until), agent.name if agent else None)
        days = [day for day in days if fnmatchcase(day[2], tool)]
        budgets = []
        for name, limit in named(self._config()[LIMITS]):
            budgets += await self._budgets(limit, name, agent, now)
        for key, name, most, used in [] if agent else await rows.lifelong_budgets(self._store, now):
            link = key.removeprefix(f"{LIFELONG}/grant:")
            budgets.append(_budget(name, "grant", link, money.show(most), most, used, NEVER))
        spent, total = _grouped(days, by or ["agent", "tool"]), money.show(sum(day[4] for day in days))
        return Usage(since=str(since), until=str(until), spent=spent, total=total, budgets=budgets)

    async def _budgets(self, limit: Limit, name: str, agent: Agent | None, now_ms: int) -> list[Budget]:
        if limit.budget is None:
            return []
        counter = budget_counter(limit, name, "", now_ms)
        if limit.per == "chain":
            used = await rows.used_by_running_calls(self._store, counter.key, agent.name if agent else None)
        elif agent:
            counters = {owner: budget_counter(limit, name, owner, now_ms) for owner in limit.owners(agent)}
            used = {owner: (await rows.count(self._store, one, now_ms)).used for owner, one in counters.items()}
        else:
            active = (one for one in self._registry.roster.agents.values() if one.state == "active")
            unused = {owner: 0 for one in active for owner in limit.owners(one)}
            used = unused | await rows.used_under(self._store, counter.key)
        text = limit.budget.text
        return [_budget(name, limit.per, who, text, counter.most, used[who], counter.ends_ms) for who in sorted(used)]


def _budget(name: str, per: str, owner: str, text: str, most: int, used: int, ends_ms: int) -> Budget:
    left, renews = money.show(max(most - used, 0)), None if ends_ms == NEVER else rfc3339(ends_ms)
    return Budget(limit=name, per=per, owner=owner, budget=text, used=money.show(used), left=left, renews=renews)


def _grouped(days: list[Row], by: Sequence[str]) -> list[Spent]:
    """By period, and then the dearest first."""
    period = next((period for period in _PERIODS if period.name in by), None)
    sums: dict[tuple[str, str, str], tuple[int, int]] = {}
    for day_ms, agent, tool, calls, cost in days:
        when = rfc3339(period.around(day_ms)[0])[:10] if period else ""
        key = when, agent if "agent" in by else "", tool if "tool" in by else ""
        so_far = sums.get(key, (0, 0))
        sums[key] = so_far[0] + calls, so_far[1] + cost
    return [
        Spent(period=when or None, agent=agent or None, tool=tool or None, calls=calls, cost=money.show(cost))
        for (when, agent, tool), (calls, cost) in sorted(sums.items(), key=lambda one: (one[0][0], -one[1][1], one[0]))
    ]


def _ms(day: date) -> int:
    return (day - date(1970, 1, 1)).days * DAY_MS
