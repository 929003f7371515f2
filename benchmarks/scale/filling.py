"""Fills a stopped broker's ledger, from beneath the public API.

A million calls would take ten minutes. So one real call is copied, each time under a new id, and the ledger's own code
signs a receipt for each copy, appends it and seals it.
"""

from functools import partial

from substrate.base.clock import new_id
from substrate.base.home import Home, read_key
from substrate.kernel.ledger.ledger import Ledger
from substrate.kernel.ledger.sealer import Sealer
from substrate.store import Transaction, visiting

_BATCH = 10_000
_UNIQUE_COLUMNS = ("id", "idempotency_key", "fingerprint")


async def fill(home: Home, original: str, size: int) -> list[str]:
    """Copy the call `original` until the ledger has `size` entries. Gives the copies' ids."""

    async def write(ids: list[str], tx: Transaction) -> None:
        await tx.execute_many(copy, [(original, one) for one in ids])
        for one in ids:
            own = claims | {"id": one}
            await ledger.append(tx, [ledger.sign_receipt(own)[1]])

    key, copies = read_key(home.broker_key), []
    async with visiting(str(home.database), read_only=False) as store:
        ledger, sealer = Ledger(store, key, config=None), Sealer(store, key, on_sealed=lambda: None)
        claims = (await ledger.receipt(original)).claims
        columns = [name for (name,) in await store.fetch("SELECT name FROM pragma_table_info('calls')")]
        values = ["$2" if name in _UNIQUE_COLUMNS else name for name in columns]
        copy = f"INSERT INTO calls ({', '.join(columns)}) SELECT {', '.join(values)} FROM calls WHERE id = $1"
        for done in range((await sealer.checkpoint()).size, size, _BATCH):
            ids = sorted(new_id() for _ in range(min(_BATCH, size - done)))
            await store.write(partial(write, ids))
            await sealer.checkpoint()
            copies += ids
    return copies
