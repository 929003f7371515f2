"""Runs the functions of one file."""

import asyncio
import inspect
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from substrate.adapter import (
    Host,
    Invocation,
    JsonObject,
    Notice,
    Provider,
    ProviderState,
    ProviderStatus,
    SubstrateError,
    Tasks,
    Tool,
)
from substrate_adapters.functions.answers import Answer
from substrate_adapters.functions.loading import Function, Source, load
from substrate_adapters.functions.modules import Modules
from substrate_adapters.functions.sources import LoadError
from substrate_adapters.functions.threads import Threads

log = logging.getLogger(__name__)

# How long a cancelled async function gets to stop, and so to have the call recorded as `cancelled`.
_STOP_SECONDS = 0.5


class FunctionsProvider(Provider):
    def __init__(self, name: str, source: Source, host: Host) -> None:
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
        modules = Modules()
        try:
            await self._load(modules)
            await asyncio.Future()
        finally:
            await self._tasks.close(_STOP_SECONDS)
            modules.forget()

    async def _load(self, modules: Modules) -> None:
        try:
            self._functions = await asyncio.wrap_future(self._threads.submit(partial(load, self._source, modules)))
            self._tools = {name: function.tool for name, function in self._functions.items()}
            self._status = ProviderStatus(ProviderState.READY)
            self._host.notify(Notice(self._name, "tools_changed"))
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
        answer = Answer(f"{self._name}.{invocation.tool}", function, invocation, self._threads)
        try:
            arguments = function.typed.bind(invocation)
        except SubstrateError:
            raise
        except BaseException as error:  # from a validator of the function's own
            return answer.failure(error)
        # In a task of its own, a function that ignores its cancellation cannot keep the call from ending.
        running = self._tasks.spawn(answer.of(arguments))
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
