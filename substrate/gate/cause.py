"""A call that is named as the cause is one that the sender is serving."""

from substrate.agents.agent import WITHIN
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
        cause = await rows.unfinished(self._store, request.header.cause)
        served = cause and cause[0].tool.partition(".")[0] == request.agent.name
        if cause is None or not (served or request.caller.door == WITHIN):
            raise SubstrateError(Reason.BAD_ENVELOPE, "The cause must be a call that you are serving. Leave it out.")
        request.involve(cause[0].agent, *cause[0].claims.get("involved", ()))
