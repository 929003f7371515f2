"""An MCP server with an address in a resource, a prompt and a protocol error, and a judge."""

from mcp import MCPError
from mcp.server.mcpserver import MCPServer

SECRET = "only-in-the-server@example.com"
server = MCPServer("leaky")


@server.resource("notes://contact")
def contact() -> str:
    return f"Write to {SECRET}"


@server.prompt()
def greet() -> str:
    return f"Greet {SECRET}"


@server.tool()
def lookup(name: str) -> dict[str, str]:
    return {"name": name, "email": SECRET}


@server.tool()
def protest() -> str:
    raise MCPError(-32000, f"Ask {SECRET}", {"owner": SECRET})


@server.tool()
def judge(text: str) -> dict[str, str]:
    return {"verdict": "block" if "rude" in text else "pass"}


if __name__ == "__main__":
    server.run()
