"""Why a call would pass or not: the gate's own checks, run one at a time on a dry request."""

import copy
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import AwareDatetime, BaseModel, Field

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.gate import LOOKUP, run_checks
from substrate.kernel.calls.request import Hold, Request
from substrate.kernel.calls.route import OTHERS, Check
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.model.envelope import Draft

_ENVELOPE = ("assurance", "request_hash", "body_hash")


class Step(BaseModel):
    check: str
    about: str
    outcome: Literal["passed", "refused", "joined", "not reached"]
    found: JsonObject = {}
    """What it would add to the receipt."""


class Explanation(BaseModel):
    verdict: Literal["allow", "hold", "refuse"]
    error: JsonObject | None
    holds: list[JsonObject]
    joins: str | None
    """The held call that asked the same, and that this one would join."""
    checks: list[Step]


_Caller = Annotated[str, Field(description="Who would call.")]
_ToolName = Annotated[str, Field(description="provider.tool")]
_ToolArguments = Annotated[JsonObject | None, Field(description="The call's arguments.")]
_IsSigned = Annotated[bool, Field(description="False for a caller with a token.")]
_DoorName = Annotated[str, Field(description="Such as grpc or mcp.")]
_GrantText = Annotated[str | None, Field(description="A grant to call under.")]


class ExplainTools:
    def __init__(self, host: Host) -> None:
        self._host = host

    @builtin("admin.policy_explain", Kind.QUERY, object="agent")
    async def explain(
        self,
        agent: _Caller,
        tool: _ToolName,
        arguments: _ToolArguments = None,
        signed: _IsSigned = True,
        door: _DoorName = "grpc",
        involved: tuple[str, ...] = (),
        grant: _GrantText = None,
        at: AwareDatetime | None = None,
    ) -> Explanation:
        """Say, check by check, whether an agent's call would pass. Nothing is recorded, charged, held or called.

        `involved` are the agents that caused or delegated it, and `at` is the time that the checks are to assume.
        """
        who, when = self._host.registry.roster.active(agent), round(at.timestamp() * 1000) if at else now_ms()
        draft = Draft(tool, strictjson.dump(arguments or {}), grants=grant)
        about = {"agent": "The agent is not paused.", **self._host.gateway.routes.order.checks}
        steps = {
            name: Step(check=name.partition(".")[0], about=text, outcome="not reached") for name, text in about.items()
        }
        holds: Sequence[Hold] = ()
        error = join = None
        at_check = "agent"
        try:
            self._host.registry.current(caller := Caller(agent, door, did=who.did))
            at_check = "signature"
            request = self._host.gateway.dry_request(caller, who, draft, when)
            request.record.involve(*involved)
            for check in _checks_of(request):
                at_check = check.name if check.name in steps else OTHERS
                before = copy.deepcopy(request.record.to_claims())
                try:
                    join = await run_checks(request, [check])
                finally:
                    found = _added(before, request.record.to_claims()) if check.name != LOOKUP else {}
                    steps[at_check].found |= {name: value for name, value in found.items() if name not in _ENVELOPE}
                    holds = request.holds
                if join:
                    break
                # We cannot sign for the agent, so the signature is ours until it has been checked.
                if signed and check.name == "body":
                    request.record.assurance = "signed"
        except SubstrateError as refusal:
            error = refusal.to_json()
        for name, step in steps.items():
            step.outcome = "passed"
            if name == at_check and (error or join):
                step.outcome = "refused" if error else "joined"
                break
        if not (steps[OTHERS].outcome in ("refused", "joined") or steps[OTHERS].found):
            del steps[OTHERS]
        return Explanation(
            verdict="refuse" if error else "hold" if holds else "allow",
            error=error,
            holds=[{"rule": hold.rule, "approvers": hold.approvers, "approvals": hold.needed} for hold in holds],
            joins=join and join.call_id,
            checks=list(steps.values()),
        )


def _checks_of(request: Request) -> Iterator[Check]:
    yield from request.route.checks
    yield from request.route.checks  # the last of those has put it on the route to its tool


def _added(before: JsonObject, after: JsonObject) -> JsonObject:
    changed = {name: value for name, value in after.items() if before.get(name) != value}
    return {
        name: _added(before[name], value) if isinstance(before.get(name), dict) else value
        for name, value in changed.items()
    }
