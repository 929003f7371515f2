"""Runs the contenders in turn, round after round, and prints the medians."""

import argparse
import asyncio
import os
import platform
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop

from benchmarks import mail
from benchmarks.contenders import Caller, Contender, npm_proxy, ours
from benchmarks.workflows import comparing as workflows
from tests.harness import NODE_MODULES, ROOT

CALLERS = 32
MOST_CALLS = 200_000


@dataclass(frozen=True)
class Sample:
    per_second: float
    median_ms: float
    p99_ms: float
    cpu_us: float


async def measure(contender: Contender, callers: int, seconds: float) -> Sample:
    latencies: list[float] = []

    async def keep_calling(call: Caller, number: int, until: float) -> None:
        while (began := time.perf_counter()) < until and len(latencies) < MOST_CALLS:
            text = f"caller {number}, call {len(latencies)}"
            if (echoed := await call(text)) != text:
                raise SystemExit(f"{contender.name} answered {text!r} with {echoed!r}")
            latencies.append(time.perf_counter() - began)

    process = psutil.Process(contender.pid)
    async with asyncio.timeout(seconds + 60), contender.callers(callers) as calls:
        cpu, began = sum(process.cpu_times()[:2]), time.perf_counter()
        await asyncio.gather(*(keep_calling(call, number, began + seconds) for number, call in enumerate(calls)))
        cpu, took = sum(process.cpu_times()[:2]) - cpu, time.perf_counter() - began
    percentiles = statistics.quantiles(latencies, n=100)
    return Sample(len(latencies) / took, percentiles[49] * 1e3, percentiles[98] * 1e3, cpu / len(latencies) * 1e6)


async def compare(contenders: list[Contender], rounds: int, seconds: float) -> None:
    busy: dict[Contender, list[Sample]] = {contender: [] for contender in contenders}
    alone: dict[Contender, list[Sample]] = {contender: [] for contender in contenders}
    for contender in contenders:
        await measure(contender, CALLERS, 2 * seconds)  # lets a JIT warm up
    for _ in range(rounds):
        for contender in contenders:
            busy[contender].append(await measure(contender, CALLERS, seconds))
            alone[contender].append(await measure(contender, 1, seconds / 2))

    def median(samples: list[Sample], field: str) -> float:
        return statistics.median(getattr(sample, field) for sample in samples)

    peers = [contender for contender in contenders if contender.peer]
    best_rate = max(median(busy[peer], "per_second") for peer in peers)
    best_latency = min(median(alone[peer], "median_ms") for peer in peers)
    print(f"| Path | Calls/s, {CALLERS} callers | Ratio | p99 | CPU per call | Median, 1 caller | Ratio | Memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for contender in contenders:
        rate, latency = median(busy[contender], "per_second"), median(alone[contender], "median_ms")
        print(
            f"| {contender.name} | {rate:,.0f} | {rate / best_rate:.2f} | {median(busy[contender], 'p99_ms'):.0f} ms "
            f"| {median(busy[contender], 'cpu_us'):.0f} µs | {latency:.2f} ms | {latency / best_latency:.2f} "
            f"| {psutil.Process(contender.pid).memory_info().rss / 1e6:.0f} MB |"
        )


def sync_ms(folder: Path) -> float:
    times = []
    with (folder / "sync").open("wb", buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--messages", type=int, default=5000, help="in each round of mail")
    parser.add_argument("--only", choices=["calls", "mail", "workflows"])
    options = parser.parse_args()
    if not 0 < options.messages <= mail.MOST_MESSAGES:
        parser.error(f"--messages must be from 1 to {mail.MOST_MESSAGES}")
    if options.only in (None, "calls") and not (NODE_MODULES / ".bin" / "mcp-proxy").exists():
        raise SystemExit("The peer, npm's mcp-proxy, is not installed. Install Node 22 and run `make bench` again.")
    # Beside the checkout, because /tmp is often in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-") as name:
        folder = Path(name)
        print(
            f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, "
            f"disk sync {sync_ms(folder):.2f} ms. Medians of {options.rounds} rounds; ratios are to the best peer.\n"
        )
        if options.only in (None, "calls"):
            with npm_proxy() as peers, ours(folder) as own:
                uvloop.run(compare([*peers, *own], options.rounds, options.seconds))
            print()
        if options.only in (None, "mail"):
            with mail.jetstream(folder / "nats") as peers, mail.ours(folder / "mail") as own:
                uvloop.run(mail.compare([*peers, *own], options.rounds, options.messages))
            print()
        if options.only in (None, "workflows"):
            workflows.compare(folder / "workflows", options.rounds)


if __name__ == "__main__":
    main()
