"""The mediator, with peers and third parties on npm's didcomm-node."""

import base64
import json
import time

import pytest

from tests.adapters.didcomm.phones import FORWARD, MEDIATE, MEDIATION, PICKUP, Phone, forward, write
from tests.adapters.didcomm.support import LOOPBACK, PING, PONG, TEXT, address, code_of, fixed_port, fresh, invited
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow

# One attempt would make a dead letter of whatever pickup leased, and the filter matches any ciphertext.
CONFIG = LOOPBACK | {
    "mail": {"messages": 5, "attempts": 1},
    "filters": [{"name": "runs", "tools": "substrate.send", "patterns": {"run": r"[\w-]{40}"}, "then": "redact"}],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture(scope="module")
def stranger(peers):
    return peers.new()


@pytest.fixture
def phone(broker, peers):
    """Its DID names the broker's as its service."""
    phone = Phone(broker, peers.new(mediator=address(broker)))
    assert phone.update("add", phone.did) == ["success"]
    return phone


def test_a_third_partys_message_is_kept_unread_across_a_crash(serve, new_store, peers, stranger):
    broker = serve(store=new_store(), args=fixed_port())
    peer = peers.new()
    invitation = peer.accept(broker.run("didcomm", "invite", "phone", "--mediate").stdout)
    grant = peer.ask(invitation["from"], f"{MEDIATION}/mediate-request", {}, pthid=invitation["id"])
    assert grant["type"] == f"{MEDIATION}/mediate-grant"
    [routing_did] = grant["body"]["routing_did"]
    public = peers.new(mediator=routing_did)
    updates = [{"recipient_did": public.did, "action": "add"}]
    peer.ask(routing_did, f"{MEDIATION}/recipient-update", {"updates": updates})
    assert write(stranger, public, "for your eyes only").status == 202

    def deliver():
        [attachment] = peer.ask(routing_did, f"{PICKUP}/delivery-request", {"limit": 5})["attachments"]
        return attachment

    before = deliver()
    broker.kill()
    broker.start()
    assert deliver() == before
    sealed = base64.urlsafe_b64decode(before["data"]["base64"] + "==")
    message = public.unpack(sealed)
    assert (message["from"], message["body"]) == (stranger.did, {"content": "for your eyes only"})

    recorded = broker.sql("SELECT tool, body FROM calls WHERE agent = 'phone' ORDER BY started_ms")
    assert [tool for tool, _ in recorded] == [MEDIATE, "substrate.didcomm_recipient_update", "substrate.send"]
    assert base64.b64decode(json.loads(recorded[-1][1])["body"]["didcomm_forwarded"]["blob"]) == sealed
    files = list(broker.files().values())
    assert "your eyes" not in repr(
        [sealed, broker.sql("SELECT * FROM calls"), broker.sql("SELECT * FROM queue"), files]
    )


def test_messages_come_again_in_order_until_they_are_received(broker, phone, stranger):
    write(stranger, phone, "one")
    broker.client().send(phone.name, "two")
    write(stranger, phone, "three")
    first = phone.collect(limit=2)
    assert list(first.values()) == ["one", "two"]
    assert [phone.collect(limit=2) for _ in range(2)] == [first, first]
    assert (phone.count(), phone.received(first), phone.received(first)) == (3, 1, 1)
    rest = phone.collect()
    assert list(rest.values()) == ["three"]
    assert phone.received(rest) == 0
    empty = phone.ask(f"{PICKUP}/delivery-request", limit=1)
    assert (empty["type"], empty["body"]) == (f"{PICKUP}/status", {"message_count": 0, "live_delivery": False})
    assert broker.admin("dead_list", mailbox=phone.name)["letters"] == []


def test_a_peer_without_the_right_is_denied_but_picks_up_its_own_mail_alone(broker, peers, phone, stranger):
    other = Phone(broker, peers.new(), mediated=False)
    assert other.ask(f"{MEDIATION}/mediate-request")["type"] == f"{MEDIATION}/mediate-deny"
    assert code_of(other.ask(f"{MEDIATION}/recipient-update", updates=[])) == "e.m.trust.not-allowed"
    write(stranger, phone, "private")
    broker.client().send(other.name, "plain mail")
    assert list(other.collect().values()) == ["plain mail"]
    assert (other.count(recipient_did=phone.did), other.received(phone.collect()), phone.count()) == (0, 1, 1)


def test_pickup_can_be_held_to_one_did_however_it_is_spelled(broker, peers, phone, stranger):
    alias = peers.new(method="peer4", mediator=phone.mediator)
    short = alias.did.rpartition(":")[0]
    assert phone.update("add", alias.did, short) == ["success", "no_change"]
    write(stranger, phone, "own")
    write(stranger, alias, "long")
    for next in (short, f"{short}#key-2"):
        data = {"json": json.loads(stranger.pack(alias.did, TEXT, {"content": "short"}))}
        assert forward(stranger, phone, next, data).status == 202
    assert list(phone.collect(alias, recipient_did=short).values()) == ["long", "short", "short"]
    assert list(phone.collect(recipient_did=phone.did).values()) == ["own"]
    status = phone.ask(f"{PICKUP}/status-request", recipient_did=alias.did)["body"]
    assert (status["recipient_did"], status["message_count"]) == (alias.did, 3)


def test_a_peer_cannot_claim_what_is_anothers(broker, peers, phone, stranger):
    other, alias = Phone(broker, peers.new(method="peer4")), peers.new()
    assert other.update("add", alias.did) == ["success"]
    broker.enrol(name := fresh("bob"))
    [(agent,)] = broker.sql("SELECT did FROM agents WHERE name = $1", name)
    taken = [alias.did, f"{alias.did}#key-2", other.did, other.did.rpartition(":")[0], agent, "no DID"]
    taken += [broker.did, phone.mediator, address(broker, name)]
    assert phone.update("add", *taken) == ["client_error"] * len(taken)
    assert phone.update("remove", alias.did) == ["no_change"]

    owner = Phone(broker, alias)
    assert forward(stranger, owner, alias.did).status == 404
    assert owner.update("add", alias.did) == ["success"]
    assert (forward(stranger, owner, alias.did).status, owner.count(), other.count()) == (202, 1, 0)


def test_recipients_are_bounded_and_listed_in_pages(phone):
    dids = [f"did:example:{phone.name}-{number}" for number in range(1000)]
    results = [result for start in range(0, 1000, 100) for result in phone.update("add", *dids[start : start + 100])]
    assert results == ["success"] * 999 + ["client_error"]
    whole = phone.ask(f"{MEDIATION}/recipient-query")
    assert whole["type"] == f"{MEDIATION}/recipient"
    assert {one["recipient_did"] for one in whole["body"]["dids"]} == {phone.did, *dids[:999]}
    page = phone.ask(f"{MEDIATION}/recipient-query", paginate={"limit": 30, "offset": 60})["body"]
    assert page == {"dids": whole["body"]["dids"][60:90], "pagination": {"count": 30, "offset": 60, "remaining": 910}}
    assert phone.update("remove", dids[0], dids[0]) + phone.update("add", dids[-1]) == [
        "success",
        "no_change",
        "success",
    ]


def test_forwards_stop_with_the_right_the_registration_or_the_peer(broker, peers, phone, stranger):
    broker.run("agent", "disallow", phone.name, MEDIATE)
    assert write(stranger, phone, "no right").status == 404
    broker.run("agent", "allow", phone.name, MEDIATE)
    assert write(stranger, phone, "again").status == 202
    alias = peers.new(mediator=phone.mediator)
    assert phone.update("remove", phone.did) + phone.update("add", alias.did) == ["success"] * 2
    assert write(stranger, phone, "removed").status == 404
    broker.admin("agent_revoke", name=phone.name)
    assert write(stranger, alias, "revoked").status == 404
    heir = Phone(broker, peers.new())
    eventually(lambda: heir.update("add", alias.did) == ["success"])


def test_a_payload_is_kept_once_however_often_and_in_whichever_form_it_comes(phone, stranger):
    sealed = stranger.pack(phone.did, TEXT, {"content": "once"})
    forms = [{"base64": base64.urlsafe_b64encode(sealed).decode().rstrip("=")}, {"json": json.loads(sealed)}]
    for data in [*forms, {"base64": base64.b64encode(sealed).decode()}]:
        assert forward(stranger, phone, phone.did, data, expires_time=int(time.time()) + 600).status == 202
    kept = phone.collect()
    assert list(kept.values()) == ["once"]
    phone.received(kept)
    assert (forward(stranger, phone, phone.did, forms[0]).status, phone.count()) == (202, 0)


def test_bad_forwards_get_a_plain_refusal(phone, stranger):
    readable = [json.loads(stranger.pack(phone.did, TEXT, {}, mode=mode)) for mode in ("plain", "signed")]
    for data in [*({"json": one} for one in readable), {"base64": "é!"}, {"base64": "W10"}, {"json": 7}]:
        assert forward(stranger, phone, phone.did, data).status == 400
    assert forward(stranger, phone, 7).status == 400
    assert forward(stranger, phone, phone.did, expires_time=int(time.time()) - 5).status == 400
    assert stranger.send(phone.mediator, FORWARD, {"next": phone.did}, mode="anoncrypt").status == 400
    unknown = forward(stranger, phone, stranger.did)
    assert (unknown.status, unknown.message, phone.count()) == (404, None, 0)


def test_a_full_mailbox_asks_the_sender_to_try_again_and_names_nobody(phone, stranger):
    assert [write(stranger, phone, str(number)).status for number in range(5)] == [202] * 5
    data = {"json": json.loads(stranger.pack(phone.did, TEXT, {"content": "late"}))}
    refused = forward(stranger, phone, phone.did, data)
    assert (refused.status, phone.name in refused.text) == (503, False)
    phone.received(phone.collect())
    assert forward(stranger, phone, phone.did, data).status == 202
    assert list(phone.collect().values()) == ["late"]


def test_a_forward_that_expires_is_a_dead_letter(broker, phone, stranger):
    assert forward(stranger, phone, phone.did, expires_time=int(time.time()) + 3).status == 202
    [letter] = eventually(lambda: broker.admin("dead_list", mailbox=phone.name)["letters"])
    assert (letter["reason"], phone.count()) == ("expired", 0)


def test_a_forward_to_one_of_our_own_addresses_is_unwrapped(broker, peers, phone):
    bob = broker.enrol(name := fresh("bob"))
    sender, to = invited(broker, peers.new(), f"substrate.send:{name}"), address(broker, name)
    data = {"json": json.loads(sender.pack(to, TEXT, {"content": "hi"}))}
    assert forward(sender, phone, to, data).status == 202
    assert [(letter.sender, letter.body) for letter in bob.receive(wait=PATIENCE)] == [(sender.name, "hi")]


def test_pickup_over_http_needs_the_return_route_and_has_no_live_mode(phone):
    assert code_of(phone.ask(f"{PICKUP}/live-delivery-change", live_delivery=True)) == "e.m.live-mode-not-supported"
    assert phone.ask(f"{PICKUP}/live-delivery-change", live_delivery=False)["body"]["live_delivery"] is False
    assert code_of(phone.ask(f"{PICKUP}/delivery-request")) == "e.m.msg"
    phone.peer.send(phone.mediator, f"{PICKUP}/status-request", {})
    phone.peer.send(phone.mediator, PING, {})
    eventually(lambda: phone.count() == 2)  # answers without a return route go through the peer's mediator: us
    attachments = phone.ask(f"{PICKUP}/delivery-request", limit=9)["attachments"]
    report, pong = (phone.peer.unpack(base64.urlsafe_b64decode(one["data"]["base64"] + "==")) for one in attachments)
    assert ("return_route" in report["body"]["args"][0], pong["type"]) == (True, PONG)


def test_a_peer_with_an_endpoint_has_forwards_pushed_and_picks_up_while_it_is_down(broker, peers, stranger):
    phone = Phone(broker, peers.new(listen=True))
    phone.update("add", phone.did)
    forward(stranger, phone, phone.did)
    assert phone.peer.next()["body"] == {"content": "by hand"}
    eventually(lambda: phone.count() == 0)

    phone.peer.refuse(503)
    for text in ("one", "two"):
        broker.client().send(phone.name, text)
    eventually(lambda: phone.peer.attempts > 2)
    waiting = phone.collect()
    assert list(waiting.values()) == ["one", "two"]
    assert phone.received(waiting) == 0


def test_mail_reaches_a_peer_whose_own_mediator_is_mediated_here(broker, peers, phone):
    peer = invited(broker, peers.new(mediator=phone.did))
    broker.client().send(peer.name, "two hops")
    eventually(phone.count)
    [attachment] = phone.ask(f"{PICKUP}/delivery-request", limit=1)["attachments"]
    onward = phone.peer.unpack(base64.urlsafe_b64decode(attachment["data"]["base64"] + "=="))
    assert peer.unpack(onward["attachments"][0]["data"]["json"])["body"] == {"content": "two hops"}


def test_a_delivery_is_cut_short_by_size(broker, phone):
    for _ in range(2):
        broker.client().send(phone.name, "long text " * 170_000)
    assert (len(phone.collect()), phone.count()) == (1, 2)


def test_another_node_gives_the_same_messages_and_honours_a_withdrawal(serve, postgres, peers, stranger):
    first = serve(store=postgres.new_store())
    second = serve(beside=first)
    phone = Phone(first, peers.new(mediator=address(first)))
    phone.update("add", phone.did)
    write(stranger, phone, "anywhere")
    kept, phone.mediator = phone.collect(), address(second)
    assert (phone.collect(), phone.received(kept)) == (kept, 0)
    assert forward(stranger, phone, phone.did).status == 202
    first.run("agent", "disallow", phone.name, MEDIATE)
    assert forward(stranger, phone, phone.did).status == 404


def test_the_filter_that_spares_ciphertext_still_redacts_mail(broker, phone, stranger):
    broker.client().send(phone.name, "x" * 40)
    write(stranger, phone, "x" * 40)
    assert list(phone.collect().values()) == ["[redacted:run]", "x" * 40]


def test_rules_sizes_and_pauses_refuse_forwards_without_naming_the_peer(serve, peers, stranger):
    rule = {"name": "no-expiry", "tools": "substrate.send", "when": "args.ttl != null", "then": "deny"}
    broker = serve({"rules": [rule], "caps": {"body": "16KiB"}})
    phone = Phone(broker, peers.new(mediator=address(broker)))
    phone.update("add", phone.did)
    replies = [forward(stranger, phone, phone.did, expires_time=int(time.time()) + 600)]
    replies += [write(stranger, phone, "x" * 20_000), write(stranger, phone, "fine")]
    broker.run("agent", "pause", phone.name)
    replies += [write(stranger, phone, "paused")]
    assert [reply.status for reply in replies] == [403, 413, 202, 503]
    assert not any(phone.name in reply.text for reply in replies)


def test_version_2_of_coordination_has_its_own_names_for_the_same_list(broker, peers, stranger):
    old, phone = "https://didcomm.org/coordinate-mediation/2.0", Phone(broker, peers.new())
    grant = phone.ask(f"{old}/mediate-request")
    assert (grant["type"], grant["body"]) == (f"{old}/mediate-grant", {"routing_did": phone.mediator})
    public = peers.new(mediator=phone.mediator)
    update = {"recipient_did": public.did, "action": "add"}
    # As Identus sends it: with no return route, from a DID that has no endpoint.
    answer = phone.peer.send(phone.mediator, f"{old}/keylist-update", {"updates": [update]}).message
    assert answer["type"] == f"{old}/keylist-update-response"
    assert answer["body"] == {"updated": [update | {"result": "success"}]}
    listed, keys = (
        phone.ask(f"{old}/keylist-query", paginate={"limit": 5, "offset": 0}),
        [{"recipient_did": public.did}],
    )
    assert listed["type"] == f"{old}/keylist"
    assert listed["body"] == {"keys": keys, "pagination": {"count": 1, "offset": 0, "remaining": 0}}
    assert phone.ask(f"{MEDIATION}/recipient-query")["body"] == {"dids": keys}
    write(stranger, public, "either way")
    assert list(phone.collect(public).values()) == ["either way"]
    assert Phone(broker, peers.new(), mediated=False).ask(f"{old}/mediate-request")["type"] == f"{old}/mediate-deny"


def test_by_default_no_stranger_is_mediated(broker, stranger):
    assert stranger.send(address(broker), f"{MEDIATION}/mediate-request", {}, return_route="all").status == 403
    assert broker.json("didcomm", "strangers") == {"strangers": []}
