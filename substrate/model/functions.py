"""Runs Python functions as tools, in the broker or in an agent: async ones on the loop, blocking ones in threads."""

import asyncio
import contextvars
import inspect
import logging
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from substrate.base.errors import SubstrateError
from substrate.base.logrecords import withhold_exception_text
from substrate.base.strictjson import JsonObject
from substrate.model.marker import ToolError
from substrate.model.provider import Invocation, Notice, Provider, ProviderState, ProviderStatus, Tool
from substrate.model.questions import Unanswered
from substrate.model.typed import Function, LoadError

log = logging.getLogger(__name__)
T = TypeVar("T")

_IDLE_SECONDS = 30
# How long a cancelled async function gets to stop, and so to have the call recorded as `cancelled`.
_STOP_SECONDS = 0.5


class Threads:
    """Unlike an executor's, these never make a call queue behind others, and never keep the process from exiting.

    Their number is bounded by the calls in flight, plus those that outlived their timeout.
    """

    def __init__(self) -> None:
        self._work: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, function: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="substrate-tool", daemon=True).start()
        context = contextvars.copy_context()
        self._work.put((future, lambda: context.run(function)))
        return future

    def _serve(self) -> None:
        while True:
            try:
                future, function = self._work.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
                continue
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            del future, function
            self._idle.release()


@dataclass(slots=True)
class _Run:
    """One run of a function. No exception leaves it: asyncio would stop its loop for some, and lose others."""

    name: str
    function: Function
    invocation: Invocation
    threads: Threads
    host: str

    async def result(self, arguments: dict[str, Any]) -> JsonObject:
        run = partial(self.function.run, **arguments)
        try:
            pending = run() if inspect.iscoroutinefunction(self.function.run) else await self._in_thread(run)
            while inspect.isawaitable(pending):
                value = await pending
                if not isinstance(value, Iterator):
                    return self._converted(value)
                pending = await self._in_thread(partial(iter, value))
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            return self.failure(error)
        result: JsonObject = pending
        return result

    def failure(self, error: BaseException) -> JsonObject:
        if isinstance(error, ToolError | Unanswered):  # both are written for the caller
            return _failed(str(error))
        log.error("%s failed", self.name, exc_info=error)
        return _failed(f"{self.name} raised {type(error).__name__}. {self.host}'s log has the details.")

    async def _in_thread(self, run: Callable[[], Any]) -> JsonObject | Awaitable[Any]:
        def work() -> JsonObject | Awaitable[Any]:
            try:
                value = run()
                if inspect.isawaitable(value):
                    return value
                return self._converted(self._drained(value) if isinstance(value, Iterator) else value)
            except BaseException as error:
                return self.failure(error)

        return await asyncio.wrap_future(self.threads.submit(work))

    def _drained(self, values: Iterator[Any]) -> list[Any]:
        drained = []
        for value in values:
            if self.invocation.cancelled:
                raise ToolError(f"{self.name} was stopped before it had yielded everything.")
            drained.append(value)
        return drained

    def _converted(self, value: Any) -> JsonObject:
        try:
            return self.function.typed.result(self.function.typed.plain(value))
        except (ValueError, TypeError):
            log.exception("%s returned what its annotation or JSON cannot hold", self.name)
            text = f"{self.name} ran, but returned a value that does not fit its declared type or JSON."
            return _failed(text) | {"_meta": {"substrate/ran": True}}  # so that no retry repeats its effect


def _failed(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}], "isError": True}


class FunctionsProvider(Provider):
    """Owns a set of functions, and the threads and tasks in which they run."""

    def __init__(
        self, name: str, load: Callable[[], dict[str, Function]], notify: Callable[[Notice], None], *, host: str
    ) -> None:
        """`load` may block, and raises only `LoadError`. `host` is whose log a caller is referred to."""
        withhold_exception_text()
        self._name = name
        self._find = load
        self._notify = notify
        self._host = host
        self._functions: dict[str, Function] = {}
        self._tools: dict[str, Tool] = {}
        self._status = ProviderStatus(ProviderState.STARTING)
        self._settled = asyncio.Event()
        self._threads = Threads()
        self._running: set[asyncio.Task[JsonObject]] = set()

    async def run(self) -> None:
        try:
            await self._load()
            await asyncio.Future()
        finally:
            if [task for task in self._running if task.cancel()]:
                await asyncio.wait(self._running, timeout=_STOP_SECONDS)

    async def _load(self) -> None:
        try:
            self._functions = await asyncio.wrap_future(self._threads.submit(self._find))
            self._tools = {name: function.tool for name, function in self._functions.items()}
            self._status = ProviderStatus(ProviderState.READY)
            self._notify(Notice(self._name, "tools_changed"))
        except LoadError as error:
            log.error("%s cannot be loaded: %s", self._name, error)
            self._status = ProviderStatus(ProviderState.FAILED, str(error))
        self._settled.set()

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        return self._status

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def call(self, invocation: Invocation) -> JsonObject:
        function = self._functions[invocation.tool]
        run = _Run(f"{self._name}.{invocation.tool}", function, invocation, self._threads, self._host)
        try:
            arguments = function.typed.bind(invocation)
        except SubstrateError:
            raise
        except BaseException as error:  # from a validator of the function's own
            return run.failure(error)
        # In a task of its own, a function that ignores its cancellation cannot keep the call from ending.
        running = asyncio.create_task(run.result(arguments))
        self._running.add(running)
        running.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            if inspect.iscoroutinefunction(function.run):
                running.cancel()
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([running], timeout=_STOP_SECONDS)
                if running.cancelled():
                    invocation.confirm_cancelled()
            running.add_done_callback(lambda done: done.cancelled() or invocation.answered_late(done.result()))
            invocation.runs_on(running)
            raise
