"""Tools for values. Each is everybody's on a private key, and follows rights on any other."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from substrate.base.errors import Reason, SubstrateError
from substrate.features.memory import changes, shapes, spaces
from substrate.features.memory.access import Access
from substrate.features.memory.changes import Change
from substrate.features.memory.keys import PRIVATE, Span, shared_key
from substrate.features.memory.leases import Fence
from substrate.features.memory.shapes import Key, Lifetime, Number, NumberOrZero, Prefix, Wait, described
from substrate.features.memory.values import Values
from substrate.features.memory.watching import Watches
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.paging import CURSOR
from substrate.store import Store

_SCANNED_AT_ONCE = 500
_Changes = Annotated[int, Field(ge=1, le=100)]


class ValueTools:
    def __init__(self, store: Store, values: Values, access: Access) -> None:
        self._store = store
        self._values = values
        self._access = access
        self._watches = Watches(store, values, access)

    @builtin("substrate.memory_get", Kind.QUERY, personal=True, object=shared_key)
    async def get(self, call: BuiltinCall, key: Key) -> shapes.Found:
        """Read a value from memory, with the `version` that you need to overwrite or delete it.

        `found` is false if there is none. Give `position` to memory_watch as `after` to hear of every later change.
        """
        space = Span.of_key(call.caller.principal, key).space
        position = (await spaces.head(self._store, space)).counter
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
        written = await self._values.put(call, key, value, version or None, fence, ttl=ttl, keep_ttl=keep_ttl)
        return shapes.Written(**described(replace(written, stored=None)))

    @builtin("substrate.memory_delete", Kind.CHANGE, personal=True, object=shared_key)
    async def delete(
        self, call: BuiltinCall, key: Key, version: Number, token: Number | None = None, lease: Key | None = None
    ) -> shapes.Written:
        """Delete a value from memory, if it is still at the `version` that you read. Its history stays for a while.

        `token` and `lease` are as for memory_put.
        """
        return shapes.Written(**described(await self._values.delete(call, key, version, _fence(lease, key, token))))

    @builtin("substrate.memory_list", Kind.QUERY, personal=True)
    async def list_keys(
        self,
        call: BuiltinCall,
        prefix: Prefix | None = None,
        cursor: Annotated[Key | None, CURSOR] = None,
        limit: Annotated[int, Field(ge=1, le=1000)] = 100,
    ) -> shapes.Listing:
        """List the keys in memory that you may see, in order and without their values.

        With a prefix, `position` is where memory_watch can go on.
        """
        position = None
        if prefix:
            spans = [Span.of_prefix(call.caller.principal, prefix)]
            await self._access.check(call, spans[0])
            position = (await spaces.head(self._store, spans[0].space)).counter
        else:
            prefixes = sorted(f"{name}/" for name in (PRIVATE, *await changes.namespaces(self._store)))
            spans = [Span.of_prefix(call.caller.principal, prefix) for prefix in prefixes]
        found: list[Change] = []
        for span in spans:
            if len(found) <= limit and self._access.reaches(call, span):
                found += await self._scan(span, cursor or "", self._access.test(call), limit + 1 - len(found))
        return shapes.Listing(
            keys=[shapes.Listed(**described(value)) for value in found[:limit]],
            next=found[limit - 1].key if len(found) > limit else None,
            position=position,
        )

    @builtin("substrate.memory_history", Kind.QUERY, personal=True, object=shared_key)
    async def history(
        self, call: BuiltinCall, key: Key, cursor: Annotated[Number | None, CURSOR] = None, limit: _Changes = 20
    ) -> shapes.History:
        """Show who changed a key in memory, when and to what, newest first. Only recent changes are kept."""
        span = Span.of_key(call.caller.principal, key)
        await self._values.expire(span.space)
        found = await changes.history(self._store, span, cursor or shapes.HIGHEST_NUMBER, limit + 1)
        page = changes.one_page(found, limit)
        whole = await changes.with_values(self._store, span.space, page)
        return shapes.History(
            changes=[shapes.Changed(**described(change)) for change in whole],
            next=page[-1].version if len(page) < len(found) else None,
        )

    @builtin("substrate.memory_watch", Kind.QUERY, personal=True, object=shared_key, timeout=math.inf)
    async def watch(
        self,
        call: BuiltinCall,
        key: Key | None = None,
        prefix: Prefix | None = None,
        after: NumberOrZero | None = None,
        wait: Wait = 25,
        limit: _Changes = 100,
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
        news = await self._watches.wait(call, span, after, wait, limit)
        seen = [shapes.Changed(**described(change)) for change in news.changes]
        return shapes.Watched(changes=seen, position=news.position, missed=news.missed)

    async def _scan(self, span: Span, after: str, visible: Callable[[str], bool], enough: int) -> list[Change]:
        found: list[Change] = []
        while True:
            scanned = await changes.listing(self._store, span, after, self._store.now_ms(), _SCANNED_AT_ONCE)
            found += (value for value in scanned if visible(value.key))
            if len(found) >= enough or len(scanned) < _SCANNED_AT_ONCE:
                return found
            after = scanned[-1].key
            await asyncio.sleep(0)  # reading SQLite does not yield to others


def _fence(lease: str | None, key: str, token: int | None) -> Fence | None:
    if lease and not token:
        raise SubstrateError(
            Reason.BAD_ARGUMENTS, "`lease` needs the `token` that memory_acquire gave.", {"field": "/token"}
        )
    return Fence(lease or key, token) if token else None
