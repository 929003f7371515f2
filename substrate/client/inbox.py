"""A stream of messages that fetches ahead within a credit, and acknowledges many at once."""

from __future__ import annotations

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Generic, Self, TypeVar

from substrate.base.backoff import retry
from substrate.base.errors import Reason, SubstrateError
from substrate.client.context import continue_trace
from substrate.client.loop import finish, spawn
from substrate.client.message import Delivered
from substrate.client.transport import log

if TYPE_CHECKING:
    from substrate.client.mail import AsyncMail

M = TypeVar("M", bound=Delivered)
T = TypeVar("T")

_TIMEOUT = 30
# What has waited here for this part of its lease is put back, since its reader would have too little of it left.
_STALE = 1 / 3


class AsyncInbox(Generic[M]):
    """Made by `AsyncClient.messages`."""

    def __init__(
        self,
        mail: AsyncMail,
        fetch: Callable[[int, float], Awaitable[tuple[list[M], float]]],
        credit: int,
        wait: float | None,
        ack: bool,
    ) -> None:
        """`fetch` takes a number and a wait, and gives messages and their lease."""
        self._mail = mail
        self._fetch = fetch
        self._credit = credit
        self._wait = math.inf if wait is None else wait
        self._auto_ack = ack
        self._open = False
        self._ahead: deque[tuple[M, float]] = deque()
        """Each with the time at which it goes stale."""
        self._current: M | None = None
        self._done: list[M] = []
        self._timer: asyncio.TimerHandle | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # One fetch or putting back at a time, so that no message overtakes another.
        self._turn = asyncio.Lock()
        self._prefetching = self._acking = False

    async def __aenter__(self) -> Self:
        self._open = True
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._open = False
        continue_trace(None)
        if error is None:
            self._finish_current()
        elif self._current and not self._current.settled:
            spawn(self._tasks, _quietly(self._mail.nack(self._current, note=f"{type(error).__name__}: {error}")))
        spawn(self._tasks, self._put_back())
        await finish(self._tasks, _TIMEOUT)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> M:
        if not self._open:
            raise SubstrateError(Reason.BAD_USAGE, "Read messages inside `with client.messages() as inbox:`.")
        continue_trace(None)
        self._finish_current()
        await asyncio.sleep(0)  # a reader that never waits would keep its own acks from leaving
        if self._is_stale():
            await self._put_back()
        if not self._ahead:
            await self._refill()
        self._current, _ = self._ahead.popleft()
        if 0 < len(self._ahead) < self._credit // 2 and not self._prefetching:
            self._prefetching = True
            spawn(self._tasks, _quietly(self._prefetch()))
        continue_trace(self._current.traceparent)
        return self._current

    async def _refill(self) -> None:
        """Only a reader with nothing to do waits at the broker, so that work goes to those who are free."""
        async with self._turn:
            if not self._ahead:
                self._keep(*await _despite_outage(lambda: self._fetch(self._credit, self._wait)))
        if not self._ahead:
            raise StopAsyncIteration

    async def _prefetch(self) -> None:
        try:
            async with self._turn:
                if self._open and (room := self._credit - len(self._ahead) - 1) > 0:
                    self._keep(*await self._fetch(room, 0))
        finally:
            self._prefetching = False

    def _keep(self, messages: list[M], lease: float) -> None:
        stale_at = asyncio.get_running_loop().time() + lease * _STALE
        self._ahead.extend((message, stale_at) for message in messages)
        self._watch()

    def _is_stale(self) -> bool:
        return bool(self._ahead) and self._ahead[0][1] <= asyncio.get_running_loop().time()

    def _watch(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._is_stale():
            spawn(self._tasks, self._put_back())
        elif self._ahead:
            self._timer = asyncio.get_running_loop().call_at(self._ahead[0][1], self._watch)

    async def _put_back(self) -> None:
        async with self._turn:
            unread = [message for message, _ in self._ahead]
            self._ahead.clear()
            self._watch()
            await _quietly(self._mail.nack(*unread, unread=True))

    def _finish_current(self) -> None:
        message, self._current = self._current, None
        if message and self._auto_ack and not message.settled:
            self._done.append(message)
            if not self._acking:
                self._acking = True
                spawn(self._tasks, self._acknowledge())

    async def _acknowledge(self) -> None:
        """Whatever is finished while one acknowledgement travels shares the next."""
        while self._done:
            done, self._done = self._done, []
            await _quietly(_despite_outage(partial(self._mail.ack, *done)))
        self._acking = False


async def _despite_outage(attempt: Callable[[], Awaitable[T]]) -> T:
    """The transport waits for a broker that has gone away. This waits a while for one that has lost its store."""
    began = last = -math.inf

    def again(error: SubstrateError) -> bool:
        nonlocal began, last
        now = time.monotonic()
        began, last = now if now - last > _TIMEOUT else began, now  # a long wait between two errors is two outages
        return error.reason == Reason.STORE_UNAVAILABLE and now - began < _TIMEOUT

    return await retry(attempt, again, first=0.05, longest=1)


async def _quietly(work: Awaitable[None]) -> None:
    """Nothing is lost if it fails, because a message that is not acknowledged comes again."""
    try:
        await work
    except SubstrateError as error:
        log.warning("Some messages may be delivered again. %s", error)
