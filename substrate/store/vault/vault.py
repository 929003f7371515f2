"""Each change is one conditional statement, so any number of nodes can share the table."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from substrate.base.clock import new_id, now_ms
from substrate.store import Store, Transaction
from substrate_identity import Key

_NONCE_BYTES = 12
_ROW = "kind = $1 AND provider = $2 AND agent = $3"
_PUT = """
INSERT INTO secrets VALUES ($1, $2, $3, $4, $5, 0)
ON CONFLICT (kind, provider, agent) DO UPDATE SET sealed = $4, revision = $5, claimed_to_ms = 0
"""
_ADD = "INSERT INTO secrets VALUES ($1, $2, $3, $4, $5, 0) ON CONFLICT (kind, provider, agent) DO NOTHING"
_REPLACE = f"UPDATE secrets SET sealed = $4, revision = $5, claimed_to_ms = 0 WHERE {_ROW} AND revision = $6"
_CLAIM = f"UPDATE secrets SET claimed_to_ms = $4 WHERE {_ROW} AND revision = $5 AND claimed_to_ms <= $6"


@dataclass(frozen=True, slots=True)
class Label:
    """What a secret is and whose. It opens under no other label, wherever its row is moved."""

    kind: str
    """Begins with the adapter's name, as in `mcp.login`."""
    provider: str
    agent: str
    """Empty if all agents share it."""
    bound_to: str = field(repr=False)
    """Whom it may be shown to, such as a URL. This is not stored: once it changes, the secret is as good as absent."""

    @property
    def row(self) -> tuple[str, str, str]:
        return self.kind, self.provider, self.agent

    @property
    def binding(self) -> bytes:
        """It is sealed with the value, so that `reseal` need not know what each secret is bound to."""
        return sha256(json.dumps(self.bound_to).encode()).digest()


@dataclass(frozen=True, slots=True)
class Kept:
    value: bytes = field(repr=False)
    revision: str


class Vault:
    """Secrets by `Label`, encrypted under a key that comes from the broker's own."""

    def __init__(self, store: Store, broker_key: Key) -> None:
        self._store = store
        self._cipher = _Cipher(broker_key)

    async def get(self, label: Label) -> Kept | None:
        row = await self._store.fetch_one(f"SELECT sealed, revision FROM secrets WHERE {_ROW}", *label.row)
        if row is None:
            return None
        sealed, revision = row
        opened = self._cipher.open(label.row, sealed) or b""
        return Kept(opened.removeprefix(label.binding), revision) if opened.startswith(label.binding) else None

    async def agents(self, kind: str, provider: str) -> list[str]:
        """Those with a secret of their own."""
        query = "SELECT agent FROM secrets WHERE kind = $1 AND provider = $2 AND agent <> '' ORDER BY agent"
        return [agent for (agent,) in await self._store.fetch(query, kind, provider)]

    async def put(self, label: Label, value: bytes) -> None:
        await self._store.write(lambda tx: self.put_within(tx, label, value))

    async def put_within(self, tx: Transaction, label: Label, value: bytes) -> None:
        await tx.execute(_PUT, *label.row, self._seal(label, value), new_id())

    async def add(self, label: Label, value: bytes) -> bool:
        """False, and nothing is written, if the row is taken, even by a secret that no longer opens."""
        return await self._changes(_ADD, *label.row, self._seal(label, value), new_id())

    async def replace(self, label: Label, old: Kept, value: bytes) -> bool:
        """False, and nothing is written, if `old` was replaced or deleted meanwhile. It ends any claim."""
        return await self._changes(_REPLACE, *label.row, self._seal(label, value), new_id(), old.revision)

    async def claim(self, label: Label, old: Kept, seconds: float) -> bool:
        """Win the sole right to work out what replaces `old`. It lapses after this long, in case the winner dies."""
        now = now_ms()
        return await self._changes(_CLAIM, *label.row, now + round(seconds * 1000), old.revision, now)

    async def delete(self, label: Label, old: Kept | None = None) -> bool:
        """Given `old`, it deletes that revision alone, so of several who try only one gets True."""
        if old is None:
            return await self._changes(f"DELETE FROM secrets WHERE {_ROW}", *label.row)
        return await self._changes(f"DELETE FROM secrets WHERE {_ROW} AND revision = $4", *label.row, old.revision)

    async def delete_within(self, tx: Transaction, label: Label) -> None:
        await tx.execute(f"DELETE FROM secrets WHERE {_ROW}", *label.row)

    async def forget(self, agent: str) -> None:
        """Delete all of an agent's secrets, so that none passes to a successor of the same name."""
        await self._changes("DELETE FROM secrets WHERE agent = $1", agent)

    async def _changes(self, sql: str, *args: object) -> bool:
        return await self._store.write(lambda tx: tx.execute(sql, *args)) > 0

    def _seal(self, label: Label, value: bytes) -> bytes:
        return self._cipher.seal(label.row, label.binding + value)


async def reseal(tx: Transaction, old: Key, new: Key) -> None:
    """Encrypt every secret under the broker's next key. One that does not open is as good as absent, and stays so."""
    before, after = _Cipher(old), _Cipher(new)
    for *row, sealed in await tx.fetch("SELECT kind, provider, agent, sealed FROM secrets"):
        if opened := before.open(row, sealed):
            await tx.execute(f"UPDATE secrets SET sealed = $4 WHERE {_ROW}", *row, after.seal(row, opened))


class _Cipher:
    def __init__(self, broker_key: Key) -> None:
        derivation = HKDF(SHA256(), length=32, salt=None, info=b"substrate vault 1")
        self._aead = AESGCM(derivation.derive(broker_key.ed25519.private_bytes_raw()))

    def seal(self, row: Sequence[str], plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aead.encrypt(nonce, plain, json.dumps(row).encode())

    def open(self, row: Sequence[str], sealed: bytes) -> bytes | None:
        try:
            return self._aead.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], json.dumps(row).encode())
        except (InvalidTag, ValueError):
            return None
