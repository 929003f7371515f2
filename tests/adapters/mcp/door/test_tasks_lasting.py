"""What a task outlasts, and the callers that never see that there is one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.adapters.mcp.door.callers import text
from tests.adapters.mcp.door.test_tasks import WithTasks, extended
from tests.adapters.mcp.upstream.support import is_gone
from tests.harness import eventually
from tests.relay import Relay

pytestmark = pytest.mark.slow


def test_a_task_outlasts_the_default_timeout_and_keeps_its_server(serve, enrol, era):
    servers = {"busy": extended(era, idle="1s"), "other": extended(era, idle="2s")}
    broker = serve({"mcpServers": servers, "timeouts": {"call": "1s"}})
    user = enrol(broker)
    client = WithTasks(user, era, "busy")
    task = client.start(wait=True)
    assert client.mcp.post(None, verb="DELETE").status == (200 if era == "legacy" else 405)
    user.sdk.call("other.maybe")
    pids = broker.provider("other")["pids"]
    user.sdk.close()
    eventually(lambda: all(map(is_gone, pids)))  # which takes longer than both limits
    client = WithTasks(user, era, "busy")
    client.call("release")
    assert text(client.result(task)) == "done"


def test_a_stated_timeout_ends_a_task_and_cancels_the_servers(serve, enrol, era):
    client = WithTasks(enrol(serve({"mcpServers": {era: extended(era)}})), era, era)
    client.call("maybe" if era == "legacy" else "show")
    task = client.start(wait=True, meta={"substrate/timeoutMs": 1000})
    assert "no answer within" in client.until(task, status="failed")["statusMessage"]
    eventually(lambda: client.received("tasks/cancel"))


def test_a_held_task_runs_once_it_is_approved(serve, enrol):
    rules = [{"name": "careful", "tools": "legacy.job", "then": "hold"}]
    broker = serve({"mcpServers": {"legacy": extended("legacy")}, "rules": rules, "approvals": {"wait": "100ms"}})
    client = WithTasks(enrol(broker), "legacy", "legacy")
    task = client.start(text="approved")
    assert "approval" in client.until(task, status="working")["statusMessage"]
    broker.run("approve", task["taskId"])
    assert text(client.result(task)) == "approved"


def test_a_task_ends_with_its_server_and_can_be_read_after_a_restart(serve, enrol, era):
    broker = serve({"mcpServers": {era: extended(era)}})
    user = enrol(broker)
    client = WithTasks(user, era, era)
    done, lost = client.start(text="kept"), client.start(wait=True)
    client.result(done)
    broker.kill()
    broker.start()
    client = WithTasks(user, era, era)
    assert text(client.result(done)) == "kept"
    assert "may" in client.until(lost, status="failed")["statusMessage"]


def test_the_command_line_calls_a_tool_that_requires_a_task(serve, server):
    broker = serve({"mcpServers": {server: extended(server)}})
    assert broker.run("call", f"{server}.job", '{"text": "report", "hiccup": true}').stdout.strip() == "report"


@pytest.fixture
def far(serve, enrol):
    """An HTTP server with tasks and numbered events, which is another broker, and the network that leads to it."""
    user = enrol(serve({"mcpServers": {"legacy": extended("legacy")}}))
    with closing(Relay(SimpleNamespace(address=user.broker.http.removeprefix("http://")))) as relay:
        entry = {"url": f"http://{relay.address}/mcp/legacy", "headers": {"authorization": f"Bearer {user.token}"}}
        yield SimpleNamespace(user=user, relay=relay, entry=entry)


def outage(relay, attempts):
    relay.cut()
    eventually(lambda: relay.turned_away >= attempts)
    relay.mend()


def test_a_task_outlasts_an_outage_of_the_network_to_its_server(serve, enrol, far, era):
    user = enrol(serve({"mcpServers": {"far": far.entry | {"protocol": era}}}))
    client = WithTasks(user, era, "far")
    task = client.start(wait=True)
    client.until(task, statusMessage="waiting")
    outage(far.relay, 3)
    client.call("release")
    assert text(client.result(task)) == "done"
    assert [params["name"] for params in client.received("tools/call")].count("job") == 1


def test_a_servers_stream_is_resumed_after_an_outage(serve, enrol, far):
    user, heard = enrol(serve({"mcpServers": {"far": far.entry | {"protocol": "legacy"}}})), []
    with ThreadPoolExecutor() as pool:
        calling = pool.submit(user.sdk.call, "far.slow", on_event=heard.append)
        eventually(lambda: heard)
        outage(far.relay, 6)  # of which the standing stream makes some
        for _ in range(2):
            user.sdk.call("far.release")
        assert calling.result().text == "slow of legacy"
    assert [event.data["progress"] for event in heard] == [1, 2]


def test_a_task_is_followed_and_answered_on_another_node(serve, enrol, postgres):
    first = serve({"mcpServers": {"modern": extended("modern")}}, store=postgres.new_store())
    second, user = serve(beside=first), enrol(first)
    near, far = (WithTasks(user, "modern", "modern") for _ in range(2))
    far.mcp.url = f"{second.http}/mcp/modern"
    near.call("show")  # which ties the agent's process to the first node
    assert text(near.result(far.start(ask=["a"]))) == text(far.result(near.start(ask=["a"])))
    assert (len(near.asked), len(far.asked)) == (1, 1)
