"""What the tests of the DIDComm door share."""

import socket
import uuid

PING = "https://didcomm.org/trust-ping/2.0/ping"
PONG = "https://didcomm.org/trust-ping/2.0/ping-response"
TEXT = "https://didcomm.org/basicmessage/2.0/message"
REPORT = "https://didcomm.org/report-problem/2.0/problem-report"

# The peers of the tests listen on loopback, which the guard refuses unless it is told otherwise.
LOOPBACK = {"outgoing": {"allow": ["127.0.0.1/32"]}, "didcomm": {"longest_backoff": "200ms"}}


def fresh(stem):
    return f"{stem}-{uuid.uuid4().hex[:8]}"


def fixed_port():
    """Arguments for `serve`, so that the broker's DID is the same after a restart."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return ["--http", f"127.0.0.1:{taken.getsockname()[1]}"]


def address(broker, agent=None):
    found = broker.client().call("substrate.didcomm_address", {"agent": agent} if agent else {}).value
    return found["did" if agent else "broker"]


def invited(broker, peer, *allow, name=None):
    """Enrols a peer by invitation, and gives it the attribute `name`."""
    peer.name = name or fresh("peer")
    invitation = peer.accept(broker.admin("didcomm_invite", name=peer.name, allow=list(allow))["url"])
    assert peer.ask(invitation["from"], PING, {}, pthid=invitation["id"])["type"] == PONG
    return peer


def code_of(report):
    assert report["type"] == REPORT, report
    return report["body"]["code"]
