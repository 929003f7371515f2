"""One server with many tools, of which each operation takes the next."""

import asyncio
import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import substrate
from benchmarks.load import echoing
from benchmarks.mcp_caller import mcp_caller
from benchmarks.measuring import Plan, require
from benchmarks.ours import AGENT, MCP_TOOL, TOOL, Guarded
from benchmarks.report import Target
from benchmarks.scale.comparing import CALLERS, FACTOR, Subject, compare

TOOLS = 500
_NARROW = "narrow"
_DOOR_CALLERS = 8


@asynccontextmanager
async def with_tools(folder: Path, size: int, protocol: str) -> AsyncIterator[Subject]:
    numbers = itertools.cycle(range(1, size))

    async def through_the_sdk(text: str) -> str:
        return (await client.call(f"{TOOL}{next(numbers)}", {"text": text})).text

    async def through_the_door(text: str) -> str:
        return await door(text, f"{MCP_TOOL}{next(numbers)}")

    async def find() -> None:
        number = next(numbers)
        found = (await client.call("substrate.find_tools", {"query": f"desk{number}"})).value["tools"]
        require(f"{TOOL}{number}" in [tool["name"] for tool in found], f"The search missed {TOOL}{number}.")

    async def list_own() -> None:
        require([tool["name"] for tool in await narrow.tools()] == [TOOL], "An agent's list is not its one tool.")

    with Guarded(folder, tools=size) as broker:
        key = substrate.Key.generate()
        await broker.ask("agent_add", name=_NARROW, did=key.did, allow=[TOOL])
        async with (
            substrate.AsyncClient(AGENT, home=broker.home) as client,
            substrate.AsyncClient(key=key, home=broker.home) as narrow,
            mcp_caller(broker.http_port, MCP_TOOL, protocol, await broker.token(AGENT)) as door,
        ):
            require(len(await client.tools()) == size, f"The catalogue does not have {size} tools.")
            for _ in range(0, size, CALLERS):
                await asyncio.gather(*(echoing(through_the_sdk)() for _ in range(CALLERS)))
            operations = {
                f"A call through the SDK, {CALLERS} at once": [echoing(through_the_sdk)] * CALLERS,
                f"A call through the MCP door, {_DOOR_CALLERS} at once": [echoing(through_the_door)] * _DOOR_CALLERS,
                "Listing, for an agent with a right to one": [list_own],
                "A search with `find_tools`": [find],
            }
            yield Subject(size, broker.pid, operations)


async def run(folder: Path, plan: Plan) -> list[Target]:
    size = plan.count(TOOLS)
    async with (
        with_tools(folder / "small", size, plan.protocol) as small,
        with_tools(folder / "large", FACTOR * size, plan.protocol) as large,
    ):
        note = "Each tool has a schema of its own and was called beforehand. The calls go to all of them in turn."
        return await compare("tools", small, large, plan, note)
