"""What a set of rights shows of one provider, remembered, so that a listing costs what it holds and not what exists."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import is_

from substrate.kernel.agents.rights import Rights
from substrate.model.provider import Tool

_MOST_SHELVES = 32


@dataclass(frozen=True, eq=False)
class Shelf:
    tools: Mapping[str, Tool]
    """By their full names."""
    grounds: Sequence[object]
    """All that it was worked out from. It holds for as long as each is the same object."""


class Shelves:
    """Of one provider. Agents with the same rights share a shelf."""

    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._kept: dict[Hashable, Shelf] = {}

    def clear(self) -> None:
        self._kept.clear()

    def of(
        self, rights: Rights, tools: Mapping[str, Tool], shown: Callable[[str, Tool], Tool | None], *grounds: object
    ) -> Shelf:
        """`shown` gives a tool as callers are to see it, or None if it is withheld."""
        # A subclass goes by more than its patterns.
        key, grounds = (rights.patterns if type(rights) is Rights else rights, id(tools), len(tools)), (tools, *grounds)
        shelf = self._kept.pop(key, None)
        if shelf is None or not all(map(is_, shelf.grounds, grounds)):
            named = ((f"{self._provider}.{own_name}", tool) for own_name, tool in tools.items())
            allowed = ((name, shown(name, tool)) for name, tool in named if _shows(rights, name, tool))
            shelf = Shelf({name: tool for name, tool in allowed if tool}, grounds)
        self._kept[key] = shelf
        if len(self._kept) > _MOST_SHELVES:
            del self._kept[next(iter(self._kept))]
        return shelf


def _shows(rights: Rights, name: str, tool: Tool) -> bool:
    return tool.listed and bool(rights.names(name) or (tool.within and rights.names(tool.within)))
