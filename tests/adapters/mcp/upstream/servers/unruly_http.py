"""A legacy HTTP server that runs inside the test, remembers every request, and misbehaves on request.

/sse speaks the older transport, and hangs up after every message. Any other path speaks streamable HTTP.
"""

import json
import queue
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOLS = ["echo", "session", "big", "status", "drop", "hang"]


class UnrulyHttp(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.sessions = set()
        self.ran = []
        self.undelivered = {}
        self.redirects = {}
        self.outbox = queue.Queue()
        self.cancelled = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """The broker hangs up on purpose."""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.remember(None)
        if self.path == "/sse":
            return self.one_event()
        if self.path == "/sse-away":
            return self.events(f"event: endpoint\ndata: {self.server.redirects['/away']}\n\n")
        answer = self.server.undelivered.pop(self.headers["last-event-id"], None)
        return self.events(f"id: end\r\ndata: {json.dumps(answer)}\r\n\r\n") if answer else self.reply(405)

    def do_DELETE(self):
        self.remember(None)
        self.server.sessions.discard(self.headers["mcp-session-id"])
        self.reply(200)

    def do_POST(self):
        self.message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.remember(self.message)
        method, session = self.message.get("method"), self.headers["mcp-session-id"]
        if self.path in self.server.redirects:
            self.reply(307, location=self.server.redirects[self.path])
        elif self.path.startswith("/locked"):
            self.reply(401, f"{self.path} {self.headers['authorization']}")
        elif method == "initialize":
            self.server.sessions.add(session := uuid.uuid4().hex)
            greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            self.reply(200, self.answer(greeting), **{"mcp-session-id": session})
        elif session not in self.server.sessions and self.path != "/messages":
            self.reply(404 if session else 400)
        elif method == "tools/list":
            self.reply(200, self.answer({"tools": [{"name": name, "inputSchema": {}} for name in TOOLS]}))
        elif method == "tools/call":
            self.server.ran.append(self.message["params"]["arguments"])
            getattr(self, f"tool_{self.message['params']['name']}")(**self.message["params"]["arguments"])
        else:
            if method == "notifications/cancelled":
                self.server.cancelled.set()
            self.reply(202)

    def tool_echo(self, **arguments):
        self.reply(200, self.value(**arguments))

    def tool_session(self):
        self.reply(200, self.value(session=self.headers["mcp-session-id"]))

    def tool_big(self, size, streamed):
        answer = self.value(text="x" * size)
        return self.events(f"data: {json.dumps(answer)}\n\n") if streamed else self.reply(200, answer)

    def tool_status(self, status, answer=None):
        body = answer and {"jsonrpc": "2.0", "id": self.message["id"]} | answer
        self.reply(status, body, location=self.path, **{"retry-after": "7"})

    def tool_drop(self, resumable):
        self.server.undelivered[event := uuid.uuid4().hex] = self.value(resumed=True)
        self.events(f"id: {event}\nretry: 10\ndata:\n\n" if resumable else ": nothing\n\n")

    def tool_hang(self):
        self.server.cancelled.wait(30)
        self.reply(200, self.value(late=True))

    def one_event(self):
        last = self.headers["last-event-id"]
        if last is None:
            self.events("id: 1\nretry: 10\nevent: endpoint\ndata: /messages\n\n")
        else:
            self.events(f"id: {int(last) + 1}\ndata: {json.dumps(self.server.outbox.get(timeout=120))}\n\n")

    def remember(self, message):
        self.server.requests.append({"verb": self.command, "path": self.path, "headers": self.headers, "body": message})

    def answer(self, result):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": result}

    def value(self, **fields):
        return self.answer({"content": [], "structuredContent": fields})

    def reply(self, code, body=None, **headers):
        if body and self.path == "/messages":
            self.server.outbox.put(body)
            code, body = 202, None
        self.write(code, "" if body is None else json.dumps(body), {"content-type": "application/json"} | headers)

    def events(self, text):
        self.write(200, text, {"content-type": "text/event-stream"})

    def write(self, code, text, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())
