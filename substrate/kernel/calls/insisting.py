"""For what a tool has done, which is held in memory for as long as the store refuses it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from substrate.base.errors import SubstrateError

T = TypeVar("T")

LONGEST_PAUSE = 5.0


async def insist(attempt: Callable[[], Awaitable[T]], delayed: Callable[[SubstrateError], None] = lambda _: None) -> T:
    pause = 0.1
    while True:
        try:
            return await attempt()
        except SubstrateError as error:
            delayed(error)
        await asyncio.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE)
