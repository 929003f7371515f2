"""The config's `filters`."""

from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from substrate.base.names import suggestion
from substrate.config.types import (
    Duration,
    Name,
    Pattern,
    Patterns,
    Section,
    Setting,
    Text,
    distinct_names,
    one_or_many,
)
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.rights import Rights
from substrate.policy.filters.patterns import GROUPS, KINDS, Finder, compiled
from substrate.policy.scope import Scope

Side: TypeAlias = Literal["arguments", "results"]

CONTENT: dict[Side, dict[str, tuple[str, ...]]] = {
    "arguments": {
        "substrate.send": ("body",),
        "substrate.publish": ("body",),
        "substrate.nack": ("note",),
        "substrate.memory_put": ("value",),
        "substrate.conversation_open": ("goal", "input"),
        "substrate.conversation_move": ("body",),
        "substrate.workflow_run": ("input",),
        "substrate.workflow_signal": ("value",),
        "substrate.approval": ("question", "details"),
        "substrate.call_answer": ("responses", "error"),
    },
    "results": {
        "substrate.memory_get": ("value",),
        "substrate.memory_history": ("changes",),
        "substrate.memory_watch": ("changes",),
        "substrate.listen": (),
    },
}
"""All that a filter sees of the built-in tools. The rest is addresses, credentials, and copies that a hash covers."""

_Many = BeforeValidator(one_or_many)


def is_builtin(tool: str) -> bool:
    return tool.startswith(("substrate.", "admin."))


def _known_kind(name: str) -> str:
    known = [*GROUPS, *KINDS]
    if name not in known:
        hint = suggestion(name, known) or f" They are {', '.join(known)}."
        raise ValueError(f"there is no built-in pattern {name[:40]!r}.{hint}")
    return name


def _usable(source: str) -> str:
    if compiled(source).search(b""):
        raise ValueError("this pattern matches empty text; make it need a character, with + in place of * for instance")
    return source


def _one_tool(name: str) -> str:
    if is_builtin(name) or "." not in name or any(sign in name for sign in "*?[:"):
        raise ValueError("name one tool that is not built in, such as guard.screen")
    return name


class Judge(Section):
    tool: Annotated[Text, AfterValidator(_one_tool)]
    """It is given the content, and answers with a verdict."""
    agent: Name = Field(alias="as")
    """Who calls it. This agent needs the right to the tool, and its limits apply."""
    timeout: Duration = Field(10.0, gt=0, le=60)
    """How long it has to give a verdict."""


class Filter(Section):
    name: Name
    """What errors and receipts call it."""
    tools: Annotated[tuple[Pattern, ...], Field(min_length=1), _Many]
    """Patterns, as in rights."""
    agents: Annotated[tuple[Text, ...], _Many] = ()
    """Names or globs of callers. With neither `agents` nor `groups`, it holds for everyone."""
    groups: Annotated[tuple[Text, ...], _Many] = ()
    """The groups of callers that it holds for."""
    on: Annotated[tuple[Side, ...], Field(min_length=1), _Many] = ("arguments", "results")
    """Mail is the arguments of substrate.send and substrate.publish."""
    find: Annotated[tuple[Annotated[Text, AfterValidator(_known_kind)], ...], _Many] = ()
    """Built-in patterns, or their groups `secrets` and `personal`."""
    patterns: dict[Name, Annotated[Text, AfterValidator(_usable)]] = Field(default_factory=dict)
    """Patterns of your own in RE2's syntax, each under a name."""
    then: Literal["redact", "block"] | None = None
    """What a match leads to."""
    judge: Judge | None = None
    """A tool that decides, in place of patterns."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.judge and (self.find or self.patterns or self.then):
            raise ValueError("a judge decides by itself; put `find`, `patterns` and `then` in a filter of their own")
        if not (self.judge or self.find or self.patterns):
            raise ValueError("this looks for nothing; give it `find`, `patterns` or a `judge`")
        if not (self.judge or self.then):
            raise ValueError("say what a match leads to, with `then: redact` or `then: block`")
        within_reach = [tool for side in self.on for tool in CONTENT[side]]
        for pattern in filter(is_builtin, self.tools):
            if not any(map(Rights([pattern]).names, within_reach)):
                sides, tools = " or ".join(self.on), ", ".join(within_reach)
                raise ValueError(f"no filter sees the {sides} of {pattern}. Of the built-in tools, they see {tools}")
        return self

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.tools)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.find, self.patterns)

    def holds_for(self, agent: Agent) -> bool:
        named = any(fnmatchcase(agent.name, glob) for glob in self.agents)
        grouped = any(fnmatchcase(group, glob) for group in agent.groups for glob in self.groups)
        return named or grouped or not (self.agents or self.groups)


FILTERS = Setting[tuple[Filter, ...]](
    "filters",
    Annotated[tuple[Filter, ...], distinct_names("filters")],
    (),
    "Each can redact or block arguments, results and mail. They run in this order.",
    shared=True,
)


CHECKED_RESULTS = Setting[Patterns](
    "checked_results", Patterns, (), "Tools whose results must fit the output schema that they declare.", shared=True
)
