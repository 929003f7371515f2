"""Runs functions: async ones on the loop, and blocking ones in threads."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from substrate.base.errors import SubstrateError
from substrate.base.logrecords import withhold_exception_text
from substrate.base.strictjson import JsonObject
from substrate.base.tasks import Tasks
from substrate.model.functions.answers import Answer
from substrate.model.functions.described import Function, LoadError
from substrate.model.functions.threads import Threads
from substrate.model.provider import Invocation, Notice, Provider, ProviderState, ProviderStatus, Tool

log = logging.getLogger(__name__)

# How long a cancelled async function gets to stop, and so to have the call recorded as `cancelled`.
_STOP_SECONDS = 0.5


class FunctionsProvider(Provider):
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
        self._tasks = Tasks()

    async def run(self) -> None:
        try:
            await self._load()
            await asyncio.Future()
        finally:
            await self._tasks.close(_STOP_SECONDS)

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
        answer = Answer(f"{self._name}.{invocation.tool}", function, invocation, self._threads, self._host)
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
            invocation.runs_on(running)
            raise
