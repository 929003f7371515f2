"""Every name in a config that should match something. Rights are left out: a slip in one lets nothing through."""

import glob
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase

from substrate.base.expressions import PRESENCE
from substrate.config.model import Config
from substrate.config.source import KeyPath
from substrate.config.types import Section
from substrate.kernel.providers.plan import ProviderPlan
from substrate.policy.filters.settings import CHECKED_RESULTS, FILTERS
from substrate.policy.limits.settings import COSTS, LIMITS
from substrate.policy.oidc.settings import OIDC
from substrate.policy.pins.feature import UNPINNED
from substrate.policy.resilience.settings import RESILIENCE
from substrate.policy.rules.settings import OPA_SERVER, RULES, Rule
from substrate.policy.scope import DECISIONS


class Kind(Enum):
    TOOLS = auto()
    """A pattern that may go on with `:OBJECT`."""
    WHOLE_TOOLS = auto()
    """A pattern in a setting that knows of no objects."""
    ARGUMENT = auto()
    EXCLUDED = auto()
    INCLUDED = auto()
    AGENT = auto()
    GROUP = auto()
    APPROVER = auto()
    MEMBERSHIP = auto()
    """A group that an agent is put in. That makes the group, so it can only be a slip for another."""
    PROVIDER = auto()
    PROTOCOL = auto()
    DOOR = auto()
    """What a receipt says that a call came through."""
    PATH = auto()
    """What the HTTP listener serves."""


@dataclass(frozen=True, slots=True)
class Mention:
    where: KeyPath
    kind: Kind
    name: str
    guards: bool = False
    """A call that should have met it would run unhindered, so the tools that it nearly names are withheld."""
    optional: bool = False
    """It never keeps a config from loading."""
    tools: tuple[str, ...] = ()
    """The patterns of its entry. For an excluded or included tool, its provider."""
    path: tuple[str, ...] = ()
    """Of an argument: the fields that follow `args`."""
    tested: bool = False
    """Of an argument: the condition asks whether it is there, and so does not fail without it."""


@dataclass(frozen=True, slots=True)
class Unmatched:
    mention: Mention
    problem: str
    """In sentences, with a suggestion where there is one."""
    certain: bool = False
    """Nothing that may come later explains it."""
    near: Collection[str] = ()
    """The tools that it was probably meant for, by their full names."""

    @property
    def fatal(self) -> bool:
        return self.certain and not self.mention.optional

    @property
    def withheld(self) -> list[str]:
        """The broker's own tools never are, as they are the way to mend it."""
        near = self.near if self.mention.guards else ()
        return sorted(name for name in near if not name.startswith(("admin.", "substrate.")))


# The built-in tools whose object is a name. Topics, keys of memory and URIs are anybody's to invent.
_OBJECTS = {
    Kind.AGENT: (
        "substrate.send",
        "substrate.didcomm_address",
        "admin.agent_*",
        "admin.token_*",
        "admin.policy_explain",
        "admin.didcomm_moved",
        "admin.didcomm_unpair",
    ),
    Kind.PROVIDER: ("admin.provider_*", "admin.login_*", "admin.logout"),
    Kind.PROTOCOL: ("substrate.conversation_open",),
    Kind.WHOLE_TOOLS: (*DECISIONS, "admin.pin_accept"),
}
_OF_A_NEW_NAME = "admin.agent_add"


def in_settings(config: Config) -> list[Mention]:
    parts = (_of_rules, _of_filters, _of_limits, _of_tools, _of_agents)
    return list(dict.fromkeys(mention for part in parts for mention in part(config)))


def in_plan(provider: str, plan: ProviderPlan) -> list[Mention]:
    """A slip in another program's file keeps nothing from loading."""
    borrowed = plan.where[:1] == ("include",)
    return [
        *(Mention(plan.where, Kind.EXCLUDED, name, True, borrowed, (provider,)) for name in plan.excluded),
        *(Mention(plan.where, Kind.INCLUDED, name, False, borrowed, (provider,)) for name in plan.included),
    ]


def _of_rules(config: Config) -> Iterator[Mention]:
    for index, rule in enumerate(config[RULES]):
        at, guards = ("rules", index), rule.mode == "enforce"
        yield from _patterns((*at, "tools"), rule.tools, guards=guards)
        yield from _each((*at, "approvers"), Kind.APPROVER, rule.approvers)
        yield from _of_condition(rule, (*at, "when"), guards=guards)
    if server := config[OPA_SERVER]:
        yield from _patterns(("opa", "tools"), server.tools, guards=server.mode == "enforce")


def _of_filters(config: Config) -> Iterator[Mention]:
    for index, one in enumerate(config[FILTERS]):
        at = ("filters", index)
        yield from _patterns((*at, "tools"), one.tools, guards=True)
        yield from _each((*at, "agents"), Kind.AGENT, one.agents)
        yield from _each((*at, "groups"), Kind.GROUP, one.groups)
        if one.judge:
            yield Mention((*at, "judge", "tool"), Kind.WHOLE_TOOLS, one.judge.tool)
            yield Mention((*at, "judge", "as"), Kind.AGENT, one.judge.agent)


def _of_limits(config: Config) -> Iterator[Mention]:
    for pattern in config[COSTS]:
        yield Mention(("costs", pattern), Kind.WHOLE_TOOLS, pattern, guards=True)
    for index, limit in enumerate(config[LIMITS]):
        yield from _patterns(("limits", index, "tools"), limit.tools, guards=True)
        yield from _each(("limits", index, "agents"), Kind.AGENT, limit.agents)
        yield from _each(("limits", index, "groups"), Kind.GROUP, limit.groups)


def _of_tools(config: Config) -> Iterator[Mention]:
    for index, entry in enumerate(config[RESILIENCE]):
        yield from _patterns(("resilience", index, "tools"), entry.tools, guards=True)
        if entry.fallback:
            yield Mention(("resilience", index, "fallback"), Kind.WHOLE_TOOLS, entry.fallback)
    for mention in _each(("checked_results",), Kind.WHOLE_TOOLS, config[CHECKED_RESULTS]):
        yield replace(mention, guards=True, tools=config[CHECKED_RESULTS])
    for key, patterns in (("unpinned", config[UNPINNED]), ("unchecked", config.settings.unchecked)):
        yield from (replace(mention, optional=True) for mention in _each((key,), Kind.WHOLE_TOOLS, patterns))


def _of_agents(config: Config) -> Iterator[Mention]:
    for name, agent in config.settings.agents.items():
        yield from _each(("agents", name, "groups"), Kind.MEMBERSHIP, agent.groups)
    for name, issuer in config[OIDC].items():
        yield from _each(("oidc", name, "member_of"), Kind.MEMBERSHIP, issuer.member_of)
        for value, groups in issuer.groups.items():
            yield from _each(("oidc", name, "groups", value), Kind.MEMBERSHIP, groups)
        yield from _values(("oidc", name, "subjects"), Kind.AGENT, issuer.subjects)
    for name, section in config.settings:
        keys = section.model_fields_set.intersection(section.agent_keys) if isinstance(section, Section) else ()
        yield from _values((name,), Kind.AGENT, {key: getattr(section, key) for key in keys})
    yield from (Mention(("doors", name), Kind.PATH, name) for name in config.settings.doors)


def _patterns(where: KeyPath, patterns: tuple[str, ...], *, guards: bool) -> Iterator[Mention]:
    for mention in _each(where, Kind.TOOLS, patterns):
        if mention.name != "*":
            yield replace(mention, guards=guards, tools=patterns)
        tool, _, thing = mention.name.partition(":")
        for kind, globs in _OBJECTS.items():
            if thing and tool != _OF_A_NEW_NAME and any(fnmatchcase(tool, glob) for glob in globs):
                yield Mention(mention.where, kind, thing, guards=guards and tool in DECISIONS)


def _each(where: KeyPath, kind: Kind, names: Sequence[str]) -> Iterator[Mention]:
    for index, name in enumerate(names):
        yield Mention((*where, index) if len(names) > 1 else where, kind, name)


def _values(where: KeyPath, kind: Kind, names: Mapping[str, str]) -> Iterator[Mention]:
    return (Mention((*where, key), kind, name) for key, name in names.items())


_KINDS = {
    "call.tool": Kind.WHOLE_TOOLS,
    "call.door": Kind.DOOR,
    "agent.name": Kind.AGENT,
    "call.involved": Kind.AGENT,
    "agent.groups": Kind.GROUP,
}
_GLOBS = {"startsWith": "{}*", "endsWith": "*{}"}

_PLAIN = r"""(?:'[^'\\\n]+'|"[^"\\\n]+")"""
_ONE_NAME = r"(?:call\.tool|call\.door|agent\.name)\b"
_MANY_NAMES = r"(?:call\.involved|agent\.groups)\b"
# A comparison counts only as a whole operand of the logic around it, so that text which is computed on is left alone.
# Other strings and comments are matched only to be stepped over.
_COMPARISON = re.compile(
    rf"""(?:^|(?<=[(&|?:,]))\s*(?P<comparison>
        {_ONE_NAME}\s*[=!]=\s*{_PLAIN}
        |{_PLAIN}\s*[=!]=\s*{_ONE_NAME}
        |{_ONE_NAME}\s+in\s*\[(?:\s*{_PLAIN}\s*,?)+\s*\]
        |{_PLAIN}\s*in\s+{_MANY_NAMES}
        |!?\s*{_ONE_NAME}\.(?P<function>startsWith|endsWith)\(\s*{_PLAIN}\s*\)
    )(?=\s*(?:$|[)&|?:]|//))
    |'{{3}}.*?'{{3}}|"{{3}}.*?"{{3}}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|//[^\n]*""",
    re.VERBOSE | re.DOTALL,
)


def _of_condition(rule: Rule, where: KeyPath, *, guards: bool) -> Iterator[Mention]:
    if rule.when is None or rule.condition is None:
        return
    read = [path[1:] for path in rule.condition.paths if path[0] == "args"]
    for path in dict.fromkeys(tuple(field for field in path if field != PRESENCE) for path in read):
        tested = any((*path[:length], PRESENCE) in read for length in range(1, len(path) + 1))
        if path:
            name = ".".join(("args", *path))
            yield Mention(where, Kind.ARGUMENT, name, guards, tools=rule.tools, path=path, tested=tested)
    for found in _COMPARISON.finditer(rule.when):
        if comparison := found["comparison"]:
            without_text = re.sub(_PLAIN, "", comparison)
            kind = next(kind for variable, kind in _KINDS.items() if variable in without_text)
            if found["function"] and any(pattern.startswith("admin.") for pattern in rule.tools):
                continue  # it may be meant for the operator's tools, which no wildcard in a pattern reaches
            for text in re.findall(_PLAIN, comparison):
                name = _GLOBS.get(found["function"], "{}").format(glob.escape(text[1:-1]))
                yield Mention(where, kind, name, guards)
