"""Tools for workflows under test. Each effect is a line in the file `log`, where a test can count it."""

import asyncio
from pathlib import Path
from typing import Any

import substrate


def _note(log: str, line: str) -> int:
    with Path(log).open("a") as file:
        file.write(line + "\n")
    return Path(log).read_text().splitlines().count(line)


@substrate.tool
def echo(value: Any = None) -> Any:
    return value


@substrate.tool
async def do(log: str, what: str, fails: int = 0, gate: str | None = None, seconds: float = 0) -> dict[str, Any]:
    """Fails the first `fails` times, and ends only once the file `gate` exists. Its effect comes amid `seconds`."""
    await asyncio.sleep(seconds / 2)
    count = _note(log, what)
    await asyncio.sleep(seconds / 2)
    while gate and not Path(gate).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    if count <= fails:
        raise substrate.ToolError(f"{what} failed.")
    return {"what": what, "count": count}


@substrate.tool
async def redo(log: str, what: str, gate: str | None = None, seconds: float = 0) -> dict[str, Any]:
    """The same, for the tests that configure it as idempotent."""
    return await do(log, what, gate=gate, seconds=seconds)
