"""Which of a config's names match nothing."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from substrate.base.names import suggestion
from substrate.kernel.agents.agent import WITHIN
from substrate.policy.naming import spelling
from substrate.policy.naming.arguments import judge_argument
from substrate.policy.naming.known import Known
from substrate.policy.naming.mentions import Kind, Mention, Unmatched
from substrate.policy.naming.tools import judge_pattern, judge_selection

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
            return judge_argument(mention, known)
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
