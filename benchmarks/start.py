"""From starting a process to its first answer: the broker, and the command line."""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

from benchmarks import proxies
from benchmarks.load import PATIENCE, Caller, echoing
from benchmarks.mcp_caller import Refused, mcp_caller
from benchmarks.measuring import Plan, interleaved, require
from benchmarks.ours import AGENT, MCP_TOOL, TOOL, Guarded
from benchmarks.processes import SUBSTRATE, free_port, running
from benchmarks.report import Target, ms, table

_POLL_SECONDS = 0.005


async def run(folder: Path, plan: Plan) -> list[Target]:
    peer = proxies.fastmcp()

    async def start_peer() -> float:
        port, began = free_port(), time.perf_counter()
        with running(peer.command(port), folder / "fastmcp.log"):
            await _first_call(lambda: mcp_caller(port, "echo", plan.protocol))
            return time.perf_counter() - began

    async def start_ours() -> float:
        port, began = free_port(), time.perf_counter()
        try:
            broker.launch(port)
            await _first_call(lambda: mcp_caller(port, MCP_TOOL, plan.protocol, token))
            return time.perf_counter() - began
        finally:
            broker.close()

    async def import_grpc() -> float:
        began = time.perf_counter()
        broker.beside(sys.executable, "-c", "import grpc")
        return time.perf_counter() - began

    async def call() -> float:
        text, began = f"at {time.time()}", time.perf_counter()
        printed = broker.beside(SUBSTRATE, "call", TOOL, json.dumps({"text": text}), "--as", AGENT)
        require(printed.strip() == text, f"`substrate call` printed {printed!r} for {text!r}.")
        return time.perf_counter() - began

    with Guarded(folder) as broker:
        token = await broker.token(AGENT)
        python, command = await interleaved([import_grpc, call], 2 * plan.rounds, lambda turn: turn())
    theirs, ours = await interleaved([start_peer, start_ours], plan.rounds, lambda turn: turn())
    table(
        ["From the start of a process", "Time", "Ratio"],
        [
            [f"{peer.name}, to its first answer", ms(theirs), "1.00"],
            ["`substrate serve`, to its first answer", ms(ours), f"{ours / theirs:.2f}"],
            ['`python -c "import grpc"`, to its end', ms(python), "1.00"],
            ["`substrate call`, to its end", ms(command), f"{command / python:.2f}"],
        ],
        f"The first answer is to a tool call over MCP {plan.protocol}, so it includes starting the echo server. "
        "The broker's home exists already, since the caller needs a token.",
    )
    return [
        Target("Start to ready, to FastMCP's proxy's", ours / theirs, "at most", 1),
        Target('`substrate call`, to `python -c "import grpc"`', command / python, "at most", 3),
    ]


async def _first_call(connect: Callable[[], AbstractAsyncContextManager[Caller]]) -> None:
    async with asyncio.timeout(PATIENCE):
        while True:
            with suppress(ConnectionError, Refused):
                async with connect() as call:
                    await echoing(call)()
                    return
            await asyncio.sleep(_POLL_SECONDS)
