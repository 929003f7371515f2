"""A call that is named as the cause is one that the sender is serving."""

from substrate.calls.runner import Runner
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Request


class ServesCause:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    async def __call__(self, request: Request) -> None:
        if request.header.cause is None:
            return
        cause = self._runner.live(request.header.cause)
        if cause is None or cause.request.slot.name != request.agent.name:
            raise SubstrateError(Reason.BAD_ENVELOPE, "The cause must be a call that you are serving. Leave it out.")
