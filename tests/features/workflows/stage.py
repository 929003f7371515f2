"""A tool that goes as its script says, and notes each call with its id, so that a person could look it up."""

import asyncio
import json
from pathlib import Path

import substrate


def _note(log: Path, what: str, script: list[str], call: str) -> str:
    earlier = sum(json.loads(line)["what"] == what for line in log.read_text().splitlines())
    outcome = script[min(earlier, len(script) - 1)]
    with log.open("a") as file:
        file.write(json.dumps({"what": what, "outcome": outcome, "call": call}) + "\n")
    return outcome


@substrate.tool
async def once(log: str, what: str, script: list[str], call: substrate.Invocation) -> dict[str, bool]:
    await asyncio.sleep(0.01)
    outcome = _note(Path(log), what, script, call.id)
    await asyncio.sleep(0.03)
    if outcome == "fail":
        raise substrate.ToolError(f"{what} failed.")
    return {"good": outcome == "good"}
