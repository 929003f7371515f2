"""MCP Apps on `/mcp`. An app's page knows its server's tools by their own names, and a tool names its page by a URI.

On `/mcp/PROVIDER` both are as the server gave them, and nothing needs doing.
"""

from collections import Counter
from collections.abc import Iterable

from substrate.adapter import JsonObject, Tool
from substrate_adapters.mcp.door import names
from substrate_adapters.mcp.jsonrpc import Fault
from substrate_adapters.mcp.protocol import INVALID_PARAMS

EXTENSION = "io.modelcontextprotocol/ui"
"""A client that declares it shows apps, and so keeps app-only tools from its model."""

# Beside `ui.resourceUri`: its earlier spelling, which the official SDK still writes, and ChatGPT's.
_FLAT_KEYS = ("ui/resourceUri", "openai/outputTemplate")


class Apps:
    """Those among one agent's tools, which are given by their full names."""

    def __init__(self, tools: Iterable[tuple[str, Tool]]) -> None:
        self._tools = list(tools)
        self._pages = {(uri, _provider(name)) for name, tool in self._tools for uri in _pages_of(tool.definition)}
        self._owners = Counter(uri for uri, _ in self._pages)

    def providers_of(self, uri: str) -> list[str]:
        """Those with a tool whose page this is. A server need not list its pages as resources."""
        return [provider for page, provider in self._pages if page == uri]

    def with_clear_page(self, name: str, definition: JsonObject) -> JsonObject:
        """Where two servers use one URI, a tool's is made to say whose it is, or the wrong page would get its data."""
        if not self._pages:
            return definition
        unclear = [uri for uri in _pages_of(definition) if self._owners[uri] > 1 or names.unqualified(uri)]
        if not unclear:
            return definition

        def cleared(members: JsonObject, *keys: str) -> JsonObject:
            found = (key for key in keys if members.get(key) in unclear)
            return members | {key: names.qualified(_provider(name), members[key]) for key in found}

        meta = cleared(definition["_meta"], *_FLAT_KEYS)
        return definition | {"_meta": meta | ({"ui": cleared(ui, "resourceUri")} if (ui := _ui(definition)) else {})}

    def own_names(self) -> dict[str, str]:
        """The app-only tools that can be listed under their own names, where hosts look for what a page calls."""
        callable_ = self._callable()
        count = Counter(tool.name for _, tool in callable_)
        return {
            name: tool.name
            for name, tool in callable_
            if count[tool.name] == 1 and not _is_for("model", tool) and not names.split(tool.name)[0]
        }

    def meant_by(self, own_name: str) -> str | None:
        """The full name of the tool that a page calls by this name."""
        meant = [name for name, tool in self._callable() if tool.name == own_name]
        if len(meant) > 1:
            paths = " and ".join(f"/mcp/{_provider(name)}" for name in meant)
            raise Fault(INVALID_PARAMS, f"Several apps have a tool {own_name[:100]}. Connect to {paths} separately.")
        return meant[0] if meant else None

    def _callable(self) -> list[tuple[str, Tool]]:
        providers = {provider for _, provider in self._pages}
        return [(name, tool) for name, tool in self._tools if _provider(name) in providers and _is_for("app", tool)]


def _provider(name: str) -> str:
    return name.partition(".")[0]


def _ui(definition: JsonObject) -> JsonObject:
    meta = definition.get("_meta")
    ui = meta.get("ui") if isinstance(meta, dict) else None
    return ui if isinstance(ui, dict) else {}


def _pages_of(definition: JsonObject) -> list[str]:
    if not isinstance(meta := definition.get("_meta"), dict):
        return []
    stated = (_ui(definition).get("resourceUri"), *map(meta.get, _FLAT_KEYS))
    return [uri for uri in stated if isinstance(uri, str) and uri.startswith("ui://")]


def _is_for(whom: str, tool: Tool) -> bool:
    visibility = _ui(tool.definition).get("visibility")
    return not isinstance(visibility, list) or whom in visibility
