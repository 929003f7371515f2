"""One peer on npm's didcomm-node does all that a peer can, against one broker that is set up from the command line."""

from base64 import urlsafe_b64decode

from tests.adapters.didcomm import tools
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import LOOPBACK, PING, PONG, TEXT, fixed_port
from tests.harness import PATIENCE

MEDIATION = "https://didcomm.org/coordinate-mediation/3.0"
PICKUP = "https://didcomm.org/messagepickup/3.0"


def collect(peer, broker_did):
    delivery = peer.ask(broker_did, f"{PICKUP}/delivery-request", {"limit": 10})
    ids = [attachment["id"] for attachment in delivery["attachments"]]
    assert peer.ask(broker_did, f"{PICKUP}/messages-received", {"message_id_list": ids})["body"]["message_count"] == 0
    return [urlsafe_b64decode(attachment["data"]["base64"] + "==") for attachment in delivery["attachments"]]


def test_a_peer_pings_exchanges_mail_calls_a_wrapped_tool_and_collects_after_a_restart(serve):
    broker = serve(LOOPBACK, args=fixed_port())
    broker.run("wrap", "clock", "--", "mcp-server-time")
    bob = broker.enrol("bob", "substrate.send:phone")
    url = broker.run("didcomm", "invite", "phone", "--allow", "clock.*", "--allow", "substrate.send:bob", "--mediate")
    with Peers() as peers:
        phone = peers.new()
        invitation = phone.accept(url.stdout)
        ours = invitation["from"]
        assert phone.ask(ours, PING, {}, pthid=invitation["id"])["type"] == PONG

        asked = phone.send(broker.run("didcomm", "address", "bob").stdout.strip(), TEXT, {"content": "Lunch?"})
        [letter] = bob.receive(wait=PATIENCE)
        assert (letter.sender, letter.body) == ("phone", "Lunch?")
        letter.reply("At noon.")
        [answer] = map(phone.unpack, collect(phone, ours))
        assert (answer["body"], answer["thid"]) == ({"content": "At noon."}, asked.id)

        call = tools.call(phone, ours, "clock.get_current_time", {"timezone": "Asia/Tokyo"})
        assert "Asia/Tokyo" in call.text and call.verify(broker.did)["agent"] == "phone"

        [routing_did] = phone.ask(ours, f"{MEDIATION}/mediate-request", {})["body"]["routing_did"]
        persona, friend = peers.new(mediator=routing_did), peers.new()
        phone.ask(ours, f"{MEDIATION}/recipient-update", {"updates": [{"recipient_did": persona.did, "action": "add"}]})
        assert friend.send(persona.did, TEXT, {"content": "While you were out"}).status == 202
        broker.kill()
        broker.start()
        [mediated] = map(persona.unpack, collect(phone, ours))
        assert (mediated["from"], mediated["body"]) == (friend.did, {"content": "While you were out"})
    broker.run("audit", "verify")
