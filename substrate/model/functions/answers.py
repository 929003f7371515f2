"""From whatever a function returns or raises to an MCP tool result."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from substrate.base.strictjson import JsonObject
from substrate.model.functions.described import Function
from substrate.model.functions.threads import Threads
from substrate.model.marker import ToolError
from substrate.model.provider import Invocation
from substrate.model.questions import Unanswered

log = logging.getLogger(__name__)


class Answer:
    """One run of a function. No exception leaves it: asyncio would stop its loop for some, and lose others."""

    def __init__(self, name: str, function: Function, invocation: Invocation, threads: Threads, host: str) -> None:
        self._name = name
        self._function = function
        self._invocation = invocation
        self._threads = threads
        self._host = host

    async def of(self, arguments: dict[str, Any]) -> JsonObject:
        run = partial(self._function.run, **arguments)
        try:
            pending = run() if inspect.iscoroutinefunction(self._function.run) else await self._in_thread(run)
            while inspect.isawaitable(pending):
                value = await pending
                if not isinstance(value, Iterator):
                    return self._result(value)
                pending = await self._in_thread(partial(iter, value))
        except BaseException as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            return self.failure(error)
        result: JsonObject = pending
        return result

    def failure(self, error: BaseException) -> JsonObject:
        if isinstance(error, ToolError):
            return _failed(str(error))
        if isinstance(error, Unanswered):  # it is about the caller, and says what the caller can do
            return _failed(str(error))
        log.error("%s failed", self._name, exc_info=error)
        return _failed(f"{self._name} raised {type(error).__name__}. {self._host}'s log has the details.")

    async def _in_thread(self, run: Callable[[], Any]) -> JsonObject | Awaitable[Any]:
        def work() -> JsonObject | Awaitable[Any]:
            try:
                value = run()
                if inspect.isawaitable(value):
                    return value
                return self._result(self._drained(value) if isinstance(value, Iterator) else value)
            except BaseException as error:
                return self.failure(error)

        return await asyncio.wrap_future(self._threads.submit(work))

    def _drained(self, values: Iterator[Any]) -> list[Any]:
        drained = []
        for value in values:
            if self._invocation.cancelled:
                raise ToolError(f"{self._name} was stopped before it had yielded everything.")
            drained.append(value)
        return drained

    def _result(self, value: Any) -> JsonObject:
        try:
            return self._function.typed.result(self._function.typed.plain(value))
        except (ValueError, TypeError):
            log.exception("%s returned what its annotation or JSON cannot hold", self._name)
            text = f"{self._name} ran, but returned a value that does not fit its declared type or JSON."
            return _failed(text) | {"_meta": {"substrate/ran": True}}  # so that no retry repeats its effect


def _failed(text: str) -> JsonObject:
    return {"content": [{"type": "text", "text": text}], "isError": True}
