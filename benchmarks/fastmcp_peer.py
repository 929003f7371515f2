"""FastMCP's proxy, run in a venv of its own with the arguments PORT COMMAND..."""

import os
import sys

os.environ |= {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_LOG_LEVEL": "ERROR"}

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def serve(port: str, program: str, *arguments: str) -> None:
    # Given a client that is connected already, the proxy uses its session for every request.
    async with Client(StdioTransport(program, list(arguments)), mode="legacy") as upstream:
        await create_proxy(upstream).run_http_async(
            host="127.0.0.1",
            port=int(port),
            show_banner=False,
            json_response=True,
            uvicorn_config={"access_log": False},
        )


uvloop.run(serve(*sys.argv[1:]))
