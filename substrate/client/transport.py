"""What a client needs of its way to a broker, be that a network or a function call."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from substrate.base.strictjson import JsonObject
from substrate.model.call import Call, Event
from substrate.model.envelope import Draft

log = logging.getLogger("substrate.client")

OnEvent: TypeAlias = Callable[[Event], object]
OnReady: TypeAlias = Callable[[list[str]], object]


@dataclass(frozen=True, slots=True)
class Info:
    broker: str
    """The broker's DID, with which its receipts verify."""
    version: str
    agent: str
    """Who the broker takes this client for."""


class Progress:
    """Keeps a callback's fault from the call, and remembers the last event, so that none is missed after a break."""

    def __init__(self, on_event: OnEvent | None, after: int = 0) -> None:
        self.after = after
        self._on_event = on_event

    def __call__(self, event: Event) -> None:
        self.after = event.seq
        try:
            if self._on_event:
                self._on_event(event)
        except Exception:
            log.exception("An on_event callback failed")


class Transport(Protocol):
    """Carries one agent's requests to a broker: over gRPC, or straight into an embedded one."""

    async def info(self) -> Info: ...

    async def tools(self) -> list[JsonObject]: ...

    async def call(self, draft: Draft, wait: bool, on_event: OnEvent | None) -> Call:
        """Cancelling this cancels the call."""

    async def watch(self, call_id: str, after: int, on_event: OnEvent | None) -> Call: ...

    async def cancel(self, call_id: str) -> Call: ...

    async def close(self) -> None: ...
