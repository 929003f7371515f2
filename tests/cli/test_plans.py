"""What an operator's pages ask of the store does not grow with the ledger."""

import re
from types import SimpleNamespace

import apsw
import pytest

from substrate.features.activity import trace
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as calls
from substrate.kernel.ledger import kept as checking
from substrate.kernel.ledger import queries as search

pytestmark = pytest.mark.anyio

_WHOLE_TABLE = re.compile(r"SCAN (calls|ledger)\b(?! USING INDEX calls_unfinished)")


class Explainer:
    """A reader that finds nothing, and keeps SQLite's plan for each statement."""

    def __init__(self, path):
        self.database, self.steps = apsw.Connection(str(path)), []

    async def fetch(self, sql, *args):
        plan = self.database.execute("EXPLAIN QUERY PLAN " + re.sub(r"\$(\d+)", r"?\1", sql), args)
        self.steps += [step for *_, step in plan]
        return []

    async def fetch_one(self, sql, *args):
        await self.fetch(sql, *args)
        return ("0",) if "FROM calls" in sql else (1,)


async def test_no_list_goes_through_all_calls_or_entries(serve):
    broker = serve(store=None)
    broker.stop()
    db = Explainer(broker.home / "substrate.db")
    await lookup.held(db, after="")
    await calls.running(db, None)
    await trace.Traces(SimpleNamespace(store=db, ledger=SimpleNamespace(lineage=None))).trace("0" * 32)
    for statement, *args in ((checking._SEAL, 0), (checking._NOTES, 0, 1, "")):
        await db.fetch(statement, *args)
    for wanted in (search.Filter(), search.Filter(id="x"), search.Filter(agent="x", tool="*x*", state="failed")):
        await search.search(db, wanted, cursor=None, limit=50, oldest_first=False)
        await search.sealed_from(db, wanted, position=0, size=10**6, limit=50)
    db.database.close()
    assert len(db.steps) > 10 and not [step for step in db.steps if _WHOLE_TABLE.match(step)]
