"""The DIDComm door, against npm's didcomm-node."""

import asyncio
import json
import threading
import time
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import pytest

from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.problems import REPORT, Problem
from tests.adapters.didcomm.support import LOOPBACK, PING, PONG, TEXT, address, code_of, fresh, invited
from tests.adapters.didcomm.wallets import Wallet
from tests.harness import PATIENCE, eventually

pytestmark = pytest.mark.slow

QUERIES = "https://didcomm.org/discover-features/2.0/queries"


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    config = LOOPBACK | {"caps": {"body": "256KiB"}, "didcomm": {"curves": ["X25519", "P-256"]}}
    return serve_for_module(config, store=new_store())


@pytest.fixture(scope="module")
def ours(broker):
    return address(broker)


def agents(broker):
    return {agent["name"]: agent for agent in broker.admin("agent_list")["agents"]}


def test_an_invitation_enrols_its_first_taker_with_its_rights_and_nobody_after(broker, peers):
    name, first, second = fresh("peer"), peers.new(), peers.new()
    url = broker.run("didcomm", "invite", name, "--allow", "substrate.send:operator").stdout
    invitation = first.accept(url)
    assert invitation["from"].startswith("did:peer:2") and url.startswith(f"{broker.http}/didcomm?_oob=")
    assert name in [one["name"] for one in broker.json("didcomm", "peers")["invitations"]]

    pong = first.ask(invitation["from"], PING, {}, pthid=invitation["id"], id="first-ping")
    assert (pong["type"], pong["thid"], pong["from"]) == (PONG, "first-ping", invitation["from"])
    assert pong.metadata["authenticated"]
    assert (agents(broker)[name]["did"], agents(broker)[name]["allow"]) == (first.did, ["substrate.send:operator"])
    assert second.send(invitation["from"], PING, {}, pthid=invitation["id"], return_route="all").status == 403
    assert name in broker.run("didcomm", "peers").stdout

    assert "admin.didcomm_enrol" in broker.run("audit", "log", "--json").stdout
    assert invitation["id"] not in str(broker.sql("SELECT header, body, result FROM calls"))


def test_of_many_who_answer_one_invitation_at_once_exactly_one_is_enrolled(broker, peers):
    takers = [peers.new() for _ in range(6)]
    invitation = takers[0].accept(broker.admin("didcomm_invite", name=fresh("peer"))["url"])
    with ThreadPoolExecutor(6) as pool:
        sent = pool.map(
            lambda peer: peer.send(invitation["from"], PING, {}, pthid=invitation["id"], return_route="all"), takers
        )
    assert sorted(reply.status for reply in sent) == [200, 403, 403, 403, 403, 403]


@pytest.mark.parametrize("fault", ["signed", "anoncrypt", "withdrawn", "replaced", "expired", "inviter revoked"])
def test_an_invitation_enrols_nobody_when(broker, peers, fault):
    name, peer, inviter = fresh("peer"), peers.new(), fresh("host")
    terms = {"name": name, "ttl": "1ms" if fault == "expired" else "1h"}
    invitation = peer.accept(
        broker.enrol(inviter, "admin.didcomm_invite").call("admin.didcomm_invite", terms).value["url"]
    )
    if fault == "withdrawn":
        broker.run("didcomm", "uninvite", name)
    elif fault == "replaced":
        broker.admin("didcomm_invite", name=name)
    elif fault == "inviter revoked":
        broker.admin("agent_revoke", name=inviter)
    mode = fault if fault in ("signed", "anoncrypt") else "authcrypt"
    assert peer.send(invitation["from"], PING, {}, pthid=invitation["id"], mode=mode).status in (401, 403)
    assert name not in agents(broker)


def test_a_narrow_inviter_gives_only_what_it_holds(broker, peers):
    host = broker.enrol(fresh("host"), "admin.didcomm_invite:guest-*", "substrate.send:operator")
    greedy = host.call("admin.didcomm_invite", {"name": "guest-1", "allow": ["*"]}, check=False)
    assert greedy.error.reason == "NOT_ALLOWED"
    url = host.call("admin.didcomm_invite", {"name": "guest-1", "allow": ["substrate.send:operator"]}).value["url"]
    invitation = (peer := peers.new()).accept(url)
    assert peer.ask(invitation["from"], PING, {}, pthid=invitation["id"])["type"] == PONG


@pytest.mark.parametrize("kind", [{"method": "peer4"}, {"method": "key"}, {"curve": "P-256"}], ids=str)
def test_peers_of_each_kind_are_answered(broker, peers, ours, kind):
    assert invited(broker, peers.new(**kind)).ask(ours, PING, {})["type"] == PONG


@pytest.mark.parametrize("mode", ["signed", "anoncrypt-signed", "authcrypt-signed"])
def test_a_signature_identifies_a_peer_too(broker, peers, ours, mode):
    pong = invited(broker, peers.new()).ask(ours, PING, {}, mode=mode)
    assert pong["type"] == PONG and pong.metadata["encrypted"]


def test_a_signed_message_meant_for_another_cannot_be_passed_on_to_us(broker, peers):
    peer = invited(broker, peers.new())
    assert peer.send(peers.new().did, PING, {}, mode="signed", url=f"{broker.http}/didcomm").status == 400


def test_without_a_return_route_the_answer_goes_to_the_endpoint_and_is_retried(broker, peers, ours):
    peer = invited(broker, peers.new(listen=True))
    peer.refuse(503)
    sent = peer.send(ours, PING, {})
    assert (sent.status, sent.text) == (202, "")
    eventually(lambda: peer.attempts)
    peer.refuse(None)
    assert peer.next()["thid"] == sent.id
    assert peer.send(ours, PING, {"response_requested": False}, return_route="all").status == 202


def test_features_are_disclosed_by_pattern(broker, peers, ours):
    def disclosed(match):
        query = {"queries": [{"feature-type": "protocol", "match": match}]}
        return [one["id"] for one in peer.ask(ours, QUERIES, query)["body"]["disclosures"]]

    peer = invited(broker, peers.new())
    assert disclosed("https://didcomm.org/trust-ping/2.*") == ["https://didcomm.org/trust-ping/2.0"]
    assert "https://didcomm.org/basicmessage/2.0" in disclosed("*")
    assert disclosed("[") == disclosed("https://didcomm.org/trust-ping/2.?") == []
    assert "body.queries" in peer.ask(ours, QUERIES, {"queries": 7})["body"]["args"][0]


def test_a_query_for_an_unknown_type_of_feature_is_ignored_whatever_its_shape(broker, peers, ours):
    unknown = [{"feature-type": "colour"}, {"feature-type": "size", "match": {"over": 3}}, {"feature-type": [1]}]
    queries = [*unknown, {"feature-type": "shape", "match": "*"}, {"feature-type": "header", "match": "*"}]
    peer = invited(broker, peers.new())
    disclosures = peer.ask(ours, QUERIES, {"queries": queries})["body"]["disclosures"]
    assert disclosures == [{"feature-type": "header", "id": "return_route"}]
    assert code_of(peer.ask(ours, QUERIES, {"queries": [{"feature-type": "protocol"}]})) == "e.m.msg"


def test_a_code_has_one_comment_and_what_differs_is_in_args(broker, peers, ours):
    peer = invited(broker, peers.new())
    first, second = peer.ask(ours, QUERIES, {})["body"], peer.ask(ours, PING, {"response_requested": []})["body"]
    assert (first["code"], first["comment"]) == (second["code"], second["comment"])
    assert "{1}" in first["comment"]
    assert ("body.queries" in first["args"][0], "body.response_requested" in second["args"][0]) == (True, True)


@pytest.mark.parametrize(
    ("comment", "args", "read"),
    [
        ("{2} and {1}", ["a", 2], "2 and a"),
        ("{1}, {2}, {3}", ["a", None], "a, ?, ?"),
        ("Only {2}", ["a", "b", "c"], "Only b, a, c"),
        ("{1} {2}", ["{2}", "x" * 300], "{2} " + "x" * 300),
    ],
    ids=["placed", "missing", "extra", "as text"],
)
def test_a_peers_args_are_put_into_its_comment(comment, args, read):
    report = Message(type=REPORT, body={"code": "e.p.msg", "comment": comment, "args": args})
    assert Problem.reported(report).comment == read


def test_a_from_prior_without_sub_is_refused_from_a_known_did_too(broker, peers):
    bob = broker.enrol(name := fresh("bob"))
    peer, to = invited(broker, peers.new(), f"substrate.send:{name}"), address(broker, name)
    header, _, signature = peer.from_prior(peers.new()).split(".")
    claims = urlsafe_b64encode(json.dumps({"iss": peer.did}).encode()).decode().rstrip("=")
    ending = Message(type=TEXT, body={"content": "bye"}, from_prior=f"{header}.{claims}.{signature}")
    wallet = Wallet()  # didcomm-node will not write such a message
    broker.admin("agent_add", name=fresh("peer"), did=wallet.did, allow=[f"substrate.send:{name}"])
    data = asyncio.run(wallet.pack(replace(ending, headers={"return_route": "all"}), to))
    answer = httpx2.post(f"{broker.http}/didcomm", content=data, trust_env=False).content
    report = asyncio.run(wallet.unpack(answer, time.time())).message
    assert (report.body["code"], "without `sub`" in report.body["args"][0]) == ("e.m.msg", True)
    anonymous = peer.post(f"{broker.http}/didcomm", asyncio.run(wallet.pack(ending, to, sender=None)))
    assert (anonymous.status, "without `sub`" in anonymous.text, bob.receive()) == (400, True, [])


def test_a_didcomm_v1_envelope_is_told_that_it_is_one(broker, peers):
    header = {"enc": "xchacha20poly1305_ietf", "typ": "JWM/1.0", "alg": "Anoncrypt", "recipients": []}
    envelope = {"protected": urlsafe_b64encode(json.dumps(header).encode()).decode(), "ciphertext": "AA=="}
    refusal = peers.new().post(f"{broker.http}/didcomm", envelope | {"iv": "AA==", "tag": "AA=="})
    assert (refusal.status, "DIDComm v1" in refusal.text) == (400, True)


def test_a_replay_gets_a_report_and_no_second_effect(broker, peers):
    bob = broker.enrol(name := fresh("bob"))
    peer, url = invited(broker, peers.new(), f"substrate.send:{name}"), f"{broker.http}/didcomm"
    data = peer.pack(address(broker, name), TEXT, {"content": "once"}, id="Same", return_route="all")
    assert peer.post(url, data).status == 202
    report = peer.post(url, data).message
    assert (code_of(report), report["pthid"], report["ack"]) == ("e.m.msg.replayed", "Same", ["Same"])
    assert code_of(peer.ask(address(broker, name), TEXT, {"content": "other"}, id="sAME")) == "e.m.msg.replayed"
    assert [message.body for message in bob.receive()] == ["once"]


@pytest.mark.parametrize(
    "times", [{"expires_time": -1000}, {"created_time": -8 * 86400}, {"created_time": 86400}], ids=str
)
def test_a_message_out_of_its_time_gets_a_report(broker, peers, ours, times):
    headers = {name: int(time.time()) + offset for name, offset in times.items()}
    assert code_of(invited(broker, peers.new()).ask(ours, PING, {}, **headers)) == "e.m.req.time"


def test_a_report_goes_to_a_peers_endpoint_and_never_to_a_strangers(broker, peers, ours):
    stranger, peer = peers.new(listen=True), invited(broker, peers.new(listen=True))
    refusal = stranger.send(ours, PING, {})
    assert (refusal.status, json.loads(refusal.text)["reason"]) == (403, "UNAUTHENTICATED")
    sent = peer.send(ours, "https://example.com/chess/1.0/move", {})
    report = peer.next()
    assert (code_of(report), report["pthid"]) == ("e.m.msg.unsupported", sent.id)
    assert stranger.attempts == 0


def test_a_false_sender_is_refused(broker, peers, ours):
    victim, liar = invited(broker, peers.new(listen=True)), peers.new()
    for mode in ("signed", "anoncrypt", "plain"):
        assert liar.send(ours, PING, {}, mode=mode, from_=victim.did).status in (400, 401)
    assert victim.attempts == 0


def test_what_cannot_be_read_gets_a_plain_refusal_that_tells_nothing_of_keys(broker, peers, ours):
    peer, url = peers.new(), f"{broker.http}/didcomm"
    for_another = peer.pack(peers.new().did, PING, {})
    damaged = json.loads(peer.pack(ours, PING, {}))
    damaged["tag"] = json.loads(for_another)["tag"]
    first, second = peer.post(url, for_another), peer.post(url, damaged)
    assert (first.status, first.text) == (second.status, second.text) and first.status == 400
    assert [peer.post(url, data).status for data in (b"", b"[]", b"\xff", b"{" * 9999)] == [400] * 4
    assert httpx2.post(url, content=b" " * 600_000, trust_env=False).status_code == 413
    assert httpx2.get(url, trust_env=False).status_code == 405


def test_mail_over_the_limit_gets_a_report(broker, peers):
    peer = invited(broker, peers.new(), "substrate.send")
    assert code_of(peer.ask(address(broker, "operator"), TEXT, {"content": "x" * 300_000})) == "e.m.msg.too-large"


def test_a_paused_peer_is_told_to_retry_and_a_revoked_one_is_a_stranger(broker, peers, ours):
    peer = invited(broker, peers.new())
    broker.admin("agent_pause", name=peer.name)
    assert peer.send(ours, PING, {}, id="again", return_route="all").status == 503
    broker.admin("agent_resume", name=peer.name)
    assert peer.ask(ours, PING, {}, id="again")["type"] == PONG
    broker.admin("agent_revoke", name=peer.name)
    assert peer.send(ours, PING, {}, return_route="all").status == 403


def test_a_peer_moves_to_a_new_did_with_from_prior(broker, peers, ours):
    old, new, thief = invited(broker, peers.new(), "substrate.send:operator"), peers.new(), peers.new()
    proof = old.from_prior(new)
    assert new.ask(ours, PING, {}, from_prior=proof)["type"] == PONG
    assert new.ask(ours, PING, {}, from_prior=proof)["type"] == PONG
    assert agents(broker)[old.name]["did"] == new.did
    assert old.send(ours, PING, {}).status == 403
    squatter = broker.enrol(fresh("local")).call("substrate.didcomm_rotate", {"did": thief.did}, check=False)
    assert squatter.error.reason == "NOT_ALLOWED"


def test_addresses_outlast_a_restart_on_another_port_and_a_new_broker_key(serve, peers):
    broker = serve()
    peer, before = invited(broker, peers.new()), address(broker)
    replayed = peer.pack(before, PING, {}, return_route="all")
    assert peer.post(f"{broker.http}/didcomm", replayed).message["type"] == PONG
    broker.stop()
    broker.run("key", "rotate-broker")
    broker.start()
    assert peer.ask(before, PING, {}, url=f"{broker.http}/didcomm")["from"] == before
    assert code_of(peer.post(f"{broker.http}/didcomm", replayed).message) == "e.m.msg.replayed"


def test_strangers_cannot_have_the_broker_look_up_did_webs_without_end(serve, peers):
    broker, peer = serve(), peers.new()
    signed = json.loads(peer.pack(address(broker), PING, {}, mode="signed"))

    def status(number):
        # The guard refuses this loopback address, so nothing is dialled.
        signed["signatures"][0]["header"]["kid"] = f"did:web:localhost%3A{broker.http.rpartition(':')[2]}:{number}#key"
        return peer.post(f"{broker.http}/didcomm", signed).status

    assert status(0) == 400
    assert 503 in map(status, range(1, 100))


def test_the_did_webs_that_strangers_name_in_from_prior_are_rationed_too(serve):
    broker, stranger = serve(), Wallet()
    ours, port = address(broker), broker.http.rpartition(":")[2]

    def status(number):
        # The guard refuses this loopback address, so nothing is dialled.
        header = json.dumps({"alg": "EdDSA", "kid": f"did:web:localhost%3A{port}:{number}#key"}).encode()
        claims = json.dumps({"sub": stranger.did}).encode()
        proof = ".".join(urlsafe_b64encode(part).decode().rstrip("=") for part in (header, claims, bytes(64)))
        ping = Message(type=PING, sender=stranger.did, to=(ours,), from_prior=proof)
        return client.post(f"{broker.http}/didcomm", content=asyncio.run(stranger.pack(ping, ours))).status_code

    with httpx2.Client(trust_env=False) as client:
        assert status(0) == 400
        assert 503 in map(status, range(1, 100))


@pytest.mark.parametrize(("before", "after"), [("key", "peer2"), ("key", "key"), ("peer2", "key")])
def test_from_prior_makes_no_peer_of_an_agent_and_no_agent_of_a_peer(broker, peers, ours, before, after):
    name, old, new = fresh("local"), peers.new(method=before), peers.new(method=after)
    broker.admin("agent_add", name=name, did=old.did)
    refusal = new.send(ours, PING, {}, from_prior=old.from_prior(new))
    assert (refusal.status, agents(broker)[name]["did"]) == (403, old.did)
    assert "agent rotate" in refusal.text


def test_a_refused_message_can_be_sent_anew_by_its_sender_but_not_replayed(broker, peers):
    bob = broker.enrol(name := fresh("bob"))
    peer, url, to = invited(broker, peers.new()), f"{broker.http}/didcomm", address(broker, name)
    refused = peer.pack(to, TEXT, {"content": "hi"}, id="x", return_route="all", created_time=int(time.time()) - 5)
    assert code_of(peer.post(url, refused).message) == "e.m.trust.not-allowed"
    broker.admin("agent_allow", name=peer.name, allow=[f"substrate.send:{name}"])
    assert code_of(peer.post(url, refused).message) == "e.m.msg.refused-before"
    assert bob.receive() == []
    assert peer.send(to, TEXT, {"content": "hi"}, id="x", return_route="all").status == 202
    assert [message.body for message in bob.receive()] == ["hi"]


def test_a_peer_that_hangs_does_not_hold_up_the_answers_to_others(broker, peers, ours):
    slow, other = (invited(broker, peers.new(listen=True)) for _ in range(2))
    released = threading.Event()
    slow.on(lambda message: released.wait(PATIENCE) and None)
    try:
        pings = {slow.send(ours, PING, {}).id for _ in range(36)}
        sent = other.send(ours, PING, {})
        assert other.next(timeout=8)["thid"] == sent.id
    finally:
        released.set()
    eventually(lambda: {pong["thid"] for pong in slow.pending()} == pings)


def test_what_came_in_a_forward_is_answered_at_the_endpoint_whatever_route_it_asks_for(broker, peers, ours):
    peer = invited(broker, peers.new(listen=True))
    ping = json.loads(peer.pack(ours, PING, {}, id="wrapped", return_route="all"))
    forward = "https://didcomm.org/routing/2.0/forward"
    peer.send(ours, forward, {"next": ours}, mode="anoncrypt", attachments=[{"data": {"json": ping}}])
    assert peer.next(timeout=8)["thid"] == "wrapped"


def test_whoever_opens_an_invitation_in_a_browser_is_told_what_to_do_with_it(broker):
    page = httpx2.get(broker.admin("didcomm_invite", name=fresh("peer"))["url"], trust_env=False)
    assert "didcomm accept" in page.json()["message"]


def test_what_states_no_time_is_remembered_up_to_a_limit_and_never_taken_twice(serve, new_store, peers):
    broker = serve({"didcomm": {"undated": 2}}, store=new_store())
    bob, peer = broker.enrol("bob"), invited(broker, peers.new(), "substrate.send:bob")
    url, to, far = f"{broker.http}/didcomm", address(broker, "bob"), int(time.time()) + 400 * 86400

    def undated(sender, text, **headers):
        return sender.pack(to, TEXT, {"content": text}, created_time=None, return_route="all", **headers)

    def rows_after_a_fortnight():
        broker.admin("store_prune")
        return broker.sql(
            f"SELECT count(*) FROM didcomm_seen WHERE coalesce(forget_ms, {far}000) > {far - 386 * 86400}000"
        )

    taken = [undated(peer, "one"), undated(peer, "two", expires_time=far)]
    assert [peer.post(url, data).status for data in taken] == [202, 202]
    report = peer.post(url, undated(peer, "three")).message
    assert (code_of(report), "created_time" in report["body"]["args"][0]) == ("e.m.req.too-many", True)
    assert peer.ask(to, PING, {}, created_time=None)["type"] == PONG
    assert peer.send(to, TEXT, {"content": "dated"}).status == 202
    assert rows_after_a_fortnight() == [(2,)]
    assert [code_of(peer.post(url, data).message) for data in taken] == ["e.m.msg.replayed"] * 2

    moved = peers.new()
    assert moved.ask(to, PING, {}, from_prior=peer.from_prior(moved))["type"] == PONG
    assert rows_after_a_fortnight() == [(0,)]
    assert (peer.post(url, taken[0]).status, moved.post(url, undated(moved, "anew")).status) == (403, 202)
    assert [letter.body for letter in bob.receive()] == ["one", "two", "dated", "anew"]
