"""Why a call would pass or not: the gate's own checks, run one at a time on a dry request."""

import copy
import sys
from collections.abc import Callable
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.agent import Caller
from substrate.kernel.agents.registry import Registry
from substrate.kernel.gate import Check, Gate
from substrate.kernel.gate.request import Duplicate, Request
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.model.envelope import Draft, Envelope
from substrate_identity import Key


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


class ExplainTools:
    def __init__(self, config: Callable[[], Config], registry: Registry, gate: Gate, key: Key) -> None:
        self._config = config
        self._registry = registry
        self._gate = gate
        self._key = key

    @builtin("admin.policy_explain", Kind.QUERY, object="agent")
    async def explain(
        self,
        agent: str,
        tool: str,
        arguments: JsonObject | None = None,
        signed: bool = True,
        door: str = "grpc",
        involved: tuple[str, ...] = (),
        grant: str | None = None,
        at: AwareDatetime | None = None,
    ) -> Explanation:
        """Say, check by check, whether an agent's call would pass. Nothing is recorded, charged, held or called.

        `involved` are the agents that caused or delegated it, and `at` is the time that the checks are to assume.
        """
        who, when = self._registry.roster.active(agent), round(at.timestamp() * 1000) if at else now_ms()
        draft = Draft(tool, strictjson.dump(arguments or {}), grants=grant)
        envelope = Envelope.seal(draft, self._key, agent=agent, broker=self._key.did, now_ms=when, on_behalf_of=who.did)
        request = Request(Caller(agent, door, did=who.did), who, envelope, "attested", self._config(), when)
        request.dry = True
        if involved:
            request.involve(*involved)
        return await _walk([self._is_admitted, *self._gate.checks], request, signed)

    async def _is_admitted(self, request: Request) -> None:
        """What the gateway asks before the gate."""
        self._registry.current(request.caller)


async def _walk(checks: list[Check], request: Request, signed: bool) -> Explanation:
    steps = [_step(check) for check in checks]
    error = joins = None
    for check, step in zip(checks, steps, strict=True):
        before = copy.deepcopy(request.claims)
        try:
            await Gate([check]).admit(request)
            step.outcome = "passed"
        except SubstrateError as refusal:
            step.outcome, error = "refused", refusal.to_json()
        except Duplicate as duplicate:
            step.outcome, joins = "joined", duplicate.id
        step.found = _added(before, request.claims)
        if error or joins:
            break
        # We cannot sign for the agent, so the signature is ours until it has been checked.
        if signed and hasattr(request, "header"):
            request.assurance = "signed"
    holds = [{"rule": hold.rule, "approvers": hold.approvers, "approvals": hold.needed} for hold in request.holds]
    verdict: Literal["allow", "hold", "refuse"] = "refuse" if error else "hold" if holds else "allow"
    return Explanation(verdict=verdict, error=error, holds=holds, joins=joins, checks=steps)


def _added(before: JsonObject, after: JsonObject) -> JsonObject:
    changed = {name: value for name, value in after.items() if before.get(name) != value}
    return {
        name: _added(before[name], value) if isinstance(before.get(name), dict) else value
        for name, value in changed.items()
    }


def _step(check: Check) -> Step:
    """A check is one file, whose name and first line say what it asks."""
    if check.__module__ == __name__:
        return Step(check="agent", about="The agent is not paused.", outcome="not reached")
    module = sys.modules[check.__module__]
    about = (module.__doc__ or "").partition("\n")[0]
    return Step(
        check=module.__name__.split(".")[-2 if ".policy." in module.__name__ else -1],
        about=about,
        outcome="not reached",
    )
