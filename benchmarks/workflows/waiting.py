"""Runs that wait: a third each for a signal, a timer and an approval."""

from pathlib import Path

import substrate
from benchmarks.measuring import Plan, percent_of_a_core, require
from benchmarks.workflows.hosting import broker_with
from tests.harness import eventually

RUNS, SECONDS = 1000, 20
_WAITS = {"signal": "go", "sleep": "1h", "approval": "May I?"}


async def measure(folder: Path, plan: Plan) -> None:
    def all_wait() -> bool:
        running = broker.sql("SELECT COUNT(*) FROM runs WHERE status = 'running'")
        return running == [(runs,)] and not broker.sql("SELECT 1 FROM queue WHERE name = 'commissions'")

    runs, seconds = plan.count(RUNS), plan.duration(SECONDS)
    workflows = [{"workflow": f"await_{kind}", "steps": {"wait": {kind: terms}}} for kind, terms in _WAITS.items()]
    with broker_with(folder, workflows, caps={"held": runs}) as broker:
        async with substrate.AsyncClient("operator", home=broker.home) as client:
            for number in range(runs):
                await client.call(f"{workflows[number % len(workflows)]['workflow']}.run", wait=False)
        eventually(all_wait)
        share = await percent_of_a_core(broker.pid, seconds)
        require(all_wait(), "Some of the runs did not keep waiting.")
    print(f"{runs:,} waiting runs: {share:.2f}% of a core, for the whole broker, over {seconds:g} s.\n")
