"""What a server holds for a caller stays while the caller does, and where it cannot, the caller is told."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import substrate
from substrate_adapters.mcp.supervision.limit import share_of
from tests.adapters.mcp.door.callers import Agent, RpcError, text
from tests.adapters.mcp.upstream.support import is_gone, keeper, unruly
from tests.harness import eventually, program
from tests.oracle.client import Client
from tests.oracle.wires import Stdio
from tests.relay import Relay

pytestmark = pytest.mark.slow

KINDS = ["grpc", "legacy", "modern"]
IDLE = "200ms"
WAITS = {
    "workflow": "waits",
    "steps": {
        "add": {"call": "brief.add", "with": {"item": "tea"}},
        "wait": {"signal": "go", "needs": ["add"]},
        "show": {"call": "brief.show", "needs": ["wait"], "retry": 3},
    },
}


@pytest.fixture(scope="module")
def broker(serve_for_module, folder):
    servers = {
        "cart": keeper(),
        "brief": keeper(idle=IDLE),
        "brief-own": keeper(idle=IDLE, isolation="per-session"),
        "clock": unruly("modern", idle=IDLE),
        "single": keeper(folder / "lock"),
        "single-own": keeper(folder / "own-lock", isolation="per-session"),
    }
    return serve_for_module({"mcpServers": servers})


@pytest.fixture
def user():
    """`user(broker)` is a new agent that can call through each door."""
    made = []
    yield lambda broker: made.append(Agent(broker, broker.client())) or made[-1]
    for one in made:
        one.close()


def outlast_idle(someone):
    """Another server has the same `idle`. Once it has been left and stopped twice, that time is well past."""
    for _ in range(2):
        with substrate.Client(home=someone.broker.home, token=someone.token) as visitor:
            pid = visitor.call("clock.whoami").value["pid"]
        eventually(lambda: is_gone(pid))  # noqa: B023


def is_told(caller, why):
    """The loss is an error, once, and then the server can be used again."""
    refused = caller.call("show")
    return refused.get("isError") and why in text(refused) and caller.value("show")["cart"] == []


def test_state_outlasts_the_idle_time_for_every_kind_of_caller(broker, user):
    callers = [user(broker).caller(kind, "brief") for kind in KINDS]
    callers.append(own := user(broker).caller("legacy", "brief-own"))
    own.listen()
    for caller in callers:
        caller.value("add", item="tea")
    of_modern = user(broker).sdk
    modern = of_modern.call("clock.whoami").value["pid"]
    outlast_idle(user(broker))
    assert [caller.value("show")["cart"] for caller in callers] == [["tea"]] * 4
    assert of_modern.call("clock.whoami").value["pid"] == modern


def test_a_process_is_stopped_once_its_last_client_has_left(broker, user):
    someone = user(broker)
    window = someone.caller("legacy", "brief")
    pid = window.value("show")["pid"]
    assert someone.sdk.call("brief.show").value["pid"] == pid
    window.post(None, verb="DELETE")
    outlast_idle(someone)
    assert not is_gone(pid)
    someone.sdk.close()
    eventually(lambda: is_gone(pid))


def test_a_session_that_falls_silent_does_not_keep_a_process_of_its_own_and_is_told(broker, user):
    caller = user(broker).caller("legacy", "brief-own")
    pid = caller.value("add", item="tea")["pid"]
    eventually(lambda: is_gone(pid))
    assert is_told(caller, "`idle`")


@pytest.mark.parametrize("kind", KINDS)
def test_a_caller_is_told_of_a_crash_between_its_calls(broker, user, kind):
    caller = user(broker).caller(kind, "cart")
    os.kill(pid := caller.value("add", item="tea")["pid"], signal.SIGKILL)
    eventually(lambda: pid not in broker.provider("cart")["pids"])
    assert is_told(caller, "it exited")


def test_each_of_an_agents_clients_is_told_and_so_is_each_call_that_was_sent_at_once(broker, user):
    someone = user(broker)
    crasher, other, lister = (someone.caller("legacy", "cart") for _ in range(3))
    for caller in (crasher, other, someone.caller("grpc", "cart")):
        caller.value("add", item="tea")
    lister.request("resources/list")
    assert "What your earlier calls left in it is gone" in text(crasher.call("crash"))
    assert crasher.value("show")["cart"] == lister.value("show")["cart"] == []

    assert other.request("resources/list")["resources"] == []
    with pytest.raises(RpcError, match="no longer has"):
        other.request("resources/read", {"uri": "cart://"})
    with ThreadPoolExecutor(3) as pool:
        calls = list(pool.map(lambda _: someone.sdk.call("cart.show", check=False), range(3)))
    assert {(call.state, call.error.reason, call.error.retryable) for call in calls} == {
        ("refused", "STATE_LOST", False)
    }


@pytest.mark.parametrize("server", ["brief", "brief-own"])
def test_a_client_whose_connection_broke_is_told_what_it_lost_meanwhile(broker, user, server):
    with closing(Relay(broker)) as relay, substrate.Client(token=user(broker).token, url=relay.address) as client:
        pid = client.call(f"{server}.add", {"item": "tea"}).value["pid"]
        relay.cut()
        eventually(lambda: is_gone(pid))
        relay.mend()
        assert client.call(f"{server}.show", check=False).error.reason == "STATE_LOST"
        assert client.call(f"{server}.show").value["cart"] == []


def test_a_client_that_outlives_the_broker_is_told_once_of_each_server_that_it_had_used(serve):
    servers = {"cart": keeper(), "basket": keeper(), "clock": unruly("modern")}
    broker = serve({"mcpServers": servers})
    client = broker.enrol("shopper", "*")
    client.call("cart.add", {"item": "tea"})
    client.call("clock.count")
    broker.stop()
    broker.start()
    error = client.call("cart.show", check=False).error
    assert (error.reason, "the broker restarted" in error.message) == ("STATE_LOST", True)
    assert [client.call(f"{name}.show").value["cart"] for name in ("cart", "basket")] == [[], []]
    assert client.call("clock.count").state == "succeeded"


def test_a_program_stays_with_its_state_when_its_agent_gets_another_process(broker, user):
    someone = user(broker)
    window = someone.caller("legacy", "cart")
    assert window.value("show")["pid"] == someone.sdk.call("cart.add", {"item": "tea"}).value["pid"]
    with substrate.Client(home=broker.home, token=someone.token) as other:
        assert other.call("cart.show", inputs={"elicitation": lambda _: {}}).value["cart"] == []
        assert someone.sdk.call("cart.show").value["cart"] == ["tea"]


def test_a_call_that_times_out_or_is_cancelled_costs_no_state(broker, user):
    sdk = user(broker).sdk
    sdk.call("cart.add", {"item": "tea"})
    assert sdk.call("cart.work", {"seconds": 60}, timeout=0.05, check=False).error.reason == "TIMEOUT"
    sdk.cancel(sdk.call("cart.work", {"seconds": 60}, wait=False).id)
    assert sdk.call("cart.show").value["cart"] == ["tea"]


def test_a_reload_keeps_an_unchanged_server_and_tells_the_callers_of_a_changed_one_even_while_it_drains(serve, user):
    broker = serve({"mcpServers": {"same": keeper(), "changed": keeper()}})
    someone = user(broker)
    same, changed = (someone.caller("legacy", name) for name in ("same", "changed"))
    same.value("add", item="tea")
    old = changed.value("add", item="tea")["pid"]
    running = someone.sdk.call("changed.work", {"seconds": 60}, wait=False)
    broker.configure({"mcpServers": {"same": keeper(), "changed": keeper(env={"NEW": "1"})}})
    broker.admin("reload")
    assert is_told(changed, "it was restarted")
    assert not is_gone(old)
    assert same.value("show")["cart"] == ["tea"]
    someone.sdk.cancel(running.id)


def test_a_window_keeps_its_process_while_other_clients_are_imported_and_loses_it_with_its_own_right(serve):
    def config(*agents, **more):
        return {"mcpServers": {"own": keeper(isolation="per-session", imported_for=agents, **more)}}

    def dial(receive):
        command = [program("substrate"), "stdio", "--as", "operator", "--server", "own"]
        return Stdio(receive, command, cwd=broker.folder, env=broker.env, log=broker.folder / "stderr.log")

    broker = serve(config("operator"))
    broker.enrol("gemini")
    with closing(Client([], dial)) as window:
        window.greet()
        pid = window.call("add", {"item": "tea"})["structuredContent"]["pid"]
        broker.configure(config("operator", "gemini", description="A cart"))
        broker.admin("reload")
        assert window.call("show")["structuredContent"] == {"cart": ["tea"], "pid": pid}
        broker.configure(config("gemini"))
        broker.admin("reload")
        assert "STATE_LOST" in text(window.call("show"))
        assert window.call("show")["structuredContent"]["cart"] == []
        assert is_gone(pid)


def test_at_the_cap_a_process_that_all_have_left_goes_before_an_older_modern_one_with_a_client(serve, user):
    broker = serve({"caps": {"children": 2}, "mcpServers": {name: unruly("modern") for name in "ab"}})
    broker.admin("status", wait=True)
    staying = user(broker).sdk
    kept = staying.call("a.whoami").value["pid"]
    broker.run("call", "b.whoami")
    user(broker).sdk.call("a.whoami")
    assert staying.call("a.whoami").value["pid"] == kept


def test_what_a_one_off_call_left_serves_the_next_one_and_gives_way_to_another_agent(broker, user):
    broker.run("call", "single.add", '{"item": "tea"}')
    assert "tea" in broker.run("call", "single.show").stdout
    assert user(broker).caller("legacy", "single").value("add", item="jam")["cart"] == ["jam"]


def test_what_a_one_off_call_left_gives_way_to_a_session(broker, user):
    broker.run("call", "single-own.add", '{"item": "tea"}')
    assert user(broker).caller("legacy", "single-own").value("add", item="jam")["cart"] == ["jam"]


@pytest.mark.parametrize(("limit", "share"), [(1, 1), (2, 1), (8, 7), (64, 56)])
def test_one_agents_share_leaves_a_place_wherever_there_are_two(limit, share):
    assert share_of(limit) == share


def test_at_the_cap_a_newcomer_is_refused_and_nobody_loses_a_cart(serve, user):
    broker = serve({"caps": {"children": 3}, "mcpServers": {"cart": keeper(), "own": keeper(isolation="per-session")}})
    callers = [user(broker).caller(kind, "cart") for kind in KINDS]
    for caller in callers:
        caller.value("add", item="tea")
    newcomer = user(broker)
    refusal = newcomer.sdk.call("cart.add", {"item": "jam"}, check=False)
    assert (refusal.state, refusal.error.reason) == ("refused", "PROVIDER_UNAVAILABLE")
    assert "All 3 server processes" in refusal.error.message
    window = newcomer.caller("legacy", "own")
    with pytest.raises(RpcError, match=r"caps\.children"):
        window.request("tools/list")
    assert [caller.value("show")["cart"] for caller in callers] == [["tea"]] * 3

    callers[1].post(None, verb="DELETE")
    eventually(lambda: not window.call("show").get("isError"))


def test_no_agent_takes_every_place_not_even_those_that_were_started_to_learn_the_tools(serve, user):
    broker = serve({"caps": {"children": 3}, "mcpServers": {name: keeper() for name in "abc"}})
    broker.admin("status", wait=True)
    greedy = user(broker).sdk
    greedy.call("a.show")
    greedy.call("b.show")
    assert "as many as one agent may have" in greedy.call("c.show", check=False).error.message
    assert user(broker).sdk.call("a.show").value["cart"] == []
    assert "caps.children" in greedy.call("c.show", check=False).error.message


@pytest.mark.parametrize("kind", ["legacy", "modern"])
def test_a_client_with_no_stream_gives_up_its_place_after_the_idle_time_and_is_told(serve, user, kind):
    broker = serve({"caps": {"children": 2}, "mcpServers": {"cart": keeper(idle=IDLE)}})
    listening, silent = user(broker).caller(kind, "cart"), user(broker).caller(kind, "cart")
    listening.listen()
    listening.value("add", item="tea")
    silent.value("add", item="tea")
    with closing(user(broker).sdk) as newcomer:
        eventually(lambda: newcomer.call("cart.show", check=False).state == "succeeded")
    assert listening.value("show")["cart"] == ["tea"]
    assert is_told(silent, "caps.children")


def test_a_run_keeps_its_place_and_its_state_while_it_waits_and_no_longer(serve, user):
    broker = serve({"caps": {"children": 1}, "mcpServers": {"brief": keeper(idle=IDLE)}})
    with closing(broker.client()) as starter:
        run = starter.call("admin.workflow_run", {"workflow": WAITS}, wait=False)
    eventually(lambda: broker.sql("SELECT 1 FROM calls WHERE tool = 'brief.add' AND ended_ms IS NOT NULL"))
    newcomer = user(broker).sdk
    for _ in range(2):  # each refusal takes longer than `idle`
        assert "caps.children" in newcomer.call("brief.show", check=False).error.message
    broker.run("workflow", "signal", run.id, "go")
    assert broker.client().wait(run.id).value["show"]["cart"] == ["tea"]
    assert newcomer.call("brief.show").value["cart"] == []


def test_a_step_is_not_retried_on_a_server_that_has_lost_what_the_run_left_there(broker):
    sdk = broker.client()
    pid = sdk.call("brief.show").value["pid"]
    run = sdk.call("admin.workflow_run", {"workflow": WAITS}, wait=False)
    eventually(lambda: "tea" in sdk.call("brief.show").value["cart"])
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: pid not in broker.provider("brief")["pids"])
    broker.run("workflow", "signal", run.id, "go")
    assert "STATE_LOST" in sdk.wait(run.id, check=False).error.message


def test_seventy_agents_under_the_default_cap_each_keep_their_cart_or_are_refused(serve):
    broker = serve({"mcpServers": {"cart": keeper()}})
    clients = [broker.enrol(f"shopper-{number}", "cart.*") for number in range(70)]
    added = [client.call("cart.add", {"item": number}, check=False) for number, client in enumerate(clients)]
    assert [client.call("cart.show").value["cart"] for client in clients[:64]] == [[number] for number in range(64)]
    assert all("caps.children" in call.error.message for call in added[64:])
