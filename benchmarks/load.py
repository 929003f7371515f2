"""Contenders, and the two ways to apply load to them. Both check every reply against its request."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from benchmarks.measuring import Invalid, Meter, percentile

Caller = Callable[[str], Awaitable[str]]
"""Has a text echoed."""
Operation = Callable[[], Awaitable[object]]

MOST_OPERATIONS = 200_000
PATIENCE = 30
_numbers = itertools.count()


@dataclass(frozen=True)
class Turn:
    per_second: float
    median: float
    p99: float
    cpu: float
    generator_cpu: float


@dataclass
class Stream:
    latencies: list[float] = field(default_factory=list)
    """From when each call was due until it had ended, whether well or not."""
    delays: list[float] = field(default_factory=list)
    """The generator's own part in that."""
    errors: Counter[str] = field(default_factory=Counter)


def echoing(call: Caller) -> Operation:
    """No text is sent twice, so neither a cache nor another caller's reply can pass."""

    async def echo() -> None:
        text = f"call number {next(_numbers)}"
        if (echoed := await call(text)) != text:
            raise Invalid(f"{text!r} was answered with {echoed!r}")

    return echo


async def closed_loop(pid: int, workers: Sequence[Operation], seconds: float) -> Turn:
    """Each worker begins its next operation as soon as its last has ended."""
    latencies: list[float] = []

    async def keep_going(operation: Operation) -> None:
        began = time.perf_counter()
        while True:
            await operation()
            latencies.append((ended := time.perf_counter()) - began)
            if (began := ended) >= until or len(latencies) >= MOST_OPERATIONS:
                return

    meter, until = Meter(pid), time.perf_counter() + seconds
    async with asyncio.timeout(seconds + PATIENCE):
        await asyncio.gather(*map(keep_going, workers))
    cost = meter.per(len(latencies))
    return Turn(1 / cost.time, percentile(latencies, 50), percentile(latencies, 99), cost.cpu, cost.generator_cpu)


async def open_loop(workers: Sequence[Operation], per_second: float, count: int) -> Stream:
    """The workers take turns on a fixed schedule, which does not wait for replies."""
    stream, running = Stream(), set()

    async def one(operation: Operation, due: float) -> None:
        stream.delays.append(time.perf_counter() - due)
        try:
            await operation()
        except asyncio.CancelledError:
            stream.errors["no answer"] += 1
        except Exception as error:
            stream.errors[getattr(error, "reason", type(error).__name__)] += 1
        stream.latencies.append(time.perf_counter() - due)

    began = time.perf_counter()
    for number in range(count):
        due = began + number / per_second
        await _not_before(due)
        running.add(task := asyncio.create_task(one(workers[number % len(workers)], due)))
        task.add_done_callback(running.discard)
    _, late = await asyncio.wait(running, timeout=PATIENCE)
    for task in late:
        task.cancel()
    await asyncio.gather(*late)
    return stream


async def _not_before(due: float) -> None:
    """uvloop rounds to milliseconds, so it can wake early, and would spin on a shorter sleep."""
    while (early := due - time.perf_counter()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(max(early, 0.001))


@dataclass(frozen=True)
class Contender:
    """Something that stands in front of its own copy of the echo server, and one way to call it."""

    name: str
    pid: int
    connect: Callable[[str], AbstractAsyncContextManager[Caller]]
    """Takes an agent's name, which means nothing to a proxy."""
    multiplexes: bool = False
    """Whether one agent's callers share a connection."""

    @asynccontextmanager
    async def workers(self, agents: Sequence[str]) -> AsyncIterator[list[Operation]]:
        """One for each name. An agent that is named several times has as many."""
        async with AsyncExitStack() as stack:
            callers: dict[str, Caller] = {}
            workers = []
            for agent in agents:
                if not (self.multiplexes and agent in callers):
                    callers[agent] = await stack.enter_async_context(self.connect(agent))
                workers.append(echoing(callers[agent]))
            yield workers
