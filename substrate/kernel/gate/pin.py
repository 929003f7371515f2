"""The tool's schemas and annotations are those that were first seen, or that an operator has accepted since."""

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.gate.request import Request
from substrate.policy.pins.board import Board


class IsAsPinned:
    def __init__(self, board: Board) -> None:
        self._board = board

    async def __call__(self, request: Request) -> None:
        slot, agent, name, tool = request.slot, request.agent.name, request.header.tool, request.tool
        if not slot.plan.pinned or tool.hash in self._board.known(slot, agent, name).accepted_hashes:
            return
        if not request.dry:
            await self._board.see(slot, agent, {tool.name: tool})
        if self._board.shows(slot, agent, name, tool) is None:
            raise tool_changed(name, " and ".join(self._board.known(slot, agent, name).changed_terms(tool)))


def tool_changed(name: str, what: str = "definition") -> SubstrateError:
    return SubstrateError(
        Reason.TOOL_CHANGED,
        f"The provider of {name} has changed its {what} since the tool was pinned, so the call was not made. "
        f"An operator can see how with `substrate pins`, and offer it again with `substrate pins accept {name}`.",
    )
