"""The broker's task groups do not show in an adapter's code, and that code cannot cancel them."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.adapters.mcp.door.callers import Legacy, Response
from tests.harness import eventually


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (about := site / "plain-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Name: plain\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[substrate.adapters]\nplain = plain_asyncio:PlainAdapter\n")
    path = os.pathsep.join(map(str, (site, Path(__file__).parent)))
    return serve_for_module({"agents": {"ada": {"allow": ["plain.*"]}}}, env={"PYTHONPATH": path})


def seen(broker):
    return broker.client("ada").call("plain.seen").value["seen"]


def test_a_provider_can_wait_while_it_cleans_up_after_a_subscription(broker):
    token = broker.admin("token_create", name="ada")["token"]
    with closing(Legacy(f"{broker.http}/mcp/plain", token)) as client:
        assert client.listen("file:///a").held == ["file:///a"]
        client.request("resources/unsubscribe", {"uri": "file:///a"})
        eventually(lambda: "left file:///a" in seen(broker), 5)


def test_background_work_that_ends_with_a_cancellation_of_its_own_stops_nothing_else(broker):
    with closing(Response(f"{broker.http}/end", b"")._connection) as connection:
        assert connection.getresponse().status == 204
    eventually(lambda: "ended" in seen(broker), 5)
    assert broker.provider("plain")["state"] == "ready"
    assert broker.process.poll() is None
