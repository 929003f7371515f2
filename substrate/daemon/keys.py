"""The keys that a broker keeps in its home."""

import logging
from pathlib import Path

from substrate.errors import Reason, SubstrateError
from substrate.home import Home, read_key
from substrate.store import Store, Transaction
from substrate_identity import IdentityError, Key, save_key

log = logging.getLogger("substrate.store")


def key_at(path: Path) -> Key:
    """The key in this file, which is made if it is missing."""
    if not path.exists():
        try:
            save_key(Key.generate(), path)
        except IdentityError as error:
            raise SubstrateError(Reason.BAD_FILE, str(error)) from None
    return read_key(path)


async def broker_key(home: Home, store: Store) -> Key:
    """A store belongs to the key that first opened it. Under any other, its ledger would no longer verify."""

    async def claim(tx: Transaction) -> Key:
        await tx.lock("broker")
        owner = await tx.fetch_one("SELECT did FROM broker")
        if owner is None:
            key = key_at(home.broker_key)
            await tx.execute("INSERT INTO broker VALUES (1, $1)", key.did)
            return key
        if not home.broker_key.exists() or (key := read_key(home.broker_key)).did != owner[0]:
            raise SubstrateError(
                Reason.CANNOT_START,
                f"{store.url} belongs to the broker {owner[0]}, and {home.broker_key} does not hold its key. "
                "Restore that file, or copy keys/ from another node, or start with an empty store.",
            )
        return key

    key = await store.write(claim)
    if (last := home.announcement()) and last.store != store.url:
        log.warning("The store is now %s. This home's was %s, and nothing is brought from there", store.url, last.store)
    return key


async def require_owner(store: Store, did: str) -> None:
    owner = await store.fetch_one("SELECT did FROM broker")
    if owner and owner[0] != did:
        raise SubstrateError(
            Reason.WRONG_BROKER,
            f"{store.url} belongs to the broker {owner[0]}, and the home has another key. Use that broker's keys/.",
        )
