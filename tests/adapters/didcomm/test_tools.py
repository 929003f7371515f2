"""The tools protocol in both directions, with a peer on npm's didcomm-node."""

import pytest

import substrate
from tests.adapters.didcomm.support import LOOPBACK, REPORT, address, code_of, fixed_port, invited
from tests.adapters.didcomm.tools import TOOLS, call_in, calling, providing, serve_tools, text
from tests.harness import eventually
from tests.raw import LAB

pytestmark = pytest.mark.slow

CONFIG = LAB | LOOPBACK | {"rules": [{"name": "review", "tools": ["lab.order"], "then": "hold"}]}
ORDER = {"tool": "lab.order", "arguments": {"lines": []}}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture(scope="module")
def operator(broker):
    return broker.client()


def next_of(peer, name):
    while (message := peer.next())["type"] != f"{TOOLS}/{name}":
        pass
    return message


def test_a_peer_lists_and_calls_what_its_rights_name(broker, peers):
    peer = calling(broker, peers, "lab.echo", "lab.fail")
    listed = peer.ask(peer.broker, f"{TOOLS}/list", {})["body"]["tools"]
    assert [tool["name"] for tool in listed] == ["lab.echo", "lab.fail"]

    call = peer.call("lab.echo", {"value": "héllo"})
    claims = call.verify(broker.did)
    assert (call.value, claims["agent"], claims["did"], claims["door"]) == ("héllo", peer.name, peer.did, "didcomm")
    failed, refused = peer.call("lab.fail", {"politely": True}), peer.call("lab.mark")
    assert (failed.state, failed.text) == ("failed", "No such order.")
    assert refused.verify(broker.did)["reason"] == refused.error.reason == "NOT_ALLOWED"
    assert code_of(peer.ask(peer.broker, f"{TOOLS}/call", {"tool": 7})) == "e.m.msg"


def test_a_key_of_its_own_makes_a_call_once(broker, peers, tmp_path):
    peer, marks = calling(broker, peers, "lab.mark"), tmp_path / "marks"
    ids = {peer.call("lab.mark", {"path": str(marks)}, idempotency_key="once").id for _ in range(2)}
    assert (len(ids), marks.read_text()) == (1, "x\n")


def test_nothing_is_called_for_a_sender_that_is_anonymous_or_cannot_be_answered(broker, peers, tmp_path):
    peer = calling(broker, peers, "lab.mark")
    body = {"tool": "lab.mark", "arguments": {"path": str(tmp_path / "marks")}}
    assert peer.send(peer.broker, f"{TOOLS}/call", body, mode="anoncrypt").status == 401
    assert "return_route" in peer.send(peer.broker, f"{TOOLS}/call", body).text
    assert not (tmp_path / "marks").exists()


def test_a_slow_call_is_asked_after_and_cancelled_by_its_thread_and_by_no_other_peer(broker, peers, tmp_path):
    peer, other = (calling(broker, peers, "lab.until") for _ in range(2))
    body = {"tool": "lab.until", "arguments": {"gate": str(tmp_path / "gate")}, "wait": 0}
    first, second = (peer.ask(peer.broker, f"{TOOLS}/call", body) for _ in range(2))
    assert first["body"]["state"] == "running"

    assert code_of(other.ask(peer.broker, f"{TOOLS}/cancel", {}, thid=first["thid"])) == "e.m.req.not-found"
    assert call_in(peer.ask(peer.broker, f"{TOOLS}/cancel", {}, thid=first["thid"])).error.reason == "CANCELLED"
    (tmp_path / "gate").touch()
    assert call_in(peer.ask(peer.broker, f"{TOOLS}/get", {}, thid=second["thid"])).state == "succeeded"


def test_a_held_calls_result_is_posted_after_a_crash(serve, peers):
    broker = serve(CONFIG, args=fixed_port())
    peer = calling(broker, peers, "lab.order", listen=True)
    sent = peer.send(peer.broker, f"{TOOLS}/call", ORDER)
    assert sent.status == 202
    held = call_in(peer.ask(peer.broker, f"{TOOLS}/get", {"wait": 0}, thid=sent.id))
    assert held.state == "held"

    broker.kill()
    broker.start().run("approve", held.id)

    message = next_of(peer, "result")
    assert (message["thid"], call_in(message).verify(broker.did)["state"]) == (sent.id, "succeeded")


@pytest.mark.parametrize("later", [False, True], ids=["return-route", "own-post"])
def test_a_peer_serves_tools(broker, operator, peers, later):
    tools = {
        "who": lambda call: text(f"{call['meta']['substrate/caller']} {call['arguments']['word']}"),
        "fail": lambda call: text("No such order.", isError=True),
        "refuse": lambda call: {"state": "refused", "error": {"reason": "REVOKED", "message": "Not today."}},
        "babble": lambda call: {"result": {"content": 7}},
    }
    name = providing(broker, peers, tools, later=later).name
    assert operator.call(f"{name}.who", {"word": "é"}).text == "operator é"
    failed, refused, babbled = (operator.call(f"{name}.{tool}", check=False) for tool in ["fail", "refuse", "babble"])
    assert (failed.error.reason, failed.text) == ("TOOL_ERROR", "No such order.")
    assert (refused.state, refused.error.reason) == ("refused", "PROVIDER_ERROR")
    assert refused.error.details == {"remote_reason": "REVOKED"}
    assert babbled.state == "unknown" and "not an MCP tool result" in babbled.error.message


def test_only_the_peer_that_was_asked_can_answer_and_a_timeout_is_passed_on(broker, operator, peers):
    other, to = calling(broker, peers), address(broker)
    peer = providing(broker, peers, {"hang": lambda call: None})
    peer.on(lambda message: other.send(to, f"{TOOLS}/result", text("forged"), thid=message["id"]) and None)

    call = operator.call(f"{peer.name}.hang", timeout=1.5, check=False)

    assert (call.state, call.error.reason) == ("unknown", "TIMEOUT")
    asked = next_of(peer, "call")
    assert 0 < asked["body"]["timeout_ms"] <= 1500
    assert next_of(peer, "cancel")["thid"] == asked["id"]


def test_a_call_is_refused_only_when_it_certainly_did_not_arrive(broker, operator, peers):
    peer = providing(broker, peers, {"ok": lambda call: text("ok")})
    peer.on(lambda message: (REPORT, {"code": "e.m.trust", "comment": "Who are you?"}, {"pthid": message["id"]}))
    states = []
    for status in [None, 404, 429, 408, 500, 503]:
        peer.refuse(status)
        states.append(operator.call(f"{peer.name}.ok", timeout=0.5, check=False).state)
    assert states == ["refused"] * 3 + ["unknown"] * 3


@pytest.mark.parametrize(
    ("answer", "state"),
    [((f"{TOOLS}/result", text("ok")), "succeeded"), ((REPORT, {"code": "e.m.req.not-found"}), "unknown")],
    ids=["has-it", "has-not"],
)
def test_a_peer_that_is_no_broker_is_asked_for_a_lost_result_and_never_called_again(
    broker, operator, peers, answer, state
):
    peer, heard = providing(broker, peers, {"ok": lambda call: text("ok")}), []
    peer.on(lambda message: heard.append(message["type"].rpartition("/")[2]) or answer)
    peer.refuse(502)
    before, call = peer.attempts, operator.call(f"{peer.name}.ok", wait=False)
    eventually(lambda: peer.attempts > before + 1)
    peer.refuse(None)
    assert operator.wait(call.id, check=False).state == state
    assert "get" in heard and "call" not in heard


def test_a_peer_reports_progress_and_asks_for_input(broker, operator, peers):
    peer, events = providing(broker, peers, {"ok": lambda call: None}), []
    roots = {"round": 1, "requests": {"where": {"method": "roots/list"}}}
    said = [{"kind": "progress", "data": {"progress": 1}}, {"kind": "progress", "data": {}}, {"kind": "task"}, 7]
    answers = {
        "call": lambda body: {"state": "input_required", "questions": roots, "events": said, "after": 4},
        "get": lambda body: {"state": "input_required", "questions": roots, "events": said, "after": 4},
        "answer": lambda body: text(body["responses"]["where"]["roots"][0]["uri"]),
    }
    peer.on(lambda message: (f"{TOOLS}/result", answers[message["type"].rpartition("/")[2]](message["body"])))
    inputs = {"roots": lambda params: {"roots": [{"uri": "file:///shop"}]}}
    assert operator.call(f"{peer.name}.ok", inputs=inputs, on_event=events.append).text == "file:///shop"
    assert [event.data for event in events if event.kind != "input_required"] == [{"progress": 1}]


@pytest.mark.parametrize("code", ["e.m.me", "e.m.me.res.busy", "e.m.xfer", "e.m.msg.replayed", "e.m.odd"])
def test_a_report_that_does_not_turn_the_call_down_leaves_it_unknown(broker, operator, peers, code):
    peer = providing(broker, peers, {"ok": lambda call: text("ok")})
    peer.on(lambda message: (REPORT, {"code": code, "comment": "Oh."}, {"pthid": message["id"]}))
    assert operator.call(f"{peer.name}.ok", check=False).state == "unknown"


def test_a_cancel_is_sent_until_the_peer_takes_it(broker, operator, peers):
    peer = providing(broker, peers, {"hang": lambda call: None})
    call = operator.call(f"{peer.name}.hang", wait=False)
    asked = next_of(peer, "call")
    peer.refuse(503)
    operator.cancel(call.id)
    eventually(lambda: broker.sql("SELECT 1 FROM queue WHERE call_id = $1 AND attempts > 1", call.id))

    peer.refuse(None)

    assert next_of(peer, "cancel")["thid"] == asked["id"]
    eventually(lambda: not broker.sql("SELECT 1 FROM queue WHERE call_id = $1", call.id))


def test_a_broker_that_was_killed_cancels_a_call_that_the_peer_never_spoke_of(serve, peers):
    broker = serve(LOOPBACK, args=fixed_port())
    peer = providing(broker, peers, {"hang": lambda call: None})
    call = broker.client().call(f"{peer.name}.hang", wait=False)
    asked = next_of(peer, "call")
    broker.kill()
    assert broker.start().client().wait(call.id, check=False).state == "unknown"
    assert next_of(peer, "cancel")["thid"] == asked["id"]


def test_two_agents_behind_a_peer_may_choose_the_same_key(broker, peers):
    peer = calling(broker, peers, "lab.echo")
    first, other, again = (
        peer.call("lab.echo", idempotency_key="once", meta={"substrate/caller": name}).id for name in ("al", "bo", "al")
    )
    assert first == again != other


def test_a_peer_provides_only_where_the_right_is_spelled_out(broker, peers):
    peer = peers.new(listen=True)
    serve_tools(peer, {"ok": lambda call: text("ok")})
    invited(broker, peer, "*")
    assert peer.name not in [provider["name"] for provider in broker.admin("status")["providers"]]


def test_a_listing_is_checked_followed_and_pinned(broker, operator, peers):
    peer = providing(broker, peers, {"ok": lambda call: text("ok")})
    operator.call(f"{peer.name}.ok")
    listed = [{"name": "ok", "inputSchema": {"type": "object", "required": ["changed"]}}, {"name": "no good"}, 7]
    peer.on(lambda message: (f"{TOOLS}/tools", {"tools": listed}))
    peer.send(address(broker), f"{TOOLS}/changed", {})

    assert "number 2 is left out" in eventually(lambda: broker.provider(peer.name)["cause"])
    assert operator.call(f"{peer.name}.ok", check=False).error.reason == "TOOL_CHANGED"


def test_an_embedded_broker_calls_a_peer_and_knows_its_tools_while_it_is_down(serve, peers):
    broker = serve(LOOPBACK, store=None)
    peer = providing(broker, peers, {"ok": lambda call: text("ok")})
    eventually(lambda: broker.sql("SELECT 1 FROM didcomm_listings"))
    broker.stop()
    peer.refuse(503)
    with substrate.Broker(broker.config, home=broker.home) as embedded:
        client = embedded.client("operator")
        assert f"{peer.name}.ok" in [tool["name"] for tool in client.tools()]
        peer.refuse(None)
        assert client.call(f"{peer.name}.ok").text == "ok"


def test_an_answer_may_be_posted_to_another_node(serve, postgres, peers):
    broker = serve(LOOPBACK, store=postgres.new_store())
    elsewhere = f"{serve(beside=broker).http}/didcomm"
    peer = providing(broker, peers, {"ok": lambda call: None})
    peer.on(
        lambda asked: peer.send(asked["from"], f"{TOOLS}/result", text("ok"), thid=asked["id"], url=elsewhere) and None
    )
    assert broker.client().call(f"{peer.name}.ok").text == "ok"
