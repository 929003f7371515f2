"""One step of a workflow, as the difference between a long chain and a short one."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from subprocess import PIPE

import substrate
from benchmarks import installs
from benchmarks.measuring import Cost, Meter, Plan, interleaved, require
from benchmarks.report import ms, table
from benchmarks.workflows.hosting import broker_with
from tests.harness import environment

HERE = Path(__file__).parent
SHORT, LONG = 1, 21
RUNS_A_ROUND = 20
_JOURNALS = {"delete": "DBOS, rollback journal (its default)", "wal": "DBOS, WAL"}
_PATIENCE = 120


@dataclass(frozen=True)
class Engine:
    name: str
    pid: int
    count_to: Callable[[int], Awaitable[int]]
    """Runs a workflow of so many steps, each of which adds one to the last one's value."""


@dataclass(frozen=True)
class _Round:
    step: float
    step_cpu: float
    shortest_run: float


def chain(length: int) -> dict:
    steps = {"s0": {"call": "nothing.add_one", "with": {"n": 0}}}
    for before, number in pairwise(range(length)):
        steps[f"s{number}"] = {"call": "nothing.add_one", "with": {"n": f"${{{{ steps.s{before}.value }}}}"}}
    return {"workflow": f"chain{length}", "steps": steps, "output": f"${{{{ steps.s{length - 1}.value }}}}"}


@asynccontextmanager
async def ours(folder: Path) -> AsyncIterator[Engine]:
    async def count_to(steps: int) -> int:
        return (await client.call(f"chain{steps}.run")).value

    with broker_with(folder, [chain(SHORT), chain(LONG)], functions={"nothing": HERE / "nothing.py"}) as broker:
        async with substrate.AsyncClient("operator", home=broker.home) as client:
            yield Engine("Substrate, WAL", broker.pid, count_to)


@asynccontextmanager
async def dbos(folder: Path, journal: str) -> AsyncIterator[Engine]:
    async def count_to(steps: int) -> int:
        peer.stdin.write(b"%d\n" % steps)
        require(line := await peer.stdout.readline(), "DBOS gave no answer.")
        return int(line)

    command = [installs.python_of("dbos"), "-I", HERE / "dbos_peer.py", folder / f"dbos-{journal}.db", journal]
    env = {name: value for name, value in environment().items() if not name.startswith("DBOS")}
    peer = await asyncio.create_subprocess_exec(*map(str, command), cwd=folder, env=env, stdin=PIPE, stdout=PIPE)
    try:
        yield Engine(_JOURNALS[journal], peer.pid, count_to)
    finally:
        with suppress(ProcessLookupError):
            peer.kill()
        await peer.wait()


async def one_run(engine: Engine, steps: int, runs: int) -> Cost:
    meter = Meter(engine.pid)
    async with asyncio.timeout(_PATIENCE):
        for _ in range(runs):
            counted = await engine.count_to(steps)
            require(counted == steps, f"{engine.name} counted to {counted} in {steps} steps.")
    return meter.per(runs)


async def compare(folder: Path, plan: Plan) -> None:
    async def one_round(engine: Engine) -> _Round:
        short, long = [await one_run(engine, steps, plan.count(RUNS_A_ROUND)) for steps in (SHORT, LONG)]
        return _Round((long.time - short.time) / (LONG - SHORT), (long.cpu - short.cpu) / (LONG - SHORT), short.time)

    async with ours(folder) as own, AsyncExitStack() as stack:
        engines = [*[await stack.enter_async_context(dbos(folder, journal)) for journal in _JOURNALS], own]
        rounds = await interleaved(engines, plan.rounds, one_round)
    table(
        ["Engine, on SQLite with `synchronous=FULL`", "A step", "Ratio", "CPU per step", "A run of one step"],
        [
            [engine.name, ms(one.step), f"{one.step / rounds[0].step:.2f}", ms(one.step_cpu), ms(one.shortest_run)]
            for engine, one in zip(engines, rounds, strict=True)
        ],
    )
