"""The grants' SQL."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from substrate.base.clock import now_ms
from substrate.kernel.retention.schedule import BATCH
from substrate.policy.grants.chain import Chain, Revocations
from substrate.store import Reader, Transaction

# A revocation outlasts its link by so much that no node's clock can still take the link for good.
_KEPT_MS = 24 * 3600 * 1000
OUTCOME_MS = _KEPT_MS // 2
"""How long after a chain's expiry its holder can fetch outcomes. Any revocation of it is still known then."""


@dataclass(frozen=True, slots=True)
class Standing:
    """What every node keeps in memory."""

    deposits: Mapping[str, Sequence[Chain]] = field(default_factory=dict)
    """By holder, the newest first."""
    revocations: Revocations = field(default_factory=dict)


async def load(db: Reader) -> Standing:
    deposits: dict[str, list[Chain]] = {}
    for (stored,) in await db.fetch("SELECT chain FROM grants WHERE accepted_ms IS NOT NULL ORDER BY accepted_ms DESC"):
        chain = _chain(stored)
        deposits.setdefault(chain.last.holder, []).append(chain)
    revocations: dict[str, set[str]] = {}
    for link_id, agent in await db.fetch("SELECT id, agent FROM grant_revocations"):
        revocations.setdefault(link_id, set()).add(agent)
    return Standing(deposits, revocations)


async def remember(tx: Transaction, chain: Chain) -> None:
    await tx.execute_many(
        "INSERT INTO grants VALUES ($1, $2, $3, $4, NULL) ON CONFLICT DO NOTHING",
        [
            (one.last.id, json.dumps(one.claim), f" {' '.join(one.parties)} ", one.expires_ms)
            for one in chain.prefixes()
        ],
    )


async def find(db: Reader, link_id: str) -> Chain | None:
    row = await db.fetch_one("SELECT chain FROM grants WHERE id = $1", link_id)
    return _chain(row[0]) if row else None


async def unexpired(db: Reader, party: str | None, after: str, most: int) -> list[tuple[Chain, bool]]:
    """By id, each with whether it is deposited."""
    like = "% {} %".format(party.replace("_", "!_")) if party else "%"
    sql = """SELECT chain, accepted_ms FROM grants WHERE expires_ms > $1 AND id > $2 AND parties LIKE $3 ESCAPE '!'
             ORDER BY id LIMIT $4"""
    return [(_chain(row[0]), row[1] is not None) for row in await db.fetch(sql, now_ms(), after, like, most)]


async def set_accepted(tx: Transaction, link_id: str, accepted_ms: int | None) -> None:
    await tx.execute("UPDATE grants SET accepted_ms = $1 WHERE id = $2", accepted_ms, link_id)


async def revoke(tx: Transaction, link_id: str, agent: str, expires_ms: int | None) -> None:
    sql = "INSERT INTO grant_revocations VALUES ($1, $2, $3) ON CONFLICT (id, agent) DO UPDATE SET expires_ms = $3"
    await tx.execute(sql, link_id, agent, expires_ms)


async def count_revocations(tx: Transaction, agent: str) -> int:
    sql = "SELECT COUNT(*) FROM grant_revocations WHERE agent = $1 AND (expires_ms IS NULL OR expires_ms > $2)"
    return int((await tx.fetch(sql, agent, now_ms()))[0][0])


async def prune(tx: Transaction) -> int:
    pruned = 0
    for table in ("grants", "grant_revocations"):
        due = f"SELECT id FROM {table} WHERE expires_ms < $1 LIMIT $2"
        pruned += await tx.execute(f"DELETE FROM {table} WHERE id IN ({due})", now_ms() - _KEPT_MS, BATCH)
    return pruned


def _chain(stored: str) -> Chain:
    return Chain.from_claim(json.loads(stored))
