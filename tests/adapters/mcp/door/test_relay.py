"""The relay's decisions, with no process and no clock."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate.base import homesocket
from substrate.doors.relay import command
from substrate.doors.relay.requests import ABSENT, RESTART_TIMEOUT, Requests
from substrate_adapters.mcp.protocol import modern_meta


def line(**members):
    return json.dumps({"jsonrpc": "2.0", **members}).encode()


class Scene:
    """A relay between a client and a door that do as the test says."""

    def __init__(self, server=None):
        self.to_client, self.to_door, self.now = [], [], 100.0
        self.relay = Requests(server, self.to_client.append, self.to_door.append)

    def client(self, *lines):
        self.relay.from_client(list(lines), self.now)

    def call(self, *names_by_id, **params):
        self.client(*(line(id=id, method="tools/call", params={"name": name} | params) for id, name in names_by_id))

    def door(self, **members):
        self.relay.from_door(line(**members), self.now)

    def sent(self):
        sent, self.to_door[:] = [json.loads(homesocket.read_labelled(one)[1]) for one in self.to_door], []
        return sent

    def heard(self):
        heard, self.to_client[:] = list(map(json.loads, self.to_client)), []
        return heard

    def initialized(self):
        self.relay.joined(self.now)
        self.client(line(id=0, method="initialize"))
        self.door(id=0, result={"capabilities": {}})
        self.sent(), self.heard()
        return self

    def restart(self):
        self.relay.lost(self.now)
        self.relay.joined(self.now)
        (handshake,) = self.sent()
        return handshake["id"]


def test_a_batch_is_sent_as_it_was_written_and_answered_as_one():
    scene = Scene().initialized()
    exact = b'{"jsonrpc":"2.0","id":1,"method":"m","params":{"n":0.10000000000000000000001,"s":"],\xc3\xa9"}}'
    scene.client(b"[ %b ,\t%b, 7, %b]" % (exact, line(method="note"), line(id=2, method="m")))
    assert scene.to_door[0] == b"1\t" + exact
    scene.door(id=1, result={})
    assert scene.heard() == []
    scene.client(line(method="notifications/cancelled", params={"requestId": 2}))
    assert [[one["id"] for one in batch] for batch in scene.heard()] == [[None, 1]]


def test_after_a_restart_each_server_that_gave_a_result_refuses_the_calls_in_hand_once():
    scene = Scene().initialized()
    scene.call((1, "cart__add"), (2, "substrate__memory_put"), (3, "clock__now"))
    scene.call((4, "call_tool"), arguments={"name": "db.use"})
    for number in (1, 2, 3, 4):
        scene.door(id=number, result={"isError": number == 3})
    scene.sent(), scene.heard()
    scene.door(id=scene.restart(), result={})
    scene.sent()

    scene.client(line(id=5, method="resources/read", params={"uri": "cart://"}))
    scene.call((6, "cart__list"), (7, "cart__pay"), (8, "substrate__memory_get"), (9, "clock__now"))
    scene.call((10, "cart__list"))
    scene.call((11, "db__drop"), _meta=modern_meta({}))

    read, *calls = scene.heard()
    assert read["error"]["data"] == {"reason": "STATE_LOST"}
    assert [one["id"] for one in calls if "STATE_LOST" in one["result"]["content"][0]["text"]] == [6, 7, 11]
    assert calls[-1]["result"]["resultType"] == "complete"
    assert [one["id"] for one in scene.sent()] == [8, 9, 10]


def test_no_request_is_served_outside_a_session_that_could_not_yet_be_restored():
    scene = Scene().initialized()
    handshake = scene.restart()
    scene.call((1, "a__b"))
    scene.door(id=handshake, error={"code": -32603, "message": "The server is down."})
    assert (scene.sent(), [one["error"]["message"] for one in scene.heard()]) == ([], ["The server is down."])

    scene.call((2, "a__b"))
    scene.relay.tick(scene.now)
    (again,) = scene.sent()
    scene.door(id=again["id"], result={})
    assert [one["method"] for one in scene.sent()] == ["notifications/initialized", "tools/call"]


@pytest.mark.parametrize(
    ("method", "delay", "starts"),
    [
        ("tools/call", 0, True),
        ("tools/list", 0, False),
        ("tools/list", RESTART_TIMEOUT, True),
        ("ping", RESTART_TIMEOUT, False),
    ],
)
def test_a_broker_that_has_gone_is_started_only_for_a_request_and_not_at_once(method, delay, starts):
    scene = Scene().initialized()
    scene.relay.lost(gone := scene.now)
    scene.now += delay
    scene.client(line(id=1, method=method))
    assert not scene.relay.may_start_a_broker(gone + RESTART_TIMEOUT - 0.01)
    assert scene.relay.may_start_a_broker(gone + RESTART_TIMEOUT) == starts


STEPS = ["ask", "ask", "batch", "answer", "answer", "cancel", "give back", "lose", "join", "join", "refuse", "wait"]


@settings(max_examples=200)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 5)), max_size=30))
def test_whatever_the_broker_does_a_request_is_acted_on_at_most_once_and_answered_once(steps):
    scene, joined, made, cancelled, with_door, acted = Scene("a").initialized(), True, 0, set(), [], Counter()
    answers = Counter()

    def look():
        for message in scene.sent():
            assert joined
            if "id" in message:
                with_door.append(message["id"])
                acted[message["id"]] += 1
        for said in scene.heard():
            answers.update(one["id"] for one in (said if isinstance(said, list) else [said]))

    for step, pick in steps:
        if step in ("ask", "batch"):
            lines = [line(id=made + 1 + n, method="tools/call") for n in range(1 + pick % 3)]
            made += len(lines)
            scene.client(*(lines if step == "ask" else [b"[%b]" % b",".join(lines)]))
        elif step == "answer" and with_door:
            scene.door(id=with_door.pop(pick % len(with_door)), result={})
        elif step == "give back" and with_door:
            acted[given_back := with_door.pop(pick % len(with_door))] -= 1
            scene.relay.unsent(given_back)
        elif step == "cancel" and made:
            cancelled.add(target := 1 + pick % made)
            scene.client(line(method="notifications/cancelled", params={"requestId": target}))
        elif step == "lose" and joined:
            scene.relay.lost(scene.now)
            joined, with_door[:] = False, []
        elif step == "join" and not joined:
            scene.relay.joined(scene.now)
            joined = True
        elif step == "refuse" and not joined:
            scene.relay.refused(ABSENT, "None runs.", scene.now)
        elif step == "wait":
            scene.now += RESTART_TIMEOUT / 2
        look()
    scene.relay.give_up()
    look()

    assert set(acted.values()) <= {0, 1} and set(answers.values()) <= {1}
    assert answers.keys() | cancelled == set(range(1, made + 1))


@pytest.mark.parametrize(
    ("words", "given"),
    [
        ("--as a --server=s --home h", {"--as": "a", "--server": "s", "--home": "h"}),
        ("--search --key k --as a --as b", {"--search": "", "--key": "k", "--as": "b"}),
        *((words, None) for words in ("--help", "--url u", "--as", "--server=", "a", "--search --server s")),
    ],
)
def test_only_a_plain_command_line_for_a_home_is_read_without_typer(words, given):
    assert command.read(["stdio", *words.split()]) == given
