"""Clients of the mediator that nobody has enrolled."""

import base64
import json
import time

import pytest

from tests.adapters.didcomm.phones import MEDIATION, PICKUP, Phone, forward, write
from tests.adapters.didcomm.support import LOOPBACK, PING, PONG, TEXT, address, code_of, fresh
from tests.harness import eventually

LIMITS = {"clients": 50, "dids": 3, "messages": 3, "bytes": "20KiB", "requests": 8}
REQUEST = f"{MEDIATION}/mediate-request"


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(LOOPBACK | {"didcomm": {"strangers": LIMITS}}, store=new_store())


@pytest.fixture(scope="module")
def sender(peers):
    return peers.new()


@pytest.fixture
def client(broker, peers):
    return admitted(broker, peers)


def admitted(broker, peers, **kind):
    client = Phone(broker, peers.new(mediator=address(broker), **kind), enrolled=False)
    assert client.ask(REQUEST)["type"] == f"{MEDIATION}/mediate-grant"
    assert client.update("add", client.did) == ["success"]
    return client


def test_a_stranger_collects_its_own_mail_alone_and_leaves_no_agent_or_record(broker, peers, sender):
    recorded = "SELECT (SELECT count(*) FROM agents), (SELECT count(*) FROM calls)"
    before = broker.sql(recorded)
    client, other, alias = admitted(broker, peers), admitted(broker, peers), peers.new(mediator=address(broker))
    client.update("add", alias.did)
    same = {"json": json.loads(sender.pack(client.did, TEXT, {"content": "once"}))}
    assert [forward(sender, client, client.did, same).status for _ in range(2)] == [202, 202]
    write(sender, alias, "for the alias")
    own = client.collect(recipient_did=client.did)
    assert (list(own.values()), other.received(own), other.count(recipient_did=alias.did)) == (["once"], 0, 0)
    assert (client.received(own), list(client.collect(alias).values())) == (1, ["for the alias"])
    assert len(client.ask(f"{MEDIATION}/recipient-query")["body"]["dids"]) == 2
    assert broker.sql(recorded) == before


def test_a_forward_that_is_posted_as_plain_bytes_gets_200(broker, client, sender):
    data = sender.pack(client.did, TEXT, {"content": "hello"}, forward=True)
    answer = sender.post(f"{broker.http}/didcomm", data, content_type="application/octet-stream")
    assert (answer.status, answer.text, client.count()) == (200, "", 1)


def test_a_stranger_can_do_nothing_else_and_its_endpoint_is_never_dialled(broker, peers):
    peer, ours = peers.new(listen=True), address(broker)
    assert peer.send(ours, f"{PICKUP}/status-request", {}, return_route="all").status == 403
    assert peer.send(ours, REQUEST, {}, mode="signed").status == 403
    assert peer.send(ours, REQUEST, {}, pthid="a used invitation").status == 403
    assert peer.send(ours, REQUEST, {}).message["type"] == f"{MEDIATION}/mediate-grant"
    assert peer.send(ours, PING, {}).message["type"] == PONG
    assert peer.send(address(broker, "operator"), TEXT, {"content": "hi"}).status == 403
    assert peer.send(ours, "urn:substrate:didcomm/tools/1.0/call", {"tool": "substrate.peek"}).status == 403
    assert peer.attempts == 0


def test_a_revoked_peer_does_not_come_back_as_a_stranger(broker, peers):
    phone = Phone(broker, peers.new())
    broker.admin("agent_revoke", name=phone.name)
    assert phone.peer.send(phone.mediator, REQUEST, {}).status == 403


def test_a_stranger_cannot_claim_anothers_did(broker, peers, client, sender):
    ours, other = address(broker), admitted(broker, peers)
    phone = Phone(broker, peers.new(mediator=ours))
    of_a_peer, of_a_stranger = peers.new(mediator=ours), peers.new(mediator=ours)
    assert phone.update("add", of_a_peer.did) + other.update("add", of_a_stranger.did) == ["success"] * 2
    assert other.update("remove", other.did) == ["success"]
    taken = [phone.did, of_a_peer.did, f"{of_a_stranger.did}#key-2", other.did, ours, broker.did, "no DID"]
    taken += ["did:web:bank.example", peers.new(method="key").did, peers.new(uri="https://elsewhere.example").did]
    assert client.update("add", *taken) == ["client_error"] * len(taken)
    assert client.update("remove", of_a_stranger.did) == ["no_change"]
    assert phone.update("add", of_a_stranger.did, client.did) == ["client_error"] * 2
    write(sender, of_a_stranger, "still theirs")
    assert (client.count(), other.count()) == (0, 1)


@pytest.mark.parametrize("enrolled", [True, False], ids=["peer", "stranger"])
def test_who_proves_a_did_takes_it_from_one_who_only_named_it(broker, peers, client, sender, enrolled):
    peer = peers.new(mediator=address(broker))
    assert client.update("add", peer.did) == ["success"]
    owner = Phone(broker, peer, enrolled=enrolled)
    owner.ask(REQUEST)
    assert owner.update("add", peer.did) + client.update("add", peer.did) == ["success", "client_error"]
    write(sender, peer, "for the owner")
    assert (owner.count(), client.count()) == (1, 0)


def test_dids_messages_bytes_and_requests_are_limited(broker, peers, client, sender):
    aliases = [peers.new(mediator=client.mediator).did for _ in range(3)]
    assert client.update("add", *aliases) == ["success", "success", "client_error"]
    assert [write(sender, client, "x" * size).status for size in (20_000, 8000, 8000)] == [413, 202, 503]
    assert [write(sender, client, "short").status for _ in range(3)] == [202, 202, 503]
    assert (client.received(client.collect()), write(sender, client, "room again").status) == (0, 202)
    update = (client.mediator, f"{MEDIATION}/recipient-update", {"updates": []})
    assert [client.peer.send(*update).status for _ in range(7)] == [200] * 6 + [400]
    assert client.count() == 1


def test_a_strangers_update_cannot_be_replayed(broker, client):
    removal = {"updates": [{"recipient_did": client.did, "action": "remove"}]}
    data = client.peer.pack(client.mediator, f"{MEDIATION}/recipient-update", removal, created_time=None)
    assert client.peer.post(f"{broker.http}/didcomm", data).status == 200
    client.update("add", client.did)
    assert client.peer.post(f"{broker.http}/didcomm", data).status == 409
    assert client.update("add", client.did) == ["no_change"]


def test_what_a_stranger_sent_cannot_be_replayed_as_the_peer_that_it_becomes(broker, client):
    removal = {"updates": [{"recipient_did": client.did, "action": "remove"}]}
    data = client.peer.pack(
        client.mediator, f"{MEDIATION}/recipient-update", removal, created_time=None, return_route="all"
    )
    client.peer.post(f"{broker.http}/didcomm", data)
    phone = Phone(broker, client.peer)
    phone.update("add", phone.did)
    assert code_of(client.peer.post(f"{broker.http}/didcomm", data).message) == "e.m.msg.replayed"
    assert phone.update("add", phone.did) == ["no_change"]

    [id] = [one["id"] for one in broker.admin("didcomm_strangers")["strangers"] if one["did"] == client.did]
    broker.admin("didcomm_drop_stranger", id=id)
    lasting = "SELECT count(*) FROM didcomm_seen WHERE peer = $1 AND forget_ms IS NULL", f"stranger:{id}"
    assert broker.sql(*lasting) == [(1,)]
    broker.admin("agent_revoke", name=phone.name)
    broker.admin("store_prune")
    assert broker.sql(*lasting) == [(0,)]


def test_a_forward_that_is_sent_again_after_pickup_is_not_delivered_again(broker, client, sender):
    for number in range(6):
        same = {"json": json.loads(sender.pack(client.did, TEXT, {"content": str(number)}))}
        forward(sender, client, client.did, same)
        collected = client.collect()
        assert (list(collected.values()), client.received(collected)) == ([str(number)], 0)
        assert (forward(sender, client, client.did, same).status, client.count()) == (202, 0)
    [listed] = [one for one in broker.admin("didcomm_strangers")["strangers"] if one["did"] == client.did]
    assert listed["messages"] == 0
    assert broker.sql("SELECT sealed FROM didcomm_stranger_mail WHERE stranger = $1", listed["id"]) == [("",)] * 3


@pytest.mark.parametrize("odd", ["[" * 126 + "]" * 126, "9" * 400], ids=["deep", "long number"])
def test_a_payload_that_a_library_cannot_parse_holds_up_no_other_mail(client, sender, odd):
    payload = sender.pack(client.did, TEXT, {"content": "odd"})[:-1] + f',"x":{odd}}}'.encode()
    assert forward(sender, client, client.did, {"base64": base64.b64encode(payload).decode()}).status == 202
    write(sender, client, "usual")
    first, second = client.ask(f"{PICKUP}/delivery-request", limit=10)["attachments"]
    assert base64.urlsafe_b64decode(first["data"]["base64"] + "==") == payload
    assert client.peer.unpack(base64.urlsafe_b64decode(second["data"]["base64"] + "=="))["body"] == {"content": "usual"}


def test_a_stranger_that_is_enrolled_gets_what_was_waiting(broker, peers, client, sender):
    alias = peers.new(mediator=client.mediator)
    client.update("add", alias.did)
    write(sender, client, "before")
    phone = Phone(broker, client.peer, name=fresh("phone"))
    assert phone.update("add", phone.did, alias.did) == ["success"] * 2
    write(sender, phone, "after")
    earlier = phone.collect()
    assert (list(earlier.values()), phone.received(earlier)) == (["before"], 1)
    assert list(phone.collect().values()) == ["after"]


def test_forgetting_a_stranger_forgets_nothing_that_its_did_sent_as_a_peer(broker, client):
    phone = Phone(broker, client.peer)
    phone.peer.ask(phone.mediator, f"{MEDIATION}/recipient-update", {"updates": []}, created_time=None)
    [id] = [one["id"] for one in broker.admin("didcomm_strangers")["strangers"] if one["did"] == client.did]
    broker.admin("didcomm_drop_stranger", id=id)
    assert broker.sql("SELECT count(*) FROM didcomm_seen WHERE peer = $1 AND forget_ms IS NULL", phone.name) == [(1,)]


def test_clients_are_limited_and_go_when_dropped_or_idle_and_their_mail_when_old(serve, new_store, peers, sender):
    def limit(**limits):
        broker.configure({"didcomm": {"strangers": {"clients": 1} | limits}})
        broker.admin("reload")

    broker = serve({"didcomm": {"strangers": {"clients": 1}}}, store=new_store())
    first, second = admitted(broker, peers), Phone(broker, peers.new(), enrolled=False)
    assert second.ask(REQUEST)["type"] == f"{MEDIATION}/mediate-deny"
    write(sender, first, "waiting")
    [listed] = broker.json("didcomm", "strangers")["strangers"]
    assert (listed["did"], listed["dids"], listed["messages"]) == (first.did, 1, 1)
    assert listed["id"] in broker.run("didcomm", "strangers").stdout
    broker.run("didcomm", "strangers", "--drop", listed["id"])
    assert write(sender, first, "dropped").status == 404

    third = admitted(broker, peers, method="peer4")
    limit(clients=0)
    assert (write(sender, third, "off").status, third.peer.send(third.mediator, REQUEST, {}).status) == (404, 403)
    limit(age="1ms")
    assert forward(sender, third, third.did, expires_time=int(time.time()) + 600).status == 202
    eventually(lambda: third.count() == 0)
    limit(idle="1ms")
    assert second.ask(REQUEST)["type"] == f"{MEDIATION}/mediate-grant"
    eventually(lambda: broker.admin("store_prune")["pruned"]["didcomm_strangers"])
    tables = ["strangers", "stranger_dids", "stranger_mail", "seen_counts"]
    assert [broker.sql(f"SELECT * FROM didcomm_{table}") for table in tables] == [[]] * 4
