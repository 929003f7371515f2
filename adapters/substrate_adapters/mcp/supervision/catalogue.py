"""Which of one server's tools each agent sees."""

from collections.abc import Callable, Mapping

from substrate.adapter import JsonObject, Tool


class Catalogue:
    """An agent sees what its own instance lists, and until it has one, what a fresh instance lists."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._common: dict[str, Tool] = {}
        self._own: dict[str, dict[str, Tool]] = {}

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._own.get(agent, self._common)

    def learn(self, definitions: Mapping[str, JsonObject], *, agent: str | None, common: bool) -> None:
        before = self._common if agent is None else self.tools(agent)
        tools = {name: self._tool(before.get(name), definition) for name, definition in definitions.items()}
        changed = tools != before or (common and tools != self._common)
        if common:
            self._common = tools
        if agent is not None:
            self._own[agent] = tools
        if changed:
            self._on_change()

    def drop(self, agent: str) -> None:
        if self._own.pop(agent, self._common) != self._common:
            self._on_change()

    @staticmethod
    def _tool(known: Tool | None, definition: JsonObject) -> Tool:
        """An unchanged tool stays the same object, and so keeps its hash and its compiled schema."""
        tool = Tool(definition)
        return known if known and known.hash == tool.hash else tool
