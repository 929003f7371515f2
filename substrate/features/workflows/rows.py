"""The runs' SQL."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from substrate.base import longnumber, strictjson
from substrate.base.strictjson import JsonObject
from substrate.features.documents.store import DocumentStore
from substrate.features.workflows.state import Run, has_ended
from substrate.kernel.retention.schedule import BATCH
from substrate.store import Reader, Row, Transaction

_SAVE = "UPDATE runs SET status = $2, events = $3, reports = $4, ended_ms = $5, state = $6 WHERE id = $1"
_LISTED = """
SELECT id, workflow, agent, status, started_ms, ended_ms FROM runs
WHERE {} id < $1 AND (ended_ms IS NULL OR $2 = 1) ORDER BY id DESC LIMIT $3
"""
# Its outcome is read from here until its call has ended.
_OLDEST = """
SELECT id FROM runs WHERE ended_ms <= $1 AND NOT EXISTS (SELECT 1 FROM queue WHERE call_id = runs.id)
ORDER BY ended_ms LIMIT 1
"""
_DROP_EVENTS = f"""
DELETE FROM run_events WHERE run = $1 AND seq IN (SELECT seq FROM run_events WHERE run = $1 ORDER BY seq LIMIT {BATCH})
"""


@dataclass(slots=True)
class StoredRun:
    """A row of `runs`."""

    id: str
    workflow: str
    version: str
    starter: JsonObject
    """Its `caller`, with the `grants` that it sent and the `chain` that admitted it. An `undoer` takes its place."""
    events: int
    reports: int
    started_ms: int
    ended_ms: int | None
    run: Run

    @property
    def since_ms(self) -> int:
        """When its work was first taken up. For a fork, that was by an earlier run."""
        return int(self.starter.get("since_ms", self.started_ms))

    @property
    def status(self) -> str:
        is_stuck = any(node["state"] == "unknown" for node in self.run["nodes"].values())
        return "unknown" if is_stuck and not has_ended(self.run) else self.run["phase"]


async def insert(tx: Transaction, new: StoredRun, family: str | None) -> None:
    row = new.id, new.workflow, new.version, new.run["agent"], strictjson.dump(new.starter), new.started_ms, b""
    await tx.execute("INSERT INTO runs VALUES ($1, $2, $3, $4, $5, 'running', 0, 0, $6, NULL, $7, $8)", *row, family)


async def lock_family(tx: Transaction, id: str) -> str:
    """Gives the first of the runs that it descends from by forks, or itself."""
    ((family,),) = await tx.fetch("SELECT COALESCE(family, id) FROM runs WHERE id = $1", id)
    await tx.lock(f"forks:{family}")
    return str(family)


async def forks_since(db: Reader, family: str, one: StoredRun) -> AsyncIterator[Run]:
    """Those of the family that began after `one`, newest first."""
    sql = "SELECT id FROM runs WHERE family = $1 AND started_ms >= $2 AND id <> $3 ORDER BY started_ms DESC"
    for (id,) in await db.fetch(sql, family, one.started_ms, one.id):
        if later := await load(db, id):
            yield later.run


async def reopened_since(db: Reader, family: str, one: StoredRun) -> AsyncIterator[Run]:
    """Those of the family that began before `one`, and have not stayed ended since it began."""
    sql = "SELECT id FROM runs WHERE (family = $1 OR id = $1) AND started_ms < $2 AND COALESCE(ended_ms, $2) >= $2"
    for (id,) in await db.fetch(sql, family, one.started_ms):
        if earlier := await load(db, id):
            yield earlier.run


async def load(db: Reader, id: str) -> StoredRun | None:
    sql = "SELECT id, workflow, version, starter, events, reports, started_ms, ended_ms, state FROM runs WHERE id = $1"
    row = await db.fetch_one(sql, id)
    if row is None:
        return None
    return StoredRun(row[0], row[1], row[2], _parse(row[3]), row[4], row[5], row[6], row[7], _parse(row[8]))


async def save(tx: Transaction, one: StoredRun) -> None:
    await tx.execute(_SAVE, one.id, one.status, one.events, one.reports, one.ended_ms, _dump(one.run))


async def save_starter(tx: Transaction, one: StoredRun) -> None:
    await tx.execute("UPDATE runs SET starter = $2 WHERE id = $1", one.id, strictjson.dump(one.starter))


async def open_starters(db: Reader, after: str, most: int) -> list[tuple[str, JsonObject]]:
    sql = "SELECT id, starter FROM runs WHERE ended_ms IS NULL AND id > $1 ORDER BY id LIMIT $2"
    return [(id, _parse(starter)) for id, starter in await db.fetch(sql, after, most)]


async def open_of(db: Reader, agent: str) -> list[str]:
    return [
        id for (id,) in await db.fetch("SELECT id FROM runs WHERE agent = $1 AND ended_ms IS NULL ORDER BY id", agent)
    ]


async def append(tx: Transaction, one: StoredRun, entry: bytes) -> None:
    one.events += 1
    await tx.execute("INSERT INTO run_events VALUES ($1, $2, $3)", one.id, one.events, entry)


async def history(db: Reader, id: str, after: int, last: int) -> list[bytes]:
    sql = "SELECT entry FROM run_events WHERE run = $1 AND seq > $2 AND seq <= $3 ORDER BY seq"
    return [bytes(entry) for (entry,) in await db.fetch(sql, id, after, last)]


async def count_unfinished(db: Reader, agent: str) -> int:
    ((count,),) = await db.fetch("SELECT COUNT(*) FROM runs WHERE agent = $1 AND ended_ms IS NULL", agent)
    return int(count)


async def listed(db: Reader, agent: str | None, before: str, ended: bool, most: int) -> list[Row]:
    """Newest first."""
    if agent is None:
        return await db.fetch(_LISTED.format(""), before, int(ended), most)
    return await db.fetch(_LISTED.format("agent = $4 AND"), before, int(ended), most, agent)


async def prune(tx: Transaction, before_ms: int, documents: DocumentStore[Any]) -> int:
    row = await tx.fetch_one(_OLDEST, before_ms)
    if row is None:
        return 0
    if dropped := await tx.execute(_DROP_EVENTS, *row):
        return dropped
    ((version, state),) = await tx.fetch("DELETE FROM runs WHERE id = $1 RETURNING version, state", *row)
    # A version of the config's may yet be wanted by a call that is held.
    if not (_parse(state)["trusted"] or await tx.fetch_one("SELECT 1 FROM runs WHERE version = $1 LIMIT 1", version)):
        await documents.drop_unless_in_force(tx, version)
    return 1


# The state is read and written at each event. pydantic is the faster at both, but gives up on what is very deep,
# and rounds long numbers.


def _parse(data: bytes) -> Any:
    try:
        return strictjson.load(data) if longnumber.may_be_written_in(data) else from_json(data)
    except ValueError:
        return strictjson.load(data)


def _dump(run: Run) -> bytes:
    try:
        return strictjson.dump(run) if longnumber.is_in(run) else to_json(run)
    except ValueError:
        return strictjson.dump(run)
