"""One tool, as a function and as an MCP server on the official SDK."""

import substrate


@substrate.tool
def say(text: str) -> str:
    if text == "fail":
        raise substrate.ToolError("Told to fail.")
    return text


if __name__ == "__main__":
    from mcp.server.mcpserver import MCPServer
    from mcp.types import CallToolResult, TextContent

    server = MCPServer("parrot")

    @server.tool(name="say")
    def say_by_mcp(text: str) -> CallToolResult:
        said = TextContent(type="text", text="Told to fail." if text == "fail" else text)
        return CallToolResult(content=[said], is_error=text == "fail")

    server.run()
