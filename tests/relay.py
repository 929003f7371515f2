"""A network between a client and a server, which a test can cut and mend."""

import socket
import threading
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, server):
        """Its `address` is read for each connection, and is None while it is down."""
        self._server = server
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self._lock = threading.RLock()
        self._up = True
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.turned_away = 0
        self.loses = None
        """Bytes at which, in either direction, it is cut instead of carrying them."""
        self._listen()

    def cut(self):
        with self._lock:
            self._up = False
            while self._sockets:
                _drop(self._sockets.pop())

    def mend(self):
        self._up = True

    @contextmanager
    def unplugged(self):
        """Meanwhile no connection can be made. One that is only cut takes each and then drops it."""
        address = self._listener.getsockname()
        self.close()
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        self._listener.bind(address)
        try:
            yield
        finally:
            self.mend()
            self._listen()

    def close(self):
        self.cut()
        _drop(self._listener)

    def _listen(self):
        self._listener.listen()
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                with self._lock:
                    if not (self._up and (far := self._dial())):
                        self.turned_away += 1
                        _drop(near)
                        continue
                    self._sockets |= {near, far}
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _dial(self):
        with suppress(OSError):
            host, _, port = (self._server.address or "").rpartition(":")
            return socket.create_connection((host, int(port))) if port else None
        return None

    def _is_lost(self, data):
        """Only once, though several connections have those bytes at the same moment."""
        with self._lock:
            if is_lost := bool(self.loses and self.loses in data):
                self.cut()
                self.loses = None
            return is_lost

    def _carry(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(65536):
                if self.loses and self._is_lost(data):
                    return
                sink.sendall(data)
        with self._lock:
            self._sockets -= {source, sink}
            _drop(source)
            _drop(sink)


def _drop(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
