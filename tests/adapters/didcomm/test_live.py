"""The door's WebSocket and live pickup, with a peer on npm's didcomm-node and Node's own WebSocket."""

import json
import ssl

import httpx2
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from tests.adapters.didcomm.phones import MEDIATION, PICKUP, Phone, forward, texts_in, write
from tests.adapters.didcomm.support import PING, PONG, REPORT, TEXT, address, code_of, fresh
from tests.adapters.mcp.oauth.sites import certificate
from tests.harness import PATIENCE

WALLET = "https://wallet.example"
CHANGE = f"{PICKUP}/live-delivery-change"


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    config = {"didcomm": {"origins": [WALLET], "strangers": {"clients": 5}}, "caps": {"body": "64KiB"}}
    return serve_for_module(config, store=new_store())


@pytest.fixture(scope="module")
def sender(peers):
    return peers.new()


@pytest.fixture
def phone(broker, peers):
    return registered(broker, peers)


def registered(broker, peers, enrolled=True):
    phone = Phone(broker, peers.new(mediator=address(broker)), enrolled=enrolled)
    phone.ask(f"{MEDIATION}/mediate-request")
    assert phone.update("add", phone.did) == ["success"]
    return phone


def with_socket(broker):
    return broker.client().call("substrate.didcomm_address", {"websocket": True}).value["broker"]


def live(broker, phone, waiting=0):
    socket = phone.peer.connect(with_socket(broker))
    status = socket.ask(CHANGE, {"live_delivery": True}, return_route="all")
    assert status["body"] == {"message_count": waiting, "live_delivery": True}
    return socket


def heard(socket, phone, count=1):
    texts = {}
    while len(texts) < count:
        delivered = texts_in(socket.next(), phone.peer)
        assert not delivered.keys() & texts.keys()
        texts |= delivered
    return texts


def test_only_the_did_that_is_asked_for_names_the_websocket(broker, peers):
    def uris(did):
        return [service["serviceEndpoint"]["uri"] for service in peers.resolve(did)["service"]]

    door, did = f"{broker.http}/didcomm", broker.run("didcomm", "address", "--websocket").stdout.strip()
    assert (uris(address(broker)), uris(did)) == ([door], [door, door.replace("http", "ws")])
    peer = peers.new()
    invitation = peer.accept(broker.run("didcomm", "invite", fresh("phone"), "--mediate", "--websocket").stdout)
    assert invitation["from"] == did
    grant = peer.connect(did).ask(f"{MEDIATION}/mediate-request", {}, pthid=invitation["id"], return_route="all")
    assert grant["body"] == {"routing_did": [did]}


@pytest.mark.parametrize("enrolled", [True, False], ids=["peer", "stranger"])
def test_new_mail_comes_live_once_and_stays_until_it_is_received(broker, peers, sender, enrolled):
    phone = registered(broker, peers, enrolled)
    write(sender, phone, "backlog")
    socket = live(broker, phone, waiting=1)
    for text in ("one", "two", "three"):
        write(sender, phone, text)
    delivered = heard(socket, phone, 3)
    assert list(delivered.values()) == ["one", "two", "three"]
    status = socket.ask(f"{PICKUP}/messages-received", {"message_id_list": list(delivered)[:2]})
    assert status["body"] == {"message_count": 2, "live_delivery": True}
    write(sender, phone, "four")
    assert list(heard(socket, phone).values()) == ["four"]

    assert socket.ask(CHANGE, {"live_delivery": False})["body"] == {"message_count": 3, "live_delivery": False}
    write(sender, phone, "five")
    assert socket.ask(PING, {})["type"] == PONG
    socket.close()
    assert list(phone.collect().values()) == ["backlog", "three", "four", "five"]


def test_a_strangers_return_route_holds_from_its_first_request(broker, peers):
    socket = peers.new().connect(with_socket(broker))
    assert socket.ask(f"{MEDIATION}/mediate-request", {}, return_route="all")["type"] == f"{MEDIATION}/mediate-grant"
    assert socket.ask(f"{PICKUP}/status-request", {})["body"] == {"message_count": 0, "live_delivery": False}


def test_ordinary_delayed_and_published_mail_comes_live_too(broker, phone):
    socket, operator = live(broker, phone), broker.client()
    operator.send(phone.name, "delayed", delay=0.3)
    assert list(heard(socket, phone).values()) == ["delayed"]
    broker.admin("agent_allow", name=phone.name, allow=["substrate.subscribe"])
    call = {"tool": "substrate.subscribe", "arguments": {"topic": "news"}}
    assert socket.ask("urn:substrate:didcomm/tools/1.0/call", call)["body"]["state"] == "succeeded"
    operator.publish("news", "published")
    assert list(heard(socket, phone).values()) == ["published"]


def test_without_a_return_route_live_mail_comes_bare(broker, phone, sender):
    socket = phone.peer.connect(with_socket(broker))
    assert socket.ask(CHANGE, {"live_delivery": True})["body"]["live_delivery"] is True
    write(sender, phone, "bare")
    assert (socket.next()["body"], phone.count()) == ({"content": "bare"}, 1)


def test_what_is_sent_down_a_socket_arrives_in_order(broker, phone):
    bob = broker.enrol(name := fresh("bob"))
    broker.admin("agent_allow", name=phone.name, allow=[f"substrate.send:{name}"])
    socket, to = phone.peer.connect(with_socket(broker)), address(broker, name)
    for data in [phone.peer.pack(to, TEXT, {"content": str(number)}) for number in range(8)]:
        socket.transmit(data)
    assert socket.ask(PING, {}, return_route="all")["type"] == PONG
    assert [letter.body for letter in bob.receive()] == list("01234567")


def test_a_copied_request_makes_no_other_socket_live(broker, phone, sender):
    to = with_socket(broker)
    request = phone.peer.pack(to, CHANGE, {"live_delivery": True}, return_route="all", created_time=None)
    own, other = phone.peer.connect(to), phone.peer.connect(to)
    own.transmit(request)
    own.next()
    own.ask(PING, {})
    other.transmit(request)
    assert code_of(other.next()) == "e.m.msg.replayed"
    write(sender, phone, "mine")
    heard(own, phone)
    assert other.ask(f"{PICKUP}/status-request", {}, return_route="all")["body"]["live_delivery"] is False


@pytest.mark.parametrize(("tool", "reason"), [("agent_revoke", "REVOKED"), ("agent_pause", "PAUSED")])
def test_a_live_socket_closes_with_its_peers_welcome(broker, phone, tool, reason):
    socket = live(broker, phone)
    broker.admin(tool, name=phone.name)
    assert socket.frame() == {"code": 1008, "reason": f"Live delivery has ended: {reason}."}


def test_a_live_socket_closes_when_its_peer_moves_to_a_new_did(broker, peers, phone):
    socket, new = live(broker, phone), peers.new()
    assert new.ask(phone.mediator, PING, {}, from_prior=phone.peer.from_prior(new))["type"] == PONG
    assert socket.frame()["code"] == 1008


def test_under_tls_the_did_names_wss_and_mail_comes_live_over_it(serve, peers, sender, tmp_path):
    pem = certificate(tmp_path, "localhost")
    broker = serve({"tls": {"cert": pem, "key": pem}, "didcomm": {"strangers": {"clients": 1}}})
    did, trust = broker.run("didcomm", "address", "--websocket").stdout.strip(), ssl.create_default_context(cafile=pem)
    door, url = [service["serviceEndpoint"]["uri"] for service in peers.resolve(did)["service"]]
    assert (door.split(":")[0], url) == ("https", door.replace("https", "wss"))
    peer = peers.new(mediator=did)
    with connect(url, ssl=trust, server_hostname="localhost", proxy=None) as socket:
        for type, body in [
            (f"{MEDIATION}/mediate-request", {}),
            (f"{MEDIATION}/recipient-update", {"updates": [{"recipient_did": peer.did, "action": "add"}]}),
            (CHANGE, {"live_delivery": True}),
        ]:
            socket.send(peer.pack(did, type, body, return_route="all"))
            assert peer.unpack(socket.recv(PATIENCE))["type"] != REPORT
        socket.send(sender.pack(peer.did, TEXT, {"content": "over TLS"}, forward=True))
        assert list(texts_in(peer.unpack(socket.recv(PATIENCE)), peer).values()) == ["over TLS"]


def test_a_clients_oldest_live_socket_makes_way_for_its_ninth(broker, phone, sender):
    oldest, *others = [live(broker, phone) for _ in range(9)]
    assert oldest.frame()["code"] == 1008
    write(sender, phone, "to all")
    assert [list(heard(socket, phone).values()) for socket in others] == [["to all"]] * 8


def test_bad_frames_get_a_report_and_one_too_large_closes_the_socket(broker):
    with connect(f"{broker.http.replace('http', 'ws')}/didcomm", proxy=None) as socket:
        for frame in ("", "[]", b"\xff"):
            socket.send(frame)
            report = json.loads(socket.recv(PATIENCE))
            assert (report["type"], report["body"]["code"]) == (REPORT, "e.m.msg")
        with pytest.raises(ConnectionClosed) as closed:
            socket.send(" " * 200_000)
            socket.recv(PATIENCE)
        assert closed.value.rcvd is None or closed.value.rcvd.code == 1009  # a reset may overtake the close frame


def test_a_page_of_a_listed_origin_may_use_this_door_and_no_other(broker):
    def preflight(path, origin):
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "content-type"}
        answer = httpx2.options(f"{broker.http}{path}", headers={"origin": origin} | asking, trust_env=False)
        return answer.status_code, answer.headers.get("access-control-allow-origin")

    def handshake(path, origin):
        try:
            with connect(f"{broker.http.replace('http', 'ws')}{path}", origin=origin, proxy=None):
                return 101
        except InvalidStatus as refusal:
            return refusal.response.status_code

    asked = [("/didcomm", WALLET), ("/didcomm", "https://other.example"), ("/mcp", WALLET)]
    assert [preflight(*one) for one in asked] == [(200, WALLET), (403, None), (403, None)]
    assert [handshake(*one) for one in [*asked, ("/mcp", None), ("/didcomm/x", None)]] == [101, 403, 403, 404, 404]
    posted = httpx2.post(f"{broker.http}/didcomm", content=b"{}", headers={"origin": WALLET}, trust_env=False)
    assert posted.headers["access-control-allow-origin"] == WALLET


def test_a_broker_stops_cleanly_under_a_live_socket(serve, peers):
    broker = serve()
    socket = live(broker, registered(broker, peers))
    broker.stop()
    assert socket.frame()["code"] in (1008, 1012)
    assert "Traceback" not in broker.log


@pytest.mark.parametrize("enrolled", [True, False], ids=["peer", "stranger"])
def test_mail_that_comes_to_one_node_goes_down_a_socket_at_another(serve, postgres, peers, sender, enrolled):
    first = serve({"didcomm": {"strangers": {"clients": 1}}}, store=postgres.new_store())
    second = serve(beside=first)
    phone = registered(first, peers, enrolled)
    socket = live(second, phone)
    assert forward(sender, phone, phone.did).status == 202
    assert list(heard(socket, phone).values()) == ["by hand"]
