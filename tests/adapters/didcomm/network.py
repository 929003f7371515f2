"""Brokers that reach each other through a reverse proxy, which a test can make lose requests and answers."""

import http.client
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.adapters.didcomm.support import LOOPBACK
from tests.harness import PATIENCE
from tests.raw import LAB

ENCRYPTED = "application/didcomm-encrypted+json"
FUNCTIONS = {"functions": LAB["functions"] | {"desk": Path(__file__).with_name("talking_tools.py")}}
PADDING = "x" * 20_000
"""Messages are encrypted, so a proxy tells the one that a test is about by its size."""


class Proxy(ThreadingHTTPServer):
    """A fault is a function of an `Exchange`. One that sends no answer drops the connection."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.broker = None
        self.mend()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def mend(self):
        self.padded = []
        """What happens to each of the next padded requests."""
        self.others = []
        """The same for the other requests, once the first of those has come."""
        self.always = None
        self.padded_seen = 0

    def close(self):
        self.shutdown()
        self.server_close()

    def fault_for(self, body):
        is_padded = len(body) > len(PADDING)
        self.padded_seen += is_padded
        planned = self.padded if is_padded else self.others if self.padded_seen else []
        return planned.pop(0) if planned else self.always or carried

    def forward(self, body, timeout=PATIENCE):
        with closing(http.client.HTTPConnection(self.broker.http.partition("://")[2], timeout=timeout)) as connection:
            connection.request("POST", "/didcomm", body, {"content-type": ENCRYPTED})
            response = connection.getresponse()
            return response.status, response.read()


class Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["content-length"]))
        with suppress(OSError, KeyError, http.client.HTTPException):  # the broker is down
            self.server.fault_for(self.body)(self)

    def forward(self, **options):
        return self.server.forward(self.body, **options)

    def answer(self, status, body=b"", *, length=None):
        self.send_response(status)
        self.send_header("content-length", str(length or len(body)))
        self.send_header("content-type", ENCRYPTED if status == 200 else "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def carried(exchange):
    exchange.answer(*exchange.forward())


def request_lost(exchange):
    pass


def answer_lost(exchange):
    exchange.forward()


def answer_cut(exchange):
    status, body = exchange.forward()
    exchange.answer(status, body[:100], length=len(body))


def answer_swallowed(exchange):
    """The connection stays open and says nothing, until the caller closes it."""
    exchange.forward()
    exchange.rfile.read(1)


def sent_twice(exchange):
    exchange.forward()
    carried(exchange)


def impatient(exchange):
    try:
        exchange.answer(*exchange.forward(timeout=0.1))
    except TimeoutError:
        exchange.answer(504)


def instead(status):
    return lambda exchange: exchange.answer(status, b"<html>No.</html>")


def afterwards(status):
    return lambda exchange: (exchange.forward(), instead(status)(exchange))


def behind(proxy, serve, config=None, **options):
    """A new broker, whose peers know only the proxy's address."""
    proxy.broker = serve(FUNCTIONS | LOOPBACK | {"public_url": proxy.url} | (config or {}), **options)
    proxy.broker.proxy = proxy
    return proxy.broker


def pair(inviter, invited, names, *allow):
    """`names` are what each is called at the other."""
    rights = ["substrate.provide", *allow]
    url = inviter.admin("didcomm_invite", name=names[1], allow=rights)["url"]
    invited.admin("didcomm_accept", name=names[0], url=url, allow=rights)
