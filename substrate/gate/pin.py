"""The tool's definition is the one that was first seen, or one that an operator has accepted since."""

from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Request
from substrate.pins.board import Board


class IsAsPinned:
    def __init__(self, board: Board) -> None:
        self._board = board

    async def __call__(self, request: Request) -> None:
        if not request.slot.plan.pinned or self._board.is_pinned(request.header.tool, request.tool):
            return
        if not request.dry:
            await self._board.see(request.slot, {request.tool.name: request.tool})
        if self._board.withholds(request.slot, request.header.tool, request.tool):
            raise tool_changed(request.header.tool)


def tool_changed(name: str) -> SubstrateError:
    advice = "It is withheld until an operator has looked at it with `substrate pins`."
    return SubstrateError(Reason.TOOL_CHANGED, f"The definition of {name} has changed. {advice}")
