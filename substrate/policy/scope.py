"""Which calls the patterns of a rule or filter reach. They read as rights do, but no wildcard locks anybody in."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.rights import Rights, in_each_reading
from substrate.kernel.providers import methods
from substrate.model.provider import Tool

APPROVE = "admin.approve"
RELOAD = "admin.reload"
"""No rule reaches it, as it is the way to be rid of a bad one."""
DECISIONS = (APPROVE, "admin.deny")
"""No rule holds these, as nobody could then end the hold."""


@dataclass(frozen=True, slots=True)
class Target:
    """A call, as far as patterns care."""

    tool: str
    right: str
    """The right that covers it, which for a few tools is not their own name."""
    object: str | None = None
    personal: bool = False
    """It concerns only its caller."""
    listing: bool = False
    """It shows an operator the broker's state, or an agent what a server offers."""
    reading: "Target | None" = None
    """The read of a resource that would give the same content."""
    housekeeping: bool = False
    """It only follows or ends an earlier call's work, which a rule on that call must not prevent."""

    @classmethod
    def of(cls, name: str, tool: Tool | None, arguments: JsonObject) -> "Target":
        if name.partition(".")[2] in methods.LISTINGS:
            return cls(name, name, listing=True)
        reading = None
        if tool and tool.reads and (uri := tool.reads(arguments)):
            reading = cls.of(f"{name.partition('.')[0]}.{methods.READ}", None, {"uri": uri})
        if methods.is_method(name):
            return cls(name, *methods.needed(name, arguments), reading=reading)
        if tool is None:
            return cls(name, name)
        thing = tool.object_of(arguments) if tool.object_of else None
        listing = name.startswith("admin.") and not tool.recorded
        right = tool.within if tool.within and tool.object_of else name
        return cls(name, right, thing, tool.personal and thing is None, listing, reading, tool.housekeeping)


def has_one_target(name: str, tool: Tool) -> bool:
    """Whether all calls of the tool are alike to patterns, whatever their arguments."""
    return not (tool.object_of or tool.reads or methods.is_method(name) or name in DECISIONS)


class Scope:
    """The `tools` of one rule or filter."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.rights = Rights(patterns)
        self._pointed = Rights(pattern for pattern in self.rights.patterns if not _is_blanket(pattern))
        self._scoped = [(Rights([pattern]), pattern.partition(":")[2]) for pattern in self.rights.patterns]

    def may_reach(self, name: str, tool: Tool) -> bool:
        """Whether it could reach a call of this tool, with some arguments. In doubt, it could."""
        if has_one_target(name, tool):
            return self.rights.names(name)
        return any(self.rights.reaches(right.partition(".")[0]) for right in (name, tool.within or name))

    def reaches(self, target: Target) -> bool:
        return self.reaches_as(target) is not None

    def reaches_as(self, target: Target) -> Target | None:
        """The call itself, or else the read that it amounts to."""
        if self._matches(target):
            return target
        return target.reading if target.reading and self._matches(target.reading) else None

    def _matches(self, target: Target) -> bool:
        rights = self._pointed if target.personal else self.rights
        if target.tool == RELOAD:
            return False
        if target.housekeeping:
            return self._pointed.allows(target.tool)
        if rights.allows(target.tool) or rights.allows(target.right):
            return True
        if not (rights.names(target.tool) or rights.names(target.right)):
            return False
        globs = (glob for one, glob in self._scoped if one.names(target.tool) or one.names(target.right))
        return target.object is not None and any(_in_some_reading(glob, target.object) for glob in globs)

    def can_hold(self, target: Target) -> bool:
        """A listing cannot be held, and would be refused. So a hold passes it by, unless it spells out its name."""
        return target.tool not in DECISIONS and (not target.listing or target.tool in self.rights.patterns)


def _is_blanket(pattern: str) -> bool:
    """Whether it says no more than the provider, as `*` and `substrate.*` do."""
    tool, _, thing = pattern.partition(":")
    return not thing and not re.sub(r"[*?]", "", tool.rpartition(".")[2])


def _in_some_reading(glob: str, thing: str) -> bool:
    """A right must fit a URI however a server reads it. For a prohibition, one reading is enough."""
    return not in_each_reading(lambda pattern, text: not fnmatchcase(text, pattern), glob, thing)
