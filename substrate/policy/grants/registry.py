"""The deposits and revocations in force, and the end of the calls whose chain is cut."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.lineage import Lineage
from substrate.model.provider import LIST_CHANGES, Notice
from substrate.policy.grants import rows
from substrate.policy.grants.chain import AnyOf, Chain, bad_grant
from substrate.policy.grants.rows import Standing
from substrate.store import Transaction
from substrate.store.cluster.replicas import Replicas

_REMEMBERED = 4096


class Grants:
    def __init__(self, broker: Lineage, registry: Registry, catalogue: Catalogue, replicas: Replicas) -> None:
        self._broker = broker
        self._registry = registry
        self._catalogue = catalogue
        self._standing = Standing()
        self.on_change: list[Callable[[], None]] = []
        self._replica = replicas.add("grants", rows.load, self._adopt)
        self._running: dict[LiveCall, Chain] = {}
        self._stored: set[str] = set()
        registry.on_change.append(self._roster_changed)
        catalogue.listeners.add(self._pass_on)

    @property
    def roster(self) -> Roster:
        return self._registry.roster

    def read(self, text: str, holder: str | None = None) -> Chain:
        """Raises BAD_GRANT, also if a holder is named and the grant is another's."""
        chain = Chain.of(text, self._broker, self.roster)
        if holder and chain.last.holder != holder:
            raise bad_grant(
                f"The grant is for {chain.last.holder}, not {holder}. Act as that agent, or ask for your own."
            )
        return chain

    def deposits(self, holder: str) -> Sequence[Chain]:
        return self._standing.deposits.get(holder, ())

    def fault(self, chain: Chain) -> SubstrateError | None:
        return chain.fault(self.roster, self._standing.revocations, now_ms())

    def check(self, chain: Chain) -> None:
        if fault := self.fault(chain):
            raise fault

    def listing_for(self, caller: Caller, sent: str | None = None) -> Agent:
        """The caller's agent, with the rights of its deposits too. It admits nothing: no condition is asked.

        A grant that is `sent` counts even if it has ended, so that the gate gets to say so.
        """
        agent = self._registry.current(caller)
        lent = [chain.rights(self.roster, caller) for chain in self.deposits(agent.name) if not self.fault(chain)]
        with suppress(SubstrateError):
            lent += [self.read(sent, agent.name).rights(self.roster, caller)] if sent else []
        return replace(agent, rights=AnyOf(agent.rights, *lent)) if lent else agent

    def maker_of(self, caller: Caller, claims: JsonObject) -> Agent:
        """The caller's agent, with the rights that stand behind one of its calls now. Raises if its chain is cut."""
        agent = self._registry.current(caller)
        if "grants" not in claims:
            return agent
        self.check(chain := Chain.from_claim(claims["grants"]))
        return replace(agent, rights=chain.rights(self.roster, caller))

    def follower_of(self, caller: Caller, claims: JsonObject, *, is_running: bool) -> Agent:
        """Like `maker_of`, for one who follows a recorded call. That outlasts an expiry, and so must its outcome."""
        agent = self._registry.current(caller)
        if "grants" not in claims:
            return agent
        chain, as_of = Chain.from_claim(claims["grants"]), None if is_running else now_ms() - rows.OUTCOME_MS
        if fault := chain.fault(self.roster, self._standing.revocations, as_of):
            raise fault
        return replace(agent, rights=chain.rights(self.roster, caller))

    async def remember(self, tx: Transaction, chain: Chain) -> None:
        if chain.last.id not in self._stored:
            if len(self._stored) >= _REMEMBERED:
                self._stored.clear()
            await rows.remember(tx, chain)
            tx.after_commit(lambda: self._stored.add(chain.last.id))

    @asynccontextmanager
    async def changing(self, tx: Transaction) -> AsyncIterator[Standing]:
        """What the block writes is in force from the commit on."""
        await self._replica.lock(tx)
        yield await rows.load(tx)
        await self._replica.changed(tx)

    def stage(self, live: LiveCall, proceed: Callable[[], Awaitable[Outcome]]) -> Awaitable[Outcome]:
        return (
            self._while_standing(live, proceed)
            if "grants" in live.claims and not live.request.tool.stored
            else proceed()
        )

    async def _while_standing(self, live: LiveCall, proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
        chain = Chain.from_claim(live.claims["grants"])
        if not live.resumed and (fault := self.fault(chain)):  # it was cut after the gate, perhaps on its way here
            return Outcome.refused(fault)
        self._running[live] = chain
        if live.resumed:
            self._end_if_cut(live, chain)
        try:
            return await proceed()
        finally:
            del self._running[live]

    def _adopt(self, standing: Standing) -> None:
        before, self._standing = self._standing, standing
        self._end_what_is_cut()
        for holder in {*before.deposits, *standing.deposits}:
            if self._usable(before, holder, self.roster) != self._usable(standing, holder, self.roster):
                self._announce(holder)
        for listener in self.on_change:
            listener()

    def _roster_changed(self, before: Roster, after: Roster) -> None:
        self._end_what_is_cut()
        for holder in self._standing.deposits:
            if self._usable(self._standing, holder, before) != self._usable(self._standing, holder, after):
                self._announce(holder)

    def _end_what_is_cut(self) -> None:
        for live, chain in self._running.items():
            self._end_if_cut(live, chain)

    def _end_if_cut(self, live: LiveCall, chain: Chain) -> None:
        if fault := chain.fault(self.roster, self._standing.revocations, None):
            live.interrupt(SubstrateError(Reason.CANCELLED, fault.message, fault.details))

    @staticmethod
    def _usable(standing: Standing, holder: str, roster: Roster) -> dict[str, Sequence[str]]:
        """All that decides what a holder is listed: its deposits that stand, with their roots' rights."""
        return {
            chain.last.id: roster.agents[chain.issuers[0]].rights.patterns
            for chain in standing.deposits.get(holder, ())
            if not chain.fault(roster, standing.revocations, None)
        }

    def _announce(self, holder: str) -> None:
        for kind in LIST_CHANGES:
            self._catalogue.notify(Notice(None, kind, agent=holder))

    def _pass_on(self, notice: Notice) -> None:
        """A provider's notice reaches only those whose own rights name it."""
        if notice.provider is None or notice.kind not in LIST_CHANGES:
            return
        for holder, chains in self._standing.deposits.items():
            if notice.agent in (None, holder) and any(
                Rights(chain.last.allow).reaches(notice.provider) for chain in chains
            ):
                self._catalogue.notify(Notice(None, notice.kind, agent=holder))
