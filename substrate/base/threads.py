"""Work on large JSON, kept off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_SMALL = 4096
# Their own, so that large scans cannot take the threads that the rest of the broker needs.
_threads = ThreadPoolExecutor(2, "substrate-filter")


async def off_the_loop(size: int, work: Callable[..., T], *arguments: Any) -> T:
    """Run `work` in a thread, unless its input of `size` bytes is so small that the way there would cost more."""
    if size <= _SMALL:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
