"""Many clients open with `server/discover`, and send `initialize` if that is refused.

Where the client has a server of its own, it is that server's answer which counts. The two then agree on an era as they
would with no broker between them, and the server is launched only once.
"""

import asyncio
from collections.abc import Callable

from substrate.adapter import JsonObject
from substrate.model.clientsession import ClientSession, Workspace
from substrate_adapters.mcp.protocol import METHOD_NOT_FOUND
from substrate_adapters.mcp.upstream.failures import BadAnswer, Rejected, RpcError
from substrate_adapters.mcp.upstream.handshake import Greeting, shake_hands
from substrate_adapters.mcp.upstream.hello import Hello
from substrate_adapters.mcp.upstream.peer import Peer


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


_NO_SUCH_METHOD = {"code": METHOD_NOT_FOUND, "message": "Method not found"}


async def pass_probe_on(peer: Peer, hello: Hello, client: ProbingClient) -> Greeting | None:
    """None if the server did not take it up, and the client has gone on to something else."""
    if client.refuse_probe is None or client.moved_on.is_set():
        return None
    probe = asyncio.create_task(shake_hands(peer, "modern", hello))
    moved_on = asyncio.create_task(client.moved_on.wait())
    client.probe_passed_on = True
    try:
        await asyncio.wait([probe, moved_on], return_when=asyncio.FIRST_COMPLETED)
        if not client.moved_on.is_set():
            try:
                return probe.result()
            except (RpcError, BadAnswer, Rejected) as refusal:
                client.refuse_probe(refusal.error if isinstance(refusal, RpcError) else _NO_SUCH_METHOD)
            await moved_on
        peer.transport.version = None
        return None
    finally:
        client.probe_passed_on = False
        for task in (probe, moved_on):
            task.cancel()
        await asyncio.gather(probe, moved_on, return_exceptions=True)
