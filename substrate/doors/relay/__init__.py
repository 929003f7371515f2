"""`substrate stdio`, which carries a client's lines to the MCP door and back, as they were written.

A client launches one for each of its servers and may wait only a second for it. So up to the first answer, nothing is
imported but the cheap parts of the standard library: no `typing`, `dataclasses`, `pathlib` or `asyncio`.

    command     Reads the command line, and finds or starts the home's broker.
    wire        The home's socket, and what is said on it beside MCP. The door shares this.
    pump        All reading and writing.
    requests    Sees that each request is sent at most once and answered once, whatever becomes of the broker.
    standing    The handshake and the subscriptions, which a broker that has restarted must hear again.
    state       Which servers lost their state in a restart, without the client knowing yet.
"""
