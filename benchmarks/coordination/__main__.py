"""Plays every trial on plain mail and under the referee, and prints a Markdown table."""

import argparse
import asyncio
import os
import platform
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path

import uvloop

from benchmarks.coordination import report
from benchmarks.coordination.arena import broker_for, media
from benchmarks.coordination.graphs import FAMILIES
from benchmarks.coordination.mailed import Mailed
from benchmarks.coordination.modelled import Modelled, check_model, models_in
from benchmarks.coordination.refereed import Refereed
from benchmarks.coordination.runs import Run, Trial
from benchmarks.coordination.scripted import Fault, Scripted
from benchmarks.coordination.tasks import TASKS
from substrate.base.names import fit_name
from tests.harness import Broker

_FAULTS = {fault.name.lower().replace("_", "-"): fault for fault in Fault}
_MOST_SEEDS = 100
_MS_A_TURN = {"mail": 10, "refereed": 18}
"""What is allowed for one agent's turn: the broker's CPU time at 100 agents, and a margin."""
_LEAST_DEADLINE_MS, _MOST_DEADLINE_MS = 2500, 5400


async def play_all(medium: Mailed | Refereed, trials: list[Trial], options: argparse.Namespace) -> list[Run]:
    """The trials have one size. They go side by side, so the deadline must cover a round of each at once."""
    size, began = trials[0].size, time.perf_counter()
    deadline_ms = min(max(len(trials) * size * max(_MS_A_TURN.values()), _LEAST_DEADLINE_MS), _MOST_DEADLINE_MS)
    abreast, deadline = deadline_ms // (size * _MS_A_TURN[medium.name]), options.patience * deadline_ms / 1000
    room, faults = asyncio.Semaphore(abreast), tuple(_FAULTS[name] for name in options.faults)

    async def play(trial: Trial) -> Run:
        run = Run(trial, dict.fromkeys(trial.graph, Scripted(str(trial), options.rate, faults)), deadline)
        async with room:
            await medium.play(run)
        return run

    runs = await asyncio.gather(*map(play, trials))
    took = time.perf_counter() - began
    print(f"{size} agents, {medium.name}: {len(runs)} runs in {took:.0f} s, deadline {deadline:.1f} s", file=sys.stderr)
    return runs


async def play_with_model(medium: Mailed | Refereed, trials: list[Trial], options: argparse.Namespace) -> list[Run]:
    """One run after another, since the agents of a single one already ask the model side by side."""
    player = Modelled(medium.clients, options.model, options.deadline)
    runs = [Run(trial, dict.fromkeys(trial.graph, player), options.deadline) for trial in trials]
    for run in runs:
        began = time.perf_counter()
        await medium.play(run)
        print(f"{run.trial}, {medium.name}: {time.perf_counter() - began:.0f} s", file=sys.stderr)
    print(f"{trials[0].size} agents, {medium.name}: {player.bill}", file=sys.stderr)
    return runs


async def compare(broker: Broker, options: argparse.Namespace) -> dict[str, list[Run]]:
    runs = defaultdict(list)
    async with media(broker, max(options.sizes)) as both:
        for size, medium in product(options.sizes, both):
            chosen = product(options.tasks, options.graphs, options.seeds)
            trials = [Trial(TASKS[task], family, size, seed) for task, family, seed in chosen]
            runs[medium.name] += await (play_with_model if options.model else play_all)(medium, trials, options)
    return runs


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.coordination", description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, help="numbers of agents, 4 to 128")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--graphs", nargs="+", choices=FAMILIES, default=[*FAMILIES])
    parser.add_argument("--faults", nargs="+", choices=_FAULTS, default=[*_FAULTS])
    parser.add_argument("--rate", type=float, default=0.1, help="the share of moves that are faulty")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1], help="each gives other graphs and other faults")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the deadlines, for a slower machine")
    parser.add_argument("--model", metavar="NAME", help="one of the config's `models`, to play every agent")
    parser.add_argument("--config", type=Path, default=Path("substrate.yaml"), help="the file that has --model")
    parser.add_argument("--deadline", type=float, default=60, help="with --model, the seconds that a round may take")
    options = parser.parse_args()
    options.sizes = options.sizes or ([4] if options.model else [4, 16, 100])
    for holds, advice in (
        (all(4 <= size <= 128 for size in options.sizes), "--sizes must be from 4 to 128"),
        (0 <= options.rate <= 1, "--rate must be from 0 to 1"),
        (len(options.seeds) <= _MOST_SEEDS, f"--seeds takes {_MOST_SEEDS} at most"),
        (0.1 <= options.patience <= 100, "--patience must be from 0.1 to 100"),
        (1 <= options.deadline <= 600, "--deadline must be from 1 to 600"),
    ):
        if not holds:
            parser.error(advice)
    return options


def main() -> None:
    options = parse_options()
    models = models_in(options.config, options.model) if options.model else None
    with tempfile.TemporaryDirectory() as folder, broker_for(Path(folder), max(options.sizes), models) as broker:
        if options.model:
            options.model = fit_name(options.model)
            check_model(broker, options.model)
        runs = uvloop.run(compare(broker, options))
    scripted = f"Scripted agents, {options.rate:.0%} of moves faulty"
    players = f"Agents played by {options.model}" if options.model else scripted
    print(
        f"{players}, seeds {' '.join(map(str, options.seeds))}."
        f" {os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python {platform.python_version()}."
    )
    print("", *report.table(runs), "", *report.verdicts(runs), sep="\n")


if __name__ == "__main__":
    main()
