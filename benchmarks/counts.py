"""What one call makes the broker do, under 32 callers. Counts, unlike times, need no quiet machine.

A Python call is each time that a function written in Python begins, in any thread: ours, a library's, a lambda or a
comprehension. A coroutine or generator counts once, when it begins; the times that it resumes have their own column.
Functions written in C are not counted. A statement counts each time SQLite runs it, so once a row in `executemany`.
System calls are counted by strace, where it is installed, in a turn of their own.
"""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.calls import CALLERS
from benchmarks.load import Operation
from benchmarks.mcp_caller import LEGACY, MODERN
from benchmarks.measuring import Plan
from benchmarks.ours import AGENT, Guarded
from benchmarks.report import Target, table
from tests.harness import ROOT, eventually

KINDS = {
    "calls": "Python calls",
    "resumptions": "Resumptions",
    "statements": "SQL statements",
    "system": "System calls",
}
_ROUNDS = 10
_RARE = 0.02


class Counted(Guarded):
    program = (sys.executable, "-P", ROOT / "benchmarks" / "counter.py")

    def counts(self) -> dict[str, dict[str, int]]:
        """Since it was last asked."""
        path = self.folder / "counts.json"
        path.unlink(missing_ok=True)
        self.process.send_signal(signal.SIGUSR2)
        eventually(path.exists)
        return json.loads(path.read_text())


async def run(folder: Path, plan: Plan) -> list[Target]:
    with Counted(folder) as broker:
        doors, costs = [broker.door(LEGACY), broker.door(MODERN)], {}
        for way in (*doors, broker.sdk()):
            async with way.workers([AGENT] * CALLERS) as workers:
                costs[way] = await _cost(broker, workers, plan.count(_ROUNDS))
    rows = [
        [way.name, *(f"{cost[kind].total():.1f}" if cost[kind] else "not counted" for kind in KINDS)]
        for way, cost in costs.items()
    ]
    if plan.itemise:
        for way, cost in costs.items():
            for kind, title in KINDS.items():
                common = [(name, count) for name, count in cost[kind].most_common() if count >= _RARE]
                table([f"{way.name}: {title}", "A call"], [[_short(name), f"{count:.2f}"] for name, count in common])
    table([f"For one call, {CALLERS} callers", *KINDS.values()], rows)
    most = max(costs[door]["calls"].total() for door in doors)
    return [Target("Python function calls for one call through the MCP door", round(most), "at most", 150, "")]


async def _cost(broker: Counted, workers: Sequence[Operation], rounds: int) -> dict[str, Counter]:
    await _repeat(workers, 2)
    broker.counts()
    await _repeat(workers, rounds)
    totals = broker.counts() | {"system": await _system_calls(broker, workers, rounds)}
    calls = rounds * len(workers)
    return {kind: Counter({name: count / calls for name, count in totals[kind].items()}) for kind in KINDS}


async def _system_calls(broker: Counted, workers: Sequence[Operation], rounds: int) -> dict[str, int]:
    if not shutil.which("strace"):
        return {}
    summary = broker.folder / "strace.txt"
    command = ["strace", "-f", "-c", "-U", "name,calls", "-o", summary, "-p", str(broker.pid)]
    strace = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    if b"attached" not in await strace.stderr.readline():  # The system does not let one process trace another.
        await strace.wait()
        return {}
    try:
        await _repeat(workers, rounds)
    finally:
        strace.send_signal(signal.SIGINT)
        await strace.communicate()
    rows = map(str.split, summary.read_text().splitlines())
    return {name: int(count) for name, count in rows if count.isdigit() and name != "total"}


async def _repeat(workers: Sequence[Operation], rounds: int) -> None:
    async def repeat(operation: Operation) -> None:
        for _ in range(rounds):
            await operation()

    await asyncio.gather(*map(repeat, workers))


def _short(name: str) -> str:
    name = name.rpartition("site-packages/")[2].removeprefix(f"{ROOT}/").removeprefix(f"{sys.base_prefix}/lib/")
    return " ".join(name.split())[:120]
