"""A steady stream of calls from many agents to one shared server, which does not slow down when the replies do."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks import proxies
from benchmarks.load import Contender, Stream, closed_loop, open_loop
from benchmarks.measuring import Cost, Meter, Plan, megabytes, percentile
from benchmarks.ours import Guarded
from benchmarks.proofs import prove
from benchmarks.report import Target, ms, table, us

PER_SECOND, AGENTS, SECONDS = 1000, 100, 60


@dataclass(frozen=True)
class _Run:
    name: str
    stream: Stream
    cost: Cost
    megabytes: float

    @property
    def p99(self) -> float:
        return percentile(self.stream.latencies, 99)

    def row(self, peer: "_Run") -> list[str]:
        latencies, errors = self.stream.latencies, self.stream.errors
        return [
            *(self.name, ", ".join(f"{count:,} {kind}" for kind, count in errors.items()) or "0"),
            *(ms(percentile(latencies, 50)), ms(self.p99), f"{self.p99 / peer.p99:.2f}", ms(max(latencies))),
            *(us(self.cost.cpu), us(self.cost.generator_cpu), ms(percentile(self.stream.delays, 99))),
            f"{self.megabytes:.0f} MB",
        ]


async def run(folder: Path, plan: Plan) -> list[Target]:
    agents, count = [f"agent{number}" for number in range(AGENTS)], plan.count(PER_SECOND * SECONDS)

    async def measure(contender: Contender) -> _Run:
        async with contender.workers(agents) as workers:
            await closed_loop(contender.pid, workers, 3 * plan.seconds)  # lets a JIT warm up
            meter = Meter(contender.pid)
            stream = await open_loop(workers, PER_SECOND, count)
            return _Run(contender.name, stream, meter.per(count), megabytes(contender.pid))

    with proxies.npm().started(folder) as npm, Guarded(folder, agents) as broker:
        door = await measure(broker.door(plan.protocol))
        peer = await measure(npm[plan.protocol])
        sdk = await measure(broker.sdk())
        head = [f"{PER_SECOND:,} calls/s from {AGENTS} agents for {count / PER_SECOND:g} s", "Errors", "Median", "p99"]
        table(
            [*head, "Ratio", "Longest", "CPU per call", "Generator's CPU", "Generator's delay, p99", "Memory"],
            [one.row(peer) for one in (peer, sdk, door)],
            "Each has one unbroken run, the peer between ours. Every agent has its own connection, and at Substrate "
            "its own key or token. Latency counts from when a call was due, and so includes the generator's delay.",
            await prove(broker),
        )
    return [
        target
        for way, one in {"the SDK": sdk, "the MCP door": door}.items()
        for target in (
            Target(f"Steady load through {way}: errors", one.stream.errors.total(), "at most", 0, unit=""),
            Target(f"Steady load through {way}: p99, to npm mcp-proxy's", one.p99 / peer.p99, "at most", 3),
        )
    ]
