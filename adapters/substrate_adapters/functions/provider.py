"""Runs the functions of one file."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from substrate.adapter import (
    Host,
    Invocation,
    JsonObject,
    Provider,
    ProviderState,
    ProviderStatus,
    Tasks,
    Tool,
    ToolError,
)
from substrate_adapters.functions.loading import Function, LoadError, load
from substrate_adapters.functions.threads import Threads

log = logging.getLogger(__name__)

# How long a cancelled async function gets to stop, and so to have the call recorded as `cancelled`.
_STOP_SECONDS = 0.5


class FunctionsProvider(Provider):
    def __init__(self, name: str, source: Path | Iterable[Callable[..., Any]], host: Host) -> None:
        self._name = name
        self._source = source
        self._host = host
        self._functions: dict[str, Function] = {}
        self._tools: dict[str, Tool] = {}
        self._status = ProviderStatus(ProviderState.STARTING)
        self._settled = asyncio.Event()
        self._threads = Threads()
        self._tasks = Tasks()

    async def run(self) -> None:
        try:
            self._functions = await asyncio.wrap_future(self._threads.submit(partial(load, self._source)))
            self._tools = {name: function.tool for name, function in self._functions.items()}
            self._status = ProviderStatus(ProviderState.READY)
            self._host.tools_changed(self._name)
        except LoadError as error:
            log.error("%s cannot be loaded: %s", self._name, error)
            self._status = ProviderStatus(ProviderState.FAILED, str(error))
        self._settled.set()
        try:
            await asyncio.Future()
        finally:
            await self._tasks.close(_STOP_SECONDS)

    async def settled(self) -> None:
        await self._settled.wait()

    def status(self) -> ProviderStatus:
        return self._status

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def call(self, invocation: Invocation) -> JsonObject:
        function = self._functions[invocation.tool]
        arguments = function.typed.bind(invocation)
        # In a task of its own, a function that ignores its cancellation cannot keep the call from ending.
        running = self._tasks.spawn(self._answer(function, arguments))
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
            raise

    async def _answer(self, function: Function, arguments: dict[str, Any]) -> JsonObject:
        name = f"{self._name}.{function.tool.name}"
        try:
            if inspect.iscoroutinefunction(function.run):
                value = function.run(**arguments)
            else:
                value = await asyncio.wrap_future(self._threads.submit(partial(_guarded, function.run, arguments)))
            if inspect.isawaitable(value):
                value = await value
        except ToolError as error:
            return _failure(str(error))
        except (Exception, SystemExit, KeyboardInterrupt) as error:
            log.exception("%s failed", name)
            return _failure(f"{name} raised {type(error).__name__}. The broker's log has the details.")
        try:
            return function.typed.result(function.typed.plain(value))
        except (ValueError, TypeError):
            log.exception("%s returned what its annotation or JSON cannot hold", name)
            return _failure(f"{name} ran, but returned a value that does not fit its declared type or JSON.")


def _guarded(run: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return run(**arguments)
    except StopIteration as error:  # an asyncio future cannot carry this one, and would never complete
        raise RuntimeError("StopIteration") from error


def _failure(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}], "isError": True}
