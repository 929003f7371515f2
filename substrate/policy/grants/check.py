"""If the call is made under a chain of grants, every link allows it, and so do the rights of its root.

The request then has the chain's rights in place of its agent's own, for the checks that follow.
"""

from collections.abc import Awaitable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import Undecided
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.checks.rights import permits
from substrate.kernel.calls.request import Budget, Request
from substrate.kernel.feature import Host
from substrate.kernel.providers import methods
from substrate.model.provider import Tool
from substrate.policy.facts import answer_in, facts_of
from substrate.policy.grants.chain import GRANTS, NEVER_DELEGATED, Chain, Step, condition
from substrate.policy.grants.registry import GrantRegistry
from substrate.policy.limits.counters import counter_of, likely_debit
from substrate.policy.limits.rows import lack

_NONE = Rights(())


class UnderGrant:
    """Chooses the chain that a call is made under, and lends the request that chain's rights."""

    def __init__(self, host: Host, grants: GrantRegistry) -> None:
        self._host = host
        self._catalogue = host.catalogue
        self._grants = grants

    def __call__(self, request: Request) -> Awaitable[None] | None:
        agent, name = request.agent, request.header.tool
        sent, deposits = request.header.grants, self._grants.deposits(agent.name)
        if not (sent or deposits):
            return None
        if permits(replace(agent, rights=_NONE), name, self._catalogue.builtin(name), request.arguments):
            return None  # it takes no right, as it concerns the caller alone
        if sent:
            return self._under_first_of([self._grants.read(sent, agent.name)], request)
        return self._under_deposits(deposits, request)

    def again(self, request: Request) -> Awaitable[None] | None:
        """For a held call, which is judged by what it was admitted under, whatever has been deposited since."""
        claim = GRANTS.get(request)
        return self._under_first_of([Chain.from_claim(claim)], request) if claim else None

    async def answering(self, request: Request) -> None:
        """An answer takes no right, but whoever delegated the call that asked has delegated its answers too."""
        answer = await answer_in(request, self._host)
        if not (answer and (claim := GRANTS.get(answer.asked))):
            return
        chain = Chain.from_claim(claim)
        self._involve(chain, request)
        steps = [step for step in chain.steps if step.when and answer.is_read_by(condition(step.when))]
        if refusal := _unmet_condition(chain, steps, request, answer.asked.tool, answer.tool, answer.arguments):
            raise refusal

    async def _under_deposits(self, deposits: Sequence[Chain], request: Request) -> None:
        agent, name = request.agent, request.header.tool
        chains = [one for one in deposits if self._names(one.rights(self._grants.roster, request.caller), request)]
        if chains and not permits(agent, name, await self._tool(agent.rights, request), request.arguments):
            if len(chains) > 1:
                spent = {chain.last.id for chain in chains if await self._is_spent(chain, request)}
                chains.sort(key=lambda chain: chain.last.id in spent)
            chains.sort(key=lambda chain: self._grants.fault(chain) is not None)
            await self._under_first_of(chains, request)

    async def _under_first_of(self, chains: Sequence[Chain], request: Request) -> None:
        """If none allows the call, the first gives the reason."""
        refusals = []
        for chain in chains:
            refusal = self._grants.fault(chain) or await self._refusal(chain, request)
            if refusal is None:
                return self._lend(chain, request)
            refusals.append(refusal)
        GRANTS.set(request, chains[0].claim)
        raise refusals[0]

    async def _is_spent(self, chain: Chain, request: Request) -> bool:
        """Only to choose among deposits. What decides is the reservation, which is made with the record."""
        tool = self._catalogue.known(request.header.tool, request.agent.name, request.caller.session)
        debits = [likely_debit(counter_of(budget), request, tool) for budget in _budgets(chain)]
        return await lack(self._host.store, debits, request.now_ms) is not None

    async def _refusal(self, chain: Chain, request: Request) -> SubstrateError | None:
        rights = chain.rights(self._grants.roster, request.caller)
        tool = await self._tool(rights, request, for_defaults=_reads_arguments(chain))
        steps = () if tool and tool.housekeeping else chain.steps
        beyond = _beyond_patterns(chain, request, tool, self._grants.roster)
        return beyond or _unmet_condition(chain, steps, request, request.header.tool, tool, request.arguments)

    def _lend(self, chain: Chain, request: Request) -> None:
        GRANTS.set(request, chain.claim)
        self._involve(chain, request)
        request.agent = replace(request.agent, rights=chain.rights(self._grants.roster, request.caller))
        request.budgets += tuple(_budgets(chain))
        request.on_record += (partial(self._grants.remember, chain),)

    def _involve(self, chain: Chain, request: Request) -> None:
        request.record.involve(*chain.issuers)
        request.issuers = tuple(self._grants.roster.agents[name] for name in chain.issuers)

    def _names(self, rights: Rights, request: Request) -> bool:
        name = request.header.tool
        if methods.is_method(name):
            return rights.names(methods.needed(name, request.arguments)[0])
        known = self._catalogue.known(name, request.agent.name, request.caller.session)
        return rights.names(name) or bool(known and known.within and rights.names(known.within))

    async def _tool(self, rights: Rights, request: Request, *, for_defaults: bool = False) -> Tool | None:
        """Only one that the rights name is looked up, since how that fails tells whether its provider exists.

        Nor is it looked up needlessly, so that a call whose provider is down can reach its fallback.
        """
        if not self._names(rights, request) or (rights.allows(request.header.tool) and not for_defaults):
            return None
        return (await self._catalogue.find(request.header.tool, request.agent.name, request.timeout, request.caller))[1]


def _budgets(chain: Chain) -> list[Budget]:
    return [
        Budget(f"grant:{step.id}", Decimal(step.budget), f"the grant from {step.issuer}", step.expires_ms)
        for step in chain.steps
        if step.budget
    ]


def _beyond_patterns(chain: Chain, request: Request, tool: Tool | None, roster: Roster) -> SubstrateError | None:
    name, root = request.header.tool, roster.agents[chain.issuers[0]]

    def allowed_by(rights: Rights) -> bool:
        return permits(replace(request.agent, rights=rights), name, tool, request.arguments)

    if name in NEVER_DELEGATED:
        return SubstrateError(Reason.NOT_ALLOWED, f"{name} cannot be delegated. Use a right of your own.")
    if allowed_by(chain.rights(roster, request.caller)):
        return None
    for step in reversed(chain.steps):
        if not (allowed_by(rights := Rights(step.allow)) or (tool is None and rights.names(name))):
            return step.refusal(f"does not cover this call of {name}. It allows {', '.join(step.allow)[:300]}.")
    why = "your credential is not good for it" if allowed_by(root.rights) else f"{root.name} may not make it"
    return chain.steps[0].refusal(f"does not allow this call of {name}, as {why}. Ask an operator.")


def _reads_arguments(chain: Chain) -> bool:
    return any(path[0] == "args" for step in chain.steps if step.when for path in condition(step.when).paths)


def _unmet_condition(
    chain: Chain, steps: Sequence[Step], request: Request, name: str, tool: Tool | None, arguments: JsonObject
) -> SubstrateError | None:
    record = request.record.copy()  # the chain may yet be passed over for another
    record.involve(*chain.issuers)
    for step in steps:
        if not step.when:
            continue
        try:
            readings = facts_of(record, request.agent, request.now_ms, name, tool, arguments)
            if not all(map(condition(step.when).holds, readings)):
                return step.refusal(f"has a condition that this call does not meet: {step.when}")
        except Undecided as why:
            return step.refusal(f"has a condition that cannot be decided, as {why}: {step.when}")
    return None
