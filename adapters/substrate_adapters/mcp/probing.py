"""Many clients open with `server/discover`, and send `initialize` if that is refused.

Where the client has a server of its own, it is that server's answer which counts. The two then agree on an era as they
would with no broker between them, and the server is launched only once.
"""

import asyncio
from collections.abc import Callable

from substrate.adapter import JsonObject
from substrate.model.clientsession import ClientSession, Workspace


class ProbingClient(ClientSession):
    """A client at the home's socket. The door and its server's connection meet here while the era is open."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.refuse_probe: Callable[[JsonObject], None] | None = None
        """Set if its first request is `server/discover`. Answers that with a JSON-RPC error."""
        self.probe_passed_on = False
        """Its server has been sent the probe and nothing else, and so can still be greeted in either era."""
        self.moved_on = asyncio.Event()
        """It has sent a request after the probe, and `hello` is what it says now."""
