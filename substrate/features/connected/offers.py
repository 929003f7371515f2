"""The offers in the store. Whoever writes them holds their replica's lock."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from substrate.base import strictjson
from substrate.model.provider import Tool
from substrate.store import Reader, Transaction
from substrate.store.cluster.membership import IS_GONE

_PUT = """
INSERT INTO offers VALUES ($1, $2, $3, (SELECT coalesce(max(number), 0) + 1 FROM offers WHERE agent = $2), $4, $5, $6)
"""
_DROP_UNLESS_LAST = """
DELETE FROM offers WHERE instance = $1
AND EXISTS (SELECT 1 FROM offers AS other WHERE other.agent = offers.agent AND other.instance != $1)
"""


@dataclass(frozen=True, slots=True)
class Offer:
    instance: str
    node: str
    concurrency: int
    tools: Mapping[str, Tool]


Standing: TypeAlias = Mapping[str, list[Offer]]
"""By agent, the oldest first. One that is offline has none."""


class Offers:
    """Reads them. Each set of definitions is parsed once, so its tools keep their hashes and compiled schemas."""

    def __init__(self) -> None:
        self._parsed: dict[str, Mapping[str, Tool]] = {}

    async def load(self, db: Reader) -> Standing:
        standing: dict[str, list[Offer]] = {}
        known, parsed = self._parsed, {}
        sql = "SELECT agent, instance, node, concurrency, hash FROM offers ORDER BY number"
        for agent, instance, node, concurrency, hash in await db.fetch(sql):
            offers = standing.setdefault(agent, [])
            if node is not None:
                if hash not in parsed:
                    parsed[hash] = known.get(hash) or await _tools(db, instance)
                offers.append(Offer(instance, node, concurrency, parsed[hash]))
        self._parsed = parsed
        return standing


async def put_offer(tx: Transaction, instance: str, agent: str, node: str, concurrency: int, tools: bytes) -> None:
    await tx.execute("DELETE FROM offers WHERE instance = $1 OR (agent = $2 AND node IS NULL)", instance, agent)
    await tx.execute(_PUT, instance, agent, node, concurrency, hashlib.sha256(tools).hexdigest(), tools)


async def end_offers(tx: Transaction, instances: Collection[str]) -> None:
    for instance in instances:
        if not await tx.execute(_DROP_UNLESS_LAST, instance):
            await tx.execute("UPDATE offers SET node = NULL, tools = $2 WHERE instance = $1", instance, b"[]")


async def orphans(db: Reader) -> list[str]:
    return [row[0] for row in await db.fetch(f"SELECT instance FROM offers WHERE node IS NOT NULL AND node {IS_GONE}")]


async def _tools(db: Reader, instance: str) -> Mapping[str, Tool]:
    (stored,) = await db.fetch_one("SELECT tools FROM offers WHERE instance = $1", instance) or ()
    return {definition["name"]: Tool(definition) for definition in strictjson.load(stored)}
