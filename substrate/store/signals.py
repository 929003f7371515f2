"""Hints that something in the store has changed, so that nothing has to poll it.

A signal carries no data, and may come without cause: whoever hears one looks in the store. Wherever one might have been
lost, to a broken connection or a dead node, every listener is woken.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

EVERYTHING = "*"


class Signals:
    def __init__(self, forward: Callable[[str], None] | None = None) -> None:
        """`forward` takes a signal to the other nodes."""
        self._forward = forward
        self._listeners: dict[str, dict[Callable[[], object], None]] = {}

    @contextmanager
    def watch(self, *topics: str) -> Iterator[asyncio.Event]:
        """Yields an event that each signal sets. Clear it, then look in the store, then wait for it."""
        heard = asyncio.Event()
        for topic in topics:
            self._listeners.setdefault(topic, {})[heard.set] = None
        try:
            yield heard
        finally:
            for topic in set(topics):
                del self._listeners[topic][heard.set]
                if not self._listeners[topic]:
                    del self._listeners[topic]

    def send(self, topic: str) -> None:
        self.hear(topic)
        if self._forward:
            self._forward(topic)

    def hear(self, topic: str) -> None:
        for listeners in list(self._listeners.values()) if topic == EVERYTHING else [self._listeners.get(topic, {})]:
            for listener in listeners:
                listener()
