"""Runs each contender's workflows in turn, and prints the medians."""

import json
import select
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

from tests.harness import ROOT, Broker, environment, eventually

HERE = Path(__file__).parent
SHORT, LONG = 1, 21
RUNS_A_ROUND = 20
WAITING_RUNS, WAITING_SECONDS = 1000, 20
_PATIENCE = 120
_WAITS = {"signal": "go", "sleep": "1h", "approval": "May I?"}


@dataclass(frozen=True)
class Engine:
    name: str
    pid: int
    count_to: Callable[[int], int]
    """Runs a workflow of so many steps, each of which adds one to the last one's value."""


def chain(length: int) -> dict:
    steps = {"s0": {"call": "nothing.add_one", "with": {"n": 0}}}
    for before, number in pairwise(range(length)):
        steps[f"s{number}"] = {"call": "nothing.add_one", "with": {"n": f"${{{{ steps.s{before}.value }}}}"}}
    return {"workflow": f"chain{length}", "steps": steps, "output": f"${{{{ steps.s{length - 1}.value }}}}"}


@contextmanager
def broker_in(folder: Path) -> Iterator[Broker]:
    waiting = [{"workflow": f"await_{kind}", "steps": {"wait": {kind: terms}}} for kind, terms in _WAITS.items()]
    (files := folder / "workflows").mkdir(parents=True)
    for workflow in (chain(SHORT), chain(LONG), *waiting):
        (files / f"{workflow['workflow']}.yaml").write_text(json.dumps(workflow))
    config = {"functions": {"nothing": HERE / "nothing.py"}, "workflows": files, "caps": {"held": WAITING_RUNS}}
    broker = Broker(folder, config)
    try:
        yield broker.start()
    finally:
        broker.close()


def dbos_python() -> Path:
    venv, wanted = ROOT / ".venvs" / "dbos", (HERE / "requirements.txt").read_text()
    if not (mark := venv / ".installed").exists() or mark.read_text() != wanted:
        subprocess.run([sys.executable, "-m", "venv", "--clear", venv], check=True)
        install = ["install", "--quiet", "--disable-pip-version-check", "--requirement", HERE / "requirements.txt"]
        subprocess.run([venv / "bin" / "pip", *install], check=True)
        mark.write_text(wanted)
    return venv / "bin" / "python"


@contextmanager
def dbos(folder: Path, journal: str, name: str) -> Iterator[Engine]:
    command = [dbos_python(), "-I", HERE / "dbos_peer.py", folder / f"dbos-{journal}.db", journal]
    env = {name: value for name, value in environment().items() if not name.startswith("DBOS")}
    with subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as peer:

        def count_to(steps: int) -> int:
            peer.stdin.write(b"%d\n" % steps)
            peer.stdin.flush()
            if not (select.select([peer.stdout], [], [], _PATIENCE)[0] and (line := peer.stdout.readline())):
                raise SystemExit("DBOS gave no answer")
            return int(line)

        try:
            yield Engine(name, peer.pid, count_to)
        finally:
            peer.kill()


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])


def one_run(engine: Engine, steps: int) -> tuple[float, float]:
    """The mean time and CPU time of a run, in milliseconds."""
    cpu, began = cpu_seconds(engine.pid), time.perf_counter()
    for _ in range(RUNS_A_ROUND):
        if (counted := engine.count_to(steps)) != steps:
            raise SystemExit(f"{engine.name} counted to {counted} in {steps} steps")
    return (time.perf_counter() - began) * 1e3 / RUNS_A_ROUND, (cpu_seconds(engine.pid) - cpu) * 1e3 / RUNS_A_ROUND


def one_round(engine: Engine) -> tuple[float, float, float]:
    """A step's time and CPU time, which leave out what it takes to begin and end a run, and the shortest run's time."""
    short, long = one_run(engine, SHORT), one_run(engine, LONG)
    return (long[0] - short[0]) / (LONG - SHORT), (long[1] - short[1]) / (LONG - SHORT), short[0]


def compare_steps(engines: list[Engine], rounds: int) -> None:
    """The first is the one that the ratios are to."""
    _, *samples = [[one_round(engine) for engine in engines] for _ in range(1 + rounds)]  # the first warms up
    medians = [[*map(statistics.median, zip(*own, strict=True))] for own in zip(*samples, strict=True)]
    print("| Engine, on SQLite with `synchronous=FULL` | A step | Ratio | CPU per step | A run of one step |")
    print("|---|--:|--:|--:|--:|")
    for engine, (step, cpu, run) in zip(engines, medians, strict=True):
        print(f"| {engine.name} | {step:.2f} ms | {step / medians[0][0]:.2f} | {cpu:.2f} ms | {run:.1f} ms |")


def percent_of_a_core(pid: int) -> float:
    cpu, began = cpu_seconds(pid), time.perf_counter()
    time.sleep(WAITING_SECONDS)
    return 100 * (cpu_seconds(pid) - cpu) / (time.perf_counter() - began)


def measure_waiting(broker: Broker) -> None:
    client, kinds = broker.client(), [*_WAITS]
    for number in range(WAITING_RUNS):
        client.call(f"await_{kinds[number % len(kinds)]}.run", wait=False)

    def all_wait() -> bool:
        runs = broker.sql("SELECT COUNT(*) FROM runs WHERE status = 'running'")
        return runs == [(WAITING_RUNS,)] and not broker.sql("SELECT 1 FROM queue WHERE name = 'commissions'")

    eventually(all_wait, _PATIENCE)
    share = percent_of_a_core(broker.process.pid)
    if not all_wait():
        raise SystemExit("Some of the runs did not keep waiting")
    print(f"\n{WAITING_RUNS:,} waiting runs: {share:.2f}% of a core, for the whole broker, over {WAITING_SECONDS} s.")


def compare(folder: Path, rounds: int) -> None:
    with broker_in(folder) as broker:
        client = broker.client()
        own = Engine("Substrate, WAL", broker.process.pid, lambda steps: client.call(f"chain{steps}.run").value)
        with ExitStack() as stack:
            journals = {"delete": "DBOS, rollback journal (its default)", "wal": "DBOS, WAL"}
            peers = [stack.enter_context(dbos(folder, *journal)) for journal in journals.items()]
            compare_steps([*peers, own], rounds)
        measure_waiting(broker)
