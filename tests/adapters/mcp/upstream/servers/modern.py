"""A modern HTTP server on the official Python SDK, which checks the headers that its era requires."""

import socket
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field

server = MCPServer("modern")
waits = {"begun": 0, "cancelled": 0}


@server.tool()
def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return region


@server.tool()
async def steps(count: int, context: Context) -> str:
    for step in range(1, count + 1):
        await context.report_progress(step, count)
    return "done"


@server.tool()
async def grow(name: str, context: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await context.notify_tools_changed()
    return name


@server.tool()
async def hang() -> None:
    waits["begun"] += 1
    try:
        await anyio.sleep(120)
    finally:
        waits["cancelled"] += 1


@server.tool()
def hangs() -> dict[str, int]:
    return waits


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
