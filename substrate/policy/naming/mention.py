"""A name that the config uses, and what follows if it matches nothing."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto

from substrate.config.source import KeyPath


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
