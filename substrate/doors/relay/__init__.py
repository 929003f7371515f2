"""`substrate stdio`, which carries a client's lines to the MCP door and back, as they were written.

A client launches one for each of its servers and may wait only a second for it. So up to the first answer, nothing is
imported but the cheap parts of the standard library: no `typing`, `dataclasses`, `pathlib` or `asyncio`.

    command     Reads the command line, and finds or starts the home's broker.
    pump        All reading and writing. `base.homesocket` describes the lines that it exchanges with the door.
    requests    Sees that each request is sent at most once and answered once, whatever becomes of the broker.
    replay      The handshake and the subscriptions, which a broker that has restarted must be sent again.
"""
