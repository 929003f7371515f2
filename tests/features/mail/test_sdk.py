"""The iterator and the verification of envelopes, and what only a broker in this process lets a test see."""

import asyncio
import json
from base64 import b64encode
from dataclasses import asdict, replace

import apsw
import pytest

import substrate
from substrate.client.message import verified
from substrate.model.envelope import ATTESTED_TYPE, Draft, Envelope
from substrate_identity import pae
from tests.features.mail.support import bodies, dead_letters, depth, enrol, one, pair, refusal
from tests.harness import PATIENCE, eventually


def filled(broker, count):
    alice, bob = pair(broker)
    for number in range(count):
        alice.send(bob.name, number)
    return bob


def test_the_iterator_reads_in_order_and_acknowledges_what_it_has_passed(broker):
    bob = filled(broker, 25)
    with bob.messages(credit=4, wait=0.1) as inbox:
        assert bodies(inbox) == list(range(25))
    assert depth(bob) == (0, 0)
    assert refusal(next, bob.messages()).reason == "BAD_USAGE"


def test_the_iterator_holds_no_more_than_its_credit_and_returns_what_was_not_read(broker):
    bob = filled(broker, 10)
    with bob.messages(credit=4) as inbox:
        assert next(inbox).body == 0
        others = bob.receive(100)
    assert bodies(others) == [4, 5, 6, 7, 8, 9]
    assert [(message.body, message.attempt) for message in bob.receive()] == [(1, 1), (2, 1), (3, 1)]
    assert depth(bob) == (9, 0)


def test_a_message_whose_handler_raises_is_given_back_with_the_error(broker):
    bob = filled(broker, 1)
    for _ in range(3):
        with pytest.raises(ValueError, match="no good"), bob.messages(wait=PATIENCE) as inbox:
            for _ in inbox:
                raise ValueError("no good")
    assert [letter["note"] for letter in dead_letters(bob)] == ["ValueError: no good"]


def test_a_slow_reader_lets_go_of_what_it_fetched_ahead(broker):
    bob = filled(broker, 3)
    with bob.messages(lease=3, wait=0) as inbox:
        next(inbox).extend(600)
        freed = eventually(bob.receive)
        assert [(message.body, message.attempt) for message in freed] == [(1, 1), (2, 1)]
        assert list(inbox) == []


def test_a_reader_may_keep_the_settling_to_itself(broker):
    bob = filled(broker, 2)
    with bob.messages(ack=False, wait=0) as inbox:
        first, _ = inbox
    first.ack()
    assert depth(bob) == (1, 0)


def test_mail_from_a_token_is_verified_as_the_brokers_word(broker):
    alice, bob = enrol(broker, "substrate.send"), enrol(broker)
    broker.client(token=broker.admin("token_create", name=alice.name)["token"]).send(bob.name, "hello")
    message = one(bob)
    assert (message.sender, message.signed) == (alice.name, False)


ALICE, BROKER, STRANGER = (substrate.Key.generate() for _ in range(3))


def sealed(key=ALICE, tool="substrate.send", arguments=None, agent="alice", broker=BROKER.did, **options):
    draft = Draft(tool, json.dumps(arguments or {"to": "bob", "body": "hi"}).encode())
    return Envelope.seal(draft, key, agent=agent, broker=broker, now_ms=1, **options)


def verify(envelope, mailbox="bob"):
    given = {"id": "1", "from": "alice", "thread": "1", "attempt": 1, "mailbox": mailbox, "sent": "", "delivery": ""}
    parts = {part: b64encode(value).decode() for part, value in asdict(envelope).items()}
    return verified(given | {"envelope": parts}, substrate.Info(BROKER.did, "", "bob"))


GOOD = sealed()
PUBLISHED = sealed(tool="substrate.publish", arguments={"topic": "orders.a", "body": "hi"})
FORGERIES = {
    "another body": (replace(GOOD, body=b'{"to":"bob","body":"pay"}'), "BODY_ALTERED"),
    "a moved salt": (replace(GOOD, salt=GOOD.salt[:-1], body=GOOD.salt[-1:] + GOOD.body), "BODY_ALTERED"),
    "another header": (replace(GOOD, header=GOOD.header + b" "), "BAD_SIGNATURE"),
    "another type": (replace(GOOD, signature=ALICE.sign(pae(ATTESTED_TYPE, GOOD.header))), "BAD_SIGNATURE"),
    "attested by a stranger": (sealed(STRANGER, on_behalf_of=ALICE.did), "BAD_SIGNATURE"),
    "another sender": (sealed(agent="carol"), "WRONG_SENDER"),
    "another broker": (sealed(broker=STRANGER.did), "WRONG_BROKER"),
    "another recipient": (sealed(arguments={"to": "carol", "body": "hi"}), "BAD_ENVELOPE"),
    "another tool": (sealed(tool="mailer.send"), "BAD_ENVELOPE"),
    "no subscription": (PUBLISHED, "BAD_ENVELOPE"),
    "no JSON": (replace(GOOD, header=b"[]"), "BAD_ENVELOPE"),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_an_envelope_is_rejected_with(name):
    envelope, reason = FORGERIES[name]
    assert verify(GOOD)["body"] == "hi"
    assert refusal(verify, envelope).reason == reason


def test_a_published_envelope_must_match_its_subscription():
    assert verify(PUBLISHED, "bob/orders.*")["topic"] == "orders.a"
    assert refusal(verify, PUBLISHED, "bob/jobs.*").reason == "BAD_ENVELOPE"


@pytest.fixture
async def embedded(tmp_path):
    """The operator's client, and the store."""
    async with substrate.AsyncBroker({}, home=tmp_path) as broker:
        yield broker.client("operator"), broker._assembly.host.store


@pytest.mark.anyio
async def test_mail_that_was_altered_in_the_store_is_never_handed_over_and_holds_up_no_other(embedded):
    client, store = embedded
    altered, lost, _ = [(await client.send("operator", body)).id for body in ("altered", "lost", "sound")]
    for id, body in ((altered, b'{"to":"operator","body":"pay"}'), (lost, None)):
        await store.write(lambda tx, id=id, body=body: tx.execute("UPDATE calls SET body = $1 WHERE id = $2", body, id))
    assert bodies(await client.receive(1)) == ["sound"]
    letters = (await client.call("substrate.dead_list")).value["letters"]
    assert [(letter["id"], letter["reason"]) for letter in letters] == [(altered, "rejected"), (lost, "damaged")]


@pytest.mark.anyio
async def test_what_was_taken_for_a_caller_that_left_during_the_commit_is_put_back(embedded):
    client, store = embedded
    for number in range(3):
        await client.send("operator", number)

    def leave(sql):
        if "attempts + 1" in sql:
            receiving.cancel()
        return True

    store._writer.connection.exec_trace = lambda cursor, sql, bindings: leave(sql)
    receiving = asyncio.create_task(client.receive(2))
    await asyncio.wait([receiving])
    assert receiving.cancelled()
    assert [(message.body, message.attempt) for message in await client.receive()] == [(0, 1), (1, 1), (2, 1)]


@pytest.mark.anyio
async def test_a_backlog_makes_no_operation_dearer(embedded):
    client, store = embedded
    steps = []

    def count(event):
        if " queue" in event["sql"] or " mailboxes" in event["sql"]:
            steps.append(event["stmt_status"]["SQLITE_STMTSTATUS_VM_STEP"])

    async def fill(each):
        for number in range(each):
            delays = (0, 0, 86400)
            await asyncio.gather(*(client.send("operator", number, delay=delay, ttl=10**6) for delay in delays))
        await client.nack(*await client.receive(each), dead=True)

    async def cost():
        steps.clear()
        await client.send("operator", "work", ttl=3600)
        (message,) = await client.receive(1)
        await message.extend()
        await message.nack(dead=True)
        await client.call("substrate.dead_list", {"limit": 1})
        await client.call("substrate.dead_requeue", {"ids": [message.id]})
        await client.ack(*await client.receive(1))
        await client.call("substrate.mailbox_list")
        return sum(steps)

    for session in (store._writer, store._reader):
        session.connection.trace_v2(apsw.SQLITE_TRACE_PROFILE, count)
    await fill(5)
    small = await cost()
    await fill(200)
    assert 0 < await cost() < 1.25 * small
