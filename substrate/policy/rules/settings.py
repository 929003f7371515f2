"""The config's `rules` and `opa`."""

import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails

from substrate.base.expressions import Expression
from substrate.config.types import Duration, Name, Pattern, Section, Setting, Text, one_or_many
from substrate.policy.facts import NAMES
from substrate.policy.scope import DECISIONS, RELOAD, Scope

OPA = "opa"
"""What refusals and receipts call the OPA server, where they would name a rule."""

_REFERENCE = re.compile(r"\$\{(?:file:[^}]+|(?:env:)?\w+)\}")


def _checked(source: str) -> str:
    return Expression(source, NAMES, trusted=True).source


def _within_reach(patterns: tuple[str, ...]) -> tuple[str, ...]:
    if not patterns:
        raise ValueError("name at least one tool, or '*'")
    if RELOAD in patterns:
        raise ValueError(f"no rule applies to {RELOAD}, so that a bad one can be reloaded away. Withhold the right")
    return patterns


def _by_reference(value: str) -> str:
    if not _REFERENCE.search(value):
        raise ValueError("every node reads this from the store, so take its value from ${VARIABLE} or ${file:PATH}")
    return value


def _decision_url(url: str) -> str:
    if not (re.fullmatch(r"https?://[^/@\s]+/(?:\S+/)?v1/data/\S+", url) or _REFERENCE.match(url)):
        raise ValueError("write it like http://127.0.0.1:8181/v1/data/substrate/verdict, with any token in `headers`")
    return url


_Tools = Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many), AfterValidator(_within_reach)]
_Mode = Literal["enforce", "observe"]


class Verdict(Section):
    """What a rule does to a call. An OPA server answers with the same keys."""

    then: Literal["deny", "hold"]
    """Refuse the call, or hold it for approval."""
    message: Annotated[Text, Field(max_length=500)] | None = None
    """What the caller is told, such as what to do instead."""
    approvers: Annotated[tuple[Name, ...], BeforeValidator(one_or_many)] = ()
    """The groups or agents whose approval counts. They need the right `admin.approve` too."""
    approvals: int = Field(1, ge=1, le=100)
    """How many of them must agree."""
    expires: Duration | None = None
    """How long the call is held. The default is `approvals.expires`."""

    @field_validator("approvers", "approvals", "expires")
    @classmethod
    def _only_on_a_hold(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("then") == "deny":
            raise ValueError("nobody can approve what is denied. Remove this, or write `then: hold`")
        return value


class Rule(Verdict):
    name: Name
    """What errors and receipts call it."""
    tools: _Tools
    """Patterns, as in rights."""
    when: Annotated[Text, AfterValidator(_checked)] | None = None
    """A CEL condition. Without one, the rule always applies."""
    mode: _Mode = "enforce"
    """`observe` only records in the receipt what the rule would have done."""

    @model_validator(mode="after")
    def _can_be_ended(self) -> Self:
        if self.then == "hold" and any(pattern.partition(":")[0] in DECISIONS for pattern in self.tools):
            raise ValueError("a decision cannot be held. For a second opinion, put `approvals: 2` on the call's rule")
        return self

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.tools)

    @cached_property
    def condition(self) -> Expression | None:
        return None if self.when is None else Expression(self.when, NAMES, trusted=True, guard=True)


def _distinct(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
    taken = {OPA}
    for index, rule in enumerate(rules):
        if rule.name.lower() in taken:
            why = "stands for the OPA server" if rule.name.lower() == OPA else "is taken by a rule above"
            fault = ValueError(f"the name {rule.name} {why}. Choose another")
            at = InitErrorDetails(type="value_error", loc=(index, "name"), input=rule.name, ctx={"error": fault})
            raise ValidationError.from_exception_data("rules", [at])
        taken.add(rule.name.lower())
    return rules


RuleList = Annotated[tuple[Rule, ...], AfterValidator(_distinct)]


class OpaSettings(Section):
    url: Annotated[Text, AfterValidator(_decision_url)]
    """The decision in OPA's Data API, such as http://127.0.0.1:8181/v1/data/substrate/verdict."""
    headers: dict[Text, Annotated[Text, AfterValidator(_by_reference)]] = Field(default_factory=dict)
    """Each takes its value from a `${VARIABLE}`."""
    tools: _Tools = ("*",)
    """The calls that it is asked about."""
    timeout: Duration = Field(2.0, le=60)
    """After this long without an answer, the call is refused."""
    mode: _Mode = "enforce"
    """`observe` only records in the receipt what it would have done."""

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.tools)


RULES = Setting[RuleList](
    "rules", RuleList, (), "Each can deny a call that the rights allow, or hold it for approval.", shared=True
)


OPA_SERVER = Setting[OpaSettings | None](
    "opa", OpaSettings | None, None, "An OPA server that is asked after the rules.", shared=True
)
