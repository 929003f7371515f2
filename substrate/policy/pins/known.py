"""The definitions that one tool has had, and what follows from them for the one that it has now."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

from substrate.base import strictjson
from substrate.model import meaning
from substrate.model.provider import Tool


@dataclass(frozen=True)
class Pin:
    """One stored definition. It is parsed only if a tool's hash does not settle the matter."""

    hash: str
    accepted: bool
    at_ms: int
    definition: bytes = field(compare=False)

    @cached_property
    def tool(self) -> Tool:
        return Tool(strictjson.load(self.definition))

    def says_the_same_as(self, tool: Tool) -> bool:
        return self.hash == tool.hash or self.tool.wording == tool.wording


@dataclass(frozen=True)
class Known:
    """The pins of one tool in one scope, oldest first."""

    own: tuple[Pin, ...] = ()
    everywhere: tuple[Pin, ...] = ()
    """Those that an operator has accepted, in whichever scope. They count only word for word."""
    _shown: WeakKeyDictionary[Tool, Tool] = field(default_factory=WeakKeyDictionary, compare=False, repr=False)

    @cached_property
    def accepted(self) -> list[Pin]:
        return [pin for pin in self.own if pin.accepted]

    @cached_property
    def accepted_hashes(self) -> frozenset[str]:
        return frozenset(pin.hash for pin in self.accepted)

    @cached_property
    def waiting(self) -> list[Pin]:
        return [pin for pin in self.own if not pin.accepted and not self.accepts(pin.tool)]

    def has(self, tool: Tool) -> bool:
        return any(pin.says_the_same_as(tool) for pin in self.own)

    def accepts(self, tool: Tool) -> bool:
        """A tool that has never been seen is accepted as it is."""
        return not self.own or any(pin.says_the_same_as(tool) for pin in (*self.accepted, *self.everywhere))

    def shown(self, tool: Tool) -> Tool | None:
        """As callers see it: itself, or in the words that were pinned. None if its terms have changed."""
        if self.accepts(tool):
            return tool
        if tool not in self._shown and (pin := self.with_terms_of(tool)):
            self._shown[tool] = replace(tool, definition=meaning.with_prose_of(pin.tool.definition, tool.definition))
        return self._shown.get(tool)

    def with_terms_of(self, tool: Tool) -> Pin | None:
        return next((pin for pin in reversed(self.accepted) if pin.tool.terms == tool.terms), None)

    def changed_terms(self, tool: Tool) -> list[str]:
        """Those that differ from the pin that was accepted last. There are none unless the tool is withheld."""
        return [] if self.shown(tool) else meaning.changed_terms(self.accepted[-1].tool.definition, tool.definition)
