"""Replaces the broker's own key, while no node runs.

The new key is on disk before the store names it, and one transaction makes the whole change. So a crash leaves either
the old broker, or the new one with its key in `broker.next.pem`, which the next start or rotation puts in place.
"""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home, read_key
from substrate.base.lockfile import exclusive
from substrate.daemon.keys import adopt_next_key, key_at
from substrate.kernel.calls.rows import rename_broker
from substrate.kernel.ledger.sealer import hand_over, stored_lineage
from substrate.model.lineage import Handover
from substrate.store import Store, Transaction, visiting
from substrate.store.cluster.membership import place_of
from substrate.store.migrate import applied_scripts
from substrate.store.transfer import require_written
from substrate.store.vault import reseal
from substrate_identity import Key


async def rotate(home: Home, url: str) -> Handover:
    if not home.broker_key.exists():
        raise SubstrateError(Reason.BAD_FILE, f"{home.broker_key} is missing. Give the broker's --home.")
    with ExitStack() as held:
        try:
            held.enter_context(exclusive(home.lock, "it"))
        except SubstrateError:
            raise SubstrateError(Reason.CONFLICT, "The broker is running. Stop every node first.") from None
        except OSError as error:
            raise SubstrateError(Reason.BAD_FILE, f"Cannot use {home.path} as the home: {error.strerror}.") from None
        async with visiting(url, read_only=True) as store:  # which makes no store where there is none
            await require_written(store)
            await applied_scripts(store, store.url)
        async with visiting(url, read_only=False) as store:
            return await _rotate(home, store)


async def _rotate(home: Home, store: Store) -> Handover:
    ((owner,),) = await store.fetch("SELECT COALESCE(MAX(did), '') FROM broker")
    if not adopt_next_key(home, owner):
        owner = await store.write(partial(_change, store, home))
        adopt_next_key(home, owner)
    return (await stored_lineage(store, owner)).handovers[-1]


async def _change(store: Store, home: Home, tx: Transaction) -> str:
    """Returns the new DID."""
    await tx.lock("broker")
    if store.shared:
        await tx.execute("LOCK TABLE nodes, ledger IN EXCLUSIVE MODE")
    old = read_key(home.broker_key)
    if await tx.fetch_one("SELECT did FROM broker") != (old.did,):
        raise SubstrateError(
            Reason.WRONG_BROKER,
            f"{store.url} does not belong to the key {home.broker_key}. If another node has rotated it, copy keys/ "
            "from there.",
        )
    await _require_stopped(store, home, tx)
    new = _fresh_key(home.next_broker_key)
    await tx.execute("UPDATE broker SET did = $1", new.did)
    await tx.execute("DELETE FROM nodes")
    await hand_over(tx, old, new)
    await reseal(tx, old, new)
    await rename_broker(tx, new.did)
    return new.did


def _fresh_key(path: Path) -> Key:
    """One that an earlier attempt left behind may have leaked along with the old key."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot write the key {path}: {error.strerror}.") from None
    return key_at(path)


async def _require_stopped(store: Store, home: Home, tx: Transaction) -> None:
    """On SQLite, opening the store has proved it. A node of this home is dead, since we hold its lock."""
    live = "SELECT host FROM nodes WHERE expires_ms >= $1 AND place <> $2 ORDER BY host"
    if store.shared and (hosts := await tx.fetch(live, store.now_ms(), place_of(home.lock))):
        raise SubstrateError(
            Reason.CONFLICT,
            f"The broker is running on {', '.join(host for (host,) in hosts)}. Stop every node first. "
            "One that was killed counts until `timeouts.node` has passed.",
        )
