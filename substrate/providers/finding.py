"""The tool by which an agent searches those that it may use, so that a model need not be shown them all."""

import asyncio
from collections.abc import Callable
from typing import Annotated
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from substrate.agents.agent import Caller
from substrate.providers.base import Tool
from substrate.providers.builtin import BuiltinCall, Kind, builtin
from substrate.providers.ranking import Entry, Ranking
from substrate.providers.view import View
from substrate.strictjson import JsonObject

_TOOLS_IN_A_TURN = 50


class Found(BaseModel):
    tools: list[JsonObject]
    matched: int


class FindingTools:
    def __init__(self, view: Callable[[Caller], View]) -> None:
        self._view = view
        self._entries: WeakKeyDictionary[Tool, Entry] = WeakKeyDictionary()

    @builtin("substrate.find_tools", Kind.QUERY, personal=True)
    async def find_tools(
        self,
        call: BuiltinCall,
        query: Annotated[str, Field(max_length=1000, description="A few words for the task, or a tool's name.")],
        provider: Annotated[str | None, Field(description="Search only this provider's tools.")] = None,
        limit: Annotated[int, Field(ge=1, le=50)] = 5,
    ) -> Found:
        """Search the tools that you may use, by name, title and description. Gives the best, with their schemas.

        `matched` counts all that fit. Words are matched, not meanings: if nothing fits, try a synonym.
        """
        tools = dict(await self._view(call.caller).tools(provider))
        ranking = Ranking(query)
        for count, (name, tool) in enumerate(tools.items()):
            if count % _TOOLS_IN_A_TURN == 0:
                await asyncio.sleep(0)  # other calls go on meanwhile
            ranking.consider(self._entry(name, tool))
        best = [tools[name].definition | {"name": name} for name in ranking.best(limit)]
        return Found(tools=best, matched=ranking.matched)

    def _entry(self, name: str, tool: Tool) -> Entry:
        entry = self._entries.get(tool)
        if entry is None or entry.name != name:  # two providers may share one Tool
            entry = self._entries[tool] = Entry.of(name, tool.definition)
        return entry
