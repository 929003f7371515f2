"""Runs every feature's pruners, on a schedule and on request."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, WithJsonSchema, field_validator

from substrate.base.errors import SubstrateError, internal_error
from substrate.base.units import parse_duration
from substrate.config.model import Config
from substrate.config.types import Duration, Section, Setting
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.store import Store, Transaction

DAY = 86400.0
KEY_MEMORY = 7 * DAY
"""How long an idempotency key holds after its call has ended."""

_FOREVER = 1000 * 365 * DAY


def _period(value: Any) -> float:
    text = str(value).strip()
    if text.lower() == "forever":
        return _FOREVER
    if text.replace(".", "").isdigit():  # whoever writes 30 here means days, and would lose everything in seconds
        raise ValueError(f"give a unit, such as {text}d, or write forever")
    return parse_duration(text)


Period = Annotated[float, BeforeValidator(_period), WithJsonSchema({"type": "string", "examples": ["30d"]})]
"""For how many seconds something is kept, written like `30d`, or `forever`."""


class RetentionSettings(Section):
    content: Period = 30 * DAY
    """How long an ended call keeps its arguments, result, salt and events."""
    calls: Period = 90 * DAY
    """How long an ended call keeps its record, which never goes before its content. Its receipt stays."""
    usage: Period = 400 * DAY
    """How long `substrate usage` can tell what was spent on a day."""
    every: Duration = 600.0
    """How often each node prunes."""

    @field_validator("calls")
    @classmethod
    def _outlasts_keys(cls, seconds: float) -> float:
        if seconds < KEY_MEMORY:
            raise ValueError("must be 7d or more, since idempotency keys hold that long. `content` may be shorter")
        return seconds


RETENTION = Setting(
    "retention",
    RetentionSettings,
    RetentionSettings(),
    "How long the store keeps what it no longer needs.",
    shared=True,
)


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
    """Says how long things are kept, and runs the pruners that the features have `declared`, one at a time."""

    def __init__(self, store: Store, config: Callable[[], Config], declared: Callable[[], dict[str, Pruner]]) -> None:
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

    async def _in_batches(self, name: str, batch: Callable[[Transaction], Awaitable[int]]) -> AsyncIterator[int]:
        async def locked(tx: Transaction) -> int:
            await tx.lock(f"retention:{name}")
            return await batch(tx)

        while count := await self._store.write(locked):
            yield count

    @builtin("admin.store_prune", Kind.ACTION, timeout=3600)
    async def prune(self) -> Pruned:
        """Prune now what the config's `retention` no longer keeps."""
        pruners = self._declared()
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
