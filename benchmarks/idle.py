"""What agents cost that are connected and do nothing."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

import substrate
from benchmarks.load import PATIENCE
from benchmarks.measuring import Plan, megabytes, percent_of_a_core, require
from benchmarks.ours import TOOL, Guarded
from benchmarks.report import Target, table

AGENTS = 1000
SECONDS = 20
"""The SDK's keepalive period, so that each connection's ping is counted once."""
_SETTLING_SECONDS = 2


async def run(folder: Path, plan: Plan) -> list[Target]:
    agents, seconds = [f"agent{number}" for number in range(plan.count(AGENTS))], plan.duration(SECONDS)

    async def watch() -> tuple[float, float]:
        await asyncio.sleep(_SETTLING_SECONDS)
        before = _connections(broker)
        share = await percent_of_a_core(broker.pid, seconds)
        kept = len(before & _connections(broker))
        require(kept >= len(agents), f"Only {kept} connections lasted, for {len(agents)} agents.")
        return megabytes(broker.pid), share

    with Guarded(folder, agents) as broker:
        empty = megabytes(broker.pid)
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(substrate.AsyncClient(one, home=broker.home)) for one in agents]
            for agent, client in zip(agents, clients, strict=True):
                require((await client.call(TOOL, {"text": agent})).text == agent, f"{agent} had another's reply.")
            connected = await watch()
            waits = [asyncio.create_task(client.receive(wait=None)) for client in clients]
            waiting = await watch()
            await _wake(broker, waits)

    states = {"connected": connected, "each waiting for mail": waiting}
    table(
        [f"{len(agents):,} idle agents", "Memory", f"Share of a core, over {seconds:g} s"],
        [[state.capitalize(), f"{memory:.0f} MB", f"{share:.2f}%"] for state, (memory, share) in states.items()],
        f"Each has its own key and connection, and has made one call. Before any connected, it was {empty:.0f} MB.",
    )
    return [
        target
        for state, (memory, share) in states.items()
        for target in (
            Target(f"{len(agents):,} idle agents, {state}: memory", round(memory), "under", 300, unit=" MB"),
            Target(f"{len(agents):,} idle agents, {state}: share of a core", share, "under", 2, unit="%"),
        )
    ]


def _connections(broker: Guarded) -> set:
    sockets = psutil.Process(broker.pid).net_connections("tcp")
    return {one.raddr for one in sockets if one.status == psutil.CONN_ESTABLISHED}


async def _wake(broker: Guarded, waits: list[asyncio.Task]) -> None:
    """Shows that each was really waiting."""
    require(not any(wait.done() for wait in waits), "An agent stopped waiting for mail.")
    async with asyncio.timeout(PATIENCE), substrate.AsyncClient("operator", home=broker.home) as operator:
        for agent, wait in zip(broker.agents, waits, strict=True):
            await operator.send(agent, agent)
            require([message.body for message in await wait] == [agent], f"{agent} was not woken by its mail.")
