"""What the rules make of one call. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import Undecided
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.request import Hold
from substrate.policy.rules.settings import Rule, Verdict
from substrate.policy.scope import Target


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
            hold = Hold(rule, verdict.approvers, verdict.approvals, verdict.expires, verdict.message)
            return cls(rule, "hold", observed, hold=hold)
        message = f"The rule {rule} denies this call. {verdict.message or 'Ask an operator if you need it.'}"
        return cls(rule, "deny", observed, SubstrateError(Reason.DENIED, message, {"rule": rule}))

    @classmethod
    def undecided(cls, rule: str, why: str, observed: bool, reason: Reason = Reason.DENIED) -> "Finding":
        message = f"The rule {rule} cannot decide, as {why}, so the call is refused. If it is right, tell an operator."
        return cls(rule, "error", observed, SubstrateError(reason, message, {"rule": rule}))


def reaching(rules: Iterable[Rule], target: Target) -> list[tuple[Rule, Target]]:
    """The rules that have a say in a call, each with what it sees: the call itself, or the read that it amounts to."""
    able = (rule for rule in rules if rule.then != "hold" or rule.scope.can_hold(target))
    return [(rule, seen) for rule in able if (seen := rule.scope.reaches_as(target))]


def judge(rules: Iterable[tuple[Rule, Target]], target: Target, readings: list[JsonObject]) -> list[Finding]:
    """What is said by those that do not simply allow the call. A rule applies if it does to any reading's facts."""
    findings = []
    for rule, seen in rules:
        applies, observed = False, rule.mode == "observe"
        try:
            # Every reading is tried, or one that is held would hide one on which the rule cannot decide.
            for facts in readings:
                if rule.condition is None or rule.condition.holds(facts if seen is target else _as_read(seen, facts)):
                    applies = True
        except Undecided as why:
            findings.append(Finding.undecided(rule.name, str(why), observed))
        else:
            if applies:
                findings.append(Finding.of(rule.name, rule, observed))
    return findings


def _as_read(read: Target, facts: JsonObject) -> JsonObject:
    """A rule that is written for reads sees a read's tool and arguments."""
    return facts | {"call": facts["call"] | {"tool": read.tool}, "args": {"uri": read.object}}
