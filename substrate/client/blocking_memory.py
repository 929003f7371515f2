"""Shared memory for code that does not use asyncio: `client.memory`."""

import builtins
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from substrate.base.errors import SubstrateError
from substrate.client.loop import shared_loop
from substrate.client.memory import AsyncMemory, Change, Entry, KeyInfo, Lease, conflict_pauses, pause_after


class Memory:
    """`AsyncMemory` without the awaits."""

    def __init__(self, memory: AsyncMemory) -> None:
        self._memory = memory

    def get(self, key: str) -> Entry | None:
        return shared_loop().run(self._memory.get(key))

    def put(
        self,
        key: str,
        value: Any,
        *,
        version: int | None = None,
        ttl: float | None = None,
        keep_ttl: bool = False,
        lease: Lease | None = None,
    ) -> int:
        return shared_loop().run(self._memory.put(key, value, version=version, ttl=ttl, keep_ttl=keep_ttl, lease=lease))

    def delete(self, key: str, version: int, *, lease: Lease | None = None) -> int:
        return shared_loop().run(self._memory.delete(key, version, lease=lease))

    def update(
        self,
        key: str,
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: float | None = None,
        lease: Lease | None = None,
        patience: float = 60.0,
    ) -> Any:
        """`change` runs in the thread that called, so it may block, and may use the client."""
        pauses = conflict_pauses(patience)
        while True:
            entry = self.get(key)
            version = entry.version if entry else None
            value = change(entry.value if entry else deepcopy(default))
            try:
                self.put(key, value, version=version, ttl=ttl, keep_ttl=ttl is None, lease=lease)
            except SubstrateError as error:
                time.sleep(pause_after(error, pauses))
            else:
                return value

    def list(self, prefix: str | None = None) -> builtins.list[KeyInfo]:
        return shared_loop().run(self._memory.list(prefix))

    def history(self, key: str, limit: int = 100) -> builtins.list[Change]:
        return shared_loop().run(self._memory.history(key, limit))

    def position(self, key: str | None = None, *, prefix: str | None = None) -> int:
        return shared_loop().run(self._memory.position(key, prefix=prefix))

    def watch(
        self, key: str | None = None, *, prefix: str | None = None, after: int | None = None, idle: float | None = None
    ) -> Generator[Change, None, None]:
        changes = self._memory.watch(key, prefix=prefix, after=after, idle=idle)

        async def one() -> Change | None:
            return await anext(changes, None)

        while change := shared_loop().run(one()):
            yield change

    def acquire(self, key: str, *, ttl: float = 30.0, wait: float | None = 0) -> Lease:
        return shared_loop().run(self._memory.acquire(key, ttl=ttl, wait=wait))

    def renew(self, lease: Lease) -> None:
        shared_loop().run(self._memory.renew(lease))

    def release(self, lease: Lease) -> bool:
        return shared_loop().run(self._memory.release(lease))

    @contextmanager
    def lease(self, key: str, *, ttl: float = 30.0, wait: float | None = None) -> Iterator[Lease]:
        """It is renewed from another thread, whatever the block is doing."""
        holding = self._memory.lease(key, ttl=ttl, wait=wait)
        lease = shared_loop().run(holding.__aenter__())
        try:
            yield lease
        except BaseException:
            # The block's own error goes on. Thrown into the loop, one such as Ctrl-C's would stop that.
            with suppress(SubstrateError):
                shared_loop().run(holding.__aexit__(None, None, None))
            raise
        shared_loop().run(holding.__aexit__(None, None, None))
