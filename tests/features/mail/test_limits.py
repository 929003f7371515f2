"""Full mailboxes, large messages, and waits that meet a timeout or a shutdown."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from substrate.features.mail.settings import MailSettings
from tests.features.mail.support import bodies, dead_letters, depth, drain, enrol, one, pair, refusal, unique
from tests.harness import PATIENCE

CONFIG = {
    "mail": {"messages": 10, "bytes": "100KiB", "subscriptions": 2},
    "caps": {"result": "128KiB"},
    "timeouts": {"call": "1s", "drain": "1h"},
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


def test_of_many_senders_at_once_a_mailbox_admits_exactly_as_many_as_it_holds(broker):
    alice, bob = pair(broker)
    with ThreadPoolExecutor(25) as pool:
        calls = list(
            pool.map(lambda n: alice.call("substrate.send", {"to": bob.name, "body": n}, check=False), range(25))
        )
    errors = {(call.error.reason, call.error.retryable, call.error.details["limit"]) for call in calls if call.error}
    assert errors == {("MAILBOX_FULL", True, "mail.messages")}
    accepted = [number for number, call in enumerate(calls) if not call.error]
    assert (len(accepted), sorted(drain(bob))) == (10, accepted)


def test_a_refused_send_passes_under_the_same_key_once_there_is_room_and_dead_letters_take_room(broker):
    alice, bob = pair(broker)
    first, _ = (alice.send(bob.name, "x" * 40_000) for _ in range(2))
    one(bob).nack(dead=True)
    full = refusal(alice.send, bob.name, "y" * 40_000, idempotency_key="k")
    assert (full.details["limit"], "dead letters" in full.message) == ("mail.bytes", True)
    bob.call("substrate.dead_discard", {"ids": [first.id]})
    alice.send(bob.name, "y" * 40_000, idempotency_key="k")
    assert depth(bob) == (2, 0)


def test_one_full_subscription_refuses_the_publisher_and_no_other_gets_a_copy(broker):
    topic = unique("topic")
    readers = sorted((enrol(broker, "substrate.subscribe") for _ in range(2)), key=lambda reader: reader.name)
    for reader in readers:
        reader.subscribe(topic)
    publisher = broker.client()
    for number in range(10):
        publisher.publish(topic, number)
    drain(readers[0])
    assert refusal(publisher.publish, topic, 10).reason == "MAILBOX_FULL"
    assert [drain(reader) for reader in readers] == [[], list(range(10))]


def test_an_agent_has_only_so_many_subscriptions(broker):
    bob = enrol(broker, "substrate.subscribe")
    for pattern in ("a", "b", "b"):
        bob.subscribe(pattern)
    assert refusal(bob.subscribe, "c").details["limit"] == "mail.subscriptions"


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize("text", ['"' * 4500, "\x01" * 1500, "é" * 4500], ids=["quotes", "controls", "accents"])
def test_a_batch_is_cut_to_fit_a_result_and_what_is_left_loses_neither_its_place_nor_an_attempt(broker, sealed, text):
    alice, bob = pair(broker)
    ids = [alice.send(bob.name, text).id for _ in range(10)]
    batches = []
    while batch := bob.call("substrate.receive", {"max": 100, "sealed": sealed}).value["messages"]:
        batches.append(batch)
    assert len(batches) > 1
    assert [(message["id"], message["attempt"]) for batch in batches for message in batch] == [(id, 1) for id in ids]


def test_a_message_that_could_never_be_delivered_is_refused_for_good(broker):
    alice, bob = pair(broker)
    for size, limit in ((110_000, "mail.bytes"), (70_000, "caps.result")):
        error = refusal(alice.send, bob.name, "x" * size)
        assert (error.reason, error.retryable, error.details["limit"]) == ("TOO_LARGE", False, limit)


def test_a_message_that_a_lowered_cap_shuts_out_is_kept_as_a_dead_letter(broker):
    alice, bob = pair(broker)
    large = alice.send(bob.name, "x" * 40_000)
    alice.send(bob.name, "small")
    for config in (CONFIG | {"caps": {"result": "64KiB"}}, CONFIG):
        broker.configure(config)
        broker.admin("reload")
        if config is not CONFIG:
            assert (drain(bob), [letter["reason"] for letter in dead_letters(bob)]) == (["small"], ["too_large"])
    bob.call("substrate.dead_requeue", {"ids": [large.id]})
    assert one(bob).id == large.id


def test_a_wait_outlasts_the_timeout_of_calls(broker):
    assert enrol(broker).receive(wait=1.2) == []


def test_a_wait_holds_up_no_shutdown_and_goes_on_after_the_restart(broker):
    alice, bob = pair(broker)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.receive, wait=2 * PATIENCE)
        assert bob.receive(wait=0.1) == []
        assert broker.stop() == 0
        broker.start()
        alice.send(bob.name, "after")
        assert bodies(waiting.result(PATIENCE)) == ["after"]


def test_ten_messages_for_an_offline_agent_are_all_there_in_order_after_a_crash(broker):
    alice, bob = pair(broker)
    for number in range(10):
        alice.send(bob.name, number)
    broker.kill()
    broker.start()
    assert drain(bob) == list(range(10))


def test_the_pause_after_a_nack_doubles_up_to_its_limit():
    settings = MailSettings(backoff="2s", longest_backoff="10s")
    assert [settings.pause_after(attempts) for attempts in (1, 2, 3, 4, 10**6)] == [2, 4, 8, 10, 10]
