"""Whose resource a URI is on `/mcp`, where those of all providers stand side by side."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from typing import Any
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from substrate.adapter import Gateway, JsonObject
from substrate.kernel.providers import methods
from substrate.kernel.providers.view import View
from substrate_adapters.mcp.door import names
from substrate_adapters.mcp.jsonrpc import Fault
from substrate_adapters.mcp.protocol import RESOURCE_NOT_FOUND

_MOST = 10_000


Links = LRUCache[bytes, str]
"""Which provider gave one agent which URI, by the URI's digest. A server need not list what it links to."""

_of_brokers: WeakKeyDictionary[Gateway, defaultdict[str, Links]] = WeakKeyDictionary()


def given_to(agent: str, gateway: Gateway) -> Links:
    """They outlast a request, since a modern client has no session."""
    return _of_brokers.setdefault(gateway, defaultdict(lambda: LRUCache(_MOST)))[agent]


def uris_in(result: JsonObject) -> list[str]:
    """Of the links and the embedded resources in a tool's result or a prompt, or of the parts of a resource."""
    found: list[str] = []

    def noted(uri: str) -> str:
        found.append(uri)
        return uri

    with_uris(result, noted)
    return found


def with_uris(result: JsonObject, change: Callable[[str], str]) -> JsonObject:
    def changed(part: Any) -> Any:
        match part:
            case list():
                return [changed(item) for item in part]
            case (
                {"type": "resource_link", "uri": str(uri)} | {"uri": str(uri), "text": _} | {"uri": str(uri), "blob": _}
            ):
                return part | {"uri": change(uri)}
            case {"type": "resource", "resource": {"uri": str(uri)} as resource}:
                return part | {"resource": {**resource, "uri": change(uri)}}
            case {"role": _, "content": content}:
                return part | {"content": changed(content)}
        return part

    return result | {key: changed(result[key]) for key in ("content", "messages", "contents") if key in result}


def _key(uri: str) -> bytes:
    """A `data:` URI can have megabytes."""
    return hashlib.sha256(uri.encode(errors="surrogatepass")).digest()


_LISTS = {"resources/list": "uri", "resources/templates/list": "uriTemplate"}

Gather = Callable[[list[str], str], Awaitable[list[tuple[str, JsonObject]]]]


class Uris:
    """For one request of one agent. `gather` gives these providers' lists for a method, each item with its provider.

    A provider that lists a URI comes before one that has only linked to it, so no link takes over another's resource.
    """

    def __init__(self, view: View, links: Links, gather: Gather) -> None:
        self._view = view
        self._links = links
        self._gather = gather

    async def provider_of(self, uri: str) -> str:
        """Where it is unclear whose a URI is, no server is asked: the URI itself may be a secret from the others."""
        everyone, giver = await self._with_resources(), self._links.get(_key(uri))
        providers = self._allowing(everyone, uri)
        if giver and providers != [giver]:
            providers = _likeliest(await self._listed(providers), uri, names.EXPANDS) or [giver]
        elif len(providers) > 1:
            providers = _likeliest(await self._listed(providers), uri, names.SAME_SCHEME)
        elif not providers:
            providers = everyone[:1]  # the gate will say that the rights allow it nowhere
        if len(providers) != 1:
            message = f"No one provider has this resource. Name one like this: {names.qualified('PROVIDER', 'URI')}"
            raise Fault(RESOURCE_NOT_FOUND, message, {"uri": uri})
        return providers[0]

    async def given(self, provider: str, uris: Collection[str]) -> set[str]:
        """Note that a provider has linked to these. Returns those that would lead to another unless they name it."""
        if not self._view.tool(f"{provider}.{methods.READ}"):
            return set()  # they are for the client to open by itself
        unclear = {uri for uri in uris if names.unqualified(uri)}
        everyone = await self._with_resources()
        listed = await self._listed(everyone) if everyone != [provider] else []
        for uri in set(uris) - unclear:
            allowing = self._allowing(everyone, uri)
            owners = _likeliest([one for one in listed if one[0] in allowing], uri, names.EXPANDS)
            if (owners or [self._links.get(_key(uri)) or provider]) == [provider]:
                self._links[_key(uri)] = provider
            else:
                unclear.add(uri)
        return unclear

    async def _with_resources(self) -> list[str]:
        return [offer.name for offer in await self._view.offers() if methods.READ in offer.methods]

    def _allowing(self, providers: list[str], uri: str) -> list[str]:
        return [provider for provider in providers if self._view.may_read(provider, uri)]

    async def _listed(self, providers: list[str]) -> list[tuple[str, str]]:
        """Each URI and each template, after its provider."""
        lists = await asyncio.gather(*(self._gather(providers, method) for method in _LISTS))
        return [(who, item[field]) for field, items in zip(_LISTS.values(), lists, strict=True) for who, item in items]


def _likeliest(listed: list[tuple[str, str]], uri: str, at_least: int) -> list[str]:
    scores = {(names.likeness(template, uri), provider) for provider, template in listed}
    best = max((score for score, _ in scores), default=0)
    return [provider for score, provider in scores if score == best >= at_least]
