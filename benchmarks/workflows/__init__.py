"""What workflows cost: one step beside DBOS, and a thousand runs that wait. Neither has a target."""

from pathlib import Path

from benchmarks.measuring import Plan
from benchmarks.report import Target
from benchmarks.workflows import steps, waiting


async def run(folder: Path, plan: Plan) -> list[Target]:
    await steps.compare(folder / "steps", plan)
    await waiting.measure(folder / "waiting", plan)
    return []
