"""Functions that report what they cost."""

import asyncio
from datetime import date

import substrate


@substrate.tool
def ring(call: substrate.Invocation, amounts: list[str]) -> str:
    for amount in amounts:
        call.charge(amount)
    return "rung"


@substrate.tool
async def hang(call: substrate.Invocation, amount: str) -> None:
    call.charge(amount)
    await asyncio.Future()


@substrate.tool
def book(day: date) -> None:
    """Any text passes the gate, which checks no formats."""
