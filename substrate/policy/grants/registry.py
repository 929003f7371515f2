"""The deposits and revocations in force, and the end of the calls whose chain is cut."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from cachetools import FIFOCache

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.route import Dispatch
from substrate.kernel.feature import Host
from substrate.kernel.record import CallRecord
from substrate.model.provider import LIST_CHANGES, Notice
from substrate.policy.grants import rows
from substrate.policy.grants.chain import GRANTS, AnyOf, Chain, bad_grant
from substrate.policy.grants.rows import Standing
from substrate.store import Transaction

GRANTS_CHANGED = "grants"
"""The signal, heard on this node alone, that it has adopted other deposits or revocations."""


class GrantRegistry:
    """Keeps the deposits and revocations in memory, and the chains of this node's running calls."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._standing = Standing()
        self._replica = host.replicas.add("grants", rows.load, self._adopt)
        self._running: dict[LiveCall, Chain] = {}
        self._stored: FIFOCache[str, bool] = FIFOCache(4096)
        """The ids of links that are known to be in the store."""

    @property
    def roster(self) -> Roster:
        return self._host.registry.roster

    def read(self, text: str, holder: str | None = None) -> Chain:
        """Raises BAD_GRANT, also if a holder is named and the grant is another's."""
        chain = Chain.of(text, self._host.ledger.lineage, self.roster)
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
        agent = self._host.registry.current(caller)
        if not (sent or agent.name in self._standing.deposits):
            return agent
        lent = [chain.rights(self.roster, caller) for chain in self.deposits(agent.name) if not self.fault(chain)]
        with suppress(SubstrateError):
            lent += [self.read(sent, agent.name).rights(self.roster, caller)] if sent else []
        return replace(agent, rights=AnyOf(agent.rights, *lent)) if lent else agent

    def maker_of(self, caller: Caller, notes: JsonObject) -> Agent:
        """The caller's agent, with the rights that stand behind one of its calls now. Raises if its chain is cut."""
        return self.under(caller, notes.get(GRANTS.name), now_ms())

    def follower_of(self, caller: Caller, notes: JsonObject, *, is_running: bool) -> Agent:
        """Like `maker_of`, for one who follows a recorded call. That outlasts an expiry, and so must its outcome."""
        return self.under(caller, notes.get(GRANTS.name), None if is_running else now_ms() - rows.OUTCOME_MS)

    def under(self, caller: Caller, claim: list[JsonObject] | None, as_of_ms: int | None) -> Agent:
        """The caller's agent, with the rights of the chain that has this claim, if any. Raises if that is cut."""
        agent = self._host.registry.current(caller)
        if not claim:
            return agent
        chain = Chain.from_claim(claim)
        if fault := chain.fault(self.roster, self._standing.revocations, as_of_ms):
            raise fault
        return replace(agent, rights=chain.rights(self.roster, caller))

    async def remember(self, chain: Chain, tx: Transaction, call: CallRecord) -> None:
        """With the record of a call that is made under it."""
        self.check(chain)  # a later check may have waited
        if chain.last.id not in self._stored:
            await rows.remember(tx, chain)
            tx.after_commit(lambda: self._stored.setdefault(chain.last.id, True))

    @asynccontextmanager
    async def changing(self, tx: Transaction) -> AsyncIterator[Standing]:
        """What the block writes is in force from the commit on."""
        await self._replica.lock(tx)
        yield await rows.load(tx)
        await self._replica.changed(tx)

    async def while_standing(self, live: LiveCall, proceed: Dispatch) -> Outcome:
        """A stage, which ends the call when its chain is cut."""
        if not (claim := GRANTS.get(live)):
            return await proceed()
        chain = Chain.from_claim(claim)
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
        self._host.store.signals.hear(GRANTS_CHANGED)

    def roster_changed(self, before: Roster, after: Roster) -> None:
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
            self._host.catalogue.notify(Notice(None, kind, agent=holder))

    def pass_on(self, notice: Notice) -> None:
        """A provider's notice reaches only those whose own rights name it."""
        if notice.provider is None or notice.kind not in LIST_CHANGES:
            return
        for holder, chains in self._standing.deposits.items():
            if notice.agent in (None, holder) and any(
                Rights(chain.last.allow).reaches(notice.provider) for chain in chains
            ):
                self._host.catalogue.notify(Notice(None, notice.kind, agent=holder))
