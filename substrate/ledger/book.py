"""Writing to the ledger."""

from collections.abc import Callable

from substrate import strictjson
from substrate.clock import new_id, now_ms, rfc3339
from substrate.config.model import Config
from substrate.receipt import RECEIPT_TYPE, Receipt
from substrate.store import Store, Transaction
from substrate.strictjson import JsonObject
from substrate_identity import Key, Signed

NOTE_TYPE = "application/vnd.substrate.note.v1+json"

_APPEND = "INSERT INTO ledger (id, kind, payload, signature) VALUES ($1, $2, $3, $4)"


class Ledger:
    def __init__(self, store: Store, key: Key, config: Callable[[], Config]) -> None:
        self._store = store
        self._key = key
        self._config = config

    async def start(self) -> None:
        """Begin background work."""

    async def stop(self) -> None:
        """End background work. Nothing is appended after this."""

    def toolsets(self) -> list[object]:
        """The objects whose `@builtin` methods are the ledger's tools."""
        return []

    def sign_receipt(self, claims: JsonObject) -> Receipt:
        """Sign before the transaction, so that other writers do not wait for it."""
        signed = Signed.by(self._key, RECEIPT_TYPE, strictjson.dump(claims))
        return Receipt(signed.payload, signed.signature)

    async def add_receipt(self, tx: Transaction, claims: JsonObject, receipt: Receipt) -> None:
        await tx.execute(_APPEND, claims["id"], "receipt", receipt.payload, receipt.signature)

    async def add_note(self, tx: Transaction, event: str, facts: JsonObject) -> None:
        """Record something that is not a call's outcome."""
        claims = {"id": new_id(), "broker": self._key.did, "time": rfc3339(now_ms()), "event": event, **facts}
        signed = Signed.by(self._key, NOTE_TYPE, strictjson.dump(claims))
        await tx.execute(_APPEND, claims["id"], "note", signed.payload, signed.signature)

    async def receipt(self, call_id: str) -> Receipt | None:
        row = await self._store.fetch_one(
            "SELECT payload, signature FROM ledger WHERE id = $1 AND kind = 'receipt'", call_id
        )
        return Receipt(*row) if row else None
