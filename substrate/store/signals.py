"""Hints that something in the store has changed, so that nothing has to poll it.

A signal carries no data, and may come without cause: whoever hears one looks in the store. Wherever one might have been
lost, to a broken connection or a dead node, every listener is woken.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio

EVERYTHING = "*"
_SOONEST_SECONDS = 0.001


class Watch(asyncio.Event):
    """One listener. It is set by each signal of its topics."""

    def __init__(self, timeout: float | None) -> None:
        super().__init__()
        self._time = asyncio.get_running_loop().time
        self._deadline = math.inf if timeout is None else self._time() + timeout

    async def again(self, due_in_ms: float | None = None) -> bool:
        """Sleep until a signal, the due time or the timeout, and say whether to look again. The last look is due at
        the timeout, and after that this is False at once:

            with store.signals.watch(topic, timeout=5) as watch:
                while not (found := await look()) and await watch.again():
                    pass
        """
        if (left := self._deadline - self._time()) <= 0:
            return False
        left = min(left, math.inf if due_in_ms is None else due_in_ms / 1000)
        with anyio.move_on_after(max(left, _SOONEST_SECONDS)):
            await self.wait()
        self.clear()
        return True


class Signals:
    def __init__(self, forward: Callable[[Sequence[str]], None] | None = None) -> None:
        """`forward` takes signals to the other nodes."""
        self._forward = forward
        self._listeners: dict[str, dict[Callable[[], object], None]] = {}

    @contextmanager
    def watch(self, *topics: str, timeout: float | None = None) -> Iterator[Watch]:
        """Begin to watch before the first look in the store, or a change between the two would be missed."""
        signalled = Watch(timeout)
        for topic in topics:
            self._listeners.setdefault(topic, {})[signalled.set] = None
        try:
            yield signalled
        finally:
            for topic in set(topics):
                del self._listeners[topic][signalled.set]
                if not self._listeners[topic]:
                    del self._listeners[topic]

    def send(self, *topics: str) -> None:
        self.hear(*topics)
        if self._forward:
            self._forward(topics)

    def hear(self, *topics: str) -> None:
        for topic in list(self._listeners) if EVERYTHING in topics else topics:
            for listener in self._listeners.get(topic, ()):
                listener()
