"""The client side of MCP, for one connection to one server."""
