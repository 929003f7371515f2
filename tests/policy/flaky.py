"""Functions that count their runs in a file, and hang for the first few."""

import asyncio
from pathlib import Path

import substrate


def _count(call, path):
    with Path(path).open("a") as file:
        file.write(f"{call.tool}\n")
    return len(Path(path).read_text().split())


async def _run(call, path, hangs, fails):
    if _count(call, path) <= hangs:
        await asyncio.Future()
    if fails:
        raise substrate.ToolError("No.")
    return f"{call.tool} for {call.agent}"


def _named(name):
    async def run(call: substrate.Invocation, path: str, hangs: int = 0, fails: bool = False) -> str:
        return await _run(call, path, hangs, fails)

    run.__name__ = name
    return substrate.tool(run)


retried, patient, unsafe, broken, first, spare, cached = map(
    _named, ["retried", "patient", "unsafe", "broken", "first", "spare", "cached"]
)
