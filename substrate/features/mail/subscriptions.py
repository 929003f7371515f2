"""Who subscribes to what. Every node keeps it in memory, so neither a publish nor a receive has to look it up."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.registry import Registry
from substrate.model import mailboxes as names
from substrate.store import Reader, Store, Transaction
from substrate.store.cluster.replicas import Replicas

CHANGED = "mail:readers"
"""The signal, on this node alone, that some agent may now read other mailboxes than before."""


class Table:
    def __init__(self, subscribers: Iterable[tuple[str, ...]] = ()) -> None:
        self.members: dict[str, list[str]] = {}
        self._by_agent: defaultdict[str, list[str]] = defaultdict(list)
        for mailbox, agent in subscribers:
            self.members.setdefault(mailbox, []).append(agent)
            self._by_agent[agent].append(mailbox)
        self.collecting = lru_cache(maxsize=4096)(self._collecting)

    def of(self, agent: str) -> list[str]:
        return self._by_agent.get(agent, [])

    def _collecting(self, topic: str) -> list[str]:
        """In order, so that publishers lock them in the same one."""
        return sorted(mailbox for mailbox in self.members if names.collects(mailbox, topic))


class Subscriptions:
    def __init__(self, store: Store, registry: Registry, replicas: Replicas) -> None:
        self.table = Table()
        self._store = store
        self._registry = registry
        self._replica = replicas.add("subscriptions", _load, self._adopt)
        registry.on_change.append(lambda before, after: store.signals.hear(CHANGED))

    @asynccontextmanager
    async def changing(self, tx: Transaction) -> AsyncIterator[Table]:
        await self._replica.lock(tx)
        yield await _load(tx)
        await self._replica.changed(tx)

    def collecting(self, topic: str) -> list[str]:
        """One that no active agent is left to read gets nothing, or it would fill up and stop its publishers."""
        return [mailbox for mailbox in self.table.collecting(topic) if self.active(self.table.members[mailbox])]

    def active(self, members: Iterable[str]) -> list[str]:
        agents = self._registry.roster.agents  # which may for a moment be older than the table
        return [name for name in members if name not in agents or agents[name].state == "active"]

    def readable(self, caller: Caller, only: str | None = None) -> list[str]:
        """The mailboxes that the caller may read at this moment. With `only`, that one, or the reason why not."""
        agent = self._registry.current(caller)
        own = [agent.name, *self.table.of(agent.name)]
        if only is None:
            return [mailbox for mailbox in own if not self.objection(agent, mailbox)]
        if only not in own:
            hint = suggestion(only, own) or f" Yours are: {', '.join(own[:20])}."
            raise SubstrateError(Reason.NOT_FOUND, f"You have no mailbox or subscription called {only!r}.{hint}")
        if objection := self.objection(agent, only):
            raise objection
        return [only]

    def objection(self, agent: Agent, mailbox: str) -> SubstrateError | None:
        pattern, group = names.pattern_of(mailbox), names.group_of(mailbox)
        if pattern and not agent.rights.includes(right := f"substrate.subscribe:{pattern}"):
            why = f"None of your rights covers every topic that {pattern} matches. Ask an operator for {right}."
        elif group and group in self._registry.roster.groups and group not in agent.groups:
            why = f"{group} is a group of agents, and only its members share its work. Ask an operator to add you."
        else:
            return None
        return SubstrateError(Reason.NOT_ALLOWED, why)

    def _adopt(self, table: Table) -> None:
        self.table = table
        self._store.signals.hear(CHANGED)


async def join(tx: Transaction, mailbox: str, agent: str) -> None:
    await tx.execute("INSERT INTO subscribers VALUES ($1, $2) ON CONFLICT DO NOTHING", mailbox, agent)


async def leave(tx: Transaction, mailbox: str, agents: Iterable[str]) -> None:
    await tx.execute_many("DELETE FROM subscribers WHERE mailbox = $1 AND agent = $2", [(mailbox, a) for a in agents])


async def _load(db: Reader) -> Table:
    return Table(await db.fetch("SELECT mailbox, agent FROM subscribers ORDER BY mailbox, agent"))
