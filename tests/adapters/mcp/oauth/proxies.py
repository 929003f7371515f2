"""A loopback proxy that speaks HTTP, HTTPS and SOCKS on one port. Whatever host is asked for, it dials 127.0.0.1."""

import select
import socket
import socketserver
import ssl
import struct
import threading
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Asked:
    how: str
    host: str
    port: int
    login: str | None


class Proxy(socketserver.ThreadingTCPServer):
    """It leads only to `ports`. With `login`, as USER:PASSWORD, it asks for that."""

    daemon_threads = True

    def __init__(self, *ports, login=None, certificate=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ports, self.login, self.certificate = set(ports), login, certificate
        self.port = self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.asked = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def take(self):
        asked, self.asked = self.asked, []
        return asked


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            first = self.request.recv(1, socket.MSG_PEEK)
            if first == b"\x16":
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.server.certificate)
                self.request = context.wrap_socket(self.request, server_side=True)
            with self.request:
                {b"\x04": self.socks4, b"\x05": self.socks5}.get(first, self.http)()

    def http(self):
        head = self.until(b"\r\n\r\n").decode()
        method, target, _ = head.split(" ", 2)
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in head.split("\r\n"))}
        login = b64decode(headers.get("proxy-authorization", "").removeprefix("Basic ")).decode() or None
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        how = ("tunnel" if method == "CONNECT" else "forward") + " in TLS" * isinstance(self.request, ssl.SSLSocket)
        if not self.admits(how, url.hostname, url.port, login):
            status = 403 if self.server.login in (None, login) else 407
            self.request.sendall(b"HTTP/1.1 %d No\r\ncontent-length: 0\r\n\r\n" % status)
        elif method == "CONNECT":
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n")
            self.carry(url.port, to_client=b"\r\n")
        else:
            head = head.replace(f"http://{url.netloc}", "", 1) + "\r\nconnection: close\r\n\r\n"
            self.carry(url.port, to_server=head.encode())

    def socks4(self):
        port, address = struct.unpack("!2xH4s", self.read(8))
        self.until(b"\0")
        host = self.until(b"\0").decode() if address[:3] == bytes(3) else str(ip_address(address))
        if self.admits("socks4", host, port, None):
            self.carry(port, to_client=b"\0\x5a" + bytes(6))

    def socks5(self):
        login = None
        self.read(self.read(2)[1])
        self.request.sendall(b"\x05\x02" if self.server.login else b"\x05\x00")
        if self.server.login:
            login = f"{self.read(self.read(2)[1]).decode()}:{self.read(self.read(1)[0]).decode()}"
            self.request.sendall(b"\x01\x00")
        size = {1: 4, 4: 16}.get(self.read(4)[3])
        host = str(ip_address(self.read(size))) if size else self.read(self.read(1)[0]).decode()
        if self.admits("socks5", host, port := int.from_bytes(self.read(2)), login):
            self.carry(port, to_client=b"\x05\x00\x00\x01" + bytes(6))
        else:
            self.request.sendall(b"\x05\x02\x00\x01" + bytes(6))

    def admits(self, how, host, port, login):
        self.server.asked.append(Asked(how, host, port, login))
        return port in self.server.ports and self.server.login in (None, login)

    def carry(self, port, to_client=b"", to_server=b""):
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.request.sendall(to_client)
            server.sendall(to_server)
            other = {server: self.request, self.request: server}
            while True:
                held = isinstance(self.request, ssl.SSLSocket) and self.request.pending()
                for source in [self.request] if held else select.select(other, [], [])[0]:
                    if not (data := source.recv(2**16)):
                        return
                    other[source].sendall(data)

    def read(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.request.recv(size - len(data))):
                raise ConnectionError
            data += more
        return data

    def until(self, end):
        data = b""
        while not data.endswith(end):
            data += self.read(1)
        return data.removesuffix(end)
