"""What a client sees at a path, and which provider each name or URI there belongs to."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

from substrate.adapter import Call, Caller, Draft, Host, JsonObject, SubstrateError, Tool
from substrate.base import strictjson
from substrate.kernel.providers import methods
from substrate.kernel.providers.view import Offer, View
from substrate_adapters.mcp.door import extensions, instructions, names, shapes, uris
from substrate_adapters.mcp.door.apps import Apps
from substrate_adapters.mcp.door.definitions import beside_others
from substrate_adapters.mcp.door.instructions import Instructions
from substrate_adapters.mcp.door.uris import Uris
from substrate_adapters.mcp.jsonrpc import Fault, no_such_method
from substrate_adapters.mcp.protocol import (
    BESIDE_TOOLS,
    BROKER,
    CAPABILITIES,
    CLIENT_INFO,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LISTS,
    VERSION,
)

_MOST_PAGES = 1000
_LISTING_TIMEOUT = 15.0
_TIMEOUT_BESIDE_A_RESULT = 2.0
_TASKS: JsonObject = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
_EVERYTHING: JsonObject = {"resources": {"subscribe": True}, "prompts": {}, "completions": {}, "tasks": _TASKS}
_CALL_TOOL: JsonObject = {
    "name": "call_tool",
    "description": "Call a tool that substrate__find_tools has found, with arguments that fit its input schema.",
    "inputSchema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "arguments": {"type": "object"}},
        "required": ["name"],
    },
}


class McpEndpoint(ABC):
    """One path of the door as one caller sees it, for one request."""

    own_names: tuple[str, ...] = ()
    """The tools that are the door's own."""
    client_meta: JsonObject | None = None
    """The `_meta` of a modern client's request."""

    def __init__(self, host: Host, caller: Caller, provider: str | None, *, with_receipts: bool) -> None:
        self.gateway = host.gateway
        self.catalogue = host.catalogue
        self.group = host.tasks
        """For work that may outlast the request. Whoever starts some cancels it."""
        self.caller = caller
        self.provider = provider
        self.with_receipts = with_receipts
        """Whether the URL asks for them. A session or a request may say otherwise."""

    @property
    def view(self) -> View:
        return self.gateway.view(self.caller)

    @property
    def introduction(self) -> JsonObject | None:
        """What a modern client said of itself, as `meta` for the calls that the door makes on its behalf."""
        meta = self.client_meta
        return meta and {key: meta[key] for key in (VERSION, CAPABILITIES, CLIENT_INFO) if key in meta}

    @abstractmethod
    async def about(self) -> JsonObject:
        """`serverInfo`, `capabilities` and perhaps `instructions`."""

    @abstractmethod
    async def tools(self, *, with_apps: bool) -> list[JsonObject]:
        """`with_apps` says that the client shows MCP Apps."""

    @abstractmethod
    async def listing(self, method: str, cursor: str | None, meta: JsonObject) -> JsonObject:
        """`meta` is the client's own, for the server if only one is asked."""

    @abstractmethod
    async def tool(self, name: str) -> str:
        """The name by which the gate knows it."""

    @abstractmethod
    async def prompt(self, name: str) -> tuple[str, str]:
        """Its provider, and its name there."""

    @abstractmethod
    async def resource(self, uri: str) -> tuple[str, str]: ...

    def beside_tools(self) -> JsonObject:
        """What else goes into the answer that lists them."""
        return {} if self.provider is None else dict(self.view.about(self.provider).get(BESIDE_TOOLS, {}))

    async def tool_with_apps(self, name: str) -> str:
        """As `tool`, for a client that shows MCP Apps."""
        return await self.tool(name)

    async def with_clear_links(self, provider: str, result: JsonObject, asked: str | None = None) -> JsonObject:
        """A provider's result, with URIs that lead back to that provider from here. `asked` is known to."""
        return result

    async def tool_result(self, call: Call, with_receipt: bool) -> JsonObject:
        result = shapes.tool_result(call, self._tool_called, with_receipt)
        if call.result_bytes is None or b'"uri"' not in call.result_bytes:
            return result
        return await self.with_clear_links(call.tool.partition(".")[0], result)

    async def own_result(self, name: str, arguments: JsonObject) -> JsonObject | None:
        """The result, if the tool is the door's own."""
        return None

    def unwrap(self, name: str, arguments: JsonObject) -> tuple[str, JsonObject]:
        """The tool that a `tools/call` is meant for, and its arguments."""
        return name, arguments

    def server_info(self) -> JsonObject:
        if self.provider is None:
            return BROKER
        return self.view.about(self.provider).get("serverInfo") or BROKER | {"name": self.provider}

    async def page(self, provider: str, method: str, cursor: str | None, meta: JsonObject | None = None) -> JsonObject:
        draft = Draft(
            f"{provider}.{method}",
            strictjson.dump({} if cursor is None else {"cursor": cursor}),
            meta=(self.introduction or {}) | meta if meta else self.introduction,
        )
        return shapes.method_result(await self.gateway.call(self.caller, draft))

    def _tool_called(self, name: str) -> Tool | None:
        return self.view.tool(name)


class ProviderEndpoint(McpEndpoint):
    """`/mcp/PROVIDER`: one server as it is, less what the agent may not use."""

    provider: str

    async def about(self) -> JsonObject:
        about = {key: value for key, value in (await self._offer()).about.items() if key != BESIDE_TOOLS}
        return about | {"serverInfo": self.server_info(), "capabilities": _capabilities(about.get("capabilities", {}))}

    async def tools(self, *, with_apps: bool) -> list[JsonObject]:
        offer, tools = await self._offer(), await self.view.tools(self.provider)
        if offer.trouble and not tools:
            raise shapes.fault_of(offer.trouble)
        return [tool.definition for _, tool in tools]

    async def listing(self, method: str, cursor: str | None, meta: JsonObject) -> JsonObject:
        right, key, _ = methods.LISTINGS[method]
        offer = await self._offering(method)
        return await self.page(self.provider, method, cursor, meta) if right in offer.methods else {key: []}

    async def tool(self, name: str) -> str:
        return f"{self.provider}.{name}"

    async def prompt(self, name: str) -> tuple[str, str]:
        self._check_has(methods.GET)
        return self.provider, name

    async def resource(self, uri: str) -> tuple[str, str]:
        self._check_has(methods.READ)
        return self.provider, uri

    def _check_has(self, method: str) -> None:
        """A server without it says that there is no such method. Any other refusal is the gate's to make."""
        capabilities = self.view.about(self.provider).get("capabilities")
        if capabilities is not None and method not in methods.offered(capabilities):
            raise no_such_method(method)

    async def _offer(self) -> Offer:
        offer = await self.view.offer(self.provider)
        if offer is None:
            message = f"There is no provider {self.provider[:80]} that {self.caller.name} may use. Check its name."
            raise Fault(INVALID_REQUEST, message, {"reason": "NOT_ALLOWED"}, status=404)
        return offer

    async def _offering(self, method: str) -> Offer:
        offer = await self._offer()
        if method not in methods.offered(offer.about.get("capabilities", {})):
            raise shapes.fault_of(offer.trouble) if offer.trouble else no_such_method(method)
        return offer


class CombinedEndpoint(McpEndpoint):
    """`/mcp`: all that the agent may use."""

    own_names: tuple[str, ...] = (instructions.TOOL,)

    async def about(self) -> JsonObject:
        offers = await self.view.offers()
        about = {"serverInfo": BROKER, "capabilities": _capabilities(_EVERYTHING | extensions.side_by_side(offers))}
        return about | {"instructions": text} if (text := Instructions(offers).text) else about

    async def tool_with_apps(self, name: str) -> str:
        tool = await self.tool(name)
        return tool if self.view.tool(tool) else Apps(await self.view.tools()).meant_by(name) or tool

    async def listing(self, method: str, cursor: str | None, meta: JsonObject) -> JsonObject:
        right, key, field = methods.LISTINGS[method]
        found = await self._gather(await self._having(right), method)
        if right == methods.GET:
            return {key: [item | {field: names.joined(provider, item[field])} for provider, item in found]}
        owners = Counter(uri for _, uri in {(provider, item[field]) for provider, item in found})
        # One that looks qualified already, as another broker's would, must not be taken for ours.
        unclear = {uri for uri, count in owners.items() if count > 1 or names.unqualified(uri)}
        return {
            key: [
                item | {field: names.qualified(provider, item[field])} if item[field] in unclear else item
                for provider, item in found
            ]
        }

    async def tool(self, name: str) -> str:
        provider, rest = names.split(name)
        if not provider:
            return name
        if names.HASHED.search(name) and not self.view.tool(f"{provider}.{rest}"):
            await self.view.offer(provider)  # it may be starting
            known = (full for full, _ in await self.view.tools() if full.startswith(provider))
            return names.tool_meant(name, known) or f"{provider}.{rest}"
        return f"{provider}.{rest}"

    async def prompt(self, name: str) -> tuple[str, str]:
        provider, rest = names.split(name)
        if not provider:
            raise Fault(INVALID_PARAMS, f"There is no prompt {name[:100]}. Here their names are provider__prompt.")
        if names.HASHED.search(name) and provider in await self._having(methods.GET):
            known = (prompt["name"] for _, prompt in await self._gather([provider], "prompts/list"))
            rest = names.original(name, provider, known) or rest
        return provider, rest

    async def resource(self, uri: str) -> tuple[str, str]:
        if stated := names.unqualified(uri):
            return stated
        if uri.startswith("ui://") and len(shown_by := Apps(await self.view.tools()).providers_of(uri)) == 1:
            return shown_by[0], uri
        return await self._uris(_LISTING_TIMEOUT).provider_of(uri), uri

    async def with_clear_links(self, provider: str, result: JsonObject, asked: str | None = None) -> JsonObject:
        linked = set(uris.uris_in(result)) - {asked}
        if linked and (unclear := await self._uris(_TIMEOUT_BESIDE_A_RESULT).given(provider, linked)):
            return uris.with_uris(result, lambda uri: names.qualified(provider, uri) if uri in unclear else uri)
        return result

    async def own_result(self, name: str, arguments: JsonObject) -> JsonObject | None:
        return Instructions(await self.view.offers()).result(arguments) if name == instructions.TOOL else None

    async def tools(self, *, with_apps: bool) -> list[JsonObject]:
        apps = Apps(tools := await self.view.tools())
        own_names = apps.own_names() if with_apps else {}
        named = {
            own_names.get(name) or names.of_tool(*name.split(".", 1)): apps.with_clear_page(name, beside_others(tool))
            for name, tool in tools
        }
        listed = [definition | {"name": name} for name, definition in named.items()]
        return listed + await self._own_tools()

    async def _own_tools(self) -> list[JsonObject]:
        return Instructions(await self.view.offers()).tools()

    async def _having(self, right: str) -> list[str]:
        return [offer.name for offer in await self.view.offers() if right in offer.methods]

    def _uris(self, timeout: float) -> Uris:
        return Uris(self.view, uris.given_to(self.caller.name, self.gateway), partial(self._gather, timeout=timeout))

    async def _gather(
        self, providers: Iterable[str], method: str, timeout: float = _LISTING_TIMEOUT
    ) -> list[tuple[str, JsonObject]]:
        lists = await asyncio.gather(*(self._all_of(provider, method, timeout) for provider in providers))
        return [item for items in lists for item in items]

    async def _all_of(self, provider: str, method: str, timeout: float) -> list[tuple[str, JsonObject]]:
        """One provider that fails or hangs takes nothing from the others."""
        pages: list[list[JsonObject]] = []
        cursors: list[str | None] = [None]
        with suppress(Fault, TimeoutError):
            async with asyncio.timeout(timeout):
                while len(cursors) < _MOST_PAGES:
                    page = await self.page(provider, method, cursors[-1])
                    items = page[methods.LISTINGS[method][1]]
                    if cursors[-1] == "" and items and items == pages[0]:
                        break  # to this server an empty cursor is none, and it has begun again
                    pages.append(items)
                    if (cursor := page.get("nextCursor")) in cursors:
                        break
                    cursors.append(cursor)
        return [(provider, item) for items in pages for item in items]


class SearchEndpoint(CombinedEndpoint):
    """`/mcp?tools=search`: two tools in place of thousands, for clients that let a model call only what was listed."""

    own_names = (instructions.TOOL, _CALL_TOOL["name"])

    async def tools(self, *, with_apps: bool) -> list[JsonObject]:
        find = self.view.tool("substrate.find_tools")
        finding = [find.definition | {"name": "substrate__find_tools"}] if find else []
        return [*finding, _CALL_TOOL, *await self._own_tools()]

    def unwrap(self, name: str, arguments: JsonObject) -> tuple[str, JsonObject]:
        if name != _CALL_TOOL["name"]:
            return name, arguments
        inner, given = arguments.get("name"), arguments.get("arguments") or {}
        if isinstance(given, str):  # a near miss, as the gate would admit it
            with suppress(ValueError, SubstrateError):
                given = strictjson.parse(given.encode())
        if not isinstance(inner, str) or not isinstance(given, dict):
            raise Fault(INVALID_PARAMS, "call_tool takes `name`, a string, and `arguments`, an object.")
        return inner, given


def endpoint_for(host: Host, caller: Caller, provider: str | None, options: Collection[bytes]) -> McpEndpoint:
    """`options` are the parts of the URL's query."""
    kind = ProviderEndpoint if provider else SearchEndpoint if b"tools=search" in options else CombinedEndpoint
    return kind(host, caller, provider, with_receipts=b"receipts=true" in options)


def _capabilities(offered: JsonObject) -> JsonObject:
    """Every list can change, if only because rights do."""
    offered = {"tools": {}, "logging": {}} | offered
    return {name: value | {"listChanged": True} if name in LISTS else value for name, value in offered.items()}
