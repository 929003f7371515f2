"""The A2A door: each provider as an A2A agent at `/a2a/NAME`, whose tasks are the caller's calls.

A request passes these in order. Only `app`, `request` and `index` work without the extra `a2a`.

    app                      Admits it.
    endpoints, grpc_methods  Have a2a-sdk read it. `legacy` translates A2A 0.3, and `card` makes the signed card.
    handler                  A2A's operations and errors. Those on push notifications go on to `a2a.push`.
    service, agent_tasks     A task is one call, or at a wrapped agent a series of them. `reader` follows those calls.
    messages                 What a message asks for, or answers.
    views, index             How a call looks as a task, and which calls are tasks.
"""

import logging
import sys
from collections.abc import Mapping
from functools import partial

from substrate.base.errors import SubstrateError
from substrate.kernel.adapter import Adapter
from substrate.kernel.feature import AsgiApp, GrpcService
from substrate.kernel.retention.schedule import Pruner
from substrate.model.pending import despite_outages
from substrate_adapters.a2a.door import index
from substrate_adapters.a2a.door.app import GRPC_SERVICES, Door
from substrate_adapters.a2a.door.request import PATH, load_module
from substrate_adapters.a2a.push.webhooks import QUEUE, Webhooks

log = logging.getLogger("substrate.a2a")


class DoorAdapter(Adapter):
    """Serves the door over HTTP and gRPC, and sends its push notifications."""

    tables = "substrate_adapters.a2a"
    kind = "a2a"

    def toolsets(self) -> list[object]:
        return [Webhooks(self.host)]

    def pruners(self) -> Mapping[str, Pruner]:
        return {"a2a_tasks": index.prune(self.host.store), "a2a_webhooks": Webhooks(self.host).prune()}

    def routes(self) -> Mapping[str, AsgiApp]:
        return {PATH: Door(self.host)}

    def grpc_services(self) -> Mapping[str, GrpcService]:
        if self.host.config().settings.doors.get("a2a") == "off":
            return {}
        door = Door(self.host)
        return {name: partial(door.serve_grpc, version) for name, version in GRPC_SERVICES.items()}

    async def run(self) -> None:
        await despite_outages(lambda: self.host.queue.until_due(QUEUE))
        try:
            notifier = (await load_module("push.delivery")).Notifier(self.host)
        except SubstrateError as error:
            log.error("Push notifications are waiting. %s", error.message)
        else:  # each webhook has a task for as long as its A2A task runs, and `caps.webhooks` bounds them
            await self.host.queue.serve(QUEUE, notifier.deliver, at_once=sys.maxsize)
