"""One client's stay at a door, which is what a server would know as its connection if no broker were between them."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from substrate.base.strictjson import JsonObject


@dataclass(frozen=True, slots=True)
class Workspace:
    """Where a client would have launched a server, and with what variables. It is never stored or logged.

    An environment can run code, so only the socket in the home makes one, for a peer of the broker's own user.
    """

    folder: Path
    environment: Mapping[str, str] = field(repr=False)
    umask: int = -1
    """Which keeps the files that a server makes as private as the client's own. With -1 it has the broker's."""


class ClientSession:
    """A door makes one for a connection or an MCP session, puts it in each `Caller`, and ends it.

    It lives in one node's memory. Providers tie to it whatever they keep for the client.
    """

    def __init__(self, workspace: Workspace | None = None) -> None:
        self.id = secrets.token_urlsafe(12)
        self.workspace = workspace
        self.hello: JsonObject | None = None
        """What an MCP client said of itself: `protocolVersion`, `capabilities` and `clientInfo`."""
        self.ask: Callable[[JsonObject], Awaitable[JsonObject]] | None = None
        """Puts a request that belongs to no call to a legacy MCP client, and returns its JSON-RPC response."""
        self.on_stderr: Callable[[bytes], None] | None = None
        """Shows the client what a process of its own has written to standard error. Secrets are hidden first."""
        self.on_exit: Callable[[str, int], None] | None = None
        """Is told the provider's name and the return code when such a process ends by itself."""
        self.exits: set[asyncio.Future[int]] = set()
        """One for each such process that still runs."""
        self.client_gone: asyncio.Future[None] | None = None
        """Set if the client has ended its input and waits for those to exit. It is done once the client has gone."""
        self.on_roots_changed: set[Callable[[], None]] = set()
        """Each is called when a legacy MCP client announces that."""
        self.continues: ClientSession | None = None
        """The first session of the same client, if it has connected again after a break."""
        self.used_elsewhere: set[str] = set()
        """The providers that the client called before this node knew it: before a restart, or on another node."""
        self.ended = False
        self.on_end: list[Callable[[], None]] = []
        self.connections = 0
        """How many connections, streams and requests it has open."""
        self.last_seen = time.monotonic()
        _open[self.id] = self

    @property
    def silent_for(self) -> float:
        """Seconds for which the client has had no connection, stream or request open."""
        return 0 if self.connections else time.monotonic() - self.last_seen

    @contextmanager
    def connected(self) -> Iterator[None]:
        """A door wraps in this whatever shows that the client is still there."""
        self.connections += 1
        try:
            yield
        finally:
            self.connections -= 1
            self.last_seen = time.monotonic()

    def end(self) -> None:
        self.ended = True
        _open.pop(self.id, None)
        while self.on_end:
            self.on_end.pop()()


_open: WeakValueDictionary[str, ClientSession] = WeakValueDictionary()


def open_session(id: str) -> ClientSession | None:
    """For a call that is taken up again after a wait. None if that session has ended, or is another node's."""
    return _open.get(id)
