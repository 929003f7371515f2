"""A node's connection breaks while the database is still busy with a COMMIT."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.harness import PATIENCE, eventually
from tests.raw import LAB, refusal
from tests.relay import Relay

# As a slow disk or a synchronous replica would, this holds a commit up, until `verdict` has a row.
SLOW_COMMIT = """
CREATE TABLE verdict (commits BOOLEAN);
CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    FOR turn IN 1..3000 LOOP
        EXIT WHEN EXISTS (SELECT 1 FROM verdict);
        PERFORM pg_sleep(0.02);
    END LOOP;
    ASSERT (SELECT commits FROM verdict);
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON calls INITIALLY DEFERRED FOR EACH ROW
    WHEN (NEW.idempotency_key IN ('once', 'letter')) EXECUTE FUNCTION stall();
"""
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = '{}'"


class Scene:
    def __init__(self, postgres, relay, serve):
        self._postgres, self._relay, self._store = postgres, relay, postgres.new_store()
        self.broker = serve(LAB, store=self._store.replace(f"127.0.0.1:{postgres.port}", relay.address))
        self.sql(SLOW_COMMIT)

    def sql(self, statement):
        return self._postgres.sql(self._store, statement)

    def put_in_doubt(self, action):
        self.sql("DELETE FROM verdict")
        with ThreadPoolExecutor() as pool:
            pending = pool.submit(refusal, action)
            eventually(lambda: self.sql(WAITING.format("PgSleep")))
            self._relay.cut()
            self._relay.mend()
            error = pending.result(PATIENCE)
            assert (error.reason, error.details["cause"]) == ("OUTCOME_PENDING", "STORE_UNAVAILABLE")
        eventually(lambda: self.sql(WAITING.format("transactionid")))

    def decide(self, commits):
        self.sql(f"INSERT INTO verdict VALUES ({commits})")
        eventually(lambda: not self.sql(f"{WAITING.format('PgSleep')} UNION {WAITING.format('transactionid')}"))
        self.sql("UPDATE verdict SET commits = TRUE")


@pytest.fixture(scope="module")
def scene(postgres, serve_for_module):
    with closing(Relay(SimpleNamespace(address=f"127.0.0.1:{postgres.port}"))) as relay:
        scene = Scene(postgres, relay, serve_for_module)
        yield scene
        assert "intact" in scene.broker.run("audit", "verify").stdout
        scene.broker.stop()


@pytest.mark.parametrize(("commits", "left"), [(True, [["refused"]]), (False, [])])
def test_a_call_whose_record_is_in_doubt_is_not_left_running_and_runs_once_if_retried(scene, tmp_path, commits, left):
    agent, marks = f"marker-{commits}".lower(), tmp_path / "marks"
    scene.broker.enrol(agent, "lab.*")
    client = scene.broker.client(agent, reconnect=0)

    def mark():
        return client.call("lab.mark", {"path": str(marks)}, idempotency_key="once")

    scene.put_in_doubt(mark)
    scene.decide(commits)
    eventually(lambda: scene.sql(f"SELECT state FROM calls WHERE agent = '{agent}'") == left)
    assert not marks.exists()
    mark()
    assert len(marks.read_text().splitlines()) == 1


def test_a_message_whose_commit_is_in_doubt_wakes_its_receiver_and_is_not_stored_twice(scene):
    bob, sender = scene.broker.enrol("bob"), scene.broker.client(reconnect=0)

    def send():
        return sender.send("bob", "once", idempotency_key="letter")

    scene.put_in_doubt(send)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.receive, wait=2 * PATIENCE)
        assert bob.receive(wait=1) == []
        scene.decide(True)
        (message,) = waiting.result(PATIENCE)
    assert send().id == message.id
    assert bob.receive() == []
