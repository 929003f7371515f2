"""How much a run does, and its clocks, gauges and rounds. Times are in seconds."""

import asyncio
import math
import os
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TypeVar

import psutil


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float
    """Of one contender's turn under load."""
    shrink: int
    slow_peers: bool
    protocol: str
    """The version of MCP, where there is time for only one."""
    itemise: bool = False
    """Whether counts are also listed by function, statement and system call."""

    def count(self, full: int) -> int:
        return max(1, full // self.shrink)

    def duration(self, full: float) -> float:
        return full / self.shrink


C = TypeVar("C")
S = TypeVar("S")


class Invalid(Exception):
    """The run cannot give an honest figure."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Invalid(fault)


@dataclass(frozen=True)
class Cost:
    """Of one operation."""

    time: float
    cpu: float
    generator_cpu: float


class Meter:
    """Runs from when it is made. `pid` is the contender, without its children; this process is the load generator."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._began = self._read()

    def per(self, operations: int) -> Cost:
        return Cost(*((now - then) / operations for now, then in zip(self._read(), self._began, strict=True)))

    def _read(self) -> tuple[float, float, float]:
        return time.perf_counter(), sum(self._process.cpu_times()[:2]), time.process_time()


def megabytes(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6


async def percent_of_a_core(pid: int, seconds: float) -> float:
    meter = Meter(pid)
    await asyncio.sleep(seconds)
    cost = meter.per(1)
    return 100 * cost.cpu / cost.time


def percentile(values: Sequence[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(values)[max(0, math.ceil(len(values) * percent / 100) - 1)]


def medians(samples: Sequence[S]) -> S:
    """Of numbers, or of dataclasses of numbers field by field."""
    if isinstance(samples[0], int | float):
        return statistics.median(samples)
    return type(samples[0])(*map(statistics.median, zip(*map(astuple, samples), strict=True)))


async def interleaved(contenders: Sequence[C], rounds: int, turn: Callable[[C], Awaitable[S]]) -> list[S]:
    """Each one's medians, after a round that only warms up. The order reverses each round, so drift favours none."""
    samples: list[list[S]] = [[] for _ in contenders]
    order = list(range(len(contenders)))
    for _ in range(1 + rounds):
        for index in order:
            samples[index].append(await turn(contenders[index]))
        order.reverse()
    return [medians(own[1:]) for own in samples]


def sync_time(folder: Path) -> float:
    times = []
    with (folder / "sync").open("wb", buffering=0) as file:
        for _ in range(200):
            began = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times)
