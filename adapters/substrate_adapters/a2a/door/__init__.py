"""The A2A door: each provider as an A2A agent at `/a2a/NAME`, whose tasks are the caller's calls.

    app        HTTP: who is asking, how much they may send, and for how long they are served.
    endpoints  a2a-sdk's JSON-RPC and REST routes, and the card's. `legacy_http` has those of A2A 0.3.
    grpc_door  As `app`, for gRPC. `grpc_methods` is its `endpoints`.
    legacy     A2A 0.3 in terms of 1.0.
    handler    A2A's operations and errors.
    desk       One caller's tasks at one provider. `window` finds and follows their calls through the gateway.
               A task is one call (`call_tasks`), or at a wrapped agent a series of them (`agent_tasks`).
    messages   What a message asks for. `answers` does the same for a reply to a tool's question.
    relaying   Messages for a provider that is an A2A agent itself.
    keys       The ids that make a message that is sent again the same call.
    shapes     How a call looks as a task, and `showing` how a wrapped agent's does.
    card       The card, which `signatures` signs.
    index      Which calls are tasks, and in which context.

Push notifications are in `a2a.push`.

Only `app`, `grpc_door`, `visit` and `index` work without the extra `a2a`. `extra` imports the rest when needed.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from substrate.adapter import Adapter, AsgiApp, Host
from substrate_adapters.a2a.door import index
from substrate_adapters.a2a.door.app import Door, GrpcDoor
from substrate_adapters.a2a.door.request import PATH
from substrate_adapters.a2a.push.sender import Sender
from substrate_adapters.a2a.push.webhooks import PushTools, Webhooks


class DoorAdapter(Adapter):
    tables = "substrate_adapters.a2a"
    kind = "a2a"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        host.retention.pruners["a2a_tasks"] = lambda: index.prune(host.store)
        host.retention.pruners["a2a_webhooks"] = Webhooks(host).prune

    def toolsets(self) -> list[object]:
        return [PushTools(Webhooks(self.host))]

    async def run(self) -> None:
        await Sender(self.host).run()

    def routes(self) -> Mapping[str, AsgiApp]:
        return {PATH: Door(self.host)}

    def grpc_services(self) -> Mapping[str, Callable[[str, bytes, Any], Awaitable[None]]]:
        return {} if self.host.config().settings.doors.get("a2a") == "off" else GrpcDoor(self.host).services()
