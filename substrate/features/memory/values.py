"""Writes: compare-and-swap, expiry, and the limits on what an agent keeps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_size
from substrate.features.memory import changes, spaces
from substrate.features.memory.changes import Change
from substrate.features.memory.keys import space_of
from substrate.features.memory.leases import Fence, check_fence
from substrate.features.memory.settings import MemorySettings
from substrate.kernel.providers.builtin import BuiltinCall
from substrate.store import Store, Transaction

_EXPIRED_AT_ONCE = 100


class Values:
    def __init__(self, store: Store, settings: Callable[[], MemorySettings]) -> None:
        self._store = store
        self._settings = settings

    async def put(
        self,
        call: BuiltinCall,
        key: str,
        value: Any,
        version: int | None,
        fence: Fence | None,
        *,
        ttl: float | None,
        keep_ttl: bool,
    ) -> Change:
        settings, space, stored = self._settings(), space_of(call.caller.principal, key), strictjson.dump(value)
        if len(stored) > settings.value:
            problem = f"The value has {len(stored)} bytes, and the most is {format_size(settings.value)}"
            raise _over("value", settings.value, problem, "Split it over several keys.")
        await spaces.lock(call.tx, space, call.agent)
        old, now = await self._compare(call, key, version, fence)
        kept_ms = old.expires_ms if old and keep_ttl else None
        expires_ms = kept_ms if ttl is None else now + round(ttl * 1000)
        new = Change(key, "put", call.agent, call.id, now, expires_ms, len(stored), stored=stored)
        _check_room(settings, await changes.kept_by(call.tx, call.agent, now), old, new)
        return await self._append(call.tx, space, new)

    async def delete(self, call: BuiltinCall, key: str, version: int, fence: Fence | None) -> Change:
        space = space_of(call.caller.principal, key)
        await spaces.lock(call.tx, space)
        _, now = await self._compare(call, key, version, fence)
        return await self._append(call.tx, space, Change(key, "deleted", call.agent, call.id, now))

    async def expire(self, space: str) -> int | None:
        """Enter the expiries that are due into history. Returns when the next one is."""

        async def write(tx: Transaction) -> None:
            await spaces.lock(tx, space)
            for old in await changes.expired(tx, space, self._store.now_ms(), _EXPIRED_AT_ONCE):
                await self._end(tx, space, old)

        while (due := await changes.next_expiry(self._store, space)) is not None and due <= self._store.now_ms():
            await self._store.write(write)
        return due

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

    async def _append(self, tx: Transaction, space: str, change: Change) -> Change:
        return replace(change, version=await changes.append(tx, space, change, self._settings().history))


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
