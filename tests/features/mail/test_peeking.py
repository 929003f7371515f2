"""Reading mail without a lease."""

import uuid

import pytest


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(store=new_store())


@pytest.fixture
def name():
    return f"reader-{uuid.uuid4().hex[:8]}"


@pytest.fixture
def reader(broker, name):
    return broker.enrol(name, "substrate.send", "substrate.subscribe")


def peek(client, **arguments):
    found = client.call("substrate.peek", arguments).value
    return [letter["body"] for letter in found["messages"]], found["count"]


def test_leased_mail_is_seen_and_can_be_ended_but_delayed_mail_is_not_seen(reader, name):
    first = reader.send(name, "leased")
    reader.send(name, "delayed", delay=3600)
    reader.send(name, "waiting")
    [leased] = reader.call("substrate.receive", {"max": 1}).value["messages"]
    assert [peek(reader), peek(reader, max=0)] == [(["leased", "waiting"], 2), ([], 2)]
    assert reader.call("substrate.ack_peeked", {"ids": [first.id, "unknown"]}).value == {"count": 1}
    assert reader.call("substrate.ack", {"deliveries": [leased["delivery"]]}).value["done"] == 0
    assert reader.call("substrate.mailbox_list", {}).value["mailboxes"][0]["messages"] == 2


def test_a_label_selects_mail_to_oneself_and_outlasts_a_requeue(reader, name):
    reader.call("substrate.send", {"to": name, "body": "marked", "label": "a"})
    reader.send(name, "plain")
    [letter] = reader.call("substrate.receive", {"max": 1}).value["messages"]
    reader.call("substrate.nack", {"deliveries": [letter["delivery"]], "dead": True})
    reader.call("substrate.dead_requeue", {"ids": [letter["id"]]})
    assert [peek(reader, label="a"), peek(reader, label="")] == [(["marked"], 1), (["plain"], 1)]
    refused = reader.call("substrate.send", {"to": "operator", "body": 1, "label": "a"}, check=False)
    assert refused.error.reason == "BAD_ARGUMENTS"


def test_own_subscriptions_are_seen_and_shared_ones_are_not(broker, name):
    broker.run("group", "allow", name, "substrate.subscribe")
    reader = broker.enrol(name, groups=[name])
    reader.call("substrate.subscribe", {"topic": f"{name}.news"})
    reader.call("substrate.subscribe", {"topic": f"{name}.jobs", "group": name})
    for kind in ("news", "jobs"):
        broker.client().publish(f"{name}.{kind}", kind)
    assert peek(reader) == (["news"], 1)


def test_a_damaged_message_does_not_block_the_rest(broker, reader, name):
    damaged = reader.send(name, "damaged")
    reader.send(name, "sound")
    broker.sql("UPDATE calls SET body = NULL WHERE id = $1", damaged.id)
    assert [peek(reader, max=1), peek(reader, max=1)] == [([], 1), (["sound"], 1)]
    assert broker.admin("dead_list", mailbox=name)["letters"][0]["reason"] == "damaged"


def test_ids_are_listed_and_waited_for_and_select_what_is_peeked(reader, name):
    first = reader.send(name, "first")
    seen = reader.call("substrate.peek_ids", {}).value
    assert seen["ids"] == [first.id]
    assert reader.call("substrate.peek_ids", {"unlike": seen["version"], "wait": 0.05}).value == seen
    late = reader.send(name, "late", delay=0.3)
    assert reader.call("substrate.peek_ids", {"unlike": seen["version"], "wait": 600}).value["ids"] == [
        first.id,
        late.id,
    ]
    assert [peek(reader, ids=[late.id, "unknown"]), peek(reader, ids=[])] == [(["late"], 1), ([], 0)]
