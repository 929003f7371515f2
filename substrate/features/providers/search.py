"""The tool by which an agent searches those that it may use, so that a model need not be shown them all."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Annotated, TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from substrate.base.strictjson import JsonObject
from substrate.features.providers.ranking import Entry, Index, Ranking
from substrate.kernel.agents.agent import Caller
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.handle import Listing
from substrate.kernel.providers.view import View
from substrate.model.provider import Tool

T = TypeVar("T")

_TOOLS_IN_A_TURN = 50


class Found(BaseModel):
    tools: list[JsonObject]
    matched: int


_Limit = Annotated[int, Field(ge=1, le=50, description="The most to list.")]


class FindingTools:
    def __init__(self, view: Callable[[Caller], View]) -> None:
        self._view = view
        self._entries: WeakKeyDictionary[Tool, Entry] = WeakKeyDictionary()
        self._indexes: WeakKeyDictionary[Listing, Index] = WeakKeyDictionary()

    @builtin("substrate.find_tools", Kind.QUERY, personal=True, behind_peers=True)
    async def find_tools(
        self,
        call: BuiltinCall,
        query: Annotated[str, Field(max_length=1000, description="A few words for the task, or a tool's name.")],
        provider: Annotated[str | None, Field(description="Search only this provider's tools.")] = None,
        limit: _Limit = 5,
    ) -> Found:
        """Search the tools that you may use, by name, title and description. Gives the best, with their schemas.

        `matched` counts all that fit. Words are matched, not meanings: if nothing fits, try a synonym.
        """
        listings, ranking = await self._view(call.caller).listings(provider), Ranking(query)
        for listing in listings:
            candidates = ranking.candidates(await self._index(listing))
            async for entry in _in_turns(candidates):
                ranking.consider(entry)
        found = ((name, listing.tools.get(name)) for name in ranking.best(limit) for listing in listings)
        best = [tool.definition | {"name": name} for name, tool in found if tool]
        return Found(tools=best, matched=ranking.matched)

    async def _index(self, listing: Listing) -> Index:
        if (index := self._indexes.get(listing)) is None:
            index = Index()
            async for name, tool in _in_turns(listing.tools.items()):
                if _is_for_models(tool):
                    index.add(self._entry(name, tool))
            self._indexes[listing] = index
        return index

    def _entry(self, name: str, tool: Tool) -> Entry:
        entry = self._entries.get(tool)
        if entry is None or entry.name != name:  # two providers may share one Tool
            entry = self._entries[tool] = Entry.of(name, tool.definition)
        return entry


def _is_for_models(tool: Tool) -> bool:
    """An MCP App may have tools that only its own page is to call."""
    match tool.definition:
        case {"_meta": {"ui": {"visibility": list(visibility)}}}:
            return "model" in visibility
    return True


async def _in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    for count, item in enumerate(items, 1):
        if count % _TOOLS_IN_A_TURN == 0:
            await asyncio.sleep(0)  # other calls go on meanwhile
        yield item
