"""DIDComm v2 peers that share no code with the product.

One Node process holds the keys, resolves DIDs and makes and opens envelopes with npm's `didcomm-node`. This module
drives it and carries the envelopes over HTTP or Node's WebSocket, on loopback only.
"""

import base64
import json
import queue
import subprocess
import threading
import time
import uuid
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.harness import NODE_MODULES, PATIENCE, environment, program, unavailable

MAIN = Path(__file__).with_name("peer") / "main.cjs"
ENCRYPTED, SIGNED, PLAIN = (f"application/didcomm-{kind}+json" for kind in ["encrypted", "signed", "plain"])
_LIBRARY_OPTIONS = ["protect_sender", "enc_alg_anon"]
_MOST_MEDIATORS = 5


class PeerError(Exception):
    """The library refused to make or to open a message."""


class Message(dict):
    """A plaintext. `metadata` is what the library says of its envelope, and `raw` is that envelope."""

    def __init__(self, plaintext, metadata, raw):
        super().__init__(plaintext)
        self.metadata, self.raw = metadata, raw


@dataclass(frozen=True)
class Reply:
    status: int
    message: Message | None
    id: str | None  # of the message that was sent
    text: str


class Peers:
    def __enter__(self):
        if not (NODE_MODULES / "didcomm-node").exists():
            unavailable("didcomm-node is not installed: run `make tests/node/node_modules`")
        env, pipe = environment(NODE_PATH=str(NODE_MODULES)), subprocess.PIPE
        command = [program("node"), "--experimental-websocket", "--no-warnings", MAIN]  # Node 20 needs the flag
        self._node = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, encoding="utf-8")
        self._turn, self._endpoints = threading.Lock(), ExitStack()
        return self

    def __exit__(self, *_):
        self._endpoints.close()
        self._node.kill()
        self._node.wait(PATIENCE)
        with self._turn, suppress(BrokenPipeError):
            self._node.stdout.close()
            self._node.stdin.close()

    def new(self, listen=False, method="peer2", curve="X25519", mediator=None, routing_keys=(), uri=None):
        """The DID's service names `mediator`, else `uri`, else the peer's own endpoint. A did:key has no service."""
        endpoint = self._endpoints.enter_context(_Endpoint()) if listen else None
        url = endpoint and f"http://127.0.0.1:{endpoint.server_port}/"
        did = self.call("create", method=method, curve=curve, uri=mediator or uri or url, routingKeys=[*routing_keys])
        peer = Peer(self, did, url)
        if endpoint:
            self._endpoints.callback(endpoint.start(peer))
        return peer

    def resolve(self, did):
        if (document := self.call("resolve", did=did.partition("#")[0])) is None:
            raise PeerError(f"cannot resolve {did}")
        return document

    def endpoint(self, did):
        """The URL that takes messages for `did`: its own, or its mediator's."""
        for _ in range(_MOST_MEDIATORS):
            services = self.resolve(did)["service"]
            assert services, f"{did} has no DIDComm service: pass url="
            did = services[0]["serviceEndpoint"]["uri"]
            if not did.startswith("did:"):
                return did
        raise PeerError("too many mediators")

    def call(self, op, **arguments):
        with self._turn:
            watchdog = threading.Timer(PATIENCE, self._node.kill)
            watchdog.start()
            try:
                print(json.dumps({"op": op, **arguments}), file=self._node.stdin, flush=True)
                line = self._node.stdout.readline()
            finally:
                watchdog.cancel()
        assert line, f"the Node process ended or hung during {op}"
        if "error" in (answer := json.loads(line)):
            raise PeerError(answer["error"])
        return answer["result"]


class Peer:
    def __init__(self, peers, did, url):
        self.did, self.url = did, url
        self.attempts = 0  # requests to the endpoint, refused or not
        self._peers, self._inbox, self._counting = peers, queue.Queue(), threading.Lock()
        self._refusal = self._callback = None

    def pack(self, to, type, body, *, mode="authcrypt", forward=False, **headers):
        """A header set to None is left out. `from_` and `to_` set the headers `from` and `to`."""
        options = {name: headers.pop(name) for name in _LIBRARY_OPTIONS if name in headers} | {"forward": forward}
        message = {"id": str(uuid.uuid4()), "typ": PLAIN, "type": type, "body": body, "created_time": int(time.time())}
        message |= {"from": None if mode == "anoncrypt" else self.did, "to": [to.partition("#")[0]]}
        message |= {name.removesuffix("_"): value for name, value in headers.items()}
        plaintext = json.dumps({name: value for name, value in message.items() if value is not None})
        return self._peers.call("pack", did=self.did, to=to, plaintext=plaintext, mode=mode, options=options).encode()

    def unpack(self, data):
        """Takes bytes, text or parsed JSON."""
        raw = _encoded(data)
        opened = self._peers.call("unpack", did=self.did, data=raw.decode(errors="replace"))
        return Message(json.loads(opened["plaintext"]), opened["metadata"], raw)

    def send(self, to, type, body, *, url=None, mode="authcrypt", forward=True, id=None, **headers):
        id = str(uuid.uuid4()) if id is None else id
        data = self.pack(to, type, body, mode=mode, forward=forward, id=id, **headers)
        media_type = {"signed": SIGNED, "plain": PLAIN}.get(mode, ENCRYPTED)
        return self.post(url or self._peers.endpoint(to), data, content_type=media_type, id=id)

    def post(self, url, data, *, content_type=ENCRYPTED, id=None):
        address = urlsplit(url)
        assert address.scheme == "http", f"{url} is not plain HTTP"
        assert address.hostname in {"127.0.0.1", "::1", "localhost"}, f"{url} is not on loopback"
        with closing(HTTPConnection(address.netloc, timeout=PATIENCE)) as connection:
            target = address._replace(scheme="", netloc="").geturl()
            connection.request("POST", target, _encoded(data), {"Content-Type": content_type})
            response = connection.getresponse()
            content = response.read()
        is_message = content and response.getheader("Content-Type", "").startswith("application/didcomm")
        return Reply(
            response.status, self.unpack(content) if is_message else None, id, content.decode(errors="replace")
        )

    def ask(self, to, type, body, **headers):
        reply = self.send(to, type, body, **{"return_route": "all"} | headers)
        assert reply.message is not None, f"no DIDComm message came back: {reply.status} {reply.text}"
        return reply.message

    def connect(self, to):
        """Opens the WebSocket that the DID `to` names."""
        uris = [service["serviceEndpoint"]["uri"] for service in self._peers.resolve(to)["service"]]
        [url] = [uri for uri in uris if uri.startswith("ws://127.0.0.1:")]
        return Socket(self._peers, self, to, self._peers.call("connect", url=url))

    def next(self, timeout=20):
        """Raises what went wrong instead, if a message did not unpack or the callback failed."""
        try:
            arrival = self._inbox.get(timeout=timeout)
        except queue.Empty:
            raise AssertionError(f"no message came within {timeout} s") from None
        if isinstance(arrival, Exception):
            raise arrival
        return arrival

    def pending(self):
        """What `next` has yet to give. Takes nothing away."""
        with self._inbox.mutex:
            return list(self._inbox.queue)

    def refuse(self, status):
        self._refusal = status

    def on(self, callback):
        """`callback(message)` gives None, or `(type, body)` or `(type, body, headers)` for the HTTP response."""
        self._callback = callback
        return callback

    def accept(self, invitation_url):
        [encoded] = parse_qs(urlsplit(invitation_url.strip()).query)["_oob"]
        invitation = self.unpack(base64.urlsafe_b64decode(encoded + "=="))
        assert invitation["type"] == "https://didcomm.org/out-of-band/2.0/invitation"
        return invitation

    def from_prior(self, new_peer, **claims):
        claims = {"iss": self.did, "sub": new_peer.did, "iat": int(time.time())} | claims
        return self._peers.call("fromPrior", did=self.did, claims=claims)

    def _receive(self, data):
        with self._counting:
            refusal = self._refusal
            self.attempts += 1
        if refusal:
            return refusal, b""
        try:
            message = self.unpack(data)
            self._inbox.put(message)
            answer = self._callback and self._callback(message)
            return (200, self._answer(message, *answer)) if answer else (202, b"")
        except Exception as error:
            self._inbox.put(error)
            return 400 if isinstance(error, PeerError) else 500, b""

    def _answer(self, message, type, body, headers=()):
        return self.pack(message["from"], type, body, **{"thid": message.get("thid", message["id"])} | dict(headers))


class Socket:
    """A peer's WebSocket, which the Node process holds."""

    def __init__(self, peers, peer, to, number):
        self._peer, self._to, self._call = peer, to, partial(peers.call, socket=number)

    def transmit(self, data):
        self._call("transmit", data=data.decode())

    def send(self, type, body, **headers):
        self.transmit(self._peer.pack(self._to, type, body, **headers))

    def frame(self):
        """`{"data"}`, or `{"code", "reason"}` once it has closed."""
        return self._call("frame")

    def next(self):
        return self._peer.unpack(self.frame()["data"])

    def ask(self, type, body, **headers):
        self.send(type, body, **headers)
        return self.next()

    def close(self):
        self._call("disconnect")


class _Endpoint(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)

    def start(self, peer):
        """Gives the function that stops it."""
        self.peer = peer
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self.shutdown


class _Handler(BaseHTTPRequestHandler):
    timeout = PATIENCE

    def do_POST(self):
        status, content = self.server.peer._receive(self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(ConnectionError):  # the sender may have given up, or been killed
            self.send_response(status)
            if content:
                self.send_header("Content-Type", ENCRYPTED)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _encoded(data):
    if isinstance(data, dict):
        data = json.dumps(data)
    return data.encode() if isinstance(data, str) else data
