"""The pause between two looks at the store."""

import asyncio
from contextlib import suppress

_SOONEST_SECONDS = 0.001


class Patience:
    def __init__(self, seconds: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + seconds

    @property
    def over(self) -> bool:
        return self._loop.time() >= self._deadline

    async def wait(self, signalled: asyncio.Event, due_in_ms: int | None) -> None:
        """Until the signal, the due time or the end of patience. Clears the event, so look after this."""
        left = self._deadline - self._loop.time()
        if due_in_ms is not None:
            left = min(left, due_in_ms / 1000)
        with suppress(TimeoutError):
            async with asyncio.timeout(max(left, _SOONEST_SECONDS)):
                await signalled.wait()
        signalled.clear()
