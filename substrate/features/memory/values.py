"""Values: compare-and-swap, expiry, listings, history, watches, and the limits on what an agent keeps."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_size
from substrate.features.memory import changes, shapes
from substrate.features.memory.changes import Change
from substrate.features.memory.keys import PRIVATE, Span, check_rights, reaches, shared_key, space_of, visible_to
from substrate.features.memory.leases import Fence, check_fence
from substrate.features.memory.settings import MEMORY, MemorySettings
from substrate.features.memory.shapes import Key, Lifetime, Number, NumberOrZero, Prefix, Wait, described
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import CURSOR, BuiltinCall, Kind, builtin, page_of
from substrate.store import Transaction

_EXPIRED_AT_ONCE = 100
_SCANNED_AT_ONCE = 500
_Changes = Annotated[int, Field(ge=1, le=100)]


_Limit = Annotated[_Changes, Field(description="The most to list.")]


class Values:
    """The tools for values. Each is everybody's on a private key, and follows rights on any other."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = host.store

    @builtin("substrate.memory_get", Kind.QUERY, personal=True, object=shared_key)
    async def get(self, call: BuiltinCall, key: Key) -> shapes.Found:
        """Read a value from memory, with the `version` that you need to overwrite or delete it.

        `found` is false if there is none. Give `position` to memory_watch as `after` to hear of every later change.
        """
        space = space_of(call.caller.principal, key)
        position = (await changes.head(self._store, space)).counter
        value = await changes.current(self._store, space, key, with_value=True)
        if value is None or value.expired(self._store.now_ms()):
            return shapes.Found(key=key, found=False, position=position)
        return shapes.Found(**described(value), found=True, position=max(position, value.version))

    @builtin("substrate.memory_put", Kind.CHANGE, personal=True, object=shared_key)
    async def put(
        self,
        call: BuiltinCall,
        key: Key,
        value: Annotated[Any, Field(description="Any JSON.")],
        version: NumberOrZero | None = None,
        ttl: Lifetime | None = None,
        keep_ttl: Annotated[
            bool, Field(description="Let it expire when the value that it replaces would have.")
        ] = False,
        token: Number | None = None,
        lease: Key | None = None,
    ) -> shapes.Written:
        """Store a value in memory. To create it, give no `version`. To overwrite it, give the `version` that you read.

        CONFLICT means that somebody wrote first: get it again, redo your change on what you get, and put that.
        It expires after `ttl`, and otherwise never, so give `keep_ttl` when you change a value that `expires`. With a
        `token` from memory_acquire, it is written only while you hold that lease; name the lease's key in `lease` if
        that is another.
        """
        if keep_ttl and ttl:
            raise SubstrateError(Reason.BAD_ARGUMENTS, "Give a new ttl or keep the old, not both.", {"field": "/ttl"})
        fence = _fence(lease, key, token)
        settings, space, stored = (
            self._host.config()[MEMORY],
            space_of(call.caller.principal, key),
            strictjson.dump(value),
        )
        if len(stored) > settings.value:
            problem = f"The value has {len(stored)} bytes, and the most is {format_size(settings.value)}"
            raise _over("value", settings.value, problem, "Split it over several keys.")
        await changes.lock(call.tx, space, call.agent)
        old, now = await self._compare(call, key, version or None, fence)
        kept_ms = old.expires_ms if old and keep_ttl else None
        expires_ms = kept_ms if ttl is None else now + round(ttl * 1000)
        new = Change(key, "put", call.agent, call.id, now, expires_ms, len(stored), stored=stored)
        _check_room(settings, await changes.kept_by(call.tx, call.agent, now), old, new)
        return await self._append(call.tx, space, new)

    @builtin("substrate.memory_delete", Kind.CHANGE, personal=True, object=shared_key)
    async def delete(
        self, call: BuiltinCall, key: Key, version: Number, token: Number | None = None, lease: Key | None = None
    ) -> shapes.Written:
        """Delete a value from memory, if it is still at the `version` that you read. Its history stays for a while.

        `token` and `lease` are as for memory_put.
        """
        space, fence = space_of(call.caller.principal, key), _fence(lease, key, token)
        await changes.lock(call.tx, space)
        _, now = await self._compare(call, key, version, fence)
        return await self._append(call.tx, space, Change(key, "deleted", call.agent, call.id, now))

    @builtin("substrate.memory_list", Kind.QUERY, personal=True)
    async def list_keys(
        self,
        call: BuiltinCall,
        prefix: Prefix | None = None,
        cursor: Annotated[Key | None, CURSOR] = None,
        limit: Annotated[int, Field(ge=1, le=1000, description="The most to list.")] = 100,
    ) -> shapes.Listing:
        """List the keys in memory that you may see, in order and without their values.

        With a prefix, `position` is where memory_watch can go on.
        """
        position = None
        if prefix:
            spans = [Span.of_prefix(call.caller.principal, prefix)]
            await check_rights(self._host, call, spans[0])
            position = (await changes.head(self._store, spans[0].space)).counter
        else:
            prefixes = sorted(f"{name}/" for name in (PRIVATE, *await changes.namespaces(self._store)))
            spans = [Span.of_prefix(call.caller.principal, prefix) for prefix in prefixes]
        found: list[Change] = []
        for span in spans:
            if len(found) <= limit and reaches(self._host, call, span):
                found += await self._scan(span, cursor or "", visible_to(self._host, call), limit + 1 - len(found))
        page, following = page_of(found, limit, lambda value: value.key)
        return shapes.Listing(keys=[shapes.Listed(**described(one)) for one in page], next=following, position=position)

    @builtin("substrate.memory_history", Kind.QUERY, personal=True, object=shared_key)
    async def history(
        self, call: BuiltinCall, key: Key, cursor: Annotated[Number | None, CURSOR] = None, limit: _Limit = 20
    ) -> shapes.History:
        """Show who changed a key in memory, when and to what, newest first. Only recent changes are kept."""
        span = Span.of_key(call.caller.principal, key)
        await self.expire(span.space)
        found = await changes.history(self._store, span, cursor or shapes.HIGHEST_NUMBER, limit + 1)
        page = changes.one_page(found, limit)
        following = page[-1].version if len(page) < len(found) else None
        return shapes.History(changes=await self._with_values(span, page), next=following)

    @builtin("substrate.memory_watch", Kind.QUERY, personal=True, object=shared_key, timeout=math.inf)
    async def watch(
        self,
        call: BuiltinCall,
        key: Key | None = None,
        prefix: Prefix | None = None,
        after: NumberOrZero | None = None,
        wait: Wait = 25,
        limit: _Limit = 100,
    ) -> shapes.Watched:
        """Wait for a `key` in memory, or any key with a `prefix`, to be put, deleted or to expire.

        Returns the changes later than the position `after` (default: from now on), oldest first, or none once `wait` is
        over. Give the `position` that it returns as the next `after`, and no change is lost between calls. If `missed`
        is true, you fell so far behind that some are no longer kept: read the values again.
        """
        if key and not prefix:
            span = Span.of_key(call.caller.principal, key)
        elif prefix and not key:
            span = Span.of_prefix(call.caller.principal, prefix)
        else:
            raise SubstrateError(Reason.BAD_ARGUMENTS, "Give either `key` or `prefix`.", {"field": "/key"})
        await check_rights(self._host, call, span)
        topic = changes.topic_of(span.space, span.first if span.single else "")
        with self._store.signals.watch(topic, timeout=wait) as watch:
            while True:
                due = await self.expire(span.space)
                head = (await changes.head(self._store, span.space)).counter
                # Read after the head, the rights are at least as new as any change that is about to be shown.
                visible = await check_rights(self._host, call, span)
                news = await self._look(span, head if after is None else after, head, visible, limit)
                after = news.position
                if news.changes or news.missed:
                    return news
                if after < head:
                    await asyncio.sleep(0)
                elif not await watch.again(due and due - self._store.now_ms()):
                    return news

    async def _scan(self, span: Span, after: str, visible: Callable[[str], bool], enough: int) -> list[Change]:
        found: list[Change] = []
        while True:
            scanned = await changes.listing(self._store, span, after, self._store.now_ms(), _SCANNED_AT_ONCE)
            found += (value for value in scanned if visible(value.key))
            if len(found) >= enough or len(scanned) < _SCANNED_AT_ONCE:
                return found
            after = scanned[-1].key
            await asyncio.sleep(0)  # reading SQLite does not yield to others

    async def _look(
        self, span: Span, after: int, head: int, visible: Callable[[str], bool], most: int
    ) -> shapes.Watched:
        if after > head:
            raise SubstrateError(
                Reason.BAD_ARGUMENTS,
                f"This namespace has not reached {after}. Give a position that you got from it, or leave `after` out.",
                {"field": "/after"},
            )
        if after == head:
            return shapes.Watched(changes=[], position=head, missed=False)
        scanned = await changes.between(self._store, span, after, head, _SCANNED_AT_ONCE)
        wanted = [change for change in scanned if visible(change.key)]
        page = changes.one_page(wanted, most)
        if len(page) < len(wanted):
            position = page[-1].version
        else:
            position = scanned[-1].version if len(scanned) == _SCANNED_AT_ONCE else head
        found = await self._with_values(span, page)
        # Asked last, so that it also covers whatever was dropped while we were reading.
        gaps = await changes.with_gaps(self._store, span, after)
        missed = any(map(visible, gaps)) or (await changes.head(self._store, span.space)).forgotten > after
        return shapes.Watched(changes=found, position=position, missed=missed)

    async def expire(self, space: str) -> int | None:
        """Enter the expiries that are due into history. Returns when the next one is."""

        async def write(tx: Transaction) -> None:
            await changes.lock(tx, space)
            for old in await changes.expired(tx, space, self._store.now_ms(), _EXPIRED_AT_ONCE):
                await self._end(tx, space, old)

        while (due := await changes.next_expiry(self._store, space)) is not None and due <= self._store.now_ms():
            await self._store.write(write)
        return due

    async def _with_values(self, span: Span, page: Sequence[Change]) -> list[shapes.Changed]:
        return [shapes.Changed(**described(one)) for one in await changes.with_values(self._store, span.space, page)]

    async def _compare(
        self, call: BuiltinCall, key: str, version: int | None, fence: Fence | None
    ) -> tuple[Change | None, int]:
        """Returns the value that is to be replaced, and the time at which it was found to be the one expected."""
        space = space_of(call.caller.principal, key)
        if fence:
            await check_fence(call.tx, call.caller.principal, fence, self._store.now_ms)
        old, now = await changes.current(call.tx, space, key), self._store.now_ms()
        if old and old.expired(now):
            await self._end(call.tx, space, old)
            old = None
        if version != (old.version if old else None):
            raise _conflict(key, version, old)
        return old, now

    async def _end(self, tx: Transaction, space: str, old: Change) -> None:
        assert old.expires_ms is not None
        await self._append(tx, space, Change(old.key, "expired", None, None, old.expires_ms))

    async def _append(self, tx: Transaction, space: str, change: Change) -> shapes.Written:
        version = await changes.append(tx, space, change, self._host.config()[MEMORY].history)
        return shapes.Written(**described(replace(change, version=version, stored=None)))


def _fence(lease: str | None, key: str, token: int | None) -> Fence | None:
    if lease and not token:
        raise SubstrateError(
            Reason.BAD_ARGUMENTS, "`lease` needs the `token` that memory_acquire gave.", {"field": "/token"}
        )
    return Fence(lease or key, token) if token else None


def _check_room(settings: MemorySettings, kept: tuple[int, int], old: Change | None, new: Change) -> None:
    """What does not add to an agent's share passes, so that one over a lowered limit can still work its way down."""
    count, size = kept
    freed = old.size if old and old.author == new.author else 0
    advice = "Delete some, or ask an operator to raise the limit."
    if not freed and count >= (most := settings.keys_per_agent):
        raise _over("keys_per_agent", most, f"You keep {count} values, and may keep {most}", advice)
    if new.size > freed and size - freed + new.size > (most := settings.size_per_agent):
        raise _over("size_per_agent", most, f"Your values would come to more than {format_size(most)}", advice)


def _over(limit: str, maximum: int, problem: str, advice: str) -> SubstrateError:
    details = {"limit": f"memory.{limit}", "maximum": maximum}
    return SubstrateError(Reason.TOO_LARGE, f"{problem} (memory.{limit}). {advice}", details)


def _conflict(key: str, expected: int | None, found: Change | None) -> SubstrateError:
    again = "Get it, apply your change to what it holds now, and try again with the version that you got."
    if found is None:
        message = f"{key} does not exist, or no longer does. To create it, put it with no version."
    elif expected is None:
        message = f"{key} already exists, at version {found.version}. {again}"
    else:
        message = f"{key} is at version {found.version}, not {expected}. {again}"
    return SubstrateError(Reason.CONFLICT, message, {"key": key, "version": found.version if found else None})
