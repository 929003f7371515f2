"""Clients that vanish or never read, and a broker that stops under them."""

import asyncio
import gc
import itertools
import socket
import sys
import weakref
from types import SimpleNamespace

import pytest

from substrate.adapter import Caller
from substrate.daemon.config import load_config
from substrate.doors.http import listener as http
from substrate_adapters.mcp.door import reply, sessions
from tests.adapters.mcp.door.callers import ERAS, META, versatile
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import PATIENCE, eventually

CENSUS = """
import asyncio, collections, gc
import substrate

@substrate.tool
async def take() -> dict:
    gc.collect()
    kinds = collections.Counter(type(one).__name__ for one in gc.get_objects())
    return {"tasks": len(asyncio.all_tasks())} | {kind: kinds[kind] for kind in ("Reply", "Feed", "LiveCall")}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module):
    servers = {era: versatile(era) for era in ERAS} | {"unruly": unruly()}
    broker = serve_for_module({"mcpServers": servers, "functions": {"census": "census.py"}}, start=False)
    (broker.folder / "census.py").write_text(CENSUS)
    return broker.start()


def half_a_request(user):
    host, port = user.broker.http.removeprefix("http://").split(":")
    connection = socket.create_connection((host, port))
    head = f"POST /mcp HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {user.token}\r\ncontent-length: 99\r\n\r\n{{"
    connection.sendall(head.encode())
    return connection


def test_clients_that_vanish_leave_nothing_behind(agent):
    user = agent()
    for server in ERAS:
        user.sdk.call(f"{server}.echo")
        for era in ERAS:
            user.caller(era, server).call("echo")  # each kind of client may have a process of its own
    user.sdk.call("unruly.echo")
    before = user.sdk.call("census.take").value
    for server in ERAS * 5:
        legacy, modern = (user.caller(era, server) for era in ERAS)
        responses = [legacy.listen(), modern.listen(f"{server}://host/docs"), modern.begin("hang")]
        half_a_request(user).close()
        eventually(user.running)
        for response in responses:
            response.hang_up()
    before["LiveCall"] += 10  # each cancelled call is remembered for a while, in case its server answers after all
    eventually(lambda: all(count <= before[kind] for kind, count in user.sdk.call("census.take").value.items()))
    assert user.running() == []


def test_sessions_are_bounded_for_each_agent_and_forgotten_after_a_day(monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr(sessions, "time", clock)
    monkeypatch.setattr(sessions, "MOST_PER_AGENT", 2)
    ada, bob = (SimpleNamespace(provider=None, caller=Caller(name, "mcp")) for name in ("ada", "bob"))
    known = sessions.LegacySessions()
    used, unused = known.begin(ada, {}), known.begin(ada, {})
    known.find("ada", None, used.id)
    newest = weakref.ref(known.begin(ada, {}))
    assert (known.find("ada", None, used.id), known.find("ada", None, unused.id)) == (used, None)
    clock.monotonic = itertools.count(25 * 3600).__next__
    assert known.find("ada", None, used.id) is None
    known.begin(bob, {})
    gc.collect()
    assert newest() is None


@pytest.mark.anyio
async def test_a_stream_that_is_not_read_is_given_up_before_its_backlog_grows_large(monkeypatch):
    monkeypatch.setattr(reply, "_LARGEST_BACKLOG", 10_000)
    tasks, hung_up = asyncio.all_tasks(), []
    stream = reply.Reply(asyncio.Event().wait, lambda message: asyncio.Event().wait(), "text/event-stream")
    stream.body_read, stream.on_hang_up = True, lambda: hung_up.append(True)
    for _ in range(20):
        stream.push({"data": "x" * 1000})
        await asyncio.sleep(0)
    await asyncio.wait_for(stream.finish(None), PATIENCE)
    assert (hung_up, asyncio.all_tasks() - tasks) == ([True], set())


@pytest.mark.anyio
@pytest.mark.skipif(sys.platform != "linux", reason="the system must have TCP_USER_TIMEOUT")
async def test_a_peer_that_reads_nothing_is_disconnected(monkeypatch, tmp_path):
    async def flood(scope, receive, send):
        await receive()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": bytes(2**24), "more_body": True})
        ended.set_result((await receive())["type"])

    monkeypatch.setattr(http, "_STALLED_SECONDS", 1)
    (path := tmp_path / "substrate.yaml").write_text("{}")
    config, ended = load_config(path), asyncio.get_running_loop().create_future()
    listener = http.HttpListener({"/flood": flood}, lambda: config)
    with socket.create_server(("127.0.0.1", 0)) as listening:
        await listener.start(listening)
        with socket.create_connection(listening.getsockname()) as peer:
            peer.sendall(b"GET /flood HTTP/1.1\r\nhost: localhost\r\n\r\n")
            assert await asyncio.wait_for(ended, PATIENCE) == "http.disconnect"
        await listener.stop()


def test_the_broker_stops_cleanly_under_open_streams_and_stalled_clients(agent, broker):
    user = agent()
    legacy, modern = (user.caller(era, "legacy").listen("legacy://host/docs") for era in ERAS)
    deaf = user.caller("modern", "unruly")
    assert deaf.begin("big", size=2**24).status == 200
    chatter = {"method": "notifications/message", "params": {"level": "error", "data": "x" * 2**19}, "times": 32}
    logged = user.caller("legacy", "legacy").begin("notify", **chatter)
    assert logged.status == 200
    with half_a_request(user):
        eventually(lambda: not user.running())
        assert broker.stop() == 0
    assert list(legacy) == []
    assert modern.last()["result"]["_meta"][f"{META}subscriptionId"] == 1
