"""The MCP door: `/mcp` with all that an agent may use, and `/mcp/PROVIDER` as a stand-in for one server.

    app        HTTP: who is asking, and in which era. Begin here. `reply` writes the response.
    local      The home's socket. Each connection has a `caller`, and is one `socketsession`.
    modern     Requests that stand alone. A tool's questions are returned, and the retry finds the parked call.
    legacy     Requests within `sessions`. A tool's questions are sent down the open response.
    handler    The methods that both eras have, each turned into a call.
    endpoints  What each path shows, and which provider a name or one of its `uris` belongs to.
    shapes     How a result or a refusal looks to a client. `names` and `definitions` do the same for tools.
    tasks      A call as a task. `apps` and `extensions` carry the other additions to MCP.
    streams    What each of a session's streams has sent, for a client that comes back after a break.

It is plain ASGI. The `mcp` package's server would drop the fields that it does not know, and triple a call's cost.
"""
