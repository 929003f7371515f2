"""Functions that report what they cost."""

import asyncio
from datetime import date
from pathlib import Path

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


@substrate.tool
async def meter(call: substrate.Invocation, amount: str, log: str, gate: str | None = None) -> None:
    """Notes when it begins and ends, and runs until the file `gate` exists. It charges through other code."""
    _note(log, "in")
    await asyncio.sleep(0.01)
    while gate and not Path(gate).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    _bill(call, amount)
    _note(log, "out")


@substrate.tool
def resell(call: substrate.Invocation, home: str) -> str:
    """Calls another tool that reports its cost, as its own caller and so under the same budgets."""
    call.charge("0.10")
    with substrate.Client(call.agent, home=Path(home)) as client:
        return client.call("till.ring", {"amounts": ["0.20"]}).value


@substrate.tool
async def judge(call: substrate.Invocation, content: dict) -> dict:
    await asyncio.sleep(0.02)
    call.charge("0.40")
    return {"verdict": "pass"}


def _bill(call, amount):
    call.charge(amount)


def _note(log, word):
    with Path(log).open("a") as file:
        file.write(f"{word}\n")
