"""The same workflow on DBOS. It is run in a venv of its own, and answers each line `STEPS` with a run's result."""

import sqlite3
import sys
from contextlib import closing

from dbos import DBOS
from sqlalchemy import Engine, event

path, journal = sys.argv[1:]


@event.listens_for(Engine, "connect")
def sync_each_commit(connection, _):
    connection.execute("PRAGMA synchronous = FULL")


@DBOS.step()
def add_one(n):
    return n + 1


@DBOS.workflow()
def count_to(steps):
    n = 0
    for _ in range(steps):
        n = add_one(n)
    return n


with closing(sqlite3.connect(path)) as database:
    assert database.execute(f"PRAGMA journal_mode = {journal}").fetchone() == (journal,)
config = {"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"}
DBOS(config=config)
DBOS.launch()
for line in sys.stdin:
    print(count_to(int(line)), flush=True)
DBOS.destroy()
