"""The tool that asks for approval, and the approvers' three, which the one right `admin.approve:TOOL` covers."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.config.types import Name
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.states import NOWHERE
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, IdCursor, Kind, builtin
from substrate.kernel.record import Note
from substrate.model.provider import Tool
from substrate.policy.approvals import rows
from substrate.policy.approvals.checks import REPEATS, TOOL
from substrate.policy.approvals.quorum import APPROVED, Approval, Held, check_independent, note_lapses, review
from substrate.policy.facts import filled_in, with_defaults
from substrate.policy.grants.chain import GRANTS, issuers_of
from substrate.policy.scope import APPROVE

DECIDES = Note[str]("decides")
"""The held call that a decision is about."""
DENIAL = Note[dict[str, str]]("denial")
"""The `agent` that denied a call, and its `call` of `admin.deny`."""

_YEAR = 365 * 86400
_LARGEST_PAGE = 8 * 2**20
_CallId = Annotated[str, Field(description="The call's id.")]
_Why = Annotated[str, Field(max_length=1000, description="What to tell the caller.")]


class Approved(BaseModel):
    approved_by: list[str]


class HeldCall(BaseModel):
    id: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    defaults: dict[str, Any] | None
    """What the tool's schema fills in for arguments that are left out, by path. Null while the tool is not listed."""
    rules: list[str]
    involved: list[str]
    """Who caused or delegated it."""
    delegation: list[str]
    """The issuers of the grant that it is made under, the root first."""
    approved_by: list[str]
    missing: dict[str, int]
    """How many more approvals each rule wants."""
    repeats: dict[str, str] | None
    """The `call`, `state` and `time` of the same request, if that was let run within the last day."""
    held: str
    expires: str


class HeldCalls(BaseModel):
    approvals: list[HeldCall]
    next: str | None


class Decided(BaseModel):
    id: str
    missing: dict[str, int]


class ApprovalTools:
    def __init__(self, host: Host) -> None:
        self._host = host

    @builtin(TOOL, Kind.CHANGE, personal=True, behind_peers=True)
    async def approval(
        self,
        call: BuiltinCall,
        question: Annotated[str, Field(min_length=1, max_length=2000, description="What the person is asked.")],
        details: Annotated[Any, Field(description="Whatever the approver should see.")] = None,
        approvers: Annotated[tuple[Name, ...], Field(max_length=100, description="Groups or agents.")] = (),
        approvals: Annotated[int, Field(ge=1, le=100, description="How many must agree.")] = 1,
        excluded: Annotated[tuple[Name, ...], Field(max_length=2000, description="Who may not approve.")] = (),
        expires: Annotated[float | None, Field(gt=0, le=_YEAR, description="Seconds.")] = None,
    ) -> Approved:
        """Ask a person for approval. The call is held until they decide, and is refused if they say no."""
        return Approved(approved_by=[approval["agent"] for approval in APPROVED.get(call, ())])

    @builtin("admin.approvals", Kind.QUERY, within=APPROVE)
    async def list_held(self, call: BuiltinCall, cursor: IdCursor = None) -> HeldCalls:
        """List the held calls that you may decide, oldest first."""
        host, room = self._host, _LARGEST_PAGE
        agent, listed = host.registry.current(call.caller), list[HeldCall]()
        for record in await lookup.held(host.store, after=cursor or ""):
            stored = await rows.with_terms(host.store, record) if agent.rights.allows(APPROVE, record.tool) else None
            if not (stored and stored.may_be_decided_by(agent)):
                continue
            held, _ = await review(host, host.store, stored)
            if held.missing:
                body = (await calls.load_kept(host.store, record.id)).body or b"{}"
                described = _described(held, body, host.catalogue.known(record.tool, record.agent))
                room -= len(body) + len(strictjson.dump(described.defaults)) + 1024
                if room < 0 and listed:
                    return HeldCalls(approvals=listed, next=listed[-1].id)
                listed.append(described)
        return HeldCalls(approvals=listed, next=None)

    @builtin("admin.approve", Kind.CHANGE, within=APPROVE)
    async def approve(self, call: BuiltinCall, id: _CallId) -> Decided:
        """Approve a held call. Once it has enough approvals it runs, with exactly the arguments that were listed."""
        held, agent = await self._to_decide(call, id), self._host.registry.current(call.caller)
        rules = [hold.rule for hold in held.holds if hold.counts(agent)]
        approval = Approval(agent.name, call.id, rules, call.record.involved, call.caller.to_json())
        check_independent(approval, {held.record.agent, *held.record.involved}, held.given)
        held = replace(held, given=[*held.given, approval])
        await rows.set_given(call.tx, id, held.given)
        if not held.missing:
            await self._host.queue.put(call.tx, rows.QUEUE, {"do": "run"}, call_id=id)
        return Decided(id=id, missing=held.missing)

    @builtin("admin.deny", Kind.CHANGE, within=APPROVE)
    async def deny(self, call: BuiltinCall, id: _CallId, reason: _Why = "") -> Decided:
        """Refuse a held call for good. Its caller is told the reason."""
        record = (await self._to_decide(call, id)).decided()
        DENIAL.set(record, {"agent": call.agent, "call": call.id})
        denied = f"{call.agent} denied this call" + (f": {reason.rstrip('.')}." if reason else ".")
        outcome = Outcome.refused(SubstrateError(Reason.APPROVAL_DENIED, f"{denied} Do not ask for the same again."))
        if not await self._host.recorder.finish(call.tx, record, outcome, NOWHERE):
            raise _not_held(id)
        return Decided(id=id, missing={})

    async def _to_decide(self, call: BuiltinCall, call_id: str) -> Held:
        """Locks the call, and leaves it the approvals that still stand."""
        await calls.lock(call.tx, call_id[:64])
        held = await rows.held(call.tx, call_id)
        if held is None or not held.may_be_decided_by(self._host.registry.current(call.caller)):
            raise _not_held(call_id)
        if GRANTS.on(call):
            raise SubstrateError(Reason.NOT_ALLOWED, "A decision cannot be delegated. Use a right of your own.")
        held, lapses = await review(self._host, call.tx, held)
        await note_lapses(self._host, call.tx, held, lapses)
        if not held.missing:
            raise SubstrateError(Reason.CONFLICT, "This call is approved already. `substrate calls cancel` stops it.")
        if held.expires_ms <= self._host.store.now_ms():
            raise SubstrateError(Reason.APPROVAL_EXPIRED, "This call has expired. Its agent has to ask again.")
        DECIDES.set(call, call_id)
        return held


def _described(held: Held, body: bytes, tool: Tool | None) -> HeldCall:
    record, arguments = held.record, strictjson.load(body)
    return HeldCall(
        id=record.id,
        agent=record.agent,
        tool=record.tool,
        arguments=arguments,
        defaults=dict(filled_in(arguments, with_defaults(tool, arguments))) if tool else None,
        rules=[hold.rule for hold in held.holds],
        involved=list(record.involved),
        delegation=issuers_of(record),
        approved_by=[approval.agent for approval in held.given],
        missing=held.missing,
        repeats=REPEATS.get(record),
        held=rfc3339(record.started_ms),
        expires=rfc3339(held.expires_ms),
    )


def _not_held(call_id: str) -> SubstrateError:
    message = f"No call {call_id[:64]!r} is waiting for your decision. `substrate approvals` lists those that are."
    return SubstrateError(Reason.NOT_FOUND, message)
