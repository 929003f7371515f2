"""Saves checkpoints on a schedule, in the folder that the config names."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from substrate.base.errors import SubstrateError
from substrate.base.textfile import replace_file
from substrate.config.model import Config
from substrate.kernel.ledger.checkpoint import Checkpoint
from substrate_identity import Key

log = logging.getLogger("substrate.ledger")

_RETRY_SECONDS = 10.0
_TIMEOUT_SECONDS = 10.0


class Publisher:
    """Saves a signed checkpoint whenever one is due, and logs once if it cannot."""

    def __init__(self, key: Key, config: Callable[[], Config], head: Callable[[], Awaitable[Checkpoint]]) -> None:
        self._key = key
        self._config = config
        self._head = head
        self._woken = asyncio.Event()
        self._folder: Path | None = None
        self._tried_at = 0.0
        self._fault: str | None = None

    def wake(self) -> None:
        """Look at the config again. Every reload writes a note, so calling this after each seal follows reloads."""
        self._woken.set()

    async def run(self) -> None:
        while True:
            self._woken.clear()
            if self._seconds_left() == 0:
                await self.publish()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), self._seconds_left())

    async def publish(self) -> None:
        settings = self._config().settings.checkpoints
        if settings is None:
            return
        fault = await self._try_to_save(settings.path)
        if fault and fault != self._fault:
            log.error("Cannot save a checkpoint in %s, and will try again: %s", settings.path, fault)
        elif self._fault and not fault:
            log.info("Checkpoints are being saved in %s again", settings.path)
        self._folder, self._tried_at, self._fault = settings.path, time.monotonic(), fault

    def _seconds_left(self) -> float | None:
        settings = self._config().settings.checkpoints
        if settings is None:
            return None
        if settings.path != self._folder:
            return 0
        interval = min(settings.every, _RETRY_SECONDS) if self._fault else settings.every
        return max(0, self._tried_at + interval - time.monotonic())

    async def _try_to_save(self, folder: Path) -> str | None:
        try:
            head = await self._head()
            # In a thread, because the folder is best on another machine, and that may hang.
            await asyncio.wait_for(asyncio.to_thread(self._save, folder, head), _TIMEOUT_SECONDS)
        except SubstrateError as error:
            return error.message
        except OSError as error:
            return error.strerror or "the folder does not answer"
        except Exception as error:  # Neither the schedule nor the broker's stop may end over a checkpoint.
            return repr(error)
        return None

    def _save(self, folder: Path, head: Checkpoint) -> None:
        # With the root in the name, a rewritten history cannot replace the checkpoint that would expose it.
        path = folder / f"{head.size:012d}-{head.root[:8].hex()}.checkpoint"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            replace_file(path, head.sign(self._key).encode())
            with suppress(OSError):  # It holds no secret and is meant for others, but not every mount has modes.
                path.chmod(0o644)
