"""Which agents are peers, and which of those are paired brokers."""

from dataclasses import astuple, dataclass

from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate.store import Store, Transaction
from substrate_adapters.didcomm.addresses import BROKER, Addresses
from substrate_adapters.didcomm.dids import short_form

PEERS_CHANGED = "didcomm-peers"
"""Signalled on this node for each new roster."""


@dataclass(frozen=True, slots=True)
class Pair:
    peer: str
    broker: str
    """The newest key that it is known to sign receipts with."""
    known_as: str
    """Our DID names the door's URL, so it may since have changed, or differ between nodes."""


class Peers:
    """It is told of each new roster, and keeps what a message must not have to compute. It owns `didcomm_pairs`."""

    def __init__(self, store: Store, addresses: Addresses) -> None:
        self.with_services: dict[str, Agent] = {}
        """The active agents whose kind of DID can name an endpoint."""
        self.long_forms: dict[str, str] = {}
        """Each did:peer:4 that is enrolled, by its short form."""
        self._store = store
        self._addresses = addresses

    def adopt(self, roster: Roster) -> None:
        active = (agent for agent in roster.agents.values() if agent.state == "active")
        self.with_services = {agent.name: agent for agent in active if not agent.did.startswith("did:key:")}
        self.long_forms = {short_form(did): did for did in roster.key_owners if did.startswith("did:peer:4")}
        self._store.signals.hear(PEERS_CHANGED)

    def as_enrolled(self, did: str | None) -> str:
        """A did:peer:4 is enrolled in its long form, and may go by its short one afterwards."""
        return self.long_forms.get(did, did) if did else ""

    async def is_broker(self, peer: str) -> bool:
        return await self.pair(peer) is not None

    async def pair(self, peer: str) -> Pair | None:
        row = await self._store.fetch_one("SELECT peer, broker, known_as FROM didcomm_pairs WHERE peer = $1", peer)
        return Pair(*row) if row else None

    async def known_as(self, peer: str) -> str:
        """The DID from which the broker itself writes to a peer."""
        pair = await self.pair(peer)
        return pair.known_as if pair else await self._addresses.of(BROKER)

    async def add_pair(self, tx: Transaction, pair: Pair) -> None:
        """A key that is known stays. Only a hand-over replaces it."""
        sql = "INSERT INTO didcomm_pairs VALUES ($1, $2, $3) ON CONFLICT (peer) DO UPDATE SET known_as = $3"
        await tx.execute(sql, *astuple(pair))

    async def hand_over(self, tx: Transaction, pair: Pair, successor: str) -> None:
        sql = "UPDATE didcomm_pairs SET broker = $3 WHERE peer = $1 AND broker = $2"
        await tx.execute(sql, pair.peer, pair.broker, successor)

    async def remove_pair(self, tx: Transaction, peer: str) -> bool:
        await tx.execute("DELETE FROM didcomm_listings WHERE peer = $1", peer)
        return bool(await tx.execute("DELETE FROM didcomm_pairs WHERE peer = $1", peer))
