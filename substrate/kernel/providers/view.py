"""The catalogue as one agent sees it. Nothing here admits a call: that is the gate's business."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass

from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.handle import Listing, ProviderHandle
from substrate.model.provider import Tool


@dataclass(frozen=True, slots=True)
class Offer:
    """What one provider has for an agent beside its tools."""

    name: str
    about: JsonObject
    methods: Collection[str]
    """Those of `resources/read` and `prompts/get` that it has, and that the agent's rights name."""
    trouble: SubstrateError | None = None
    """Why it cannot be used now."""


class View:
    """Lists and looks up tools for one caller, by its rights as they are at each moment."""

    def __init__(self, catalogue: Catalogue, agent: Callable[[], Agent], caller: Caller | None = None) -> None:
        self._caller = caller
        self._session = caller.session if caller else None
        self._catalogue = catalogue
        self._agent = agent

    async def tools(self, provider: str | None = None) -> list[tuple[str, Tool]]:
        """Those to list, by full name, each provider's in its own order. One that is starting gets a moment."""
        listings = sorted(await self.listings(provider), key=lambda listing: next(iter(listing.tools), ""))
        return [named for listing in listings for named in listing.tools.items()]

    async def listings(self, provider: str | None = None) -> list[Listing]:
        if provider is None:
            await self._catalogue.settled_briefly(self._agent(), self._caller)
        elif (handle := self._catalogue.handle(provider)) and handle.plan.for_session:
            await self.offer(provider)
        return list(self._catalogue.listings(self._agent(), provider, self._session))

    def tool(self, name: str) -> Tool | None:
        """One that is known now, and that the agent's rights name or that is everybody's."""
        agent = self._agent()
        tool = self._catalogue.known(name, agent.name, self._session)
        named = agent.rights.names(name) or (tool and tool.within and agent.rights.names(tool.within))
        return tool if tool and (tool.personal or named) else None

    def may_read(self, provider: str, uri: str) -> bool:
        return self._agent().rights.allows(f"{provider}.{methods.READ}", uri)

    def may_extend(self, provider: str, method: str) -> bool:
        return self._agent().rights.allows(f"{provider}.{methods.EXTENSION}", method)

    def about(self, provider: str) -> JsonObject:
        handle = self._catalogue.handle(provider, self._session)
        agent = self._agent()
        return (
            handle.provider.about(agent.name) if handle and handle.provider and agent.rights.reaches(provider) else {}
        )

    async def offer(self, provider: str) -> Offer | None:
        """None for a provider that the agent has no right to, just as for one that does not exist."""
        handle = self._catalogue.open(provider, self._caller) if self._agent().rights.reaches(provider) else None
        if handle is None:
            return None
        await handle.settled(math.inf)  # it may be installing itself, and bounds that time itself
        if self._session and self._session.hello and handle.provider:
            await handle.provider.meet(self._agent().name, self._session)
        return self._offer(handle, await self._catalogue.trouble_of(handle, self._agent().name))

    async def offers(self) -> list[Offer]:
        """Those of the providers that now have something for the agent."""
        await self._catalogue.settled_briefly(self._agent(), self._caller)
        agent, visible = self._agent(), self._catalogue.visible
        offers = [self._offer(handle) for handle in self._catalogue.configured() if agent.rights.reaches(handle.name)]
        return [offer for offer in offers if offer.methods or any(visible(agent, offer.name, self._session))]

    def _offer(self, handle: ProviderHandle, trouble: SubstrateError | None = None) -> Offer:
        usable = [method for method in (methods.READ, methods.GET) if self.tool(f"{handle.name}.{method}")]
        return Offer(handle.name, self.about(handle.name), usable, trouble)
