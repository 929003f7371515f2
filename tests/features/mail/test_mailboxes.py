"""Mail from one agent to another, on each database."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.features.mail.support import bodies, dead_letters, depth, drain, enrol, one, pair, refusal
from tests.harness import PATIENCE, eventually


def test_a_message_arrives_as_it_was_signed_and_is_gone_once_acknowledged(broker):
    alice, bob = pair(broker)
    sent = alice.send(bob.name, "hello")
    message = one(bob)
    assert (message.id, message.sender, message.body, message.thread) == (sent.id, alice.name, "hello", sent.id)
    assert (message.signed, message.attempt, message.topic) == (True, 1, None)
    assert message.envelope.header.decode() == alice.call("substrate.call_get", {"id": sent.id}).value["header"]
    assert sent.verify(broker.did)["tool"] == "substrate.send"
    assert (alice.receive(), bob.receive(), depth(bob)) == ([], [], (1, 0))
    message.ack()
    assert bob.call("substrate.mailbox_list").value["mailboxes"][0]["bytes"] == 0
    assert depth(bob) == (0, 0)


def test_any_json_value_is_a_body_sealed_or_not(broker):
    alice, bob = pair(broker)
    deep = []
    for _ in range(120):
        deep = [deep]
    values = [None, False, "", 0, 9007199254740993, 1.5, "a\0b\u2028\U0001f600", {"body": [{"to": None}]}, deep]
    for value in values:
        alice.send(bob.name, value)
    messages = bob.receive(100)
    assert bodies(messages) == values
    bob.nack(*messages, unread=True)
    assert [message["body"] for message in bob.call("substrate.receive").value["messages"]] == values


def test_each_senders_order_is_kept_among_concurrent_senders(broker):
    bob, senders = enrol(broker), [enrol(broker, "substrate.send") for _ in range(3)]
    got = []
    with ThreadPoolExecutor() as pool:
        for sender in senders:
            pool.submit(lambda sender=sender: [sender.send(bob.name, number) for number in range(20)])
        while len(got) < 60:
            got += bob.receive(7, wait=PATIENCE) or pytest.fail("mail is missing")
    for sender in senders:
        assert [message.body for message in got if message.sender == sender.name] == list(range(20))


def test_one_idempotency_key_sends_one_message(broker):
    alice, bob = pair(broker)
    assert len({alice.send(bob.name, "once", idempotency_key="k").id for _ in range(2)}) == 1
    assert drain(bob) == ["once"]


def test_rights_say_who_may_be_written_to_and_a_refusal_names_nobody_else(broker):
    bob, carol = enrol(broker), enrol(broker)
    alice = enrol(broker, f"substrate.send:{bob.name}", "substrate.send:*x")
    assert refusal(alice.send, carol.name, "no").reason == "NOT_ALLOWED"
    unknown = refusal(alice.send, bob.name + "x", "no")
    assert (unknown.reason, f"Did you mean {bob.name}?" in unknown.message) == ("NOT_FOUND", True)
    assert f"{carol.name}?" not in refusal(alice.send, carol.name + "x", "no").message
    alice.send(bob.name, "yes")
    assert refusal(one(bob).reply, "being written to gives no right").reason == "NOT_ALLOWED"
    broker.admin("agent_revoke", name=bob.name)
    assert "was revoked" in refusal(alice.send, bob.name, "no").message
    assert broker.admin("mailbox_delete", mailbox=bob.name, discard=True)["discarded"] == 1


def test_a_receiver_whose_lease_has_passed_to_another_can_do_nothing(broker):
    alice, bob = pair(broker)
    alice.send(bob.name, "work")
    slow = one(bob, lease=0.01)
    quick = one(bob)
    assert (quick.id, quick.attempt) == (slow.id, 2)
    assert {refusal(act).reason for act in (slow.ack, slow.nack, slow.extend)} == {"LEASE_LOST"}
    assert refusal(alice.ack, quick).reason == "LEASE_LOST"
    assert depth(bob) == (1, 0)
    quick.ack()
    assert refusal(quick.ack).details["ids"] == [quick.id]


def test_a_lease_that_nobody_took_over_can_be_extended_or_shortened(broker):
    alice, bob = pair(broker)
    alice.send(bob.name, "work")
    message = one(bob, lease=0.001)
    message.extend(600)
    assert bob.receive(wait=0.1) == []
    message.extend(0.001)
    assert one(bob).attempt == 2


def test_a_message_that_keeps_failing_dies_with_its_reason_and_can_be_requeued(broker):
    alice, bob = pair(broker)
    sent = alice.send(bob.name, "poison")
    for attempt in (1, 2, 3):
        message = one(bob)
        assert message.attempt == attempt
        message.nack(note=f"failure {attempt}")
    (letter,) = dead_letters(bob)
    facts = [letter[name] for name in ("id", "from", "body", "reason", "note", "attempts")]
    assert facts == [sent.id, alice.name, "poison", "out_of_attempts", "failure 3", 3]
    assert (bob.receive(), depth(bob), dead_letters(alice)) == ([], (0, 1), [])
    assert refusal(alice.call, "substrate.dead_requeue", {"ids": [sent.id]}).reason == "NOT_FOUND"
    assert refusal(alice.call, "substrate.dead_list", {"mailbox": bob.name}).reason == "NOT_FOUND"
    bob.call("substrate.dead_requeue", {"ids": [sent.id]})
    assert (one(bob).attempt, depth(bob)) == (1, (1, 0))


def test_a_message_whose_receivers_keep_vanishing_dies_and_holds_up_no_other(broker):
    alice, bob = pair(broker)
    alice.send(bob.name, "crashes its reader")
    for _ in range(3):
        one(bob, lease=0.001)
    alice.send(bob.name, "fine")
    assert one(bob).body == "fine"
    assert [letter["reason"] for letter in dead_letters(bob)] == ["out_of_attempts"]


def test_dead_letters_come_in_pages_and_an_operator_may_deal_with_anyones(broker):
    alice, bob = pair(broker)
    ids = [alice.send(bob.name, number).id for number in range(5)]
    bob.nack(*bob.receive(), dead=True)
    first = broker.admin("dead_list", mailbox=bob.name, limit=3)
    rest = broker.admin("dead_list", mailbox=bob.name, limit=3, cursor=first["next"])
    assert ([letter["id"] for letter in first["letters"] + rest["letters"]], rest["next"]) == (ids, None)
    assert broker.admin("dead_discard", ids=ids[:2]) == {"count": 2}
    assert broker.admin("dead_requeue", ids=ids[2:]) == {"count": 3}
    assert (drain(bob), depth(bob)) == ([2, 3, 4], (0, 0))


def test_a_delay_holds_a_message_back_and_so_does_a_nack(broker):
    alice, bob = pair(broker)
    alice.send(bob.name, "tomorrow", delay=86400)
    alice.send(bob.name, "soon", delay=0.2)
    message = one(bob)
    assert message.body == "soon"
    message.nack(delay=3600)
    assert (bob.receive(wait=0.1), depth(bob)) == ([], (2, 0))


def test_a_message_expires_though_nobody_is_receiving(broker):
    alice, bob = pair(broker)
    assert refusal(alice.send, bob.name, "never", delay=5, ttl=5).details["field"] == "/ttl"
    stale = alice.send(bob.name, "stale", ttl=0.05)
    alice.send(bob.name, "fresh", ttl=3600)
    assert [letter["reason"] for letter in eventually(lambda: dead_letters(bob))] == ["expired"]
    bob.call("substrate.dead_requeue", {"ids": [stale.id]})
    assert drain(bob) == ["stale", "fresh"]


def test_replies_are_threaded_and_no_third_agent_gets_into_the_thread(broker):
    (alice, bob), carol = pair(broker), enrol(broker, "substrate.send")
    first = alice.send(bob.name, "question")
    question = one(bob)
    question.ack()
    second = question.reply("answer")
    one(alice).reply("thanks")
    thanks = one(bob)
    assert (thanks.thread, thanks.reply_to) == (first.id, second.id)
    assert refusal(carol.send, alice.name, "me too", reply_to=first.id).reason == "NOT_FOUND"
    assert refusal(bob.send, carol.name, "come in", reply_to=first.id).reason == "BAD_ARGUMENTS"
    forged = {"to": alice.name, "body": "me too", "thread": first.id}
    assert refusal(carol.call, "substrate.send", forged).reason == "BAD_ARGUMENTS"


def test_mail_survives_both_agents_rotating_their_keys(broker):
    alice, bob = pair(broker)
    former = substrate.load_key(broker.home / "keys" / f"{alice.name}.pem").did
    alice.send(bob.name, "before")
    for agent in (alice, bob):
        key = substrate.Key.generate()
        broker.admin("agent_rotate", name=agent.name, did=key.did)
    message = one(broker.client(key=key))
    assert (message.body, message.did, message.signed) == ("before", former, True)


def test_a_paused_agents_waiting_receive_ends_and_its_mail_is_kept(broker):
    alice, bob = pair(broker)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(refusal, bob.receive, wait=PATIENCE)
        assert bob.receive(wait=0.1) == []
        broker.admin("agent_pause", name=bob.name)
        alice.send(bob.name, "meanwhile")
        assert waiting.result(PATIENCE).reason == "PAUSED"
    broker.admin("agent_resume", name=bob.name)
    assert one(bob).attempt == 1


@pytest.mark.anyio
async def test_receives_that_are_cancelled_while_they_wait_cost_no_delivery(broker):
    alice, bob = pair(broker)
    async with substrate.AsyncClient(bob.name, home=broker.home) as client:
        waiting = [asyncio.create_task(client.receive(wait=None)) for _ in range(5)]
        assert await client.receive(wait=0.1) == []
        for task in waiting:
            task.cancel()
        await asyncio.wait(waiting)
    alice.send(bob.name, "later")
    assert one(bob).attempt == 1


@pytest.mark.parametrize(
    ("tool", "arguments", "said"),
    [
        ("send", {"to": "operator"}, "body"),
        ("send", {"to": "operator", "body": 1, "reply_to": "a\0b"}, ""),
        ("send", {"to": "operator", "body": 1, "delay": 1e99}, "delay"),
        ("receive", {"max": 0}, "max"),
        ("receive", {"mailbox": "operator"}, "Yours are"),
        ("ack", {"deliveries": ["0" * 32]}, "not its `id`"),
        ("ack", {"deliveries": ["9" * 30 + "-" + "0" * 16]}, "`delivery`"),
    ],
)
def test_bad_arguments_are_named(broker, tool, arguments, said):
    error = refusal(broker.client().call if tool == "send" else enrol(broker).call, f"substrate.{tool}", arguments)
    assert error.reason in ("BAD_ARGUMENTS", "NOT_FOUND")
    assert said in error.message
