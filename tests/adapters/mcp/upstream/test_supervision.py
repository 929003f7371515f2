"""Which processes run, and what happens when they or the broker end."""

import shlex
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.adapters.mcp.upstream.support import is_gone, noted, reaches, unruly
from tests.harness import eventually

pytestmark = pytest.mark.slow


def through_shell(entry, before=""):
    # The trailing command keeps the shell from replacing itself with the server.
    line = shlex.join([entry["command"], *entry["args"]])
    return entry | {"command": "sh", "args": ["-c", f"{before}{line}; exit $?"]}


@pytest.fixture(scope="module")
def broker(serve_for_module, folder):
    wait_for_gate = f"while [ ! -e {folder}/gate ]; do sleep 0.05; done; "
    servers = {
        "own": unruly(),
        "shared": unruly(isolation="shared"),
        "crowd": unruly(journal=folder / "crowd", protocol="legacy"),
        "fragile": unruly(journal=folder / "fragile"),
        "brief": unruly("modern", idle="200ms"),
        "switched": unruly(),
        "gated": through_shell(unruly(), wait_for_gate),
        "missing": {"command": "no-such-mcp-server"},
        "hangs": {"command": "sh", "args": ["-c", "echo waiting for a licence >&2; sleep 120"], "start_timeout": "2s"},
        "dies": {"command": "sh", "args": ["-c", "seq 100 >&2; printf 'no database' >&2; exit 7"]},
        "mends": through_shell(unruly(), f"test -e {folder}/mended || exit 1; "),
    }
    return serve_for_module({"mcpServers": servers})


def pid_of(client, name):
    return client.call(f"{name}.whoami", {}).value["pid"]


@pytest.mark.parametrize(("name", "seen"), [("own", 0), ("shared", 3)])
def test_one_agent_sees_anothers_state_only_if_the_server_is_shared(agent, name, seen):
    first, second = agent(), agent()
    assert [first.call(f"{name}.count", {}).value["count"] for _ in range(3)] == [1, 2, 3]
    assert second.call(f"{name}.count", {"by": 0}).value == {"count": seen}


def test_fifty_first_calls_start_one_process_and_the_first_agent_adopts_the_one_that_listed(agent, folder):
    for agents, client in enumerate([agent(), agent()], 1):
        with ThreadPoolExecutor(50) as pool:
            assert len(set(pool.map(pid_of, [client] * 50, ["crowd"] * 50))) == 1
        assert len(noted(folder / "crowd", "start")) == agents


def test_a_healthy_server_serves_while_another_is_still_starting(agent, broker, folder):
    client = agent()
    assert client.call("own.echo", {"a": 1}).value == {"a": 1}
    assert broker.provider("gated")["state"] == "starting"
    (folder / "gate").touch()
    assert client.call("gated.echo", {"a": 2}).value == {"a": 2}


def test_status_gives_the_cause_and_last_output_of_each_server_that_did_not_start(broker):
    missing, hangs, dies = (reaches(broker, name, "failed") for name in ("missing", "hangs", "dies"))
    assert "`no-such-mcp-server` was not found" in missing["cause"]
    assert "did not start within 2s" in hangs["cause"]
    assert hangs["stderr"] == ["waiting for a licence"]
    assert "exited with status 7" in dies["cause"]
    assert dies["stderr"] == [*map(str, range(82, 101)), "no database"]


def test_a_server_that_failed_at_start_is_tried_again_unasked(broker, folder):
    reaches(broker, "mends", "failed")
    (folder / "mended").touch()
    assert reaches(broker, "mends", "ready").get("cause") is None


def test_a_crash_in_mid_call_is_unknown_is_not_retried_and_the_next_call_works(agent, broker, folder):
    client = agent()
    # The grandchildren keep the server's output open, so only its exit can give the crash away.
    family = client.call("fragile.breed", {}).value["pids"]
    call = client.call("fragile.crash", {}, check=False)
    assert (call.state, call.error.reason) == ("unknown", "PROVIDER_LOST")
    assert "/srv/private" not in call.error.message
    status = broker.provider("fragile")
    assert (status["cause"], status["stderr"]) == ("It exited with status 3.", ["giving up in /srv/private"])
    assert pid_of(client, "fragile") not in family
    assert [one["params"]["name"] for one in noted(folder / "fragile", "tools/call")] == ["breed", "crash", "whoami"]
    eventually(lambda: all(map(is_gone, family)))


def test_an_agent_that_keeps_crashing_its_child_is_made_to_wait_and_others_are_not(agent):
    client = agent()
    refusal = eventually(lambda: (call := client.call("own.crash", {}, check=False)).state == "refused" and call)
    assert refusal.error.reason == "PROVIDER_UNAVAILABLE"
    assert refusal.error.details["retry_after"] > 0
    assert agent().call("own.echo", {"a": 1}).value == {"a": 1}


def test_an_idle_modern_child_is_stopped_once_its_client_has_left_and_its_tools_stay_on_offer(agent):
    with agent() as client:
        first = pid_of(client, "brief")
    eventually(lambda: is_gone(first))
    assert pid_of(agent(), "brief") != first


def test_a_call_that_outlasts_the_idle_time_keeps_its_child(agent):
    assert agent().call("brief.hang", {}, timeout=0.6, check=False).error.reason == "TIMEOUT"


def test_a_revoked_agents_child_is_stopped(broker):
    child = pid_of(broker.enrol("leaver", "own.*"), "own")
    broker.admin("agent_revoke", name="leaver")
    eventually(lambda: is_gone(child))


def test_restarting_or_disabling_a_server_ends_its_children(agent, broker):
    client = agent()
    first = pid_of(client, "switched")
    broker.run("provider", "restart", "switched")
    assert client.call("switched.echo", {}, check=False).error.reason == "STATE_LOST"
    second = pid_of(client, "switched")
    assert second != first
    broker.run("provider", "disable", "switched")
    eventually(lambda: is_gone(first) and is_gone(second))
    assert client.call("switched.echo", {}, check=False).state == "refused"


def test_at_the_cap_the_longest_idle_modern_child_makes_room_and_busy_ones_do_not(serve, tmp_path):
    journal = tmp_path / "journal"
    servers = {name: unruly("modern", journal=journal) for name in "ab"}
    broker = serve({"caps": {"children": 2}, "mcpServers": servers})
    broker.admin("status", wait=True)
    ann, bob = broker.enrol("ann", "*"), broker.enrol("bob", "*")
    oldest, newer = pid_of(ann, "b"), pid_of(ann, "a")
    pid_of(bob, "a")
    assert (is_gone(oldest), is_gone(newer)) == (True, False)

    busy = [client.call("a.hang", {}, wait=False) for client in (ann, bob)]
    eventually(lambda: len(noted(journal, "tools/call")) == 5)
    refusal = ann.call("b.echo", {}, check=False)
    assert (refusal.state, refusal.error.reason) == ("refused", "PROVIDER_UNAVAILABLE")
    assert "caps.children" in refusal.error.message

    for client, call in zip((ann, bob), busy, strict=True):
        client.cancel(call.id)
    assert ann.call("b.echo", {"a": 1}).value == {"a": 1}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_nothing_survives_the_broker_not_even_grandchildren_that_ignore_sigterm(serve, how):
    broker = serve({"mcpServers": {"nested": through_shell(unruly("lingers"))}})
    family = broker.client().call("nested.breed", {}).value["pids"]
    descendants = [process.pid for process in psutil.Process(broker.process.pid).children(recursive=True)]
    assert set(family) < set(descendants)
    broker.stop(how)
    eventually(lambda: all(map(is_gone, descendants)))


def test_children_are_still_cleared_up_after_the_process_that_does_so_was_killed(serve):
    broker = serve({"mcpServers": {"lingers": unruly("lingers")}})
    child = pid_of(broker.client(), "lingers")

    def reapers():
        return {process.pid for process in psutil.Process(broker.process.pid).children()} - {child}

    [first] = reapers()
    psutil.Process(first).kill()
    eventually(lambda: reapers() - {first})
    broker.client().call("lingers.echo", {})
    broker.kill()
    eventually(lambda: is_gone(child))
