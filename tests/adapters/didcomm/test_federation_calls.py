"""Calls between real brokers whose network loses things, and what crosses while a call runs.

North is paired with south, and south with east. South passes east's tools on.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

import substrate
from tests.adapters.didcomm import network
from tests.adapters.didcomm.network import PADDING, Proxy, afterwards, answer_lost, behind, instead, pair, request_lost
from tests.adapters.didcomm.support import fresh
from tests.adapters.didcomm.tools import TOOLS, call_in, calling
from tests.adapters.mcp.door.callers import Modern
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CAN_ANSWER = {CAPABILITIES: {"elicitation": {}}}
QUICK = {"timeouts": {"call": "1s"}}
ROUTES = {"south.desk": "nora@north", "south.east.desk": "nora@north@south"}


def hiding(word, action):
    return {"name": word, "on": ["arguments", "results"], "tools": ["*"], "patterns": {word: word}, "then": action}


@pytest.fixture(scope="module")
def chain(serve_for_module):
    configs = [
        {"filters": [hiding("northern", "redact")]},
        QUICK | {"filters": [hiding("southern", "redact"), hiding("forbidden", "block")]},
        QUICK
        | {
            "rules": [{"name": "review", "tools": ["desk.work"], "when": "args.marks.endsWith('held')", "then": "hold"}]
        },
    ]
    with ExitStack() as stack:
        north, south, east = (behind(stack.enter_context(closing(Proxy())), serve_for_module, one) for one in configs)
        pair(south, east, ("south", "east"), "desk.*")
        eventually(lambda: south.provider("east")["tools"])
        pair(north, south, ("north", "south"), "desk.*", "lab.*", "east.*", "substrate.memory_*")
        nora, sam = north.enrol("nora", "south.*"), south.enrol("sam", "north.*", "east.*")
        eventually(lambda: north.provider("south")["tools"] and south.provider("north")["tools"])
        yield SimpleNamespace(north=north, south=south, east=east, nora=nora, sam=sam)


@pytest.fixture
def proxy(chain):
    """The one before south."""
    chain.south.proxy.mend()
    yield chain.south.proxy
    chain.south.proxy.mend()


@pytest.fixture
def marks(tmp_path):
    (path := tmp_path / "marks").touch()
    return path


def work(marks, **more):
    return {"marks": str(marks), "padding": PADDING, **more}


def saying(word):
    return {"action": "accept", "content": {"word": word}}


def shouting(params):
    return saying(params["message"].upper())


@contextmanager
def right_to_withdraw(chain):
    try:
        yield lambda: chain.south.admin("agent_disallow", name="north", allow=["desk.*"])
    finally:
        chain.south.admin("agent_allow", name="north", allow=["desk.*"])
        eventually(lambda: chain.nora.call("south.desk.count", {"to": 0}, check=False).state == "succeeded")


LOSSES = {
    "request lost": ([request_lost], []),
    "request lost thrice": ([request_lost, instead(502), request_lost], []),
    "answer lost": ([answer_lost], []),
    "answer cut": ([network.answer_cut], []),
    "request lost, then its answer": ([request_lost, answer_lost], []),
    "502 after the work": ([afterwards(502)], []),
    "a page in place of the answer": ([afterwards(200)], []),
    "sent twice by the proxy": ([network.sent_twice], []),
    "outage after the work": ([answer_lost], [instead(503), instead(404), answer_lost]),
    "outage before the work": ([instead(502)], [request_lost, instead(403)]),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_call_runs_once_and_gives_its_result(chain, proxy, marks, loss):
    proxy.padded, proxy.others = map(list, LOSSES[loss])
    call = chain.nora.call("south.desk.work", work(marks))
    assert (call.value, marks.read_text(), proxy.padded + proxy.others) == ("done", "x", [])
    assert call.verify(chain.north.did)["remote"]["broker"] == chain.south.did


@pytest.mark.parametrize("loss", ["answer lost", "request lost, then its answer", "a page in place of the answer"])
def test_a_built_in_query_is_asked_again(chain, proxy, loss):
    key, padding = fresh("private/colour"), PADDING[:15_000]  # as much as a header takes, and more once sealed
    chain.nora.call("south.substrate.memory_put", {"key": key, "value": loss})
    proxy.padded = list(LOSSES[loss][0])
    call = chain.nora.call("south.substrate.memory_get", {"key": key}, meta={"padding": padding})
    assert (call.value["value"], proxy.padded) == (loss, [])


def test_a_cancel_is_sent_again_if_a_proxy_answered_it(chain, proxy, marks):
    call = chain.nora.call("south.desk.work", work(marks, seconds=600), wait=False, timeout=600)
    eventually(marks.read_text)
    proxy.others = [instead(200)] * 3
    chain.nora.call("substrate.call_cancel", {"id": call.id})
    eventually(lambda: not chain.south.admin("call_list")["calls"])


@pytest.mark.parametrize(("seconds", "reason"), [(0, None), (600, "TIMEOUT")])
def test_a_stated_timeout_rests_while_an_approval_is_pending_two_brokers_away(chain, tmp_path, seconds, reason):
    heard, marks = [], tmp_path / "held"
    call = chain.nora.call("south.east.desk.work", work(marks, seconds=seconds), timeout=1.5, wait=False)
    [held] = eventually(lambda: [one for one in chain.east.admin("call_list")["calls"] if one["state"] == "held"])
    later = chain.nora.call("south.desk.work", work(tmp_path / "other", seconds=600), timeout=1.5, check=False)
    assert later.error.reason == "TIMEOUT"
    chain.east.run("approve", held["id"])
    call = chain.nora.wait(call.id, on_event=heard.append, check=False)
    assert (call.error and call.error.reason, marks.read_text()) == (reason, "x")
    assert [event.data for event in heard] == [{"progress": 0, "message": "east holds the call for approval."}]


def test_a_call_outlasts_a_proxy_that_gives_up_on_every_slow_answer(chain, proxy, marks):
    proxy.always = network.impatient
    assert chain.nora.call("south.desk.work", work(marks, seconds=0.6)).value == "done"
    assert (marks.read_text(), proxy.padded_seen) == ("x", 1)


def test_a_connection_that_dies_in_silence_is_given_up_in_time(chain, proxy, marks):
    proxy.padded = [network.answer_swallowed]
    assert (chain.nora.call("south.desk.work", work(marks), timeout=12).value, marks.read_text()) == ("done", "x")


@pytest.mark.parametrize(("state", "runs"), [("succeeded", "x"), ("refused", "")])
def test_a_copy_that_was_held_up_on_the_way_has_no_effect(chain, proxy, marks, state, runs):
    late = []

    def hold_up(exchange):
        late.append(exchange.body)
        if state == "refused":
            withdraw_right()

    proxy.padded = [hold_up]
    with right_to_withdraw(chain) as withdraw_right:
        call = chain.nora.call("south.desk.work", work(marks), check=False)
    proxy.forward(*late)
    assert (call.state, marks.read_text()) == (state, runs)


def test_a_call_that_ran_is_not_refused_because_its_right_has_gone_since(chain, proxy, marks):
    with right_to_withdraw(chain) as withdraw_right:
        proxy.padded = [lambda exchange: (exchange.forward(), withdraw_right())]
        call = chain.nora.call("south.desk.work", work(marks), check=False)
    assert (call.state, marks.read_text()) == ("unknown", "x")


def test_an_outage_that_outlasts_the_timeout_leaves_the_call_unknown(chain, proxy, marks):
    proxy.padded, proxy.always = [answer_lost], instead(502)
    call = chain.nora.call("south.desk.work", work(marks), timeout=0.5, check=False)
    assert (call.state, call.error.reason, marks.read_text()) == ("unknown", "TIMEOUT", "x")


@pytest.mark.parametrize("route", ROUTES)
def test_events_cross_in_order_and_once_each(chain, proxy, route):
    heard = []
    proxy.padded_seen, proxy.others = 1, [network.carried, answer_lost, network.carried, network.answer_cut]
    chain.nora.call(f"{route}.count", {"to": 20, "pause": 0.02}, on_event=heard.append)
    expected = [("progress", {"progress": step, "total": 20}) for step in range(1, 21)]
    assert [(event.kind, event.data) for event in heard] == [*expected, ("log", {"level": "info", "data": "counted"})]


def test_events_that_need_several_answers_all_come_before_the_result(chain):
    heard = []
    chain.sam.call("east.desk.count", {"to": 5, "says": "é", "times": 200_000}, on_event=heard.append, timeout=PATIENCE)
    assert [len(event.data.get("message", "")) for event in heard] == [200_000] * 5 + [0]


def test_progress_renews_the_default_timeout_and_no_other(chain, marks):
    steady, silent = {"to": 12, "pause": 0.2}, {"marks": str(marks), "seconds": 2.4}
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(chain.sam.call, "east.desk.count", steady, check=False),
            pool.submit(chain.sam.call, "east.desk.count", steady, timeout=1, check=False),
            pool.submit(chain.sam.call, "north.desk.work", silent, check=False),  # the caller's default is the shorter
            pool.submit(chain.nora.call, "south.east.desk.work", silent, check=False),  # and here the longer
        ]
    assert [call.result().error and call.result().error.reason for call in calls] == [None, "TIMEOUT", "TIMEOUT", None]


@pytest.mark.parametrize(("route", "principal"), [*ROUTES.items(), ("north.desk", "sam@south")])
def test_questions_reach_the_caller_and_its_answers_the_tool(chain, route, principal):
    client = chain.sam if route == "north.desk" else chain.nora
    call = client.call(f"{route}.interview", {"about": ["tea", "cake"]}, inputs={"elicitation": shouting})
    assert call.value == [f"{principal}: TEA", f"{principal}: CAKE"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_tool_is_told_what_its_caller_cannot_or_will_not_answer(chain, route):
    [told] = chain.nora.call(f"{route}.interview", {"about": ["tea"]}, inputs={"sampling": shouting}).value
    assert "needs elicitation" in told

    call = chain.nora.call(f"{route}.interview", {"about": ["tea"]}, meta=CAN_ANSWER, check=False)
    chain.nora.call("substrate.call_answer", {"id": call.id, "round": 1, "error": {"code": -1, "message": "Busy."}})
    assert chain.nora.wait(call.id).value == ["The caller did not answer: Busy."]


def test_an_mcp_client_is_asked_by_a_far_tool(chain):
    client = Modern(f"{chain.north.http}/mcp", chain.north.admin("token_create", name="nora")["token"])
    [name] = [tool["name"] for tool in client.request("tools/list")["tools"] if "south__desk_interview" in tool["name"]]
    client.capabilities, client.answer_to = {"elicitation": {}}, lambda asked: shouting(asked["params"])
    assert "nora@north: TEA" in client.call(name, {"about": ["tea"]})["content"][0]["text"]


@pytest.mark.parametrize("loss", [request_lost, answer_lost])
def test_an_answer_counts_once_whatever_is_lost(chain, proxy, loss):
    asked, proxy.padded = [], [loss, loss]

    def answer(params):
        asked.append(params["message"])
        return shouting(params) | {"_meta": {"padding": PADDING}}

    call = chain.nora.call("south.desk.interview", {"about": ["tea", "cake"]}, inputs={"elicitation": answer})
    assert (call.value, asked, proxy.padded) == (["nora@north: TEA", "nora@north: CAKE"], ["tea", "cake"], [])


def test_a_caller_that_never_answers_still_gets_the_result(chain):
    hasty = {"about": ["tea", "cake"], "patience": 0.4}
    call = chain.nora.call("south.east.desk.interview", hasty, meta=CAN_ANSWER, check=False)
    assert call.state == "input_required"
    eventually(lambda: chain.north.admin("call_get", id=call.id)["state"] == "succeeded")
    assert chain.nora.wait(call.id).value == ["withdrawn", "withdrawn"]


def test_two_callers_are_each_asked_their_own_questions(chain):
    together = threading.Barrier(2, timeout=PATIENCE)

    def interviewed(client, word):
        inputs = {"elicitation": lambda params: (together.wait(), shouting(params))[1]}
        return client.call("south.desk.interview", {"about": [word]}, inputs=inputs).value

    with ThreadPoolExecutor() as pool:
        heard = list(pool.map(interviewed, [chain.nora, chain.north.enrol("nick", "south.*")], ["tea", "cake"]))
    assert heard == [["nora@north: TEA"], ["nick@north: CAKE"]]


def test_the_filters_of_both_brokers_cover_events_questions_and_answers(chain):
    heard, asked, secrets = [], [], "north~ern south~ern"
    chain.nora.call("south.east.desk.count", {"to": 1, "says": secrets}, on_event=heard.append)
    inputs = {"elicitation": lambda params: asked.append(params["message"]) or saying("northern southern")}
    chain.nora.call("south.east.desk.interview", {"about": [secrets]}, inputs=inputs)

    [(stored,)] = chain.east.sql("SELECT body FROM calls WHERE tool = 'substrate.call_answer' ORDER BY id DESC LIMIT 1")
    answered = json.loads(stored)["responses"]["it"]["content"]["word"]
    assert [heard[0].data["message"], *asked, answered] == ["[redacted:northern] [redacted:southern]"] * 3


def test_an_answer_that_the_far_side_blocks_ends_the_call_there_too(chain):
    inputs = {"elicitation": lambda params: saying("forbidden")}
    call = chain.nora.call("south.desk.interview", {"about": ["tea"]}, inputs=inputs, check=False)
    assert call.state == "unknown" and "e.m.trust.blocked" in call.error.message
    eventually(lambda: not chain.south.admin("call_list")["calls"])


def test_any_peer_may_follow_a_call_and_only_its_principal_answers(chain, peers):
    peer, meta = calling(chain.east, peers, "desk.*"), CAN_ANSWER | {"substrate/caller": "al"}
    body = {"tool": "desk.interview", "arguments": {"about": ["tea"]}, "meta": meta}
    assert "needs elicitation" in call_in(peer.ask(peer.broker, f"{TOOLS}/call", body)).value[0]

    asked = peer.ask(peer.broker, f"{TOOLS}/call", body | {"after": 0})
    thread = asked["thid"]
    while "questions" not in asked["body"]:
        asked = peer.ask(peer.broker, f"{TOOLS}/get", {"after": asked["body"]["after"]}, thid=thread)
    answer = {"round": asked["body"]["questions"]["round"], "responses": {"it": saying("yes")}}
    with pytest.raises(substrate.SubstrateError, match="no call"):
        call_in(peer.ask(peer.broker, f"{TOOLS}/answer", answer | {"meta": {"substrate/caller": "bo"}}, thid=thread))
    answered = peer.ask(peer.broker, f"{TOOLS}/answer", answer | {"meta": meta}, thid=thread)
    assert call_in(answered).value == [f"al@{peer.name}: yes"]


@pytest.fixture
def two(serve, new_store):
    with closing(Proxy()) as near, closing(Proxy()) as far:
        north, south = (behind(proxy, serve, store=new_store()) for proxy in (near, far))
        pair(north, south, ("north", "south"), "desk.*", "lab.*")
        eventually(lambda: north.provider("south")["tools"])
        yield north, south


@pytest.mark.parametrize(
    ("fault", "seconds", "state"),
    [(request_lost, 0, "succeeded"), (answer_lost, 0, "succeeded"), (network.impatient, 60, "unknown")],
    ids=["before", "after", "during"],
)
def test_a_crash_of_the_far_broker_costs_only_the_call_that_it_cut_off(two, marks, fault, seconds, state):
    north, south = two

    def crash(exchange):
        south.proxy.always = instead(502)
        fault(exchange)
        eventually(lambda: fault is request_lost or marks.read_text())
        south.kill()
        south.start().proxy.mend()

    south.proxy.padded = [crash]
    call = north.client().call("south.desk.work", work(marks, seconds=seconds), check=False)
    assert (call.state, marks.read_text()) == (state, "x")
    assert call.verify(north.did)["remote"]["broker"] == south.did


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_calls_go_on_after_a_restart_of_the_callers_broker(two, marks, tmp_path, stop):
    north, south = two
    client, heard, gate = north.client(), [], tmp_path / "gate"
    asking = client.call("south.desk.interview", {"about": ["tea"]}, meta=CAN_ANSWER, check=False)
    stepping = client.call("south.lab.five_steps", {"gate": str(gate)}, wait=False)
    eventually(lambda: north.sql("SELECT 1 FROM call_events WHERE call_id = $1 AND seq = 2", stepping.id))
    south.proxy.always = instead(502)
    unsent = client.call("south.desk.work", work(marks), wait=False)
    eventually(lambda: south.proxy.padded_seen)

    getattr(north, stop)()
    south.proxy.mend()
    gate.touch()
    client = north.start().client()

    assert (client.wait(unsent.id).value, marks.read_text()) == ("done", "x")
    assert client.wait(stepping.id, on_event=heard.append).value == "done"
    assert [event.data["progress"] for event in heard] == [1, 2, 3, 4, 5]
    client.call("substrate.call_answer", {"id": asking.id, "round": 1, "responses": {"it": saying("yes")}})
    assert client.wait(asking.id).value == ["operator@north: yes"]


def test_a_far_broker_that_was_restored_does_not_run_a_call_that_it_has_forgotten(serve, marks, tmp_path):
    with closing(Proxy()) as near, closing(Proxy()) as far:
        north, south = behind(near, serve), behind(far, serve, store=None)
        pair(north, south, ("north", "south"), "desk.*")
        eventually(lambda: north.provider("south")["tools"])
        south.run("store", "backup", tmp_path / "backup")
        far.padded, far.always = [answer_lost], instead(502)
        call = north.client().call("south.desk.work", work(marks), wait=False)
        ran_at = eventually(lambda: marks.read_text() and int(time.time()))
        south.stop()
        eventually(lambda: int(time.time()) > ran_at)  # `created_time` counts whole seconds
        for path in south.home.glob("substrate.db*"):
            path.unlink()
        south.run("store", "restore", tmp_path / "backup")
        south.start().run("store", "reopen")
        far.mend()
        call = north.client().wait(call.id, check=False)
    assert (call.state, marks.read_text()) == ("unknown", "x")
    assert "restored" in call.error.message
