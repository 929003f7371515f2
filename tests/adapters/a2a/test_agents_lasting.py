"""Tasks that outlast the default timeout, their stream, their provider and the broker."""

import asyncio
import signal
import threading
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
from a2a.types import GetTaskRequest, SubscribeToTaskRequest, TaskState

from tests.adapters.a2a import caller
from tests.adapters.a2a.agent import serving
from tests.adapters.a2a.scripted import Http, error, in_turn, scripted, task
from tests.harness import PATIENCE, eventually
from tests.relay import Relay

pytestmark = pytest.mark.slow

SEND, GET, SUBSCRIBE = "SendStreamingMessage", "GetTask", "SubscribeToTask"
BEGUN = {"task": task("WORKING")}
WHOLE = "One, two, three, four."
OSLO = {"answer": {"action": "accept", "content": {"answer": "Oslo"}}}
ASKS = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {}}}


@pytest.fixture(scope="module")
def remote():
    with serving() as agent:
        yield agent


@pytest.fixture(scope="module")
def network(remote):
    with closing(Relay(SimpleNamespace(address=remote.url.removeprefix("http://")))) as relay:
        yield relay


@pytest.fixture(scope="module")
def odd():
    with scripted() as server:
        yield server


@pytest.fixture(scope="module")
def config(network, odd):
    url = f"http://{network.address}"
    return {
        "a2aAgents": {"far": {"url": url, "endpoint": f"{url}/rpc"}, "odd": {"url": odd.url, "reconnect": 0.5}},
        "timeouts": {"drain": 0.2, "node": 1},
    }


@pytest.fixture(scope="module")
def broker(serve_for_module, config):
    return serve_for_module(config)


@pytest.fixture
def silent(odd):
    """Makes a stream of these events, which then stays open."""
    odd.requests, over = [], threading.Event()

    def stream(*events):
        yield from events
        over.wait(PATIENCE)

    yield stream
    over.set()


def begin(client, **options):
    """A call whose task has sent two of its four chunks, and the text by which the agent is let go on."""
    text = f"gated {uuid.uuid4()}"
    call = client.call("far.send", {"text": text}, wait=False, **options)
    until(client, call, "two, ")
    return call, text


def until(client, call, words):
    next(event for event in client.watch(call.id) if event.data.get("message") == words)


def times_sent(remote, text):
    return sum(message.parts[0].text == text for message in remote.messages)


def chunk(text):
    return {
        "artifactUpdate": {"taskId": "t", "artifact": {"artifactId": "a", "parts": [{"text": text}]}, "append": True}
    }


def with_parts(state, *texts):
    return task(state) | {"artifacts": [{"artifactId": "a", "parts": [{"text": text} for text in texts]}]}


def test_only_a_stated_timeout_ends_a_task_or_its_wait_for_input(serve, config, remote):
    broker = serve(config | {"timeouts": {"call": 1, "input": 1}})
    operator = broker.client()
    call, text = begin(operator)
    asking = operator.call("far.send", {"text": "ask"}, meta=ASKS, wait=False)
    eventually(lambda: broker.admin("call_get", id=asking.id)["questions"])
    assert operator.call("far.send", {"text": "hang"}, timeout=1.5, check=False).error.reason == "TIMEOUT"
    remote.opened[text] = 2
    operator.call("substrate.call_answer", {"id": asking.id, "round": 1, "responses": OSLO})
    assert [operator.wait(one.id).value for one in (call, asking)] == [WHOLE, "Sunny in Oslo."]


def test_a_broken_stream_is_subscribed_to_again_and_each_chunk_comes_once(broker, remote, network):
    operator = broker.client()
    call, text = begin(operator)
    before = network.turned_away
    network.cut()
    remote.opened[text] = 1
    eventually(lambda: network.turned_away > before + 2)
    network.mend()
    until(operator, call, "three, ")
    remote.opened[text] = 2
    assert operator.wait(call.id).value == WHOLE
    said = "".join(event.data["message"] for event in list(operator.watch(call.id))[:-1])
    assert said.partition("Thinking.")[2] in (WHOLE, WHOLE.removesuffix("four.")) and times_sent(remote, text) == 1


def test_a_subscription_is_used_only_if_it_begins_with_the_whole_task(broker, odd, silent):
    ending = {"statusUpdate": {"taskId": "t", "status": {"state": "TASK_STATE_COMPLETED"}}}
    odd.script = {SEND: [BEGUN, chunk("a")], GET: with_parts("WORKING", "a")}
    odd.script[SUBSCRIBE] = [{"task": with_parts("WORKING", "a", "b", "c")}, chunk("d"), ending]
    events = []
    assert broker.client().call("odd.send", {"text": "go"}, on_event=events.append).value == "abcd"
    assert [event.data["message"] for event in events][-3:] == ["a", "bc", "d"]
    odd.script[GET] = in_turn(with_parts("WORKING", "a"), with_parts("COMPLETED", "a", "b", "c"))
    odd.script[SUBSCRIBE], events = [chunk("c"), ending], []
    assert broker.client().call("odd.send", {"text": "go"}, on_event=events.append).value == "abc"
    assert "c" not in [event.data["message"] for event in events]


def test_a_task_that_waits_for_authorisation_is_subscribed_to(broker, odd):
    waiting, events = task("AUTH_REQUIRED", saying="Log in."), []
    steps = [{"task": waiting}, {"task": task("WORKING", saying="Thanks.")}, {"task": task("COMPLETED", "Done.")}]
    odd.script = {SEND: steps[:1], GET: waiting, SUBSCRIBE: steps}
    assert broker.client().call("odd.send", {"text": "go"}, on_event=events.append).value == "Done."
    assert [event.data["message"] for event in events][:2] == ["Log in.", "Thanks."]


def test_a_stream_that_stays_open_and_silent_is_polled(broker, odd, silent):
    polls, events = in_turn(task("WORKING", saying="Halfway."), with_parts("COMPLETED", "a", "b")), []
    odd.script = {SEND: silent(BEGUN, chunk("a")), GET: polls}
    assert broker.client().call("odd.send", {"text": "go"}, on_event=events.append).value == "ab"
    assert "Halfway." in [event.data["message"] for event in events] and len(odd.received(SEND)) == 1


def test_a_silent_stream_is_given_up_when_the_polls_fail_too(broker, odd, silent):
    odd.script = {SEND: silent(BEGUN), GET: Http(502), "CancelTask": task("CANCELED")}
    assert broker.client().call("odd.send", {"text": "go"}, check=False).error.reason == "PROVIDER_LOST"
    assert "HTTP 502" in broker.provider("odd")["cause"]


def test_an_agent_that_names_no_task_is_waited_for_only_while_it_answers_anything(broker, odd, silent):
    def slow():
        eventually(lambda: len(odd.received(GET)) >= 2)
        return [{"task": task("COMPLETED", "At last.")}]

    odd.script = {SEND: slow, GET: error(-32001, "No such task.")}
    assert broker.client().call("odd.send", {"text": "go"}).value == "At last."
    odd.script = dict.fromkeys((SEND, GET), lambda: list(silent()))
    call = broker.client().call("odd.send", {"text": "go"}, check=False)
    assert (call.state, call.error.reason) == ("unknown", "PROVIDER_LOST")
    assert "neither the message nor" in broker.provider("odd")["cause"]


def test_an_answer_that_never_arrived_is_not_waited_on_for_ever(broker, odd):
    asking = task("INPUT_REQUIRED", saying="Sure?")
    odd.script = {SEND: in_turn([{"task": asking}], None), GET: asking, "CancelTask": error(-32002, "No.")}
    call = broker.client().call(
        "odd.send", {"text": "go"}, inputs={"elicitation": lambda _: OSLO["answer"]}, check=False
    )
    assert (call.state, call.error.reason) == ("unknown", "PROVIDER_LOST")


def test_a_task_passes_to_the_provider_that_replaces_its_own_and_is_cancelled_if_none_does(broker, remote):
    operator = broker.client()
    call, text = begin(operator)
    broker.admin("provider_restart", name="far")
    remote.opened[text] = 2
    assert (operator.wait(call.id).value, times_sent(remote, text)) == (WHOLE, 1)
    call, cancelled = begin(operator)[0], len(remote.cancelled)
    broker.admin("provider_disable", name="far")
    assert operator.wait(call.id, check=False).state == "unknown"
    eventually(lambda: len(remote.cancelled) > cancelled)
    broker.admin("provider_enable", name="far")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_tasks_are_taken_up_after_a_restart_under_all_that_held_for_them(
    serve, new_store, config, remote, network, how
):
    governed = {
        "filters": [
            {
                "name": "numbers",
                "agents": "bob",
                "on": "results",
                "tools": "far.*",
                "patterns": {"number": "four"},
                "then": "redact",
            }
        ],
        "costs": {"far.send": 1},
        "limits": [{"name": "purse", "agents": "bob", "tools": "far.*", "budget": "1/day"}],
    }
    broker = serve(config | governed, store=new_store())
    ada, bob, eve = (broker.enrol(name, "far.*") for name in ("ada", "bob", "eve"))
    token, cancelled = broker.admin("token_create", name="ada")["token"], len(remote.cancelled)
    (keyed, text), (stopped, _), (timed, _), (paused, _) = (
        begin(ada, idempotency_key="k"),
        begin(ada),
        begin(ada, timeout=3),
        begin(eve),
    )
    filtered = bob.call("far.send", {"text": f"{text} bob"}, wait=False)
    asking = ada.call("far.send", {"text": "ask"}, meta=ASKS, wait=False)
    eventually(lambda: broker.admin("call_get", id=asking.id)["questions"])

    async def through_door(work):
        async with caller.connect(f"{broker.http}/a2a/far", token, streaming=True) as client:
            return await work(client)

    async def start(client):
        return (await anext(client.send_message(caller.message(f"{text} door")))).task.id

    async def finish(client):
        heard = []
        async for update in client.subscribe(SubscribeToTaskRequest(id=task_id)):
            remote.opened[f"{text} door"] = 2
            for artifact in (*update.task.artifacts, update.artifact_update.artifact):
                heard += [part.text for part in artifact.parts]
        return "".join(heard), await client.get_task(GetTaskRequest(id=task_id))

    task_id = asyncio.run(through_door(start))
    eventually(lambda: not broker.sql("SELECT 1 FROM calls WHERE ended_ms IS NULL AND resumption IS NULL"))
    broker.stop(how)
    remote.opened |= {text: 2, f"{text} bob": 2, f"{text} door": 1}
    network.cut()
    try:
        ada, bob = broker.start().client("ada"), broker.client("bob")
        ada.call("substrate.call_answer", {"id": asking.id, "round": 1, "responses": OSLO})
        assert broker.provider("far")["state"] != "ready"
        broker.admin("agent_pause", name="eve")
    finally:
        network.mend()

    again = ada.call("far.send", {"text": text}, idempotency_key="k")
    assert (again.id, again.value, again.receipt.claims["resumed"], times_sent(remote, text)) == (keyed.id, WHOLE, 1, 1)
    assert ada.wait(asking.id).value == "Sunny in Oslo."
    assert ada.cancel(stopped.id).state == "cancelled"
    assert ada.wait(timed.id, check=False).error.reason == "TIMEOUT"
    assert broker.admin("call_get", id=paused.id)["error"]["reason"] == "CANCELLED"
    result = bob.wait(filtered.id)
    assert "three" in result.text and "four" not in result.text and result.receipt.claims["cost"] == "1.00"
    assert bob.call("far.send", {"text": "hi"}, check=False).state == "refused"
    heard, shown = asyncio.run(through_door(finish))
    assert (heard, shown.status.state, times_sent(remote, f"{text} door")) == (WHOLE, TaskState.TASK_STATE_COMPLETED, 1)
    eventually(lambda: not broker.sql("SELECT 1 FROM queue WHERE name LIKE 'a2a-cancels%'"))
    assert len(remote.cancelled) == cancelled + 3
    broker.run("audit", "verify")


@pytest.mark.postgres
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=["killed", "stopped", "frozen"])
def test_another_node_takes_up_the_tasks_of_one_that_is_lost(serve, postgres, config, remote, how):
    first = serve(config, store=postgres.new_store())
    other = serve(beside=first).client()
    (call, text), (unwanted, _), cancelled = begin(first.client()), begin(first.client()), len(remote.cancelled)
    [(node,)] = first.sql("SELECT node FROM calls WHERE id = $1", call.id)
    first.process.send_signal(how)
    try:
        assert other.cancel(unwanted.id).state == "cancelled"
        eventually(lambda: first.sql("SELECT 1 FROM calls WHERE id = $1 AND node NOT IN ($2, 'paused')", call.id, node))
    finally:
        first.process.send_signal(signal.SIGCONT)
    if how is signal.SIGSTOP:
        eventually(lambda: first.sql("SELECT 1 FROM nodes WHERE id = $1", node))
    remote.opened[text] = 2
    assert (other.wait(call.id).value, times_sent(remote, text)) == (WHOLE, 1)
    assert len(remote.cancelled) == cancelled + 1
