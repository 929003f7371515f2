"""A request that was admitted before is answered with the first call, and never runs again."""

from substrate import strictjson
from substrate.calls import rows
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Duplicate, Request
from substrate.retention.digest import arguments_digest
from substrate.retention.settings import KEY_MEMORY
from substrate.store import Store
from substrate_identity import Key


class NotDuplicate:
    def __init__(self, store: Store, broker_key: Key) -> None:
        self._store = store
        self._broker_key = broker_key

    async def __call__(self, request: Request) -> None:
        key = request.header.idempotency_key
        earlier = await rows.earlier(self._store, request.agent.name, key, request.fingerprint)
        if earlier is None:
            return
        if earlier.same_envelope:
            raise Duplicate(earlier.id)
        if earlier.ended_ms is not None and earlier.ended_ms + KEY_MEMORY * 1000 <= request.now_ms:
            await self._store.write(lambda tx: rows.free_key(tx, earlier.id))
        elif earlier.tool == request.header.tool and await self._same_arguments(earlier, request):
            raise Duplicate(earlier.id)
        else:
            raise SubstrateError(
                Reason.IDEMPOTENCY_CONFLICT,
                f"You used this idempotency key for the call {earlier.id}, with another tool or other arguments. "
                "Use a new key.",
            )

    async def _same_arguments(self, earlier: rows.Earlier, request: Request) -> bool:
        if not earlier.body:
            kept = await self._store.fetch_one("SELECT arguments_digest FROM calls WHERE id = $1", earlier.id)
            return kept == (arguments_digest(self._broker_key, earlier.id, request.arguments),)
        if earlier.body == request.envelope.body:
            return True
        # A client may order the keys of a map differently each time that it serialises one.
        first = strictjson.parse(earlier.body, max_depth=strictjson.DEEPEST)
        return strictjson.canonical(first) == strictjson.canonical(request.arguments)
