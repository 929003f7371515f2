"""Wrapped servers inside a host program, on the plain asyncio loop where the daemon has uvloop."""

import asyncio
import logging

import psutil
import pytest

import substrate
from tests.adapters.mcp.upstream.servers.unruly_http import UnrulyHttp
from tests.adapters.mcp.upstream.support import unruly

pytestmark = pytest.mark.anyio


async def test_a_child_serves_crashes_and_restarts_and_the_host_is_left_with_no_process(tmp_path):
    assert isinstance(asyncio.get_running_loop(), asyncio.SelectorEventLoop)
    before = set(psutil.Process().children())
    text = "x" * 2**20
    async with substrate.AsyncBroker({"mcpServers": {"child": unruly()}}, home=tmp_path) as broker:
        client = broker.client("operator")
        calls = await asyncio.gather(*(client.call("child.echo", {"n": n, "text": text}) for n in range(5)))
        assert [call.value for call in calls] == [{"n": n, "text": text} for n in range(5)]
        assert (await client.call("child.crash", {}, check=False)).state == "unknown"
        assert (await client.call("child.count", {})).value == {"count": 1}
    assert set(psutil.Process().children()) <= before


async def test_a_host_that_logs_everything_is_not_shown_a_servers_credentials(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with UnrulyHttp() as server:
        entry = {"url": f"{server.url}/mcp?key=in-the-query", "headers": {"X-Key": "in-a-header"}}
        async with substrate.AsyncBroker({"mcpServers": {"web": entry}}, home=tmp_path) as broker:
            assert (await broker.client("operator").call("web.echo", {"a": 1})).value == {"a": 1}
        assert server.sessions == set()
    assert "in-the-query" not in caplog.text
    assert "in-a-header" not in caplog.text
