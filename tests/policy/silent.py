"""Tools that take the arguments of `leaky`'s, and never answer."""

import asyncio
from typing import Annotated

from pydantic import Field

import substrate


@substrate.tool
async def tell(backwards: str, how: str = "result") -> None:
    await asyncio.Future()


@substrate.tool
async def count(wrongly: bool) -> Annotated[int, Field(le=5)]:
    return await asyncio.Future()
