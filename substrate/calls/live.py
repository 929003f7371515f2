"""A call while this broker runs it: what its provider may do with it, and what its followers wait on."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Literal

from substrate import strictjson
from substrate.call import Call, Event, State
from substrate.calls import rows
from substrate.calls.outcome import Outcome
from substrate.calls.recorder import Recorder
from substrate.errors import Reason, SubstrateError, internal_error
from substrate.gate.request import Request
from substrate.providers.base import NotDelivered
from substrate.providers.builtin import BuiltinCall
from substrate.strictjson import JsonObject
from substrate.tasks import Tasks
from substrate.units import format_duration

log = logging.getLogger("substrate.calls")

_LARGEST_EVENT = 2**20


class LiveCall(BuiltinCall):
    def __init__(self, request: Request, recorder: Recorder, tasks: Tasks) -> None:
        self.request = request
        self.opening = recorder.opening(request)
        self.id = self.opening.id
        self.caller = request.caller
        self.agent = request.caller.name
        self.tool = request.tool.name
        self.arguments = request.arguments
        self.traceparent = self.opening.claims.get("traceparent")
        self.secrets = None

        self.listeners: list[Callable[[Event], None]] = []
        self.recorded = asyncio.Event()
        self._ended = asyncio.Event()
        self._ending: Call | Exception | None = None

        self._recorder = recorder
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._dispatch: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._interruption: SubstrateError | None = None
        self._dispatched = self._confirmed = False
        self._events = 0
        self._unwritten: list[tuple[Event, bytes]] = []
        self._writer: asyncio.Task[None] | None = None

    # What followers use

    def snapshot(self) -> Call:
        if isinstance(self._ending, Exception):
            raise self._ending
        return self._ending or Call(self.id, self.agent, self.opening.tool, State.RUNNING, salt=self.opening.salt)

    async def outcome(self) -> Call:
        await self._ended.wait()
        return self.snapshot()

    def interrupt(self, why: SubstrateError) -> None:
        if self._interruption is None:
            self._interruption = why
            if self._dispatch:
                self._dispatch.cancel()

    # What the runner uses

    def end(self, ending: Call | Exception) -> None:
        self._ending = ending
        self.recorded.set()
        self._ended.set()

    async def dispatch(self) -> Outcome:
        """Hand the call to its provider, and wait for whatever comes of it."""
        self._dispatch = task = asyncio.current_task()
        assert task is not None
        try:
            return await self._ask_provider()
        except asyncio.CancelledError:
            if self._interruption is None and task.cancelling():
                raise
            task.uncancel()
            why = self._interruption or SubstrateError(Reason.PROVIDER_LOST, "The tool was stopped.")
            return Outcome.interrupted(why, dispatched=self._dispatched, confirmed=self._confirmed)
        except SubstrateError as error:
            return Outcome.raised(error)
        except Exception:
            log.exception("The provider of %s crashed", self.opening.tool)
            return Outcome.interrupted(internal_error(), dispatched=True)
        finally:
            self._dispatch = None
            self._stop_clock()

    async def events_written(self) -> None:
        if self._writer:
            await self._writer

    # What the provider uses

    @property
    def cancelled(self) -> bool:
        return self._interruption is not None

    def emit(self, kind: Literal["progress", "log"], data: JsonObject) -> None:
        if threading.get_ident() != self._thread:
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self.emit, kind, data)
        elif self._dispatch and self.request.tool.recorded and self._events < self.request.config.settings.caps.events:
            self._add_event(kind, data)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        self._stop_clock()
        self._dispatched = False
        yield
        self._start_clock()

    def confirm_cancelled(self) -> None:
        self._confirmed = True

    def answered_late(self, result: JsonObject) -> None:
        self._tasks.spawn(self._note(result))

    async def _ask_provider(self) -> Outcome:
        if self._interruption:
            return Outcome.interrupted(self._interruption, dispatched=False)
        slot = self.request.slot
        if slot.provider is None:
            raise NotDelivered(f"{slot.name} has just been stopped. Try again.")
        self._start_clock()
        return Outcome.answered(await slot.provider.call(self), self.request.config.settings.caps.result)

    def _start_clock(self) -> None:
        self._dispatched = True
        self._timer = self._loop.call_later(self.request.timeout, self._time_out)

    def _stop_clock(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _time_out(self) -> None:
        waited = format_duration(self.request.timeout)
        self.interrupt(SubstrateError(Reason.TIMEOUT, f"{self.opening.tool} gave no answer within {waited}."))

    def _add_event(self, kind: str, data: JsonObject) -> None:
        try:
            stored = strictjson.dump(data)
        except (TypeError, ValueError, RecursionError):
            stored = None
        if stored is None or len(stored) > _LARGEST_EVENT:
            log.warning("%s sent a %s event that is not JSON of at most 1 MiB", self.opening.tool, kind)
            return
        self._events += 1
        self._unwritten.append((Event(self._events, kind, data), stored))
        if self._writer is None:
            self._writer = self._tasks.spawn(self._write_events())

    async def _write_events(self) -> None:
        """Watchers hear of an event only once it is stored, so one that returns after a restart misses none."""
        try:
            while batch := self._unwritten:
                self._unwritten = []
                await self._recorder.store.write(partial(rows.add_events, call_id=self.id, events=batch))
                for event, _ in batch:
                    for listener in list(self.listeners):
                        listener(event)
        except SubstrateError as error:
            log.warning("Events of the call %s are lost: %s", self.id, error.message)
        finally:
            self._writer = None

    async def _note(self, result: JsonObject) -> None:
        await self._ended.wait()
        await self._recorder.note_late_answer(self.opening, result)
