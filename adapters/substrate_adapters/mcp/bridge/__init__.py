"""`substrate stdio`, which joins a client's standard streams to the door of a running broker.

The door knows MCP. The bridge passes messages on as they were written, and adds only what HTTP has and stdio lacks.

    streams   Lines in and out.
    link      One HTTP exchange with the door, wherever it is now. It tells what was *unsent* from what was *lost*.
    legacy    The session and its stream, which are begun again after the broker's restart.
    modern    The headers, and subscriptions that outlast a restart.
    relay     Sends each message its way, and sees that each request is answered once.
"""
