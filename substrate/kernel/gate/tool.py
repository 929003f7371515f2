"""The tool exists, its provider can be reached, and no guard that was meant for it misses it by a slip."""

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.gate.request import Request
from substrate.kernel.gate.rights import no_such_tool
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.provider import NotDelivered
from substrate.policy.resilience.fallback import stand_in_for_absent


class FindTool:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    async def __call__(self, request: Request) -> None:
        catalogue, name, agent = self._catalogue, request.header.tool, request.agent.name
        try:
            handle, tool = await catalogue.find(name, agent, request.timeout, request.caller)
        except NotDelivered as trouble:
            request.handle, request.tool = stand_in_for_absent(request, catalogue, trouble)
            return
        if handle is None or tool is None:
            raise no_such_tool(name, request.agent, catalogue, request.caller.session)
        if name in catalogue.misnamed(handle, agent, request.config):
            await catalogue.settled_briefly()  # a provider that is starting may yet make the name match
            if slip := catalogue.misnamed(handle, agent, request.config).get(name):
                raise _withheld(name, slip)
            if handle.tools(agent).get(tool.name) is not tool:
                raise NotDelivered(f"{name} changed while the call was being checked. Try again.")
        request.handle, request.tool = handle, tool


def _withheld(name: str, slip: str) -> SubstrateError:
    return SubstrateError(
        Reason.BAD_CONFIG,
        f"{name} is withheld: the config restricts {slip}, which matches nothing and may be meant for it. "
        "An operator sees how to mend that with `substrate status`.",
    )
