"""The door's SQL. Nothing here checks a right: the gateway does, for each call that is shown."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from substrate.adapter import Call, Event, Reader, Store, Transaction, call_lookup

_BATCH = 200
_CALLS = f"{call_lookup.CALLS} AS known"


@dataclass(frozen=True, slots=True)
class Facts:
    """What a task shows that a `Call` does not say."""

    id: str
    context_id: str
    changed_ms: int
    latest: Event | None = None
    """The last word on how an unfinished call is getting on."""


@dataclass(frozen=True, slots=True)
class Search:
    agent: str
    provider: str
    context_id: str = ""
    states: Collection[str] | None = None
    since_ms: int = 0


async def add(store: Store, call: Call, provider: str, context_id: str) -> None:
    """A call stays in the context that it was first given."""
    sql = "INSERT INTO a2a_tasks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
    await store.write(lambda tx: tx.execute(sql, call.id, call.agent, provider, context_id))


async def facts(db: Reader, call_id: str) -> Facts | None:
    """A call that came by another door is a context of its own."""
    if (standing := await call_lookup.standing(db, call_id)) is None:
        return None
    row = await db.fetch_one("SELECT context_id FROM a2a_tasks WHERE call_id = $1", call_id)
    return Facts(call_id, row[0] if row else call_id, *standing)


async def count(db: Reader, search: Search) -> int:
    matching, args = _matching(search)
    return int((await db.fetch(f"SELECT COUNT(*) {matching}", *args))[0][0])


async def page(db: Reader, search: Search, before: tuple[int, str] | None, size: int) -> list[tuple[int, str]]:
    """The time and id of each, latest first."""
    matching, args = _matching(search)
    if before:
        matching += f" AND (changed_ms, id) < (${len(args) + 1}, ${len(args) + 2})"
        args += before
    rows = await db.fetch(f"SELECT changed_ms, id {matching} ORDER BY 1 DESC, 2 DESC LIMIT {size:d}", *args)
    return [(changed_ms, call_id) for changed_ms, call_id in rows]


async def prune(store: Store) -> AsyncIterator[int]:
    """Forget the tasks whose calls have been pruned."""
    sql = f"""SELECT call_id FROM a2a_tasks
              WHERE call_id > $1 AND NOT EXISTS (SELECT 1 FROM {_CALLS} WHERE id = call_id)
              ORDER BY call_id LIMIT {_BATCH}"""
    after = ""
    while orphans := await store.fetch(sql, after):
        await store.write(partial(_delete, orphans))
        after = orphans[-1][0]
        yield len(orphans)


async def _delete(ids: list[Any], tx: Transaction) -> None:
    await tx.execute_many("DELETE FROM a2a_tasks WHERE call_id = $1", ids)


def _matching(search: Search) -> tuple[str, list[Any]]:
    args: list[Any] = []

    def bound(value: Any) -> str:
        args.append(value)
        return f"${len(args)}"

    tests = [
        f"a2a_tasks.agent = {bound(search.agent)}",
        f"provider = {bound(search.provider)}",
        f"changed_ms >= {bound(search.since_ms)}",
    ]
    if search.context_id:
        tests.append(f"context_id = {bound(search.context_id)}")
    if search.states is not None:
        tests.append(f"state IN ({', '.join(map(bound, search.states)) or 'NULL'})")
    return f"FROM a2a_tasks JOIN {_CALLS} ON id = call_id WHERE {' AND '.join(tests)}", args
