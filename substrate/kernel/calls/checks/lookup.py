"""The tool exists, its provider can be reached, and no guard that was meant for it misses it by a slip."""

from collections.abc import Awaitable

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.checks.rights import no_such_tool
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Routes
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.provider import NotDelivered


def find_tool(catalogue: Catalogue, routes: Routes, request: Request) -> Awaitable[None] | None:
    """It waits only if the tool is not simply there."""
    name, agent = request.header.tool, request.agent.name
    provider, _, own_name = name.partition(".")
    handle = catalogue.open(provider, request.caller)
    listing = handle.provider.tools(agent) if handle and handle.provider else {}
    if handle is None or (tool := listing.get(own_name)) is None:
        return _wait_for_tool(catalogue, routes, request)
    if listing is not request.route.cleared:
        if name in catalogue.misnamed(handle, agent, request.config):
            return _wait_for_tool(catalogue, routes, request)
        request.route.cleared = listing
    routes.lead(request, handle, tool)
    return None


async def _wait_for_tool(catalogue: Catalogue, routes: Routes, request: Request) -> None:
    name, agent = request.header.tool, request.agent.name
    try:
        handle, tool = await catalogue.find(name, agent, request.timeout, request.caller)
    except NotDelivered as trouble:
        if (stand_in := routes.hooks.stand_in(request, trouble)) is None:
            raise
        routes.lead(request, *stand_in)
        return
    if handle is None or tool is None:
        raise no_such_tool(name, request.agent, catalogue, request.caller.session)
    if name in catalogue.misnamed(handle, agent, request.config):
        await catalogue.settled_briefly()  # a provider that is starting may yet make the name match
        if slip := catalogue.misnamed(handle, agent, request.config).get(name):
            raise SubstrateError(
                Reason.BAD_CONFIG,
                f"{name} is withheld: the config restricts {slip}, which matches nothing and may be meant for it. "
                "An operator sees how to mend that with `substrate status`.",
            )
        if handle.tools(agent).get(tool.name) is not tool:
            raise NotDelivered(f"{name} changed while the call was being checked. Try again.")
    routes.lead(request, handle, tool)


def tool_changed(name: str, what: str = "definition") -> SubstrateError:
    return SubstrateError(
        Reason.TOOL_CHANGED,
        f"The provider of {name} has changed its {what} since the tool was pinned, so the call was not made. "
        f"An operator can see how with `substrate pins`, and offer it again with `substrate pins accept {name}`.",
    )
