"""A request that was admitted before is answered with the first call, and never runs again."""

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls import rows
from substrate.kernel.calls.pruning import arguments_digest
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Join, Verdict
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.retention.schedule import KEY_MEMORY
from substrate.model.envelope import Header
from substrate.model.toolschema import as_read
from substrate.store import Store
from substrate_identity import Key


class NotDuplicate:
    def __init__(self, store: Store, broker_key: Key, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._store = store
        self._broker_key = broker_key

    async def __call__(self, request: Request) -> Verdict:
        key = request.header.idempotency_key
        earlier = await rows.earlier(self._store, request.agent.name, key, request.fingerprint)
        if earlier is None:
            return None
        if earlier.same_envelope:
            return Join(earlier.id)
        if earlier.ended_ms is not None and earlier.ended_ms + KEY_MEMORY * 1000 <= request.now_ms:
            await self._store.write(lambda tx: rows.free_key(tx, earlier.id))
            return None
        if earlier.tool == request.header.tool and await self._same_arguments(earlier, request):
            return Join(earlier.id)
        raise SubstrateError(
            Reason.IDEMPOTENCY_CONFLICT,
            f"You used this idempotency key for the call {earlier.id}, with another tool or other arguments. "
            "Use a new key.",
        )

    async def _same_arguments(self, earlier: rows.Earlier, request: Request) -> bool:
        if earlier.body == request.envelope.body:
            return True
        if earlier.body:
            # A client may order the keys of a map differently each time that it serialises one.
            first = strictjson.parse(earlier.body, max_depth=strictjson.DEEPEST)
            if strictjson.canonical(first) == strictjson.canonical(request.arguments):
                return True
            # Nor is a near miss another request than the one that it is read as.
            tool = self._catalogue.known(earlier.tool, request.agent.name, request.caller.session)
            if strictjson.canonical(as_read(tool, first)) == strictjson.canonical(as_read(tool, request.arguments)):
                return True
        return arguments_digest(self._broker_key, earlier.id, request.arguments) in await self._digests(earlier.id)

    async def _digests(self, call_id: str) -> list[bytes | None]:
        """Of arguments that are not stored: those that were pruned, and those that were sent before a change."""
        row = await self._store.fetch_one("SELECT arguments_digest, header FROM calls WHERE id = $1", call_id)
        if row is None:
            return []
        return [row[0], bytes.fromhex((Header.parse(row[1]).original or {}).get("arguments_digest", ""))]
