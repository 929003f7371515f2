"""Runs every feature's pruners, on a schedule and on request."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from pydantic import BaseModel

from substrate.base.errors import SubstrateError, internal_error
from substrate.config.model import Config
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.retention.settings import RETENTION, RetentionSettings
from substrate.store import Store, Transaction

log = logging.getLogger("substrate.retention")

BATCH = 200
"""How many rows one transaction should prune at most, since other writers wait for it."""

_LOOK_AT_CONFIG_SECONDS = 1.0

Pruner: TypeAlias = Callable[[Transaction], Awaitable[int]] | AsyncIterator[int]
"""Other nodes may be running it too. It is one of:

- a transaction that prunes up to `BATCH` rows and returns how many, which is repeated until that is 0;
- an iterator that prunes all that is due, in transactions of its own, and yields how much after each.
"""


class Pruned(BaseModel):
    pruned: dict[str, int]
    faults: list[str]
    """Why something that was due has been left."""


class Retention:
    def __init__(self, store: Store, config: Callable[[], Config], declared: Callable[[], dict[str, Pruner]]) -> None:
        self.pruners: dict[str, Callable[[], Pruner]] = {}
        self._declared = declared
        self._store = store
        self._config = config
        self._one_at_a_time = asyncio.Lock()

    @property
    def settings(self) -> RetentionSettings:
        return self._config()[RETENTION]

    def before(self, period: float) -> int:
        """What ended before this time has been kept for `period` seconds."""
        return self._store.now_ms() - round(period * 1000)

    def add(self, name: str, batch: Callable[[Transaction], Awaitable[int]]) -> None:
        self.pruners[name] = lambda: batch

    async def _in_batches(self, name: str, batch: Callable[[Transaction], Awaitable[int]]) -> AsyncIterator[int]:
        async def locked(tx: Transaction) -> int:
            await tx.lock(f"retention:{name}")
            return await batch(tx)

        while count := await self._store.write(locked):
            yield count

    @builtin("admin.store_prune", Kind.ACTION, timeout=3600)
    async def prune(self) -> Pruned:
        """Prune now what the config's `retention` no longer keeps."""
        pruners = {name: make() for name, make in self.pruners.items()} | self._declared()
        done = Pruned(pruned=dict.fromkeys(pruners, 0), faults=[])
        async with self._one_at_a_time:
            for name, pruner in pruners.items():
                try:
                    async for count in self._in_batches(name, pruner) if callable(pruner) else pruner:
                        done.pruned[name] += count
                except SubstrateError as error:
                    done.faults.append(f"{name}: {error.message}")
                except Exception:
                    log.exception("Pruning %s failed", name)
                    done.faults.append(f"{name}: {internal_error().message}")
            with suppress(SubstrateError):  # the space is used again in any case
                await self._store.shrink()
        return done

    async def run(self) -> None:
        clock, reported = asyncio.get_running_loop().time, list[str]()
        while True:
            last = clock()
            while (left := last + self.settings.every - clock()) > 0:  # noqa: ASYNC110 (a reload may shorten it)
                await asyncio.sleep(min(left, _LOOK_AT_CONFIG_SECONDS))
            done = await self.prune()
            if counts := [f"{name} {count}" for name, count in done.pruned.items() if count]:
                log.info("Pruned: %s", ", ".join(counts))
            for fault in done.faults:
                if fault not in reported:
                    log.error("Could not prune all %s", fault)
            reported = done.faults
