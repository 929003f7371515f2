"""The events of one running call, on their way to its watchers."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Protocol, TypeVar

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.model.call import Event
from substrate.store import Store

log = logging.getLogger("substrate.calls")
T = TypeVar("T")

LARGEST_EVENT = 2**20


class Spawn(Protocol):
    def __call__(self, work: Coroutine[Any, Any, T], /) -> asyncio.Task[T]: ...


class Events:
    """Watchers hear of an event only once it is stored, so one that returns after a restart misses none.

    With no store, as for a call that is not recorded, they hear of it at once.
    """

    def __init__(self, call_id: str, store: Store | None, spawn: Spawn) -> None:
        self.count = 0
        self.listeners: list[Callable[[Event], None]] = []
        self._call_id = call_id
        self._store = store
        self._spawn = spawn
        self._unwritten: list[tuple[Event, bytes]] = []
        self.writing: asyncio.Task[None] | None = None

    def add(
        self,
        kind: str,
        data: JsonObject,
        largest: int = LARGEST_EVENT,
        screen: Callable[[str, JsonObject], JsonObject | None] | None = None,
    ) -> bool:
        """False if the data is not JSON, or is too large. `screen` gives what may be kept of it, if anything."""
        try:
            stored = strictjson.dump(data)
        except (TypeError, ValueError, RecursionError):
            return False
        if len(stored) > largest:
            return False
        if screen:
            screened = screen(kind, strictjson.load(stored))
            return screened is None or self.add(kind, screened, largest)
        self.count += 1
        event = Event(self.count, kind, data)
        if self._store is None:
            self._tell(event)
        else:
            self._unwritten.append((event, stored))
            self.writing = self.writing or self._spawn(self._write(self._store))
        return True

    async def written(self) -> None:
        if self.writing:
            await asyncio.wait([self.writing])

    async def _write(self, store: Store) -> None:
        try:
            while batch := self._unwritten:
                self._unwritten = []
                await store.write(partial(rows.add_events, call_id=self._call_id, events=batch))
                for event, _ in batch:
                    self._tell(event)
        except SubstrateError as error:
            log.warning("Events of the call %s are lost: %s", self._call_id, error.message)
        finally:
            self.writing = None

    def _tell(self, event: Event) -> None:
        for listener in list(self.listeners):
            listener(event)
