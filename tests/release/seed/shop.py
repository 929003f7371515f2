import asyncio

import substrate


@substrate.tool
def price(item: str) -> int:
    return len(item)


@substrate.tool
def quote() -> str:
    return "four"


@substrate.tool
def refund(amount: int) -> str:
    return f"refunded {amount}"


@substrate.tool
def fail() -> None:
    raise substrate.ToolError("Out of stock.")


@substrate.tool
async def linger(call: substrate.Invocation) -> None:
    call.progress(1, 2)
    await asyncio.Future()
