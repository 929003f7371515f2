"""What the rules make of one call. No I/O."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import Undecided
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls.request import Hold
from substrate.policy.rules.scope import Target
from substrate.policy.rules.settings import Rule, Verdict


@dataclass(frozen=True, slots=True)
class Finding:
    """What one rule, whose patterns reach the call, says of it."""

    rule: str
    then: Literal["allow", "deny", "hold", "error"]
    observed: bool = False
    refusal: SubstrateError | None = None
    hold: Hold | None = None

    @classmethod
    def of(cls, rule: str, verdict: Verdict, observed: bool) -> "Finding":
        if verdict.then == "hold":
            return cls(rule, "hold", observed, hold=replace(verdict.hold(rule), message=verdict.message))
        message = f"The rule {rule} denies this call. {verdict.message or 'Ask an operator if you need it.'}"
        return cls(rule, "deny", observed, SubstrateError(Reason.DENIED, message, {"rule": rule}))

    @classmethod
    def undecided(cls, rule: str, why: str, observed: bool, reason: Reason = Reason.DENIED) -> "Finding":
        message = f"The rule {rule} cannot decide, as {why}, so the call is refused. If it is right, tell an operator."
        return cls(rule, "error", observed, SubstrateError(reason, message, {"rule": rule}))


def facts(
    agent: Agent, tool: str, arguments: JsonObject, *, signed: bool, door: str, involved: Sequence[str], now_ms: int
) -> JsonObject:
    return {
        "agent": {"name": agent.name, "groups": list(agent.groups)},
        "call": {"tool": tool, "signed": signed, "attested": not signed, "door": door, "involved": list(involved)},
        "args": arguments,
        "now": datetime.fromtimestamp(now_ms / 1000, UTC),
    }


def judge(rules: Iterable[Rule], target: Target, facts_of: Callable[[], list[JsonObject]]) -> Iterator[Finding]:
    """`facts_of` gives the facts for each reading of the call. A rule applies if it does to any."""
    known: list[JsonObject] | None = None
    for rule in rules:
        reached = rule.scope.reaches_as(target)
        if reached is None or (rule.then == "hold" and not rule.scope.can_hold(target)):
            continue
        observed = rule.mode == "observe"
        try:
            known = facts_of() if known is None else known
            # Every reading is tried, or one that is held would hide one on which the rule cannot decide.
            applies = sum(not rule.condition or rule.condition.holds(_seen_as(reached, target, one)) for one in known)
        except Undecided as why:
            yield Finding.undecided(rule.name, str(why), observed)
        else:
            yield Finding.of(rule.name, rule, observed) if applies else Finding(rule.name, "allow", observed)


def _seen_as(reached: Target, target: Target, known: JsonObject) -> JsonObject:
    """A rule that is written for reads sees a read's tool and arguments."""
    if reached is target:
        return known
    return known | {"call": known["call"] | {"tool": reached.tool}, "args": {"uri": reached.object}}
