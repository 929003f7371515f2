"""The approvers' tools. The one right `admin.approve:TOOL` covers all three."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.config.types import Name
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.states import NOWHERE
from substrate.kernel.providers.builtin import BuiltinCall, IdCursor, Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.provider import Tool
from substrate.policy.approvals import rows
from substrate.policy.approvals.quorum import RIGHT, Approval, check_independent, may_decide, missing
from substrate.policy.approvals.release import decisions
from substrate.policy.approvals.rows import Held
from substrate.policy.approvals.standing import Approvers
from substrate.policy.rules.defaults import filled_in, with_defaults
from substrate.store.cluster.queue import Queue

TOOL = "substrate.approval"

_YEAR = 365 * 86400


class Approved(BaseModel):
    approved_by: list[str]


_CallId = Annotated[str, Field(description="The call's id.")]
_Why = Annotated[str, Field(max_length=1000, description="What to tell the caller.")]
_Question = Annotated[str, Field(min_length=1, max_length=2000, description="What the person is asked.")]


class AskingTools:
    @builtin(TOOL, Kind.CHANGE, personal=True)
    async def approval(
        self,
        call: BuiltinCall,
        question: _Question,
        details: Annotated[Any, Field(description="Whatever the approver should see.")] = None,
        approvers: Annotated[tuple[Name, ...], Field(max_length=100, description="Groups or agents.")] = (),
        approvals: Annotated[int, Field(ge=1, le=100, description="How many must agree.")] = 1,
        excluded: Annotated[tuple[Name, ...], Field(max_length=2000, description="Who may not approve.")] = (),
        expires: Annotated[float | None, Field(gt=0, le=_YEAR, description="Seconds.")] = None,
    ) -> Approved:
        """Ask a person for approval. The call is held until they decide, and is refused if they say no."""
        return Approved(approved_by=[approval["agent"] for approval in call.claims["approvals"]])


_LARGEST_PAGE = 8 * 2**20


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
    def __init__(self, registry: Registry, recorder: Recorder, queue: Queue, catalogue: Catalogue) -> None:
        self._registry = registry
        self._recorder = recorder
        self._queue = queue
        self._catalogue = catalogue
        self._store = recorder.store
        self._approvers = Approvers(registry, recorder.ledger)

    @builtin("admin.approvals", Kind.QUERY, within=RIGHT)
    async def list_held(self, call: BuiltinCall, cursor: IdCursor = None) -> HeldCalls:
        """List the held calls that you may decide, oldest first."""
        agent, room = self._registry.current(call.caller), _LARGEST_PAGE
        listed: list[HeldCall] = []
        for stored in await rows.all_held(self._store):
            if stored.id <= (cursor or "") or not may_decide(agent, stored.tool, stored.holds):
                continue
            held, _ = await self._approvers.review(self._store, stored)
            if missing(held.holds, held.given):
                body = (await calls.load_kept(self._store, held.id)).body or b"{}"
                described = _described(held, body, self._catalogue.known(held.tool, held.agent))
                if (room := room - len(body) - len(strictjson.dump(described.defaults)) - 1024) < 0 and listed:
                    return HeldCalls(approvals=listed, next=listed[-1].id)
                listed.append(described)
        return HeldCalls(approvals=listed, next=None)

    @builtin("admin.approve", Kind.CHANGE, within=RIGHT)
    async def approve(self, call: BuiltinCall, id: _CallId) -> Decided:
        """Approve a held call. Once it has enough approvals it runs, with exactly the arguments that were listed."""
        held, agent = await self._claim(call, id), self._registry.current(call.caller)
        rules = [hold.rule for hold in held.holds if hold.counts(agent)]
        approval = Approval(agent.name, call.id, rules, list(call.record.involved), call.caller.to_json())
        check_independent(approval, {held.agent, *held.claims.get("involved", ())}, held.given)
        given = [*held.given, approval]
        await rows.set_given(call.tx, id, given)
        if not missing(held.holds, given):
            await self._queue.put(call.tx, rows.QUEUE, {"do": "run"}, call_id=id)
        return Decided(id=id, missing=missing(held.holds, given))

    @builtin("admin.deny", Kind.CHANGE, within=RIGHT)
    async def deny(self, call: BuiltinCall, id: _CallId, reason: _Why = "") -> Decided:
        """Refuse a held call for good. Its caller is told the reason."""
        held, waiting = await self._claim(call, id), await calls.unfinished(call.tx, id)
        said = f"{call.agent} denied this call" + (f": {reason.rstrip('.')}." if reason else ".")
        outcome = Outcome.refused(SubstrateError(Reason.APPROVAL_DENIED, f"{said} Do not ask for the same again."))
        claims = held.claims | decisions(held) | {"denial": {"agent": call.agent, "call": call.id}}
        close = waiting and self._recorder.closing(CallRecord.from_claims(claims, waiting[0].salt), outcome, NOWHERE)
        if not (close and await close(call.tx)):
            raise _not_held(id)
        return Decided(id=id, missing={})

    async def _claim(self, call: BuiltinCall, call_id: str) -> Held:
        await call.tx.lock(f"approval:{call_id[:64]}")
        held = await rows.held(call.tx, call_id)
        if held is None or not may_decide(self._registry.current(call.caller), held.tool, held.holds):
            raise _not_held(call_id)
        if "grants" in call.claims:
            raise SubstrateError(Reason.NOT_ALLOWED, "A decision cannot be delegated. Use a right of your own.")
        held, lapses = await self._approvers.review(call.tx, held)
        await self._approvers.note(call.tx, held, lapses)
        if not missing(held.holds, held.given):
            raise SubstrateError(Reason.CONFLICT, "This call is approved already. `substrate calls cancel` stops it.")
        if held.expires_ms <= self._store.now_ms():
            raise SubstrateError(Reason.APPROVAL_EXPIRED, "This call has expired. Its agent has to ask again.")
        call.claims["decides"] = call_id
        return held


def _described(held: Held, body: bytes, tool: Tool | None) -> HeldCall:
    arguments = strictjson.load(body)
    return HeldCall(
        id=held.id,
        agent=held.agent,
        tool=held.tool,
        arguments=arguments,
        defaults=dict(filled_in(arguments, with_defaults(tool, arguments))) if tool else None,
        rules=[hold.rule for hold in held.holds],
        involved=held.claims.get("involved", []),
        delegation=[link["issuer"] for link in held.claims.get("grants", ())],
        approved_by=[approval.agent for approval in held.given],
        missing=missing(held.holds, held.given),
        repeats=held.claims.get("repeats"),
        held=rfc3339(held.started_ms),
        expires=rfc3339(held.expires_ms),
    )


def _not_held(call_id: str) -> SubstrateError:
    message = f"No call {call_id[:64]!r} is waiting for your decision. `substrate approvals` lists those that are."
    return SubstrateError(Reason.NOT_FOUND, message)
