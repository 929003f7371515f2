"""The tool exists, and its provider can be reached."""

from substrate.gate.request import Request
from substrate.gate.rights import no_such_tool
from substrate.providers.catalogue import Catalogue


class FindTool:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    async def __call__(self, request: Request) -> None:
        slot, tool = await self._catalogue.find(request.header.tool, request.agent.name, request.timeout)
        if slot is None or tool is None:
            raise no_such_tool(request.header.tool, request.agent, self._catalogue)
        request.slot, request.tool = slot, tool
