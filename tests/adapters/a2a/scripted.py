"""An A2A 1.0 agent on JSON-RPC that answers as a test says, for faults."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CARD = "/.well-known/agent-card.json"


@dataclass
class Http:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class Scripted(ThreadingHTTPServer):
    """`script` is by method or path. A dict is a result, a list or generator a stream, and None a closed connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.script = {}
        self.card = {
            "name": "Scripted",
            "description": "Unreliable.",
            "capabilities": {"streaming": True},
            "supportedInterfaces": [interface(f"{self.url}/rpc")],
        }

    def received(self, what):
        return [request for request in self.requests if request["what"] == what]


class _Handler(BaseHTTPRequestHandler):
    _body = b""

    def do_GET(self):
        self._serve(self.path, {}, Http(200, json.dumps(self.server.card).encode()) if self.path == CARD else Http(404))

    def do_POST(self):
        self._body = self.rfile.read(int(self.headers["content-length"]))
        request = json.loads(self._body)
        self._serve(request["method"], request["params"], error(-32601, "No such method."))

    def _serve(self, what, params, otherwise):
        self.server.requests.append({"what": what, "params": params, "headers": self.headers, "body": self._body})
        answer = self.server.script.get(what, otherwise)
        answer = answer() if callable(answer) else answer
        with suppress(ConnectionError):
            if isinstance(answer, dict):
                answer = Http(200, _result(answer))
            if isinstance(answer, Http):
                self._begin(answer.status, answer.headers)
                self.wfile.write(answer.body)
            elif answer is not None:
                self._begin(200, {"content-type": "text/event-stream"})
                for event in answer:
                    self.wfile.write(b"data: " + _result(event) + b"\n\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass


def _result(result):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "result": result}).encode()


def error(code, message):
    return Http(200, json.dumps({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}).encode())


def interface(url, binding="JSONRPC"):
    return {"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}


def task(state, text=None, *, saying=None):
    status = {"state": f"TASK_STATE_{state}"}
    if saying:
        status["message"] = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": saying}]}
    artifacts = [{"artifactId": "a", "parts": [{"text": text}]}] if text else []
    return {"id": "t", "contextId": "c", "status": status, "artifacts": artifacts}


def in_turn(*answers):
    """The last is given from then on."""
    left = list(answers)
    return lambda: left.pop(0) if left[1:] else left[0]


@contextmanager
def scripted():
    with Scripted() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
