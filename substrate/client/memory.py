"""Shared memory for asyncio: `client.memory`."""

from __future__ import annotations

import asyncio
import builtins
import inspect
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, fields
from itertools import count
from typing import Any, Literal, TypeVar

from substrate.base.backoff import pause
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.model.call import Call

T = TypeVar("T")

_ONE_WAIT_SECONDS = 300.0


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    value: Any
    version: int
    author: str
    time: str
    expires: str | None
    position: int
    """Where a watch goes on from, to see every change after this reading."""


@dataclass(frozen=True, slots=True)
class KeyInfo:
    key: str
    version: int
    size: int
    author: str
    time: str
    expires: str | None


@dataclass(frozen=True, slots=True)
class Change:
    key: str
    kind: Literal["put", "deleted", "expired", "missed"]
    """A watch gives `missed` when it has fallen behind what history keeps. Read the values again."""
    version: int
    value: Any = None
    author: str | None = None
    call: str | None = None
    time: str | None = None
    expires: str | None = None


@dataclass(slots=True)
class Lease:
    key: str
    token: int
    ttl: float
    lost: bool = False
    """Set inside `memory.lease(...)` once a renewal was refused, or none got through in time."""


class AsyncMemory:
    """A key is `NAMESPACE/NAME`. Those under `private/` are this agent's alone. Durations are seconds."""

    def __init__(self, call: Callable[[str, Mapping[str, Any]], Awaitable[Call]]) -> None:
        self._call = call

    async def get(self, key: str) -> Entry | None:
        found = await self._ask("get", key=key)
        return _made(Entry, found) if found["found"] else None

    async def put(
        self,
        key: str,
        value: Any,
        *,
        version: int | None = None,
        ttl: float | None = None,
        keep_ttl: bool = False,
        lease: Lease | None = None,
    ) -> int:
        """Create a value, or overwrite the `version` that was read. Returns the new version.

        It expires after `ttl`, or with `keep_ttl` when the value that it replaces would have, and otherwise never.
        Raises CONFLICT, with the current version in `details`, or LEASE_LOST if `lease` is no longer held.
        """
        terms = {"version": version, "ttl": ttl, "keep_ttl": keep_ttl or None} | _fence(lease)
        return int((await self._ask("put", key=key, value=value, **terms))["version"])

    async def delete(self, key: str, version: int, *, lease: Lease | None = None) -> int:
        """Returns the version of the deletion."""
        return int((await self._ask("delete", key=key, version=version, **_fence(lease)))["version"])

    async def update(
        self,
        key: str,
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: float | None = None,
        lease: Lease | None = None,
        patience: float = 60.0,
    ) -> Any:
        """Store and return `change(value)`, starting again whenever another writer comes between, for `patience`.

        `change` may run several times, and for `AsyncClient` may be async. It is given `default` if there is no value.
        The value keeps its expiry, unless `ttl` gives it a new one.
        """
        deadline, conflicts = time.monotonic() + patience, count(1)
        while True:
            entry = await self.get(key)
            version = entry.version if entry else None
            value = change(entry.value if entry else deepcopy(default))
            value = await value if inspect.isawaitable(value) else value
            try:
                await self.put(key, value, version=version, ttl=ttl, keep_ttl=ttl is None, lease=lease)
            except SubstrateError as error:
                left = deadline - time.monotonic()
                if error.reason != Reason.CONFLICT or left <= 0:
                    raise
                # At random, so that writers who collided spread out.
                await asyncio.sleep(min(random.uniform(0, pause(next(conflicts), first=0.01, longest=2)), left))
            else:
                return value

    async def list(self, prefix: str | None = None) -> builtins.list[KeyInfo]:
        """All that this agent may list, in order."""
        page = await self._ask("list", prefix=prefix or None, limit=1000)
        keys = page["keys"]
        while page["next"]:
            page = await self._ask("list", prefix=prefix or None, limit=1000, cursor=page["next"])
            keys += page["keys"]
        return [_made(KeyInfo, key) for key in keys]

    async def history(self, key: str, limit: int = 100) -> builtins.list[Change]:
        """Newest first."""
        page: dict[str, Any] = {"next": None}
        found: builtins.list[Change] = []
        while len(found) < limit:
            page = await self._ask("history", key=key, cursor=page["next"], limit=min(limit - len(found), 100))
            found += (_made(Change, change) for change in page["changes"])
            if page["next"] is None:
                break
        return found

    async def position(self, key: str | None = None, *, prefix: str | None = None) -> int:
        """The present, as `watch` takes it in `after`."""
        return int((await self._ask("watch", key=key, prefix=prefix, wait=0))["position"])

    async def watch(
        self, key: str | None = None, *, prefix: str | None = None, after: int | None = None, idle: float | None = None
    ) -> AsyncGenerator[Change, None]:
        """Yield each change to a key, or under a prefix, in order and across reconnections.

        after: a position, or the version of the last change seen. Default: the moment when iteration begins.
        idle: end after so long without a change. Default: never.
        """
        # With no position, a request that is sent again after a break would skip what happened during it.
        after = await self.position(key, prefix=prefix) if after is None else after
        left = idle
        while True:
            news = await self._ask("watch", key=key, prefix=prefix, after=after, wait=_one_wait(left))
            if news["missed"]:
                yield Change(key or prefix or "", "missed", after)
            for change in news["changes"]:
                yield _made(Change, change)
            after = int(news["position"])
            if news["changes"] or news["missed"]:
                left = idle
            elif left is not None and (left := left - _ONE_WAIT_SECONDS) <= 0:
                return

    async def acquire(self, key: str, *, ttl: float = 30.0, wait: float | None = 0) -> Lease:
        """Raises CONFLICT if the lease is still another's after `wait`. None waits for ever."""
        claim = new_id()
        while True:
            try:
                granted = await self._ask("acquire", key=key, ttl=ttl, wait=_one_wait(wait), claim=claim)
            except SubstrateError as error:
                wait = None if wait is None else wait - _ONE_WAIT_SECONDS
                if error.reason != Reason.CONFLICT or (wait is not None and wait <= 0):
                    raise
            else:
                return Lease(key, granted["token"], ttl)

    async def renew(self, lease: Lease) -> None:
        """For another `lease.ttl` from now. Raises LEASE_LOST if it has ended."""
        await self._ask("renew", key=lease.key, token=lease.token, ttl=lease.ttl)

    async def release(self, lease: Lease) -> bool:
        """Whether it was still held."""
        return bool((await self._ask("release", key=lease.key, token=lease.token))["released"])

    @asynccontextmanager
    async def lease(self, key: str, *, ttl: float = 30.0, wait: float | None = None) -> AsyncIterator[Lease]:
        """Hold a lease, and keep renewing it, for the length of a block. Give it to `put` to fence a write.

        A block whose lease is lost runs on, with `lease.lost` set, and LEASE_LOST is raised at its end.
        """
        lease = await self.acquire(key, ttl=ttl, wait=wait)
        keeping = asyncio.create_task(self._keep(lease))
        try:
            yield lease
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
            with suppress(SubstrateError):  # it then runs out by itself, and the error would hide the block's own
                lease.lost |= not await self.release(lease)
        if lease.lost:
            message = f"The lease on {key} ended before the block did, so another may have held it meanwhile."
            raise SubstrateError(Reason.LEASE_LOST, message, {"key": key})

    async def _keep(self, lease: Lease) -> None:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(lease.ttl) as held:
                while True:
                    await asyncio.sleep(lease.ttl / 4)
                    asked = loop.time()
                    try:
                        await self.renew(lease)
                        held.reschedule(asked + lease.ttl)
                    except SubstrateError as error:
                        if not error.retryable:
                            raise
        except (TimeoutError, SubstrateError):
            lease.lost = True

    async def _ask(self, tool: str, **arguments: Any) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None or name == "value"}
        return (await self._call(f"substrate.memory_{tool}", given)).value


def _one_wait(left: float | None) -> float:
    return _ONE_WAIT_SECONDS if left is None else min(left, _ONE_WAIT_SECONDS)


def _fence(lease: Lease | None) -> dict[str, Any]:
    return {"lease": lease.key, "token": lease.token} if lease else {}


def _made(kind: type[T], data: Mapping[str, Any]) -> T:
    """Fields that a newer broker adds are left out."""
    return kind(**{field.name: data[field.name] for field in fields(kind)})  # type: ignore[arg-type]
