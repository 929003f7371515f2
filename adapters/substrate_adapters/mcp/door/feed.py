"""Changes that a client has subscribed to. A subscription outlasts the restarts of the server behind it."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from anyio import TaskHandle

from substrate.adapter import Draft, Event, JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate.base.background import spawn
from substrate.base.backoff import Backoff
from substrate.kernel.calls.following import Follow
from substrate.kernel.providers import methods
from substrate_adapters.mcp.door import names, shapes
from substrate_adapters.mcp.door.endpoints import McpEndpoint
from substrate_adapters.mcp.jsonrpc import Fault
from substrate_adapters.mcp.protocol import INTERNAL_ERROR

_CONFIRM_TIMEOUT = 60.0
_FOR_GOOD = (Reason.SHUTTING_DOWN, Reason.NOT_ALLOWED, Reason.REVOKED, Reason.CREDENTIAL_EXPIRED)


class Feed:
    """Each method returns once the subscription is in force, with the task that keeps it, or raises a `Fault`."""

    def __init__(self, endpoint: McpEndpoint, deliver: Callable[[Event], None]) -> None:
        self._endpoint = endpoint
        self._deliver = deliver
        self._tasks: list[TaskHandle[None]] = []

    async def of_notices(self) -> TaskHandle[None]:
        return await self._open("substrate.listen", {"provider": self._endpoint.provider}, self._deliver, None)

    async def of_resource(self, asked: str) -> TaskHandle[None]:
        provider, uri = await self._endpoint.resource(asked)

        def deliver(event: Event) -> None:
            as_asked = event.data["uri"] if uri == asked else names.qualified(provider, event.data["uri"])
            self._deliver(replace(event, data=event.data | {"uri": as_asked}))

        missed = Event(0, "resource_updated", {"uri": uri})
        return await self._open(f"{provider}.{methods.SUBSCRIBE}", {"uri": uri}, deliver, missed)

    async def of_extension(self, provider: str, name: str, value: object) -> TaskHandle[None]:
        return await self._open(f"{provider}.{methods.LISTEN}", {"filter": name, "value": value}, self._deliver, None)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _open(
        self, tool: str, arguments: JsonObject, deliver: Callable[[Event], None], missed: Event | None
    ) -> TaskHandle[None]:
        """`missed` is told after a gap, in which anything may have happened."""
        opened: asyncio.Future[SubstrateError | None] = asyncio.get_running_loop().create_future()

        def on_event(event: Event) -> None:
            if event.kind != "listening":
                deliver(event)
            elif not opened.done():
                opened.set_result(None)
            elif missed:
                deliver(missed)

        draft = Draft(tool, strictjson.dump(arguments), meta=self._endpoint.introduction)
        keeping = spawn(self._endpoint.group, self._keep(draft, on_event, opened))
        self._tasks.append(keeping)
        try:
            async with asyncio.timeout(_CONFIRM_TIMEOUT):
                refusal = await opened
        except TimeoutError:
            keeping.cancel()
            raise Fault(INTERNAL_ERROR, "The server did not confirm the subscription.") from None
        except asyncio.CancelledError:
            keeping.cancel()
            raise
        if refusal:
            raise shapes.fault_of(refusal)
        return keeping

    async def _keep(
        self, draft: Draft, on_event: Callable[[Event], None], opened: asyncio.Future[SubstrateError | None]
    ) -> None:
        backoff, loop = Backoff(), asyncio.get_running_loop()
        while True:
            began = loop.time()
            try:
                why = (await self._endpoint.gateway.call(self._endpoint.caller, draft, Follow(on_event=on_event))).error
            except SubstrateError as error:
                why = error
            if not opened.done():
                opened.set_result(why)
                return
            if why is None or why.reason in _FOR_GOOD:
                return
            await asyncio.sleep(backoff.after_lasting(loop.time() - began))
