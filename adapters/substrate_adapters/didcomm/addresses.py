"""Our DIDs. All their keys derive from one seed in the vault, so they outlast a rotation of the broker's key."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from substrate.adapter import Host, Reason, SubstrateError
from substrate.store.vault import Label
from substrate_adapters.didcomm.dids import DidError, Service, derive_key
from substrate_adapters.didcomm.resolver import peer2, resolve_offline
from substrate_adapters.didcomm.settings import PATH, settings_of

BROKER = ""
"""In place of an agent's name: the broker's own address."""

WithWebsocket = Annotated[bool, Field(description="Use the DID that also names the WebSocket, for live pickup.")]

_SEED = Label("didcomm.seed", "", "", "")
_SIGNING = "Ed25519"
_OURS = "did:peer:2."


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
