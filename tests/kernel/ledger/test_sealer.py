"""The ledger on a real store with no daemon, for what a daemon cannot be made to do on cue."""

import asyncio
from types import SimpleNamespace

import anyio
import apsw
import pytest

from substrate.base.errors import SubstrateError
from substrate.config.model import Settings
from substrate.features.audit import exportfile, remote
from substrate.features.audit.feature import Audit
from substrate.kernel.ledger.inspection import verify_store
from substrate.kernel.ledger.ledger import Ledger
from substrate.kernel.ledger.verifier import Verifier
from substrate.model.envelope import salted_hash
from substrate.model.lineage import Lineage
from substrate.store import migrate, open_store
from substrate_identity import Key
from tests.harness import PATIENCE

pytestmark = pytest.mark.anyio
KEY = Key.from_seed(bytes(32))
LINEAGE = Lineage.of(KEY.did)


@pytest.fixture
async def store(tmp_path):
    store = await open_store(str(tmp_path / "store.db"))
    await migrate(store, ["substrate.ledger", "substrate.calls", "substrate.retention"])
    yield store
    await store.close()


@pytest.fixture
async def ledger(store):
    ledger = Ledger(store, KEY, lambda: SimpleNamespace(settings=Settings()))
    async with ledger.running():
        yield ledger


@pytest.fixture
def tools(store, ledger):
    return Audit(SimpleNamespace(store=store, key=KEY, ledger=ledger))


async def note(store, ledger, count=1, **facts):
    async def write(tx):
        for _ in range(count):
            await ledger.add_note(tx, "tested", facts)

    await store.write(write)


async def until(condition):
    with anyio.fail_after(PATIENCE):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_a_row_that_commits_late_still_gets_a_place(store, ledger, tools):
    async def skip_an_arrival(tx):
        await ledger.add_note(tx, "early", {})
        await tx.execute("UPDATE ledger SET arrival = 10")

    async def arrive_before_it(tx):
        await ledger.add_note(tx, "late", {})
        await tx.execute("UPDATE ledger SET arrival = 5 WHERE arrival = 11")
        await ledger.add_note(tx, "next", {})

    for work in (skip_an_arrival, arrive_before_it):
        await store.write(work)
        await tools.checkpoint()
    assert await store.fetch("SELECT arrival FROM ledger ORDER BY position") == [(10,), (5,), (11,)]
    assert (await verify_store(store, Verifier(LINEAGE))).size == 3


async def test_sealing_resumes_by_itself_after_the_store_was_unavailable(store, ledger, tmp_path, caplog):
    async def complained():
        return "STORE_UNAVAILABLE" in caplog.text

    other_writer = apsw.Connection(str(tmp_path / "store.db"))
    await note(store, ledger)
    other_writer.execute("BEGIN IMMEDIATE")
    await until(complained)
    other_writer.close()
    await until(lambda: store.fetch("SELECT 1 FROM ledger_seals"))
    assert (await verify_store(store, Verifier(LINEAGE))).size == 1


async def test_a_running_broker_does_not_sign_a_ledger_that_shrank(store, ledger, tools):
    await note(store, ledger)
    await tools.checkpoint()
    await store.write(lambda tx: tx.execute_script("DELETE FROM ledger; DELETE FROM ledger_seals"))
    await note(store, ledger, 2)
    with pytest.raises(SubstrateError, match="shrunk from 1 entries to 0"):
        await tools.checkpoint()


async def test_a_stored_late_answer_is_held_to_its_note(store, ledger):
    async def answer_late(tx):
        await tx.execute(
            "INSERT INTO calls (id, agent, tool, state, node, started_ms, salt, late_result) "
            "VALUES ('c', 'a', 't', 'running', 'n', 1, $1, $2)",
            bytes(16),
            b"paid",
        )
        await ledger.add_note(tx, "late_answer", {"call": "c", "result_hash": salted_hash(bytes(16), b"paid")})

    await store.write(answer_late)
    await verify_store(store, Verifier(LINEAGE))
    await store.write(lambda tx: tx.execute("UPDATE calls SET late_result = $1", b"unpaid"))
    with pytest.raises(SubstrateError, match="stored late answer"):
        await verify_store(store, Verifier(LINEAGE))


async def test_a_ledger_of_many_batches_exports_in_bounded_pages_and_proves_its_entries(store, ledger, tools):
    await note(store, ledger, 1300, padding="x" * 1000)
    pages = [await tools.export(cursor=3)]
    while pages[-1].next is not None:
        pages.append(await tools.export(cursor=pages[-1].next, size=pages[0].size))
    assert max(len("".join(page.lines)) for page in pages) < 600_000

    verifier = Verifier(LINEAGE)
    for reading in exportfile.readings((line for page in pages for line in page.lines), "the export"):
        verifier.read(reading)
    assert verifier.finish().root == (await verify_store(store, Verifier(LINEAGE))).root
    assert verifier.position == 1300

    for position, entry_id in await store.fetch("SELECT position, id FROM ledger WHERE position % 73 = 0"):
        answer = (await tools.inclusion(id=entry_id)).model_dump()
        remote.check_inclusion(answer, entry_id, LINEAGE)
        assert answer["position"] == position


@pytest.mark.parametrize("oldest_first", [True, False])
async def test_paging_finds_every_match_across_stretches_with_none(store, ledger, tools, oldest_first):
    await note(store, ledger, 5, agent="rare")
    await tools.checkpoint()
    await store.write(lambda tx: tx.execute("UPDATE ledger SET arrival = arrival + 50000 WHERE arrival > 3"))
    found, cursor = [], None
    for _ in range(20):
        page = await tools.log(agent="rare", notes=True, limit=2, oldest_first=oldest_first, cursor=cursor)
        found += [entry["position"] for entry in page.entries]
        if (cursor := page.next) is None:
            break
    assert (found, cursor) == (sorted(range(5), reverse=not oldest_first), None)
