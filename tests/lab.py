"""Functions for brokers under test. Each that has an effect leaves it in a file, where a test can count it."""

import asyncio
import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

import substrate


class Line(BaseModel):
    sku: str
    quantity: Annotated[int, Field(gt=0)]


def _mark(path: str, text: str = "x") -> None:
    with Path(path).open("a") as file:
        file.write(text + "\n")


@substrate.tool
def echo(value: Any = None) -> Any:
    """Return the value."""
    return value


@substrate.tool
def order(lines: list[Line]) -> int:
    return sum(line.quantity for line in lines)


@substrate.tool
async def mark(path: str, text: str = "x") -> str:
    _mark(path, text)
    await asyncio.sleep(0)
    return text


@substrate.tool
async def until(call: substrate.Invocation, gate: str, marks: str | None = None) -> str:
    """Run until the file `gate` exists."""
    if marks:
        _mark(marks)
    call.progress(0, message="started")
    while not Path(gate).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return "done"


@substrate.tool
def block(call: substrate.Invocation, gate: str) -> str:
    """Hold a thread until the file `gate` exists, whether cancelled or not."""
    call.progress(0, message="started")
    while not Path(gate).exists():
        time.sleep(0.01)
    return "done"


@substrate.tool
async def five_steps(call: substrate.Invocation, gate: str) -> str:
    """Report two steps, wait for the file `gate`, and report three more."""
    for step in range(1, 6):
        while step == 3 and not Path(gate).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        call.progress(step, 5)
    return "done"


@substrate.tool
def fail(politely: bool) -> str:
    raise substrate.ToolError("No such order.") if politely else KeyError("hunter2")
