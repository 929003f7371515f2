"""Which of a config's names match nothing."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.providers import methods
from substrate.model.provider import ProviderState
from substrate.model.toolschema.parts import referred_to
from substrate.policy.naming import spelling
from substrate.policy.naming.known import BUILT_IN, Known
from substrate.policy.naming.mentions import Kind, Mention, Unmatched
from substrate.policy.naming.tools import judge_pattern, judge_selection

_BRANCHES = ("allOf", "anyOf", "oneOf", "if", "then", "else")
# Each can admit a field that `properties` does not have.
_OTHERS = ("additionalProperties", "unevaluatedProperties", "patternProperties", "dependentSchemas", "$dynamicRef")
_DOORS_WITHOUT_PATHS = ("grpc", "embedded", WITHIN)


def unmatched(mentions: Sequence[Mention], known: Known) -> list[Unmatched]:
    aimed_at = {mention.name for mention in mentions if mention.kind in (Kind.GROUP, Kind.APPROVER)}
    return [found for mention in mentions if (found := _judge(mention, known, aimed_at))]


def _judge(mention: Mention, known: Known, aimed_at: set[str]) -> Unmatched | None:
    match mention.kind:
        case Kind.TOOLS | Kind.WHOLE_TOOLS:
            return judge_pattern(mention, known)
        case Kind.EXCLUDED | Kind.INCLUDED:
            return judge_selection(mention, known)
        case Kind.ARGUMENT:
            return _judge_argument(mention, known)
        case Kind.AGENT:
            return _among(mention, "agent", known.agents)
        case Kind.GROUP:
            return _among(mention, "group", known.groups)
        case Kind.APPROVER:
            return _among(mention, "group or agent", known.groups | known.agents)
        case Kind.MEMBERSHIP:
            return _of_membership(mention, known.defined_groups | (known.groups & aimed_at))
        case Kind.PROVIDER:
            return _among(mention, "provider", known.listings)
        case Kind.PROTOCOL:
            return _among(mention, "protocol", known.protocols(), complete=True)
        case Kind.PATH:
            return _among(mention, "door", known.paths(), complete=True)
        case Kind.DOOR:  # another party's adapter may call its door anything
            doors = [*_DOORS_WITHOUT_PATHS, *known.paths()]
            return _among(mention, "door", doors, complete=bool(spelling.slips(mention.name, doors)))


def _among(mention: Mention, what: str, names: Collection[str], *, complete: bool = False) -> Unmatched | None:
    """`complete` says that no more of them can come later."""
    if mention.name in names or (mention.kind is not Kind.PATH and _glob_matches(mention.name, names)):
        return None
    close = spelling.slips(mention.name, names)
    hint = f" Did you mean {close[0]}?" if close else suggestion(mention.name, names)
    if complete and not hint:
        hint = f" There are: {', '.join(sorted(names))}."
    return Unmatched(mention, f"{mention.name} matches no {what}{'' if complete else ' yet'}.{hint}", complete)


def _glob_matches(glob: str, names: Collection[str]) -> bool:
    return glob == "*" or any(fnmatchcase(name, glob) for name in names)


def _of_membership(mention: Mention, groups: Collection[str]) -> Unmatched | None:
    if mention.name in groups or not (close := spelling.slips_among_peers(mention.name, groups)):
        return None
    return Unmatched(mention, f"no right, rule or limit is for the group {mention.name}. Did you mean {close[0]}?")


@dataclass(frozen=True, slots=True)
class _Gap:
    """Where a path leaves what a schema describes."""

    depth: int
    fields: Sequence[str]
    """Those that the schema has there."""
    others: Literal["forbidden", "invited", "unstated"]

    @property
    def is_silent(self) -> bool:
        """It leaves open which fields there are."""
        return self.others == "invited" or (self.others == "unstated" and not self.fields)


def _judge_argument(mention: Mention, known: Known) -> Unmatched | None:
    gaps: dict[str, _Gap] = {}
    for name, tool in known.named(mention.tools):
        if (gap := _gap(tool.definition.get("inputSchema"), mention.path)) is None:
            return None
        gaps[name] = gap
    if not gaps:
        return None  # its patterns are judged by themselves
    providers = [pattern.partition(".")[0] for pattern in mention.tools]
    spelled = [provider for provider in providers if not spelling.is_glob(provider)]
    meant = {
        name: ".".join(("args", *mention.path[: gap.depth], close[0]))
        for name, gap in gaps.items()
        if (close := spelling.slips(mention.path[gap.depth], gap.fields)) and _is_aimed_at(name, mention.tools)
    }
    reached = known.reached(mention.tools)
    unlisted = [known.listings[provider] for provider in reached if not known.listings[provider].has_listed]
    absent = any(provider not in known.listings for provider in spelled)
    if not meant and (unlisted or absent or any(gap.is_silent for gap in gaps.values())):
        return None
    fields = {field for gap in gaps.values() for field in gap.fields}
    hint = f" Did you mean {min(meant.values())}?" if meant else suggestion(mention.path[-1], fields)
    problem = f"no tool that this rule reaches is known to take {mention.name}.{hint}"
    # Arguments of different tools often differ by a letter, so it may well be meant for one that we cannot see into.
    down = absent or any(listing.state is not ProviderState.STARTING for listing in unlisted)
    if down or any(gap.others == "invited" and name not in meant for name, gap in gaps.items()):
        return Unmatched(mention, problem)
    never_there = mention.tested and spelled == providers and all(gap.others == "forbidden" for gap in gaps.values())
    return Unmatched(mention, problem, (bool(meant) or never_there) and all(map(known.is_final, reached)), list(meant))


def _is_aimed_at(tool: str, patterns: Iterable[str]) -> bool:
    """A wildcard also reaches built-ins and MCP's methods, but `args.url` under one is no slip for their `uri`."""
    provider, _, own = tool.partition(".")
    if provider in BUILT_IN:
        return any(pattern.startswith(f"{provider}.") for pattern in patterns)
    return own not in methods.TOOLS or any(own.partition("/")[0] in pattern for pattern in patterns)


def _gap(schema: Any, path: Sequence[str]) -> _Gap | None:
    """None if the schema has the path."""
    schemas = [schema]
    for depth, field in enumerate(path):
        if (parts := _parts(schemas, schema)) is None:
            return _Gap(depth, (), "invited")
        described = [part["properties"] for part in parts if isinstance(part.get("properties"), dict)]
        schemas = [properties[field] for properties in described if field in properties]
        if not schemas:
            fields = [name for properties in described for name in properties]
            others = [part[key] for part in parts for key in _OTHERS if key in part]
            if any(other is not False for other in others):
                return _Gap(depth, fields, "invited")
            return _Gap(depth, fields, "forbidden" if others else "unstated")
    return None


def _parts(schemas: Sequence[Any], root: Any) -> list[JsonObject] | None:
    """These schemas, with their branches and what they refer to. None if a reference cannot be followed."""
    waiting, found = list(schemas), dict[int, JsonObject]()
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += part
        elif isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            waiting += [part[key] for key in _BRANCHES if key in part]
            if "$ref" in part:
                if (target := referred_to(root, str(part["$ref"]))) is None:
                    return None
                waiting.append(target)
    return list(found.values())
