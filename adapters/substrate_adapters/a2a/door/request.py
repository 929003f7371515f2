"""What is known of a request before a2a-sdk reads it, and how that SDK is loaded. Nothing here needs the SDK."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Literal

from anyio.abc import TaskGroup

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.kernel.agents.agent import Caller

PATH = "/a2a"
CARD_PATH = "/.well-known/agent-card.json"
PUBLIC_CARD_PATHS = (CARD_PATH, "/.well-known/agent.json", "/")
"""The second is that of A2A 0.2. The last is for clients such as CrewAI, which take a URL with a path for a card's."""
REQUEST = "substrate.request"
"""Its key in the ASGI scope, and in the state of the SDK's context."""

EXACT = "urn:substrate:a2a:exact:1"
"""The extension by which a client asks for a result's very bytes."""

Version = Literal["0.3", "1.0"]


_TALKATIVE = ("a2a.compat", "a2a.server.routes", "a2a.utils", "sse_starlette")
_AT_THE_DOOR = ContextVar("at_the_a2a_door", default=False)


@dataclass(slots=True)
class DoorRequest:
    """Who is asking which provider, and what the request has done so far."""

    provider: str
    caller: Caller
    tasks: TaskGroup
    """Work that ends with the request."""
    traceparent: str | None
    """From the HTTP header. One in the metadata wins."""
    version: Version = "1.0"
    """Of A2A, as the client speaks it."""
    made: list[str] = field(default_factory=list)
    """The id of the call that the request has made. From then on, no error may read as if it had been turned away."""
    extensions: Collection[str] = ()
    """Those that the client asks for."""
    streams: bool = False
    """Whether its message is answered with a stream."""
    activated: list[str] = field(default_factory=list)
    """The extensions that are in use for the response. They are known before its first event."""

    @property
    def exact(self) -> bool:
        return EXACT in self.extensions

    def extensions_header(self) -> tuple[str, str] | None:
        """The name and value that tell the client of them, over HTTP or gRPC."""
        uris = [uri for uri in dict.fromkeys(self.activated) if uri.isascii() and uri.isprintable()]
        name = "x-a2a-extensions" if self.version == "0.3" else "a2a-extensions"
        return (name, ", ".join(uris)) if uris else None


def could_be_provider(name: str) -> bool:
    """Any such name is served alike, so that nobody learns at this door which exist."""
    return fit_name(name) == name or name in ("admin", "substrate")


async def load_module(name: str) -> ModuleType:
    """A module below `substrate_adapters.a2a`. It is imported in a thread, since that takes most of a second."""
    try:
        return await asyncio.to_thread(import_module, f"substrate_adapters.a2a.{name}")
    except ImportError:
        advice = "The A2A door needs an extra. Run `pip install 'substrate-broker[a2a]'` where the broker runs."
        raise SubstrateError(Reason.BAD_CONFIG, advice) from None


def quiet_sdk() -> None:
    """Call it once the SDK's modules have been imported."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(_TALKATIVE):
            logging.getLogger(name).addFilter(_from_elsewhere)


@contextmanager
def at_the_door() -> Iterator[None]:
    before = _AT_THE_DOOR.set(True)
    try:
        yield
    finally:
        _AT_THE_DOOR.reset(before)


def _from_elsewhere(record: logging.LogRecord) -> bool:
    return not _AT_THE_DOOR.get()
