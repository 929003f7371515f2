"""Calls a second with many callers, and latency with one."""

from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks import proxies
from benchmarks.load import Contender, Turn, closed_loop
from benchmarks.mcp_caller import LEGACY, MODERN
from benchmarks.measuring import Plan, interleaved, megabytes
from benchmarks.ours import AGENT, Guarded
from benchmarks.proofs import prove
from benchmarks.report import Target, ms, table, us

CALLERS = 32
_SDK, _DOOR = "the SDK, signed", "the MCP door"
_RATES, _LATENCY = {_SDK: 1.1, _DOOR: 1.5}, 2.5
"""The targets, as multiples of npm mcp-proxy's figures."""


async def run(folder: Path, plan: Plan) -> list[Target]:
    peers = [proxies.npm(), *([proxies.pypi(), proxies.fastmcp()] if plan.slow_peers else [])]
    async with AsyncExitStack() as stack:
        npm, *slow = [list(stack.enter_context(peer.started(folder)).values()) for peer in peers]
        broker = stack.enter_context(Guarded(folder))
        ours = {_SDK: [broker.sdk()], _DOOR: [broker.door(LEGACY), broker.door(MODERN)]}
        contenders = [one for group in (npm, *slow, *ours.values()) for one in group]
        workers = {one: await stack.enter_async_context(one.workers([AGENT] * CALLERS)) for one in contenders}
        for one in npm:
            await closed_loop(one.pid, workers[one], 2 * plan.seconds)  # its JIT needs more than one round to warm up

        async def measure(callers: int, seconds: float) -> dict[Contender, Turn]:
            turns = await interleaved(
                contenders, plan.rounds, lambda one: closed_loop(one.pid, workers[one][:callers], seconds)
            )
            return dict(zip(contenders, turns, strict=True))

        busy, alone = await measure(CALLERS, plan.seconds), await measure(1, plan.seconds / 4)
        best_rate, best_latency = max(busy[one].per_second for one in npm), min(alone[one].median for one in npm)
        rate = {one: busy[one].per_second / best_rate for one in contenders}
        latency = {one: alone[one].median / best_latency for one in contenders}
        head = ["Path", f"Calls/s, {CALLERS} callers", "Ratio", "p99", "CPU per call", "Generator's CPU"]
        table(
            [*head, "Median, 1 caller", "Ratio", "Memory"],
            [
                [
                    *(one.name, f"{busy[one].per_second:,.0f}", f"{rate[one]:.2f}", ms(busy[one].p99)),
                    *(us(busy[one].cpu), us(busy[one].generator_cpu)),
                    *(ms(alone[one].median), f"{latency[one]:.2f}", f"{megabytes(one.pid):.0f} MB"),
                ]
                for one in contenders
            ],
            "Ratios are to npm mcp-proxy's better version of MCP. The door's targets are held to its worse one.",
            await prove(broker),
        )
    targets = []
    for way, own in ours.items():
        many = f"Calls/s with {CALLERS} callers through {way}, to npm mcp-proxy's"
        one = f"Median latency of one caller through {way}, to npm mcp-proxy's"
        targets.append(Target(many, min(map(rate.get, own)), "at least", _RATES[way]))
        targets.append(Target(one, max(map(latency.get, own)), "at most", _LATENCY))
    return targets
