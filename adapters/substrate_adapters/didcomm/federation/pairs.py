"""The peers that are brokers."""

from dataclasses import astuple, dataclass

from substrate.adapter import Host
from substrate.store import Transaction
from substrate_adapters.didcomm.addresses import BROKER, Addresses


@dataclass(frozen=True, slots=True)
class Pair:
    peer: str
    broker: str
    """The newest key that it is known to sign receipts with."""
    known_as: str
    """Our DID names the door's URL, so it may since have changed, or differ between nodes."""


class Pairs:
    def __init__(self, host: Host, addresses: Addresses) -> None:
        self._store = host.store
        self._addresses = addresses

    async def get(self, peer: str) -> Pair | None:
        row = await self._store.fetch_one("SELECT peer, broker, known_as FROM didcomm_pairs WHERE peer = $1", peer)
        return Pair(*row) if row else None

    async def known_as(self, peer: str) -> str:
        """The DID from which the broker itself writes to a peer."""
        pair = await self.get(peer)
        return pair.known_as if pair else await self._addresses.of(BROKER)

    async def add(self, tx: Transaction, pair: Pair) -> None:
        """A key that is known stays. Only a hand-over replaces it."""
        sql = "INSERT INTO didcomm_pairs VALUES ($1, $2, $3) ON CONFLICT (peer) DO UPDATE SET known_as = $3"
        await tx.execute(sql, *astuple(pair))

    async def hand_over(self, tx: Transaction, pair: Pair, successor: str) -> None:
        sql = "UPDATE didcomm_pairs SET broker = $3 WHERE peer = $1 AND broker = $2"
        await tx.execute(sql, pair.peer, pair.broker, successor)

    async def remove(self, tx: Transaction, peer: str) -> bool:
        await tx.execute("DELETE FROM didcomm_listings WHERE peer = $1", peer)
        return bool(await tx.execute("DELETE FROM didcomm_pairs WHERE peer = $1", peer))
