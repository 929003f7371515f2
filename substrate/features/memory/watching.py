"""A watch is a position into a space's changes. The broker keeps nothing for it, so it can go on at any node."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.features.memory import changes, spaces
from substrate.features.memory.access import Access
from substrate.features.memory.changes import Change
from substrate.features.memory.keys import Span
from substrate.features.memory.values import Values
from substrate.kernel.providers.builtin import BuiltinCall
from substrate.store import Store
from substrate.store.waiting import Patience

_SCANNED_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class News:
    changes: Sequence[Change]
    position: int
    missed: bool


class Watches:
    def __init__(self, store: Store, values: Values, access: Access) -> None:
        self._store = store
        self._values = values
        self._access = access

    async def wait(self, call: BuiltinCall, span: Span, after: int | None, seconds: float, most: int) -> News:
        patience = Patience(seconds)
        await self._access.check(call, span)
        with self._store.signals.watch(changes.topic_of(span.space, span.first if span.single else "")) as changed:
            while True:
                due = await self._values.expire(span.space)
                head = (await spaces.head(self._store, span.space)).counter
                # Read after the head, the rights are at least as new as any change that is about to be shown.
                visible = await self._access.check(call, span)
                news = await self._look(span, head if after is None else after, head, visible, most)
                after = news.position
                if news.changes or news.missed or (after == head and patience.over):
                    return news
                if after < head:
                    await asyncio.sleep(0)
                else:
                    await patience.wait(changed, due and due - self._store.now_ms())

    async def _look(self, span: Span, after: int, head: int, visible: Callable[[str], bool], most: int) -> News:
        if after > head:
            raise SubstrateError(
                Reason.BAD_ARGUMENTS,
                f"This namespace has not reached {after}. Give a position that you got from it, or leave `after` out.",
                {"field": "/after"},
            )
        if after == head:
            return News((), head, missed=False)
        scanned = await changes.between(self._store, span, after, head, _SCANNED_AT_ONCE)
        wanted = [change for change in scanned if visible(change.key)]
        page = changes.one_page(wanted, most)
        if len(page) < len(wanted):
            position = page[-1].version
        else:
            position = scanned[-1].version if len(scanned) == _SCANNED_AT_ONCE else head
        found = await changes.with_values(self._store, span.space, page)
        # Asked last, so that it also covers whatever was dropped while we were reading.
        gaps = await changes.with_gaps(self._store, span, after)
        missed = any(map(visible, gaps)) or (await spaces.head(self._store, span.space)).forgotten > after
        return News(found, position, missed)
