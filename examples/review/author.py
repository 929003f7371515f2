"""The author is the official MCP client, with a URL and a token. A script stands in for its model."""

import asyncio
import os

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

DRAFTS = [
    "This release fixes some things.",
    "Version 2.1 fixes some things.",
    "Version 2.1 retries failed uploads.",
]


async def write(client: Client) -> None:
    async def use(tool: str, **arguments):
        result = await client.call_tool(f"substrate__conversation_{tool}", arguments)
        if result.is_error:
            print(f"author: refused. {result.content[0].text}")
        return result.structured_content

    print("author: my tools are", ", ".join(tool.name for tool in (await client.list_tools()).tools))
    roles = {"author": "author", "reviewer": ["editor", "checker"]}
    id = (await use("open", protocol="review", roles=roles, goal="A release note of one line"))["id"]
    await use("move", id=id, move="accept")  # models do try to approve their own work

    drafts = iter(DRAFTS)
    while "outcome" not in (brief := (await use("wait", id=id))["brief"]):
        if brief["your_turn"]:
            print("author: submit", text := next(drafts))
            await use("move", id=id, move="submit", body={"text": text}, turn=brief["turn"])
    print(f"author: {brief['outcome']['end']}, conversation {id}")


async def main() -> None:
    url = os.environ.get("SUBSTRATE_MCP_URL", "http://127.0.0.1:7451/mcp")
    headers = {"Authorization": f"Bearer {os.environ['SUBSTRATE_TOKEN']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        await write(client)


asyncio.run(main())
