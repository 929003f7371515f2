"""`kill -9` leaves the page cache whole, so only the system calls show that the disk has what was acknowledged."""

import asyncio
import json
import sys
import urllib.request
from collections import Counter

import pytest

import substrate
from tests import harness
from tests.chaos import syscalls
from tests.chaos.cluster import Node, program
from tests.chaos.setting import config_in

pytestmark = [pytest.mark.faults, pytest.mark.timeout(600)]

EACH = 12  # so few that a batch of replies fits one frame of HTTP/2, whose header might split a marker


def through_the_door(node, token, name):
    headers = {
        "authorization": f"Bearer {token}",
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "shared__do",
    }
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "shared__do", "arguments": {"name": name}, "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(f"{node.http}/mcp", body, headers), timeout=harness.PATIENCE) as reply:
        assert name.upper() in reply.read().decode()


async def work(node, token):
    """One at a time and then all at once, since a lone commit and a shared one take different paths.

    Returns the bytes that first leave the broker with each dispatch and each reply.
    """
    async with substrate.AsyncClient("alice", home=node.home) as alice:

        async def signed(name):
            return {"dispatch": name, "reply": (await alice.call("shared.do", {"name": name})).text}

        async def door(name):
            await asyncio.to_thread(through_the_door, node, token, name)
            return {"door's dispatch": name, "door's reply": name.upper()}

        async def mail(name):
            return {"message": (await alice.send("bob", name)).id}

        markers = []
        for job in (signed, door, mail):
            markers += [await job(f"{job.__name__}-alone-{number:02}") for number in range(EACH)]
            markers += await asyncio.gather(*(job(f"{job.__name__}-crowd-{number:02}") for number in range(EACH)))
    return [item for found in markers for item in found.items()]


def orders(folder, breakage=None):
    """How often each order was seen, for each kind of thing that leaves the broker."""
    if sys.platform != "linux":
        pytest.skip("strace is Linux's")
    harness.program("strace")
    trace = folder / "trace"
    node = Node(folder / "node", config_in(folder), [*syscalls.strace(trace), *program(breakage)])
    try:
        markers = asyncio.run(work(node.start(), node.admin("token_create", name="alice")["token"]))
        node.stop()
        harness.eventually(lambda: f"{node.process.pid} +++ exited" in " ".join(trace.read_text()[-2000:].split()))
    finally:
        node.destroy()
    calls = syscalls.parse(trace.read_text())
    return Counter((kind, syscalls.order_of(calls, marker.encode())) for kind, marker in markers)


def each_is(order):
    return {(kind, order): 2 * EACH for kind in ("dispatch", "reply", "door's dispatch", "door's reply", "message")}


def test_the_wal_is_synced_before_each_dispatch_and_each_reply(tmp_path):
    assert orders(tmp_path) == each_is("synced")


def test_the_trace_shows_up_a_build_that_does_not_sync(tmp_path):
    assert orders(tmp_path, "syncs_nothing") == each_is("sent before it was synced")
