"""Mail between agents and a peer on npm's didcomm-node."""

import json

import pytest

from tests.adapters.didcomm.support import LOOPBACK, REPORT, TEXT, address, code_of, fresh, invited
from tests.harness import PATIENCE, eventually

VALUE = "urn:substrate:didcomm/mail/1.0/message"
MOVE = "https://example.com/chess/1.0/move"


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(LOOPBACK, store=new_store())


@pytest.fixture
def bob(broker):
    client = broker.enrol(name := fresh("bob"), "substrate.send")
    client.known_as, client.address = name, address(broker, name)
    return client


@pytest.fixture
def peer(broker, peers, bob):
    return invited(broker, peers.new(listen=True), f"substrate.send:{bob.known_as}")


def one(client):
    [message] = client.receive(max=1, wait=PATIENCE)
    message.ack()
    return message


def dead_letters(broker, mailbox):
    return broker.admin("dead_list", mailbox=mailbox)["letters"]


def test_text_crosses_both_ways_in_one_thread(bob, peer):
    sent = peer.send(bob.address, TEXT, {"content": "héllo"})
    letter = one(bob)
    assert (letter.sender, letter.body, letter.did, letter.signed) == (peer.name, "héllo", peer.did, False)

    answer = letter.reply("and to you")
    message = peer.next()
    assert (message["type"], message["body"], message["from"]) == (TEXT, {"content": "and to you"}, bob.address)
    assert (message["id"], message["thid"], message["ack"]) == (answer.id, sent.id, [sent.id])

    peer.send(bob.address, TEXT, {"content": "bye"}, thid=sent.id)
    last = one(bob)
    assert (last.reply_to, last.thread) == (answer.id, letter.thread)


def test_an_answer_on_the_return_route_reaches_the_asker(bob, peer):
    peer.on(lambda message: (TEXT, {"content": message["body"]["content"].upper()}))
    asked = bob.send(peer.name, "quiet")
    answer = one(bob)
    assert (answer.body, answer.reply_to) == ("QUIET", asked.id)


def test_an_answer_on_the_return_route_waits_for_room_in_the_mailbox(serve, new_store, peers):
    broker = serve(LOOPBACK | {"mail": {"messages": 1}}, store=new_store())
    bob = broker.enrol("bob", "substrate.send")
    peer = invited(broker, peers.new(listen=True), "substrate.send:bob")
    peer.on(lambda message: (TEXT, {"content": "the answer"}))
    bob.send("bob", "in the way")
    asked = bob.send(peer.name, "the question")
    eventually(lambda: broker.sql("SELECT 1 FROM queue WHERE name = 'didcomm-returns'"))

    assert one(bob).body == "in the way"
    answer = one(bob)
    assert (answer.body, answer.reply_to) == ("the answer", asked.id)


def test_values_and_other_protocols_cross_whole(bob, peer):
    bob.send(peer.name, {"n": 9007199254740993})
    message = peer.next()
    assert (message["type"], message["body"]) == (VALUE, {"value": {"n": 9007199254740993}})
    peer.send(bob.address, VALUE, message["body"])
    assert one(bob).body == {"n": 9007199254740993}

    attachments = [{"id": "a", "data": {"json": {"board": 1}}}]
    peer.send(bob.address, MOVE, {"to": "e4"}, attachments=attachments, lang="en")
    move = one(bob)
    assert (move.body["type"], move.body["body"], move.body["lang"]) == (MOVE, {"to": "e4"}, "en")
    move.reply({"type": MOVE, "body": {"to": "e5"}, "attachments": move.body["attachments"]})
    message = peer.next()
    assert (message["type"], message["body"], message["attachments"]) == (MOVE, {"to": "e5"}, attachments)


def test_a_peer_writes_only_to_those_whom_its_rights_name(broker, peer):
    assert code_of(peer.ask(address(broker, "operator"), TEXT, {"content": "hi"})) == "e.m.trust.not-allowed"
    assert broker.client().receive() == []


def test_mail_waits_in_order_for_an_endpoint_that_is_down(broker, bob, peer):
    peer.refuse(503)
    for number in range(3):
        bob.send(peer.name, str(number))
    eventually(lambda: peer.attempts > 6)  # more than `mail.attempts`
    [listed] = [one for one in broker.admin("didcomm_peers")["peers"] if one["name"] == peer.name]
    assert "503" in listed["trouble"]
    peer.refuse(None)
    assert [peer.next()["body"]["content"] for _ in range(3)] == ["0", "1", "2"]


def test_mail_that_a_peer_turns_down_is_a_dead_letter_with_the_cause(broker, bob, peer):
    peer.refuse(403)
    first = bob.send(peer.name, "first")
    assert "403" in eventually(lambda: dead_letters(broker, peer.name))[0]["note"]
    assert one(bob).body["undeliverable"] == {"id": first.id, "to": peer.name, "reason": "rejected"}
    peer.refuse(None)
    peer.on(
        lambda message: (
            REPORT,
            {"code": "e.p.msg", "comment": "No {1}.", "args": ["chess"]},
            {"thid": None, "pthid": message["id"]},
        )
    )
    second = bob.send(peer.name, "second")
    bounce = one(bob)
    assert (bounce.reply_to, bounce.body["type"]) == (second.id, REPORT)
    assert "No chess." in eventually(lambda: dead_letters(broker, peer.name)[1:])[0]["note"]


def test_a_peer_that_may_not_write_can_still_say_once_that_it_turned_mail_down(broker, peers, bob):
    peer = invited(broker, peers.new(listen=True))
    first, second = (bob.send(peer.name, word) for word in ("first", "second"))
    for sent in [peer.next()] * 2 + [peer.next()]:
        peer.send(bob.address, REPORT, {"code": "e.p.msg", "comment": "No."}, pthid=sent["id"])
    assert [one(bob).body["undeliverable"]["id"] for _ in range(2)] == [first.id, second.id]


def test_mail_goes_through_the_peers_mediator(broker, peers, bob):
    mediator = peers.new(listen=True)
    peer = invited(broker, peers.new(mediator=mediator.did))
    bob.send(peer.name, "by way of")
    forward = mediator.next()
    assert (forward["type"], forward["body"]["next"]) == ("https://didcomm.org/routing/2.0/forward", peer.did)
    assert "by way of" not in json.dumps(forward)
    assert peer.unpack(forward["attachments"][0]["data"]["json"])["body"] == {"content": "by way of"}


def test_agents_behind_a_peer_are_named_with_an_at(broker, bob, peer):
    peer.send(address(broker), TEXT, {"content": "hi"}, to_agent=bob.known_as, from_agent="alice")
    letter = one(bob)
    assert letter.sender == f"alice@{peer.name}"
    letter.reply({"type": "urn:substrate:didcomm/tools/1.0/call", "body": {}})
    message = peer.next()
    assert (message["from"], message["to_agent"], message["from_agent"]) == (address(broker), "alice", bob.known_as)
    assert message["type"] == VALUE  # an agent cannot speak a protocol in the broker's name


def test_nobody_is_behind_a_local_agent(broker, bob, peer):
    assert bob.call("substrate.send", {"to": "x@operator", "body": 1}, check=False).error.reason == "BAD_ARGUMENTS"
    posing = bob.call("substrate.send", {"to": "operator", "body": 1, "speaker": "boss"}, check=False)
    assert posing.error.reason == "BAD_ARGUMENTS"
    narrow = broker.enrol(fresh("narrow"), "substrate.send:team-*")
    assert (
        narrow.call("substrate.send", {"to": f"team-a@{peer.name}", "body": 1}, check=False).error.reason
        == "NOT_ALLOWED"
    )


def test_mail_outlasts_a_crash_and_waits_for_the_guard_to_allow_the_endpoint(serve, new_store, peers):
    broker = serve({"didcomm": {"timeout": "2s"}}, store=new_store())
    peer = invited(broker, peers.new(listen=True))
    broker.run("send", peer.name, "kept")
    assert "outgoing.allow" in eventually(lambda: broker.admin("didcomm_peers")["peers"][0]["trouble"])
    assert peer.attempts == 0
    broker.kill()
    broker.configure(LOOPBACK)
    broker.start()
    assert peer.next()["body"] == {"content": "kept"}
