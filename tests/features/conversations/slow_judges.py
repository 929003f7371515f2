"""A judge that can be caught in the act."""

import asyncio

import substrate


@substrate.tool
async def ponder(text: str) -> dict[str, str]:
    await asyncio.sleep(600 if text == "slowly" else 0)
    return {"about": text}
