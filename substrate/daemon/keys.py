"""The keys that a broker keeps in its home."""

import logging
from dataclasses import replace
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home, read_key
from substrate.store import Reader, Store, Transaction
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
    """A store belongs to the key that opened it first, or was handed it. Under any other, its ledger would break."""

    async def claim(tx: Transaction) -> Key:
        await tx.lock("broker")
        owner = await tx.fetch_one("SELECT did FROM broker")
        if owner is None:
            key = key_at(home.broker_key)
            await tx.execute("INSERT INTO broker VALUES (1, $1)", key.did)
            return key
        adopt_next_key(home, owner[0])
        if not home.broker_key.exists() or (key := read_key(home.broker_key)).did != owner[0]:
            raise SubstrateError(
                Reason.CANNOT_START,
                f"{store.url} belongs to the broker {owner[0]}, and {home.broker_key} does not hold its key. "
                "Copy keys/ from another node (after a rotation, from the one where it was done), or restore that "
                "file, or start with an empty store.",
            )
        return key

    key = await store.write(claim)
    if (last := home.announcement()) and last.store != store.url:
        log.warning("The store is now %s. This home's was %s, and nothing is brought from there", store.url, last.store)
    return key


def adopt_next_key(home: Home, owner: str) -> bool:
    """Finish a rotation that has given the store to the home's next key. Every step may be done again."""
    if not home.next_broker_key.exists() or read_key(home.next_broker_key).did != owner:
        return False
    try:
        if home.broker_key.exists():
            old = read_key(home.broker_key)
            if not (kept := home.retired_broker_key(old.did)).exists():
                save_key(old, kept)
        if last := home.announcement():
            home.announce(replace(last, did=owner))
        home.next_broker_key.replace(home.broker_key)
    except (IdentityError, OSError) as error:
        raise SubstrateError(
            Reason.BAD_FILE,
            f"The store now belongs to the key {home.next_broker_key}, which cannot be put in place ({error}). "
            "Mend that, and run `substrate key rotate-broker` again.",
        ) from None
    return True


async def is_replaced(store: Store, key: Key) -> bool:
    """For a node that was silent for so long that its key may have been rotated meanwhile."""
    if replaced := await store.fetch_one("SELECT 1 FROM broker WHERE did <> $1", key.did) is not None:
        log.error("The broker's key was rotated, and this node takes no more calls. Copy keys/ here and restart it")
    return replaced


async def owner_of(db: Reader) -> str | None:
    """The DID of the broker that a store belongs to."""
    row = await db.fetch_one("SELECT did FROM broker")
    return row[0] if row else None


async def require_owner(store: Store, did: str) -> None:
    owner = await owner_of(store)
    if owner not in (None, did):
        raise SubstrateError(
            Reason.WRONG_BROKER,
            f"{store.url} belongs to the broker {owner}, and the home has another key. Use that broker's keys/. "
            "A backup from before a rotation needs the key that was retired.",
        )
