"""MCP servers as providers, and the door for MCP clients.

    servers/       What the config asks for. An *entry* is what the user wrote; a *server* is that with its variables
                   expanded. Nothing here starts anything.
    supervision/   When servers run. An *instance* is one child process or one HTTP session, held by one agent or by
                   all, and the *process limit* caps the children of all servers together.
    oauth/         Tokens for servers that want them, and what the door says about getting one for the broker.
    upstream/      How to speak to one instance. A *transport* carries messages, the *peer* pairs requests with their
                   answers, and the *session* knows MCP in both *eras*: legacy, with a handshake, and modern.
    door/          How to speak to clients.
    clients/       The config files of clients, for `substrate import` and `substrate connect`.
    bridge/        `substrate stdio` for a broker that is reached over HTTP.

Definitions and results are plain dicts throughout. The `mcp` package carries none of them: its models drop the
fields they do not know, and its client cannot supervise a process.
"""

from substrate_adapters.mcp.adapter import McpAdapter

__all__ = ["McpAdapter"]
