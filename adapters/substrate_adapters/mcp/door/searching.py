"""`/mcp?tools=search`: two tools in place of thousands, for clients that let a model call only what was listed."""

from contextlib import suppress

from substrate.adapter import Caller, Gateway, JsonObject, SubstrateError
from substrate.base import strictjson
from substrate_adapters.mcp.door.endpoints import CombinedEndpoint, McpEndpoint, ProviderEndpoint
from substrate_adapters.mcp.jsonrpc import Fault
from substrate_adapters.mcp.protocol import INVALID_PARAMS

_CALL: JsonObject = {
    "name": "call_tool",
    "description": "Call a tool that substrate__find_tools has found, with arguments that fit its input schema.",
    "inputSchema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name"],
    },
}


class SearchEndpoint(CombinedEndpoint):
    async def tools(self) -> list[JsonObject]:
        find = self.view.tool("substrate.find_tools")
        finding = [find.definition | {"name": "substrate__find_tools"}] if find else []
        return [*finding, _CALL, *await self._own_tools()]

    async def tools_with_apps(self) -> list[JsonObject]:
        return await self.tools()

    def unwrap(self, name: str, arguments: JsonObject) -> tuple[str, JsonObject]:
        if name != _CALL["name"]:
            return name, arguments
        inner, given = arguments.get("name"), arguments.get("arguments") or {}
        if isinstance(given, str):  # a near miss, as the gate would admit it
            with suppress(ValueError, SubstrateError):
                given = strictjson.parse(given.encode())
        if not isinstance(inner, str) or not isinstance(given, dict):
            raise Fault(INVALID_PARAMS, "call_tool takes `name`, a string, and `arguments`, an object.")
        return inner, given


def endpoint_for(gateway: Gateway, caller: Caller, provider: str | None, *, search: bool) -> McpEndpoint:
    return (ProviderEndpoint if provider else SearchEndpoint if search else CombinedEndpoint)(gateway, caller, provider)
