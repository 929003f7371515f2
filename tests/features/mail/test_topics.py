"""Topics, subscriptions and consumer groups, on each database."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.mail.support import bodies, depth, drain, enrol, one, refusal, unique
from tests.harness import PATIENCE


@pytest.fixture
def root():
    return unique("topic")


@pytest.fixture
def publisher(broker, root):
    return enrol(broker, f"substrate.publish:{root}.*")


def reader(broker, root, *more, **options):
    return enrol(broker, f"substrate.subscribe:{root}.*", *more, **options)


def test_each_matching_subscription_gets_what_is_published_after_it_began(broker, root, publisher):
    everything, paid = reader(broker, root), reader(broker, root)
    assert publisher.publish(f"{root}.eu.paid", "early").value["subscriptions"] == 0
    assert everything.subscribe(f"{root}.*") == everything.subscribe(f"{root}.*") == f"{everything.name}/{root}.*"
    paid.subscribe(f"{root}.*.paid")
    sent = publisher.publish(f"{root}.eu.paid", 1)
    publisher.publish(f"{root}.eu.placed", 2)
    message = one(paid)
    assert (message.id, message.topic, message.sender) == (sent.id, f"{root}.eu.paid", publisher.name)
    message.ack()
    assert (sent.value["subscriptions"], drain(paid), drain(everything)) == (2, [], [1, 2])


def test_a_receive_serves_mailbox_and_subscriptions_together_or_one_alone(broker, root, publisher):
    bob = reader(broker, root)
    subscription = bob.subscribe(f"{root}.*")
    for _ in range(2):
        publisher.publish(f"{root}.a", "published")
        broker.client().send(bob.name, "sent")
    assert (one(bob, mailbox=bob.name).body, one(bob, mailbox=subscription).body) == ("sent", "published")
    assert sorted(drain(bob)) == ["published", "sent"]


def test_the_agents_of_a_group_share_the_work_and_each_group_gets_all_of_it(broker, root, publisher):
    workers, auditor = [reader(broker, root) for _ in range(3)], reader(broker, root)
    for worker in workers:
        worker.subscribe(f"{root}.*", group="workers")
    auditor.subscribe(f"{root}.*", group="auditors")
    for number in range(30):
        publisher.publish(f"{root}.job", number)

    def take_ten(worker):
        return [one(worker).body for _ in range(10)]

    with ThreadPoolExecutor() as pool:
        shares = list(pool.map(take_ten, workers))
    assert sorted(number for share in shares for number in share) == drain(auditor) == list(range(30))


def test_work_that_one_member_drops_passes_to_another(broker, root, publisher):
    first, second = reader(broker, root), reader(broker, root)
    (name,) = {worker.subscribe(f"{root}.*", group="workers") for worker in (first, second)}
    publisher.publish(f"{root}.job", "work")
    dropped = one(first, lease=0.01)
    taken = one(second)
    assert refusal(dropped.ack).reason == "LEASE_LOST"
    taken.ack()
    assert depth(first, name) == (0, 0)


def test_a_right_must_cover_the_whole_pattern(broker, root, publisher):
    narrow = enrol(broker, f"substrate.subscribe:{root}.eu.*", f"substrate.subscribe:{root}.?")
    for pattern in (f"{root}.*", "*", f"{root}.e*"):
        assert refusal(narrow.subscribe, pattern).reason == "NOT_ALLOWED"
    narrow.subscribe(f"{root}.eu.*.paid")
    assert refusal(publisher.publish, "elsewhere.a", 1).reason == "NOT_ALLOWED"
    assert "wildcard" in refusal(publisher.publish, f"{root}.*", 1).message
    assert "not a pattern" in refusal(narrow.subscribe, f"{root}.eu.[a-z]").message


def test_a_withdrawn_right_stops_delivery_even_to_a_waiting_receive_until_it_returns(broker, root, publisher):
    bob, right = reader(broker, root), [f"substrate.subscribe:{root}.*"]
    name = bob.subscribe(f"{root}.*")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.receive, wait=PATIENCE)
        broker.admin("agent_disallow", name=bob.name, allow=right)
        publisher.publish(f"{root}.a", "secret")
        assert refusal(bob.receive, mailbox=name).reason == "NOT_ALLOWED"
        assert (bob.receive(wait=0.2), waiting.done()) == ([], False)
        broker.admin("agent_allow", name=bob.name, allow=right)
        assert bodies(waiting.result(PATIENCE)) == ["secret"]


def test_a_waiting_receive_hears_a_subscription_that_was_made_after_it(broker, root, publisher):
    bob = reader(broker, root)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bob.receive, wait=PATIENCE)
        assert bob.receive(wait=0.1) == []
        bob.subscribe(f"{root}.*")
        publisher.publish(f"{root}.a", "news")
        assert bodies(waiting.result(PATIENCE / 2)) == ["news"]


def test_a_consumer_group_named_like_a_group_of_agents_is_closed_to_others(broker, root):
    team = unique("team")
    broker.admin("group_allow", name=team, allow=[f"substrate.subscribe:{root}.*"])
    enrol(broker, groups=[team]).subscribe(f"{root}.*", group=team)
    assert "only its members" in refusal(reader(broker, root).subscribe, f"{root}.*", group=team).message


def test_a_subscriber_may_answer_the_publisher_and_nobody_else_may(broker, root, publisher):
    bob, outsider = reader(broker, root, "substrate.send"), enrol(broker, "substrate.send")
    bob.subscribe(f"{root}.*")
    sent = publisher.publish(f"{root}.job", "work")
    one(bob).reply("done")
    assert one(publisher).thread == sent.id
    assert refusal(outsider.send, publisher.name, "done", reply_to=sent.id).reason == "NOT_FOUND"


def test_ending_a_subscription_loses_no_mail_unless_told_to(broker, root, publisher):
    first, second = reader(broker, root), reader(broker, root)
    (name,) = {worker.subscribe(f"{root}.*", group="workers") for worker in (first, second)}
    publisher.publish(f"{root}.job", "work")
    first.unsubscribe(f"{root}.*", group="workers")
    assert "still holds 1" in refusal(second.unsubscribe, f"{root}.*", group="workers").message
    (listed,) = (box for box in broker.admin("mailbox_list")["mailboxes"] if box["mailbox"] == name)
    assert (listed["members"], listed["messages"], first.receive()) == ([second.name], 1, [])
    assert broker.admin("mailbox_delete", mailbox=name, discard=True)["discarded"] == 1
    assert publisher.publish(f"{root}.job", "more").value["subscriptions"] == 0
    second.subscribe(f"{root}.*", group="workers")
    assert (second.receive(), depth(second, name)) == ([], (0, 0))


def test_a_revoked_agents_subscription_collects_nothing(broker, root, publisher):
    bob = reader(broker, root)
    bob.subscribe(f"{root}.*")
    broker.admin("agent_revoke", name=bob.name)
    assert publisher.publish(f"{root}.a", 1).value["subscriptions"] == 0
