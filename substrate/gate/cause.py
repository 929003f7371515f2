"""A call that is named as the cause is one that the sender is serving."""

from substrate.calls import rows
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Request
from substrate.store import Store


class ServesCause:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def __call__(self, request: Request) -> None:
        if request.header.cause is None:
            return
        cause = await rows.load(self._store, request.header.cause)
        if cause is None or cause.state.final or cause.tool.partition(".")[0] != request.agent.name:
            raise SubstrateError(Reason.BAD_ENVELOPE, "The cause must be a call that you are serving. Leave it out.")
