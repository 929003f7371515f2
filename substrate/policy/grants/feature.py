"""Grants as a feature of the broker. Issuing one needs no broker, and so is no tool."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Route, Stage
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.builtin import BuiltinCall, IdCursor, Kind, builtin, page_of
from substrate.kernel.record import Note
from substrate.kernel.retention.schedule import Pruner
from substrate.model.provider import Notice, Tool
from substrate.policy.facts import ANSWER
from substrate.policy.grants import rows
from substrate.policy.grants.chain import AS_OPERATOR, GRANTS, Chain, bad_grant
from substrate.policy.grants.check import UnderGrant
from substrate.policy.grants.registry import GrantRegistry
from substrate_identity import Grant, IdentityError

REVOKES = Note[str]("revokes")
"""The id of the link that a call has revoked."""

MOST_DEPOSITS = 32
MOST_REVOCATIONS = 1000
_PAGE = 200

_Text = Annotated[str, Field(description="The grant's text, which begins with sbg_.")]
_TextOrId = Annotated[str, Field(description="The grant's id, or its text.")]


class GrantView(BaseModel):
    """One link. The links above it may allow less."""

    id: str
    parent: str | None
    issuers: list[str]
    """The root first."""
    holder: str
    allow: list[str]
    when: str | None
    budget: str | None
    onward: bool
    expires: str
    state: str
    """`active`, `revoked`, `expired`, `paused` or `void`."""
    deposited: bool


class GrantList(BaseModel):
    grants: list[GrantView]
    next: str | None


class Revoked(BaseModel):
    id: str
    grant: GrantView | None
    """None if the broker has never seen a grant with this id."""


class Grants(Feature):
    """Adds the check of a chain to the routes that may have one, and the tools that deposit, list and revoke grants."""

    tables = "substrate.grants"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.registry = GrantRegistry(host)
        self._check = UnderGrant(host, self.registry)

    def access_checks(self, route: Route) -> Iterator[Check]:
        if route.delegated:
            yield Check("grants", self._check, again=self._check.again)

    def checks(self, route: Route) -> Iterator[Check]:
        if route.name == ANSWER:
            yield Check("grants.answers", self._check.answering, again=self._check.answering)

    def stages(self, route: Route) -> Iterator[Stage]:
        if route.delegated and not route.tool.stored:
            yield Stage("grants", self.registry.while_standing)

    def delegation(self) -> GrantRegistry:
        return self.registry

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        return GRANTS.on(request)

    def before_start(self, request: Request) -> None:
        self.registry.maker_of(request.caller, request.notes)

    def roster_changed(self, before: Roster, after: Roster) -> None:
        self.registry.roster_changed(before, after)

    def noticed(self, notice: Notice) -> None:
        self.registry.pass_on(notice)

    def pruners(self) -> dict[str, Pruner]:
        return {"grants": rows.prune}

    @builtin("substrate.grant_accept", Kind.CHANGE, personal=True)
    async def accept(self, call: BuiltinCall, grant: _Text) -> GrantView:
        """Leave a grant that you were given with the broker. You can then list and call its tools like your own."""
        chain = self.registry.read(_found(grant), call.agent)
        self.registry.check(chain)
        async with self.registry.changing(call.tx) as standing:
            others = [one for one in standing.deposits.get(call.agent, ()) if one.last.id != chain.last.id]
            dead = [one for one in others if (fault := self.registry.fault(one)) and not fault.retryable]
            if len(others) - len(dead) >= MOST_DEPOSITS:
                message = f"You have deposited {MOST_DEPOSITS} grants, which is the limit. Revoke one of them."
                raise SubstrateError(Reason.CONFLICT, message)
            for one in dead:
                await rows.set_accepted(call.tx, one.last.id, None)
            await rows.remember(call.tx, chain)
            await rows.set_accepted(call.tx, chain.last.id, now_ms())
        return self._view(chain, deposited=True)

    @builtin("substrate.grant_list", Kind.QUERY, personal=True)
    async def list_own(self, call: BuiltinCall, cursor: IdCursor = None) -> GrantList:
        """List the grants that you hold, issued or stand above, once they have been used or deposited."""
        return await self._list(call.agent, cursor)

    @builtin("substrate.grant_revoke", Kind.CHANGE, personal=True)
    async def revoke_own(self, call: BuiltinCall, grant: _TextOrId) -> Revoked:
        """End a grant that you hold, issued or stand above, with all below it and their running calls."""
        return await self._revoke(call, grant, call.agent)

    @builtin("admin.grant_list", Kind.QUERY)
    async def list_all(self, cursor: IdCursor = None) -> GrantList:
        """List all grants that have been used or deposited."""
        return await self._list(None, cursor)

    @builtin("admin.grant_revoke", Kind.CHANGE)
    async def revoke_any(self, call: BuiltinCall, grant: _TextOrId) -> Revoked:
        """End anybody's grant, with all below it and their running calls."""
        return await self._revoke(call, grant, AS_OPERATOR)

    async def _list(self, party: str | None, cursor: str | None) -> GrantList:
        found = await rows.unexpired(self.host.store, party, cursor or "", _PAGE + 1)
        page, following = page_of(found, _PAGE, lambda one: one[0].last.id)
        return GrantList(grants=[self._view(chain, deposited=deposited) for chain, deposited in page], next=following)

    async def _revoke(self, call: BuiltinCall, given: str, by: str) -> Revoked:
        link_id = given.strip().lower()
        if re.fullmatch("[0-9a-f]{32}", link_id):
            chain = await rows.find(call.tx, link_id)
        else:
            chain = self.registry.read(_found(given))
            link_id = chain.last.id
        if chain and by not in (AS_OPERATOR, *chain.parties):
            message = "A grant is revoked by its holder, its issuer, anyone above it, or an operator. Ask one of them."
            raise SubstrateError(Reason.NOT_ALLOWED, message)
        async with self.registry.changing(call.tx):
            await rows.revoke(call.tx, link_id, by, chain.expires_ms if chain else None)
            if by != AS_OPERATOR and await rows.count_revocations(call.tx, by) > MOST_REVOCATIONS:
                raise SubstrateError(
                    Reason.CONFLICT,
                    f"You have {MOST_REVOCATIONS} revocations in force, which is the limit. An operator can revoke "
                    "this grant, or rotate your key, which ends all of yours.",
                )
            if chain:
                await rows.remember(call.tx, chain)
        REVOKES.set(call, link_id)
        view = self._view(chain, deposited=False).model_copy(update={"state": "revoked"}) if chain else None
        return Revoked(id=link_id, grant=view)

    def _view(self, chain: Chain, *, deposited: bool) -> GrantView:
        link, fault = chain.last, self.registry.fault(chain)
        return GrantView(
            id=link.id,
            parent=chain.steps[-2].id if len(chain.steps) > 1 else None,
            issuers=chain.issuers,
            holder=link.holder,
            allow=list(link.allow),
            when=link.when,
            budget=link.budget,
            onward=link.onward,
            expires=rfc3339(chain.expires_ms),
            state=fault.details["state"] if fault else "active",
            deposited=deposited,
        )


def _found(pasted: str) -> str:
    try:
        return Grant.find(pasted).text
    except IdentityError as error:
        raise bad_grant(str(error)) from None
