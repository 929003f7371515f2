"""The step that is measured."""

import substrate


@substrate.tool
async def add_one(n: int) -> int:
    return n + 1
