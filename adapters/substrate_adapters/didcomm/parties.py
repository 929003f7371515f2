"""Our DIDs, which agents are peers, and which of those are paired brokers.

All our keys derive from one seed in the vault, so they outlast a rotation of the broker's key.
"""

import os
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Annotated, Any

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import Host
from substrate.store import Store, Transaction
from substrate.store.vault import Label
from substrate_adapters.didcomm.dids import DidError, Service, derive_key, short_form
from substrate_adapters.didcomm.resolver import peer2, resolve_offline
from substrate_adapters.didcomm.settings import PATH, settings_of

BROKER = ""
"""In place of an agent's name: the broker's own address."""

WithWebsocket = Annotated[bool, Field(description="Use the DID that also names the WebSocket, for live pickup.")]

_SEED = Label("didcomm.seed", "", "", "")
_SIGNING = "Ed25519"
_OURS = "did:peer:2."

PEERS_CHANGED = "didcomm-peers"
"""Signalled on this node for each new roster."""


@dataclass(frozen=True, slots=True)
class Address:
    agent: str
    did: str


class Addresses:
    """Any did:peer:2 made of an agent's keys is its address, whatever endpoint it names, so the door may move."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._seed = b""
        self._by_thumbprint: dict[str, str] = {}
        self._indexed: set[str] = set()
        self._key = lru_cache(maxsize=4096)(self._derive)
        self._keys_of = lru_cache(maxsize=1024)(self._match)

    async def of(self, agent: str, *, websocket: bool = False) -> str:
        """The DID to hand out now. It names no endpoint where the door is not served.

        A did:peer:2 spells out its services, so the one that names the WebSocket too is another, with the same keys.
        """
        await self._load()
        url, curves = self._host.door_url(PATH), settings_of(self._host.config()).curves
        urls = [url, f"ws{url[len('http') :]}"][: 1 + websocket] if url else []
        services = [Service(one, (), ("didcomm/v2",)) for one in urls]
        return peer2([self._key(agent, _SIGNING)], [self._key(agent, curve) for curve in curves], services)

    async def find(self, did: str) -> Address | None:
        found = await self._lookup(did)
        return Address(found[0], did) if found else None

    async def private_key(self, method_id: str) -> Any:
        found = await self._lookup(method_id.partition("#")[0])
        return found[1].get(method_id) if found else None

    async def _lookup(self, did: str) -> tuple[str, dict[str, Any]] | None:
        if not did.startswith(_OURS):
            return None
        await self._load()
        self._index()
        return self._keys_of(did)

    def _match(self, did: str) -> tuple[str, dict[str, Any]] | None:
        try:
            document = resolve_offline(did)
        except DidError:
            return None
        signers = [self._by_thumbprint.get(method.key.thumbprint()) for method in document.authentication]
        if len(signers) != 1 or (agent := signers[0]) is None:
            return None
        methods = (*document.authentication, *document.key_agreement)
        if any(method.curve == "secp256k1" for method in methods):
            return None
        keys = {method.id: self._key(agent, method.curve) for method in methods}
        # With a stranger's key among ours, what we sent from this DID would vouch for that stranger.
        return (agent, keys) if all(keys[one.id].thumbprint() == one.key.thumbprint() for one in methods) else None

    def _index(self) -> None:
        agents = self._host.agents.roster.agents
        if len(self._indexed) <= len(agents):  # the roster only grows
            for agent in {BROKER, *agents} - self._indexed:
                self._by_thumbprint[self._derive(agent, _SIGNING).thumbprint()] = agent
                self._indexed.add(agent)
            self._keys_of.cache_clear()

    def _derive(self, agent: str, curve: Any) -> Any:
        info = f"substrate didcomm 1 {curve} {agent}".encode()
        return derive_key(HKDF(SHA256(), length=32, salt=None, info=info).derive(self._seed), curve)

    async def _load(self) -> None:
        if self._seed:
            return
        vault = self._host.vault
        if (kept := await vault.get(_SEED)) is None:
            await vault.add(_SEED, os.urandom(32))
            kept = await vault.get(_SEED)
        if kept is None:
            raise SubstrateError(Reason.INTERNAL, "The seed of the DIDComm keys does not open. Restore a backup.")
        self._seed = kept.value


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
