"""Mail between two real brokers, when the network or the far side does not take it."""

import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from substrate_adapters.didcomm.mail.bounces import NoticeBackoff
from substrate_adapters.didcomm.problems import Problem
from tests.adapters.didcomm import network
from tests.adapters.didcomm.network import PADDING, Proxy, afterwards, answer_lost, behind, instead, pair, request_lost
from tests.adapters.didcomm.support import REPORT, fresh
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow

ROOM = 3
FAR = {
    "mail": {"messages": ROOM},
    "caps": {"body": "64KiB"},
    "rules": [{"name": "review", "tools": ["substrate.send:guarded-*"], "then": "hold"}],
}
NO_WORDS = {
    "name": "words",
    "tools": "substrate.send",
    "agents": "south",
    "patterns": {"it": "rude-word"},
    "then": "block",
}


def paired(serve, near, far, store, config=None):
    """South may write to nobody at north."""
    north, south = behind(near, serve, config, store=store), behind(far, serve, FAR, store=None)
    pair(north, south, ("north", "south"))
    south.admin("agent_allow", name="north", allow=["substrate.send"])
    return SimpleNamespace(north=north, south=south, proxy=far)


@pytest.fixture(scope="module")
def brokers(serve_for_module, new_store):
    with closing(Proxy()) as near, closing(Proxy()) as far:
        yield paired(serve_for_module, near, far, new_store(), {"filters": [NO_WORDS], "mail": {"messages": 100}})


@pytest.fixture
def both(brokers):
    brokers.proxy.mend()
    brokers.sender = brokers.north.enrol(fresh("nora"), "substrate.send:south")
    return brokers


def recipient(both, stem="sam"):
    client = both.south.enrol(name := fresh(stem))
    client.at = f"{name}@south"
    return client


def take(client, count):
    letters = []
    while len(letters) < count:
        [letter] = client.receive(max=1, wait=PATIENCE)
        letter.ack()
        letters.append(letter)
    return letters


def bodies(client, count):
    return [letter.body for letter in take(client, count)]


def told_of(client, sent):
    [notice] = take(client, 1)
    assert (notice.sender, notice.body["type"], notice.body["undeliverable"]["id"]) == ("south", REPORT, sent.id)
    return notice


def hears_no_more(both):
    """Notices come in order, so this one would follow any other."""
    told_of(both.sender, both.sender.send("nobody@south", "the last"))


def test_mail_arrives_once_and_in_order_whatever_is_lost(both):
    sam = recipient(both)
    both.proxy.padded = [answer_lost, network.carried, request_lost, instead(404), afterwards(504), network.sent_twice]
    for number in range(4):
        both.sender.send(sam.at, [number, PADDING])
    both.sender.send(sam.at, ["end"])
    assert [body[0] for body in bodies(sam, 5)] == [0, 1, 2, 3, "end"]
    hears_no_more(both)


def says_ok(body):
    return lambda exchange: exchange.answer(200, body)


@pytest.mark.parametrize("page", [b"<html>Back soon.</html>", b"", b'{"status": "ok"}'], ids=["html", "empty", "json"])
def test_a_page_that_a_proxy_serves_in_the_brokers_place_loses_no_mail(both, page):
    sam = recipient(both)
    both.proxy.padded = [says_ok(page)]
    both.sender.send(sam.at, ["first", PADDING])
    both.sender.send(sam.at, ["second"])
    assert bodies(sam, 1)[0][0] == "first"


def test_a_full_mailbox_holds_up_only_its_own_mail(both):
    full, other = recipient(both), recipient(both)
    for number in range(20):
        both.sender.send(full.at, number)
    both.sender.send(other.at, "past")

    assert bodies(other, 1) == ["past"]
    [peer] = both.north.admin("didcomm_peers")["peers"]
    assert full.at in peer["trouble"] and "MAILBOX_FULL" in peer["trouble"]
    assert bodies(full, 10) == list(range(10))
    both.sender.send(full.at, 20)
    assert bodies(full, 11) == list(range(10, 21))
    eventually(lambda: not both.north.sql("SELECT 1 FROM didcomm_lanes"))


def test_mail_that_is_backed_up_leaves_room_here_for_the_mail_of_others(both):
    full, other, accepted = recipient(both), recipient(both), ROOM + 1
    for number in range(accepted):
        both.sender.send(full.at, number)
    eventually(lambda: both.north.sql("SELECT 1 FROM didcomm_lanes WHERE recipient = $1", full.at))
    while not (error := both.sender.call("substrate.send", {"to": full.at, "body": accepted}, check=False).error):
        accepted += 1
    assert error.reason == "MAILBOX_FULL"

    both.sender.send(other.at, "past")
    assert bodies(other, 1) == ["past"]
    both.south.admin("agent_revoke", name=full.at.partition("@")[0])
    assert len({notice["undeliverable"]["id"] for notice in bodies(both.sender, accepted - ROOM)}) == accepted - ROOM
    dead = [letter["id"] for letter in both.north.admin("dead_list", mailbox="south", limit=100)["letters"]]
    both.north.admin("dead_discard", ids=dead)
    eventually(lambda: not both.north.sql("SELECT 1 FROM queue WHERE name LIKE 'mail-stall:%'"))


def test_a_message_that_never_gets_through_holds_up_only_its_recipient_and_only_until_its_ttl(both):
    sam, other = recipient(both), recipient(both)
    both.proxy.padded = [request_lost] * 1000
    stuck = both.sender.send(sam.at, PADDING, ttl=1.5)
    both.sender.send(sam.at, "after it")
    both.sender.send(other.at, "past")

    assert bodies(other, 1) == ["past"]
    assert bodies(sam, 1) == ["after it"]
    assert stuck.id in [letter["id"] for letter in both.north.admin("dead_list", mailbox="south")["letters"]]
    assert told_of(both.sender, stuck).body["undeliverable"]["reason"] == "expired"


@pytest.mark.parametrize(
    ("to", "body", "code", "why"),
    [
        ("nobody@south", "hello", "e.m.req.not-found", "no agent called 'nobody'"),
        ("operator@south", "x" * 70_000, "e.m.msg.too-large", "caps.body"),
        ("operator@south", "x" * 300_000, "e.m.xfer", "413 (TOO_LARGE)"),
    ],
    ids=["unknown", "large", "huge"],
)
def test_a_sender_hears_once_which_message_was_undeliverable_and_why(both, to, body, code, why):
    sent = both.sender.send(to, body)
    notice = told_of(both.sender, sent)
    assert (notice.reply_to, notice.body["body"]["code"]) == (sent.id, code)
    assert notice.body["undeliverable"] == {"id": sent.id, "to": to, "reason": "rejected"}
    assert why in notice.body["body"]["args"][0]
    assert notice.body["body"]["comment"] == Problem(code, "").body()["comment"]
    both.north.admin("dead_requeue", ids=[sent.id], mailbox="south")
    eventually(lambda: sent.id in [letter["id"] for letter in both.north.admin("dead_list", limit=100)["letters"]])
    hears_no_more(both)


def test_a_ttl_holds_in_the_far_mailbox_too(both):
    sam = recipient(both)
    both.sender.send(sam.at, "stale", ttl=1.5)
    both.sender.send(sam.at, "fresh", ttl=600)
    [dead] = eventually(lambda: sam.call("substrate.dead_list").value["letters"])
    assert (dead["body"], dead["reason"], bodies(sam, 1)) == ("stale", "expired", ["fresh"])


def test_the_reason_comes_although_the_first_report_was_lost(both):
    both.proxy.padded = [answer_lost]
    notice = told_of(both.sender, both.sender.send("nobody@south", PADDING))
    assert notice.body["body"]["code"] == "e.m.req.not-found"


def test_a_sender_hears_of_mail_that_was_held_and_then_denied(both):
    guarded = recipient(both, "guarded")
    both.sender.send(guarded.at, "yes")
    denied = both.sender.send(guarded.at, "no")
    first, second = eventually(lambda: len(calls := both.south.admin("call_list")["calls"]) == 2 and calls)
    both.south.run("approve", first["id"])
    both.north.proxy.padded_seen, both.north.proxy.others = 1, [instead(404), instead(200)]
    both.south.run("deny", second["id"])
    assert bodies(guarded, 1) == ["yes"]
    assert told_of(both.sender, denied).body["body"]["code"] == "e.m.trust.approval-denied"
    hears_no_more(both)


def test_a_notice_comes_without_words_that_a_filter_blocks(both):
    both.south.enrol("rude-word")  # which south suggests in its report
    notice = told_of(both.sender, both.sender.send("rude-wort@south", "hello"))
    assert notice.body["body"]["args"][0].endswith("is undeliverable. The peer did not take it.")


def test_an_answer_to_a_notice_brings_no_notice_and_the_peer_gains_no_right(both):
    answer = told_of(both.sender, both.sender.send("nobody@south", "hello")).reply("thank you")
    eventually(lambda: answer.id in [letter["id"] for letter in both.north.admin("dead_list", limit=100)["letters"]])
    hears_no_more(both)

    sam = both.south.enrol(fresh("sam"), "substrate.send")
    sam.send("operator@north", {"type": REPORT, "body": {}})
    assert take(sam, 1)[0].body["body"]["code"] == "e.m.trust.not-allowed"


def test_notices_slow_down_only_for_a_sender_that_answers_each_with_more_mail():
    looping, bulk, now = NoticeBackoff(), NoticeBackoff(), round(1000 * time.time())
    delays = []
    for _ in range(12):
        looping = looping.after(now, now + 10)
        delays.append(looping.due_ms - now - 10)
        now = looping.due_ms + 5
    assert delays == [0] * 8 + [1000, 2000, 4000, 8000]
    for step in range(1, 100):
        bulk = bulk.after(now, now + step)
        assert bulk.due_ms == now + step


def test_mail_that_waits_for_a_peer_which_is_unpaired_is_undeliverable_and_can_be_requeued(serve, new_store):
    with closing(Proxy()) as near, closing(Proxy()) as far:
        both = paired(serve, near, far, new_store())
        sender, sam = both.north.enrol("nora", "substrate.send:south"), recipient(both)
        far.always = instead(502)
        sent = [sender.send(sam.at, 0).id, sender.send(sam.at, 1).id, sender.send(sam.at, 2, delay=600).id]
        eventually(lambda: len(both.north.sql("SELECT 1 FROM didcomm_lanes")) == 2)
        both.north.admin("didcomm_unpair", name="south")

        notices = bodies(sender, 3)
        assert [notice["undeliverable"]["id"] for notice in notices] == sent
        assert "unpaired" in notices[0]["body"]["args"][0]

        far.mend()
        both.south.admin("didcomm_unpair", name="north")
        pair(both.north, both.south, ("north", "south"), "substrate.send")
        both.north.admin("dead_requeue", ids=sent)
        assert bodies(sam, 3) == [0, 1, 2]


def test_order_holds_across_a_crash_with_a_letter_on_its_way(serve, new_store):
    with closing(Proxy()) as near, closing(Proxy()) as far:
        both = paired(serve, near, far, new_store())
        sender, full, sam = both.north.enrol("nora", "substrate.send"), recipient(both), recipient(both)
        for number in range(8):
            sender.send(full.at, number)
        far.padded = [lambda exchange: exchange.rfile.read(1)]
        sender.send(sam.at, ["first", PADDING])
        sender.send(sam.at, ["second"])
        eventually(lambda: far.padded_seen)
        both.north.kill()
        both.north.start()
        assert [body[0] for body in bodies(sam, 2)] == ["first", "second"]
        assert bodies(full, 8) == list(range(8))


def test_order_holds_on_two_nodes(serve, postgres):
    with closing(Proxy()) as near, closing(Proxy()) as far:
        both = paired(serve, near, far, postgres.new_store())
        serve(beside=both.north)
        sender, sam, sue = both.north.enrol("nora", "substrate.send"), recipient(both), recipient(both)
        for number in range(40):
            sender.send(sam.at, number)
            sender.send(sue.at, number)
        assert bodies(sue, 40) == bodies(sam, 40) == list(range(40))
