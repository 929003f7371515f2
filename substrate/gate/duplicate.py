"""A request that was admitted before is answered with the first call, and never runs again."""

from substrate import strictjson
from substrate.calls import rows
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Duplicate, Request
from substrate.store import Store

KEY_MEMORY_MS = 7 * 24 * 3600 * 1000


class NotDuplicate:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def __call__(self, request: Request) -> None:
        key = request.header.idempotency_key
        earlier = await rows.earlier(self._store, request.agent.name, key, request.fingerprint)
        if earlier is None:
            return
        if earlier.same_envelope:
            raise Duplicate(earlier.id)
        if earlier.ended_ms is not None and earlier.ended_ms + KEY_MEMORY_MS <= request.now_ms:
            await self._store.write(lambda tx: rows.free_key(tx, earlier.id))
        elif earlier.tool == request.header.tool and _same_arguments(earlier, request):
            raise Duplicate(earlier.id)
        else:
            raise SubstrateError(
                Reason.IDEMPOTENCY_CONFLICT,
                f"You used this idempotency key for the call {earlier.id}, with another tool or other arguments. "
                "Use a new key.",
            )


def _same_arguments(earlier: rows.Earlier, request: Request) -> bool:
    if earlier.body == request.envelope.body:
        return True
    # A client may order the keys of a map differently each time that it serialises one.
    first = strictjson.parse(earlier.body, max_depth=strictjson.DEEPEST)
    return strictjson.canonical(first) == strictjson.canonical(request.arguments)
