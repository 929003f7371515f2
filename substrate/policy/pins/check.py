"""The tool's schemas and annotations are those that were first seen, or that an operator has accepted since."""

from substrate.kernel.calls.checks.lookup import tool_changed
from substrate.kernel.calls.request import Request
from substrate.policy.pins.registry import PinRegistry


class IsAsPinned:
    def __init__(self, pins: PinRegistry) -> None:
        self._pins = pins

    async def __call__(self, request: Request) -> None:
        handle, agent, name, tool = request.handle, request.agent.name, request.header.tool, request.tool
        if not handle.plan.pinned or tool.hash in self._pins.known(handle, agent, name).accepted_hashes:
            return
        if not request.dry:
            await self._pins.see(handle, agent, {tool.name: tool})
        if self._pins.shows(handle, agent, name, tool) is None:
            raise tool_changed(name, " and ".join(self._pins.known(handle, agent, name).changed_terms(tool)))
