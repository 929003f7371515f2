"""The A2A door: each provider as an A2A agent at `/a2a/NAME`, whose tasks are the caller's calls.

    app        HTTP: who is asking, how much they may send, and for how long they are served.
    endpoints  a2a-sdk's JSON-RPC and REST routes, and the card's.
    handler    A2A's operations and errors.
    desk       One caller's tasks at one provider, in terms of the gateway.
    messages   What a message asks for. `answers` does the same for a reply to a tool's question.
    relaying   Messages for a provider that is an A2A agent itself.
    shapes     How a call looks as a task.
    card       The signed card.
    index      Which calls are tasks, and in which context.

Only `app`, `visit` and `index` work without the extra `a2a`. The rest is imported with the first request.
"""

from collections.abc import Mapping

from substrate.adapter import Adapter, AsgiApp, Host
from substrate_adapters.a2a.door import index
from substrate_adapters.a2a.door.app import Door
from substrate_adapters.a2a.door.visit import PATH


class DoorAdapter(Adapter):
    kind = "a2a"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        host.retention.pruners["a2a_tasks"] = lambda: index.prune(host.store)

    def routes(self) -> Mapping[str, AsgiApp]:
        return {PATH: Door(self.host)}
