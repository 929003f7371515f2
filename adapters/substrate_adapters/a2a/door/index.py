"""The door's SQL. Nothing here checks a right: the gateway does, for each call that is shown."""

from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.feature import Host
from substrate.model.call import Call, Event
from substrate.store import Reader, Store, Transaction
from substrate_adapters.a2a.push.webhooks import Webhooks

_BATCH = 200
_CALLS = f"{call_lookup.CALLS} AS known"
_JOINED = f"a2a_tasks t JOIN {_CALLS} ON known.id = t.call_id LEFT JOIN a2a_turns r ON r.call_id = t.call_id"
# A later turn that the gate or the agent has turned down leaves the task as it was.
_COUNTS = """(t.turn <= 1 OR (known.state <> 'refused' AND COALESCE(
    r.state, CASE WHEN known.state IN ('held', 'running') THEN known.state ELSE 'none' END) <> 'none'))"""
# A turn's call has ended when the task waits, and has failed alike however the task did.
_SHOWN = """CASE WHEN known.state IN ('succeeded', 'failed') AND r.state NOT IN ('running', 'succeeded')
                 THEN r.state ELSE known.state END"""


@dataclass(frozen=True, slots=True)
class TaskFacts:
    """What a task shows that a `Call` does not say."""

    id: str
    context_id: str
    changed_ms: int
    latest: Event | None = None
    """The last word on how an unfinished call is getting on."""


@dataclass(frozen=True, slots=True)
class Turn:
    """One of the calls that make up a wrapped agent's task."""

    call_id: str
    number: int
    counts: bool
    """Whether it has changed the task, or may yet."""


@dataclass(frozen=True, slots=True)
class Search:
    agent: str
    provider: str
    context_id: str = ""
    states: Collection[str] | None = None
    since_ms: int = 0


async def add(host: Host, call: Call, provider: str, context_id: str, turn_of: str | None = None) -> bool:
    """`turn_of` is the task of a call that is a turn. False if the call was known: it then stays as it was."""
    turn = "0" if turn_of is None else "(SELECT COALESCE(MAX(turn), 0) + 1 FROM a2a_tasks WHERE task_id = $5)"
    sql = f"""INSERT INTO a2a_tasks (call_id, agent, provider, context_id, task_id, turn)
              VALUES ($1, $2, $3, $4, $5, {turn}) ON CONFLICT DO NOTHING"""
    task_id = turn_of or call.id

    async def write(tx: Transaction) -> bool:
        if task_id != call.id:
            await tx.lock(topic_of(task_id))
            tx.signal(topic_of(task_id))
            await Webhooks(host).wake(tx, task_id)
        return bool(await tx.execute(sql, call.id, call.agent, provider, context_id, task_id))

    return await host.store.write(write)


def topic_of(task_id: str) -> str:
    """Signalled when the task has another turn."""
    return f"a2a-task:{task_id}"


async def turns(db: Reader, task_id: str) -> list[Turn]:
    """In order. There are none unless it is a wrapped agent's task."""
    sql = f"SELECT t.call_id, t.turn, {_COUNTS} FROM {_JOINED} WHERE t.task_id = $1 AND t.turn > 0 ORDER BY t.turn"
    return [Turn(call_id, number, bool(counts)) for call_id, number, counts in await db.fetch(sql, task_id)]


async def facts(db: Reader, call_id: str) -> TaskFacts | None:
    """A call that came by another door is a context of its own."""
    if (standing := await call_lookup.standing(db, call_id)) is None:
        return None
    row = await db.fetch_one("SELECT task_id, context_id FROM a2a_tasks WHERE call_id = $1", call_id)
    task_id, context_id = row or (call_id, call_id)
    return TaskFacts(task_id, context_id, *standing)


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
    """Forget the tasks and the turns whose calls have been pruned."""

    async def delete(table: str, ids: list[Any], tx: Transaction) -> None:
        await tx.execute_many(f"DELETE FROM {table} WHERE call_id = $1", ids)

    gone = f"call_id > $1 AND NOT EXISTS (SELECT 1 FROM {_CALLS} WHERE id = call_id) ORDER BY call_id LIMIT {_BATCH}"
    for table in ("a2a_tasks", "a2a_turns"):
        after = ""
        while orphans := await store.fetch(f"SELECT call_id FROM {table} WHERE {gone}", after):
            await store.write(partial(delete, table, orphans))
            after = orphans[-1][0]
            yield len(orphans)


def _matching(search: Search) -> tuple[str, list[Any]]:
    args: list[Any] = []

    def bound(value: Any) -> str:
        args.append(value)
        return f"${len(args)}"

    own = [f"t.agent = {bound(search.agent)}", f"t.provider = {bound(search.provider)}", _COUNTS]
    if search.context_id:
        own.append(f"t.context_id = {bound(search.context_id)}")
    tasks = f"""SELECT t.task_id AS id, changed_ms, {_SHOWN} AS state,
                       ROW_NUMBER() OVER (PARTITION BY t.task_id ORDER BY t.turn DESC) AS place
                FROM {_JOINED} WHERE {" AND ".join(own)}"""
    tests = ["place = 1", "state <> 'none'", f"changed_ms >= {bound(search.since_ms)}"]
    if search.states is not None:
        tests.append(f"state IN ({', '.join(map(bound, search.states)) or 'NULL'})")
    return f"FROM ({tasks}) AS latest WHERE {' AND '.join(tests)}", args
