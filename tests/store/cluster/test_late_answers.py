"""The store fails just as a tool answers a call that has its outcome already."""

import pytest

from tests.harness import eventually
from tests.raw import LAB, start

NO_LATE_ANSWERS = """
CREATE SEQUENCE tries;
CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN PERFORM nextval(''tries''); RAISE EXCEPTION USING ERRCODE = ''disk_full''; END';
CREATE TRIGGER no_space BEFORE UPDATE OF late_result ON calls EXECUTE FUNCTION no_space();
"""


@pytest.mark.parametrize("closed_by", ["this node", "another"])
def test_a_late_answer_is_kept_once_the_store_is_back(serve, postgres, tmp_path, closed_by):
    broker, gate = serve(LAB, store=postgres.new_store()), tmp_path / "gate"
    client = broker.client()
    id = start(client, "lab.block", gate=gate)
    if closed_by == "another":
        broker.sql("UPDATE calls SET state = 'unknown', ended_ms = started_ms WHERE id = $1", id)
    else:
        assert client.cancel(id).state == "unknown"
    postgres.sql(broker.store, NO_LATE_ANSWERS)
    gate.touch()
    eventually(lambda: broker.sql("SELECT 1 FROM tries WHERE is_called"))
    postgres.sql(broker.store, "DROP TRIGGER no_space ON calls")
    eventually(lambda: broker.sql("SELECT 1 FROM calls WHERE late_result IS NOT NULL"))
    assert "could not be completed" not in broker.log
