"""The agents' SQL."""

import json
from collections.abc import Iterable

from substrate.base.clock import now_ms
from substrate.kernel.agents.agent import Agent, AgentState, Group, Token
from substrate.kernel.agents.rights import Rights
from substrate.kernel.agents.roster import Roster
from substrate.store import Reader, Transaction


async def load(db: Reader) -> Roster:
    groups = {
        name: Group(name, bool(declared), tuple(json.loads(allow)))
        for name, declared, allow in await db.fetch("SELECT name, declared, allow FROM agent_groups ORDER BY name")
    }
    agents = {}
    for name, did, state, declared, member_of, allow, created_ms, paused in await db.fetch(
        "SELECT name, did, state, declared, member_of, allow, created_ms, paused FROM agents ORDER BY name"
    ):
        own, joined = tuple(json.loads(allow)), tuple(json.loads(member_of))
        shared = [pattern for group in joined if group in groups for pattern in groups[group].allow]
        rights = Rights([*own, *shared])
        agents[name] = Agent(name, did, state, bool(declared), joined, own, created_ms, rights, bool(paused))
    tokens = await db.fetch(
        "SELECT hash, id, agent, label, created_ms, expires_ms, revoked_ms FROM tokens ORDER BY created_ms, id"
    )
    subjects = await db.fetch("SELECT issuer, claim, subject, agent FROM agent_subjects")
    restore = await db.fetch_one("SELECT restored_ms, operator_only FROM last_restore") or (0, False)
    return Roster(
        agents,
        groups,
        key_owners={did: agent for did, agent in await db.fetch("SELECT did, agent FROM agent_keys")},  # noqa: C416
        tokens={row[1]: Token(row[1], row[2], row[3], row[4], row[5], row[6] is not None) for row in tokens},
        token_ids={row[0]: row[1] for row in tokens},
        subjects={row[:3]: row[3] for row in subjects},
        restored_ms=restore[0],
        operator_only=bool(restore[1]),
    )


async def restored_ms(db: Reader) -> int:
    return int((await db.fetch("SELECT COALESCE(MAX(restored_ms), 0) FROM last_restore"))[0][0])


async def close_after_restore(tx: Transaction, at_ms: int) -> None:
    await tx.execute("DELETE FROM last_restore")
    await tx.execute("INSERT INTO last_restore VALUES (1, $1, TRUE)", at_ms)


async def reopen(tx: Transaction) -> None:
    await tx.execute("UPDATE last_restore SET operator_only = FALSE")


async def add_agent(tx: Transaction, name: str, did: str) -> None:
    await tx.execute("INSERT INTO agents VALUES ($1, $2, 'active', FALSE, '[]', '[]', $3, FALSE)", name, did, now_ms())
    await set_key(tx, name, did)


async def add_subject(tx: Transaction, identity: tuple[str, str, str], name: str) -> None:
    await tx.execute("INSERT INTO agent_subjects VALUES ($1, $2, $3, $4)", *identity, name)


async def set_key(tx: Transaction, name: str, did: str) -> None:
    await tx.execute("INSERT INTO agent_keys VALUES ($1, $2, $3)", did, name, now_ms())
    await tx.execute("UPDATE agents SET did = $1 WHERE name = $2", did, name)


async def set_rights(
    tx: Transaction, name: str, allow: Iterable[str], groups: Iterable[str], *, declared: bool = False
) -> None:
    await tx.execute(
        "UPDATE agents SET allow = $1, member_of = $2, declared = $3 WHERE name = $4",
        _array(allow),
        _array(groups),
        declared,
        name,
    )


async def set_state(tx: Transaction, name: str, state: AgentState) -> None:
    await tx.execute("UPDATE agents SET state = $1 WHERE name = $2", state, name)


async def set_paused(tx: Transaction, name: str, paused: bool) -> None:
    await tx.execute("UPDATE agents SET paused = $1 WHERE name = $2", paused, name)


async def set_group(tx: Transaction, name: str, allow: Iterable[str], *, declared: bool = False) -> None:
    await tx.execute(
        "INSERT INTO agent_groups VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET declared = $2, allow = $3",
        name,
        declared,
        _array(allow),
    )


async def drop_declared_groups(tx: Transaction) -> None:
    await tx.execute("DELETE FROM agent_groups WHERE declared")


async def add_token(tx: Transaction, token: Token, token_hash: str) -> None:
    await tx.execute(
        "INSERT INTO tokens VALUES ($1, $2, $3, $4, $5, $6, NULL)",
        token.id,
        token_hash,
        token.agent,
        token.label,
        token.created_ms,
        token.expires_ms,
    )


async def revoke_token(tx: Transaction, token_id: str) -> None:
    await tx.execute("UPDATE tokens SET revoked_ms = $1 WHERE id = $2 AND revoked_ms IS NULL", now_ms(), token_id)


async def revoke_tokens_of(tx: Transaction, agent: str) -> None:
    await tx.execute("UPDATE tokens SET revoked_ms = $1 WHERE agent = $2 AND revoked_ms IS NULL", now_ms(), agent)


def _array(items: Iterable[str]) -> str:
    return json.dumps(list(dict.fromkeys(items)))
