"""The table of config loads, and the operator's tools for it."""

import json
import os
import socket
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.features.history.redaction import redacted
from substrate.kernel.feature import Feature
from substrate.kernel.providers.builtin import CURSOR, Kind, builtin
from substrate.store import Row, Transaction
from substrate.store.vault import Label

_DIGEST_KEY = Label("history.digest", "", "", "")
_COLUMNS = "version, loaded_ms, how, agent, call_id, host, path, config_hash"
_LATEST = f"SELECT {_COLUMNS}, content FROM config_loads WHERE version <= $1 ORDER BY version DESC LIMIT $2"
_NEWEST = 2**53

_Number = Annotated[int, Field(ge=1, lt=_NEWEST)]


@dataclass(frozen=True, slots=True)
class Loader:
    how: Literal["start", "signal", "reload"]
    agent: str | None = None
    call: str | None = None


class Version(BaseModel):
    version: int
    time: str
    how: str
    agent: str | None
    call: str | None
    host: str
    path: str
    config_hash: str


class Load(Version):
    changed: list[str]
    """The sections that differ from the version before."""


class Loads(BaseModel):
    loads: list[Load]
    next: int | None


class Kept(Version):
    config: JsonObject


_Version = Annotated[_Number | None, Field(description="As config_history numbers them.")]
_Limit = Annotated[int, Field(ge=1, le=200, description="The most to list.")]


class History(Feature):
    """Keeps each config that is put in force, with who loaded it."""

    tables = "substrate.history"

    async def without_secrets(self, config: Config) -> bytes:
        if (key := await self.host.vault.get(_DIGEST_KEY)) is None:
            await self.host.vault.put(_DIGEST_KEY, os.urandom(32))
            key = await self.host.vault.get(_DIGEST_KEY)  # another node may have made one too
        assert key
        return json.dumps(redacted(config, key.value)).encode()

    async def add(self, tx: Transaction, config: Config, content: bytes, by: Loader) -> int:
        await tx.lock("config_loads")
        ((version,),) = await tx.fetch("SELECT COALESCE(MAX(version), 0) + 1 FROM config_loads")
        path = os.fsencode(config.source.path).decode(errors="replace")
        facts = self.host.store.now_ms(), by.how, by.agent, by.call, socket.gethostname(), path, config.hash
        sql = "INSERT INTO config_loads VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)"
        await tx.execute(sql, version, *facts, content)
        return int(version)

    @builtin("admin.config_history", Kind.QUERY)
    async def history(self, limit: _Limit = 50, cursor: Annotated[_Number | None, CURSOR] = None) -> Loads:
        """List the configs that were loaded, newest first."""
        rows = await self.host.store.fetch(_LATEST, cursor or _NEWEST, limit + 1)
        contents: list[JsonObject] = [*(json.loads(row[-1]) for row in rows), {}]
        return Loads(
            loads=[
                Load(**_described(row), changed=_differing(contents[at + 1], contents[at]))
                for at, row in enumerate(rows[:limit])
            ],
            next=rows[limit][0] if len(rows) > limit else None,
        )

    @builtin("admin.config_get", Kind.QUERY)
    async def get(self, version: _Version = None) -> Kept:
        """Get a config that was loaded, by default the last, without its secrets."""
        row = await self.host.store.fetch_one(_LATEST, version or _NEWEST, 1)
        if row is None or version not in (None, row[0]):
            raise SubstrateError(
                Reason.NOT_FOUND, f"There is no config version {version}. `substrate config history` lists them."
            )
        return Kept(**_described(row), config=json.loads(row[-1]))


def _described(row: Row) -> JsonObject:
    return dict(zip(Version.model_fields, (row[0], rfc3339(row[1]), *row[2:-1]), strict=True))


def _differing(before: JsonObject, after: JsonObject) -> list[str]:
    return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
