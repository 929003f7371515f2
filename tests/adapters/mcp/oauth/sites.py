"""A loopback web server that a test scripts, with TLS if it wants."""

import datetime
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self):
        return json.loads(self.body)


class Site:
    """`routes` maps a path to a function of the request, which returns a body, or status, body and maybe headers."""

    def __init__(self, certificate=None):
        self.routes = {}
        self.seen = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.site = self
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = f"https://localhost:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def requests(self, path):
        return [seen for seen in self.seen if seen.path == path]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, site = urlsplit(self.path), self.server.site
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        site.seen.append(
            seen := Seen(self.command, url.path, dict(parse_qsl(url.query, keep_blank_values=True)), headers, body)
        )
        reply = site.routes.get(url.path, lambda _: (404, b""))(seen)
        status, content, *extra = reply if isinstance(reply, tuple) else (200, reply)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        try:
            self.send_response(status)
            for name, value in (
                {"content-type": "application/json", "content-length": len(data)} | dict(*extra)
            ).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)
        except OSError:
            pass  # The client has left.

    do_GET = do_POST = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


def certificate(folder, *names):
    """One file with a key and its self-signed certificate, which serves and is trusted alike."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, names[0])])
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(
        subject, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
    )
    signed = builder.add_extension(x509.SubjectAlternativeName(map(x509.DNSName, names)), False).sign(
        key, hashes.SHA256()
    )
    path = folder / "certificate.pem"
    path.write_bytes(pem(key) + signed.public_bytes(serialization.Encoding.PEM))
    return path


def pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
