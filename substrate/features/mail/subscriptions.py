"""Who subscribes to what, and the tools that change it.

Every node keeps the table in memory, so neither a publish nor a receive has to look it up.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import check_name, suggestion
from substrate.features.mail.boxes import Boxes
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model import mailboxes as names
from substrate.store import Reader, Transaction

CHANGED = "mail:readers"
"""The signal, on this node alone, that some agent may now read other mailboxes than before."""

_Pattern = Annotated[
    str,
    AfterValidator(names.check_pattern),
    Field(description="A topic, in which * stands for any text, dots included: orders.* matches orders.eu.paid."),
]
_Group = Annotated[
    Annotated[str, AfterValidator(check_name)] | None,
    Field(description="Agents that give the same topic and group share the work: each message goes to one of them."),
]
_Discard = Annotated[bool, Field(description="Throw away the messages that it still holds.")]


class Subscribed(BaseModel):
    mailbox: str
    members: list[str]


class Ended(BaseModel):
    mailbox: str
    deleted: bool
    discarded: int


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


_MailboxName = Annotated[str, Field(max_length=256, description="As mailbox_list names it.")]


class Subscriptions:
    """Owns the table `subscribers`, and says which mailboxes an agent may read."""

    def __init__(self, host: Host, boxes: Boxes) -> None:
        self.table = Table()
        self._store = host.store
        self._registry = host.registry
        self._boxes = boxes
        self._replica = host.replicas.add("subscriptions", _load, self._adopt)

    @asynccontextmanager
    async def _changing(self, tx: Transaction) -> AsyncIterator[Table]:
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

    def check_exists(self, mailbox: str, table: Table) -> None:
        if mailbox not in (known := [*table.members, *self._registry.roster.agents]):
            hint = suggestion(mailbox, known) or " `substrate mail list` shows them."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no mailbox or subscription called {mailbox!r}.{hint}")

    @builtin("substrate.subscribe", Kind.CHANGE, object="topic")
    async def subscribe(self, call: BuiltinCall, topic: _Pattern, group: _Group = None) -> Subscribed:
        """From now on, have what is published on matching topics kept for you. Fetch it with the receive tool.

        It lasts until you unsubscribe, even while you are offline. Subscribing again changes nothing.
        """
        mailbox, most = names.subscription(call.agent, topic, group), self._boxes.settings().subscriptions
        if objection := self.objection(self._registry.current(call.caller), mailbox):
            raise objection
        async with self._changing(call.tx) as table:
            if len(table.of(call.agent)) >= most and mailbox not in table.of(call.agent):
                raise SubstrateError(
                    Reason.CONFLICT,
                    f"You have {most} subscriptions, the limit (mail.subscriptions). End one, or use a wildcard.",
                    {"limit": "mail.subscriptions", "maximum": most},
                )
            await self._boxes.create(call.tx, mailbox)
            await call.tx.execute("INSERT INTO subscribers VALUES ($1, $2) ON CONFLICT DO NOTHING", mailbox, call.agent)
        return Subscribed(mailbox=mailbox, members=sorted({call.agent, *table.members.get(mailbox, ())}))

    @builtin("substrate.unsubscribe", Kind.CHANGE, personal=True)
    async def unsubscribe(
        self, call: BuiltinCall, topic: _Pattern, group: _Group = None, discard: _Discard = False
    ) -> Ended:
        """End a subscription, given as you made it. A group's is deleted when its last member leaves."""
        mailbox = names.subscription(call.agent, topic, group)
        async with self._changing(call.tx) as table:
            if mailbox not in (own := table.of(call.agent)):
                hint = f"Yours are: {', '.join(own[:20])}." if own else "You have none at all."
                raise SubstrateError(Reason.NOT_FOUND, f"You have no subscription {mailbox}. {hint}")
            last = self.active(table.members[mailbox]) == [call.agent]
            await _leave(call.tx, mailbox, table.members[mailbox] if last else [call.agent])
            discarded = await self._boxes.delete(call.tx, mailbox, discard=discard) if last else 0
        return Ended(mailbox=mailbox, deleted=last, discarded=discarded)

    @builtin("admin.mailbox_delete", Kind.CHANGE, object="mailbox")
    async def delete(self, call: BuiltinCall, mailbox: _MailboxName, discard: _Discard = False) -> Ended:
        """Delete a subscription for all its members, or empty an agent's own mailbox."""
        async with self._changing(call.tx) as table:
            self.check_exists(mailbox, table)
            await _leave(call.tx, mailbox, table.members.get(mailbox, ()))
            discarded = await self._boxes.delete(call.tx, mailbox, discard=discard)
        return Ended(mailbox=mailbox, deleted=mailbox in table.members, discarded=discarded)

    def _adopt(self, table: Table) -> None:
        self.table = table
        self._store.signals.hear(CHANGED)


class MailTools:
    """What each of the other sets of mail's tools works with."""

    def __init__(self, host: Host, boxes: Boxes, subscriptions: Subscriptions) -> None:
        self._host = host
        self._store = host.store
        self._queue = host.queue
        self._boxes = boxes
        self._subscriptions = subscriptions

    @property
    def _largest_result(self) -> int:
        return self._host.config().settings.caps.result


async def _leave(tx: Transaction, mailbox: str, agents: Iterable[str]) -> None:
    await tx.execute_many("DELETE FROM subscribers WHERE mailbox = $1 AND agent = $2", [(mailbox, a) for a in agents])


async def _load(db: Reader) -> Table:
    return Table(await db.fetch("SELECT mailbox, agent FROM subscribers ORDER BY mailbox, agent"))
