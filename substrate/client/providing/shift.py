"""Serving on one connection, from the first offer until the stream breaks or the agent stops."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.tasks import Tasks
from substrate.client.connection import STOP_SECONDS, Connection
from substrate.client.link import log
from substrate.client.providing.served import Served
from substrate.client.remote import call_message
from substrate.model import wire
from substrate.model.call import CallError
from substrate.model.envelope import Draft
from substrate.model.provider import Provider
from substrate.v1 import broker_pb2 as pb

PROVIDE = "substrate.provide"


class Shift:
    def __init__(self, connection: Connection, provider: Provider, wake: Callable[[], None]) -> None:
        """`wake` is called when `check` has something to raise."""
        self._connection = connection
        self._provider = provider
        self._wake = wake
        self._withdrawn: SubstrateError | None = None
        self._served: dict[str, Served] = {}
        self._tasks = Tasks()
        connection.on_served, connection.on_fault = self._hear, wake

    def check(self) -> None:
        if fault := self._withdrawn or self._connection.fault:
            raise SubstrateError(fault.reason, fault.message, fault.details)

    async def offer(self, tools: list[JsonObject], concurrency: int) -> JsonObject:
        return await self._ask(PROVIDE, {"tools": tools, "concurrency": concurrency})

    async def wind_down(self, patience: float) -> None:
        """Take no new calls, and give the running ones so long to finish."""
        with suppress(SubstrateError, TimeoutError):
            await asyncio.wait_for(self._ask(PROVIDE, {"tools": []}), STOP_SECONDS)
        if self._served and not self._connection.fault:
            log.info("Waiting up to %g seconds for %d running calls", patience, len(self._served))
            self._connection.on_fault = self._tasks.cancel
            await self._tasks.wait(patience)

    async def close(self) -> None:
        self._connection.on_served = self._connection.on_fault = None
        for served in self._served.values():
            served.abort()
        if not await self._tasks.wait(STOP_SECONDS / 2):
            await self._tasks.close(STOP_SECONDS / 2)
        # The broker reads in order, so once this is answered it has every report, and the client may be closed.
        with suppress(SubstrateError, TimeoutError):
            await asyncio.wait_for(
                self._ask("substrate.directory", {"name": self._connection.info.agent}), STOP_SECONDS
            )

    async def _ask(self, tool: str, arguments: JsonObject) -> JsonObject:
        """With no idempotency key, which would be answered with the offer of an earlier stream."""
        draft = Draft(tool, strictjson.dump(arguments))
        call = await self._connection.request(call_message(draft, True, self._connection), None, len(draft.body))
        if call.error:
            raise CallError(call)
        if not call.state.final:
            raise SubstrateError(Reason.NOT_ALLOWED, f"A rule holds {tool}, which cannot wait. Ask an operator.")
        value: JsonObject = call.value
        return value

    def _hear(self, message: pb.BrokerMessage) -> None:
        match message.WhichOneof("kind"):
            case "invocation":
                served = self._served[message.invocation.id] = Served(message.invocation, self._connection)
                running = self._tasks.spawn(served.run(self._provider))
                running.add_done_callback(lambda _: self._served.pop(served.id, None))
            case "abort":
                if message.abort.why.reason == Reason.PROVIDER_ERROR:
                    log.error("%s", message.abort.why.message)
                if message.abort.id in self._served:
                    self._served[message.abort.id].abort()
            case "answers" if message.answers.id in self._served:
                self._served[message.answers.id].answered(message.answers)
            case "withdrawn":
                self._withdrawn = wire.error_from_wire(message.withdrawn)
                self._wake()
