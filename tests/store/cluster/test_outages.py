"""The database goes away under a running broker, and comes back."""

import json
import re
import resource
import urllib.error
import urllib.request
from contextlib import closing

import grpc
import psutil
import pytest

from tests.harness import PATIENCE, eventually
from tests.postgres import Postgres
from tests.raw import LAB, Raw, refusal, start

DISK_FULL = """
CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS
    'BEGIN RAISE EXCEPTION USING ERRCODE = ''disk_full'', MESSAGE = ''No space left on device''; END';
CREATE TRIGGER no_space BEFORE INSERT OR UPDATE ON calls EXECUTE FUNCTION no_space();
"""


pytestmark = pytest.mark.postgres


@pytest.fixture(scope="module")
def database():
    with closing(Postgres()) as server:
        yield server.start()


@pytest.fixture(scope="module")
def nodes(database, serve_for_module):
    first = serve_for_module(LAB | {"timeouts": {"node": "3s"}}, store=database.new_store())
    return first, serve_for_module(beside=first)


def http(url, body=None, headers=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers or {})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def state_of(node, call_id):
    return node.sql("SELECT state FROM calls WHERE id = $1", call_id)[0][0]


def serves_again(node):
    raw = Raw(node, "operator")
    try:
        return raw.send(raw.envelope())
    except grpc.RpcError:
        return None


def test_every_door_says_to_retry_and_running_calls_keep_their_outcomes(database, nodes, tmp_path):
    first, client = nodes[0], nodes[0].client(reconnect=0)
    token = first.admin("token_create", name="operator")["token"]
    ending, lasting = (start(client, "lab.until", gate=tmp_path / name) for name in ("during", "after"))
    database.crash()
    try:
        (tmp_path / "during").touch()
        error = refusal(lambda: client.call("lab.echo"))
        assert (error.reason, error.retryable) == ("STORE_UNAVAILABLE", True)
        assert "STORE_UNAVAILABLE" in first.run("call", "lab.echo", status=1).stderr
        raw = Raw(first, "operator")
        with pytest.raises(grpc.RpcError) as plain:
            raw.send(raw.envelope())
        assert plain.value.code() == grpc.StatusCode.UNAVAILABLE
        headers = {"authorization": f"Bearer {token}", "content-type": "application/json", "accept": "application/json"}
        status, answer = http(f"{first.http}/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers)
        assert (status, answer["error"]["data"]["reason"]) == (503, "STORE_UNAVAILABLE")
        assert http(f"{first.http}/readyz") == (503, {"status": "store_unavailable"})
        assert http(f"{first.http}/healthz") == (200, {"status": "ok"})
        assert "Cannot open the store" in first.run("audit", "verify", status=1).stderr
    finally:
        database.start()

    eventually(lambda: all(map(serves_again, nodes)))
    eventually(lambda: http(f"{first.http}/readyz") == (200, {"status": "ok"}))
    eventually(lambda: state_of(first, ending) == "succeeded")
    (tmp_path / "after").touch()
    assert nodes[1].client().wait(lasting).value == "done"
    assert "intact" in first.run("audit", "verify").stdout
    assert "Traceback" not in first.log


def test_a_database_that_goes_silent_is_given_up_and_found_again(database, nodes, tmp_path):
    client = nodes[0].client(reconnect=0)
    running = start(client, "lab.until", gate=tmp_path / "gate")
    with database.frozen():
        assert refusal(lambda: client.call("lab.echo")).reason == "STORE_UNAVAILABLE"
    eventually(lambda: all(map(serves_again, nodes)))
    (tmp_path / "gate").touch()
    assert client.wait(running).value == "done"


def test_a_database_with_no_space_refuses_new_calls_and_loses_no_outcome(database, nodes, tmp_path):
    first, client, marks = nodes[0], nodes[0].client(), tmp_path / "marks"
    running = start(client, "lab.until", gate=tmp_path / "gate")
    database.sql(first.store, DISK_FULL)
    assert refusal(lambda: client.call("lab.mark", {"path": str(marks)})).reason == "STORE_UNAVAILABLE"
    assert not marks.exists()
    (tmp_path / "gate").touch()
    assert "did run" in refusal(lambda: client.wait(running)).message
    database.sql(first.store, "DROP TRIGGER no_space ON calls")
    eventually(lambda: state_of(first, running) == "succeeded")


def test_a_read_only_database_is_not_dialled_for_each_write_and_is_found_writable_again(database, nodes):
    """A session keeps this setting for life, as one to a demoted server stays with that server."""
    first, client = nodes[0], nodes[0].client()
    alter = f"BEGIN READ WRITE; ALTER DATABASE {first.store.rpartition('/')[2]} {{}}; COMMIT"
    others = "pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()"
    database.sql(first.store, alter.format("SET default_transaction_read_only = on"))
    try:
        database.sql(first.store, f"SELECT pg_terminate_backend(pid, 5000) FROM {others}")
        assert {refusal(lambda: client.call("lab.echo")).reason for _ in range(100)} == {"STORE_UNAVAILABLE"}
        assert http(f"{first.http}/readyz") == (503, {"status": "store_unavailable"})
    finally:
        database.sql(first.store, alter.format("RESET default_transaction_read_only"))
    assert 0 < len(set(re.findall(r"\[(\d+)\] ERROR: .* read-only", (database.folder / "log").read_text()))) < 100
    eventually(lambda: all(map(serves_again, nodes)))


def test_health_follows_a_full_disk_under_sqlite_with_no_call_to_prompt_it(serve):
    broker = serve(LAB, store=None)
    process = psutil.Process(broker.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    refusal(lambda: broker.client().call("lab.echo"))
    assert http(f"{broker.http}/readyz") == (503, {"status": "store_unavailable"})
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert http(f"{broker.http}/readyz") == (200, {"status": "ok"})
