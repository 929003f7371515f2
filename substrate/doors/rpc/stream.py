"""The broker's side of one `Connect` stream."""

import asyncio
import logging
from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from functools import partial

from anyio.abc import TaskGroup

from substrate.base.background import background
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.config.model import Config
from substrate.features.connected.feature import Connected
from substrate.features.connected.provider import Instance, OnStream
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.kernel.calls.gateway import Gateway
from substrate.model import wire
from substrate.model.call import Call, Event
from substrate.model.outbox import Outbox
from substrate.model.pending import outcome_pending
from substrate.v1 import broker_pb2 as pb

log = logging.getLogger("substrate.rpc")

# Room for watches and listings beside the calls, which the gate counts.
_EXTRA_REQUESTS = 1024


class _Open:
    """A request that has not been answered."""

    task: asyncio.Task[None]
    call_id: str | None = None

    def got_id(self, call_id: str) -> None:
        self.call_id = call_id


class Stream:
    """Owns the open requests of one agent's stream. Each runs in a task, and their answers leave in batches."""

    _group: TaskGroup

    def __init__(self, gateway: Gateway, connected: Connected, caller: Caller, config: Callable[[], Config]) -> None:
        self._gateway = gateway
        self._connected = connected
        self._instance = Instance(caller, lambda message: self._outbox.put(message, message.ByteSize()))
        self._caller = OnStream.of(self._instance)
        self._config = config
        self._outbox: Outbox[pb.BrokerMessage] = Outbox()
        self._open: dict[int, _Open] = {}
        self._fault: SubstrateError | None = None
        self._read_all = False

    async def serve(
        self, frames: AsyncIterable[pb.ConnectRequest], write: Callable[[list[pb.BrokerMessage]], Awaitable[object]]
    ) -> None:
        """Returns when the agent has closed its side and has every answer."""
        self._connected.attach(self._instance)
        try:
            async with background() as self._group:
                self._group.start_soon(self._read, frames)
                await self._outbox.pump(lambda batch: write(self._instance.writing(batch)))
        finally:
            self._connected.detach(self._instance)
            for request in self._open.values():
                request.task.cancel()
        if self._fault:
            raise self._fault

    def end(self, fault: SubstrateError | None = None) -> None:
        """End the stream, once the answers that are ready have been written."""
        self._fault = fault or SubstrateError(Reason.SHUTTING_DOWN, "The broker is stopping. Connect again later.")
        self._outbox.close()

    async def _read(self, frames: AsyncIterable[pb.ConnectRequest]) -> None:
        try:
            async for frame in frames:
                for message in frame.messages:
                    self._accept(message)
                await self._outbox.room()
        except SubstrateError as fault:
            self.end(fault)
        except Exception:
            self.end(SubstrateError(Reason.BAD_USAGE, "A frame could not be read as a ConnectRequest."))
        self._read_all = True
        self._connected.detach(self._instance)
        if not self._open:
            self._outbox.close()

    def _accept(self, message: pb.AgentMessage) -> None:
        ref, most = message.ref, self._config().settings.caps.calls_in_flight + _EXTRA_REQUESTS
        if message.HasField("report"):
            self._connected.take_report(self._instance, message.report)
        elif message.HasField("stop"):
            self._stop(ref)
        elif ref in self._open:
            raise SubstrateError(Reason.BAD_USAGE, f"The ref {ref} belongs to an open request. Give each its own.")
        elif len(self._open) >= most:
            advice = f"This stream has {most} open requests, the most that caps.calls_in_flight allows. Wait for one."
            self._send_error(ref, SubstrateError(Reason.TOO_MANY_CALLS, advice, {"limit": "caps.calls_in_flight"}))
        else:
            self._open[ref] = request = _Open()
            request.task = asyncio.create_task(self._answer(message, request))  # far cheaper than the group's

    def _stop(self, ref: int) -> None:
        request = self._open.get(ref)
        if request and request.call_id:
            self._group.start_soon(self._cancel, request.call_id)
        elif request:
            request.task.cancel()
            self._send_error(ref, SubstrateError(Reason.CANCELLED, "The request was stopped."))
            self._close(ref)

    async def _cancel(self, call_id: str) -> None:
        with suppress(SubstrateError):  # the open request reports how the call ends
            await self._gateway.cancel(self._caller, call_id)

    async def _answer(self, message: pb.AgentMessage, request: _Open) -> None:
        ref = message.ref
        try:
            call = await self._ask(message, request)
            self._outbox.put(pb.BrokerMessage(ref=ref, call=wire.call_to_wire(call)), len(call.result_bytes or b""))
        except SubstrateError as error:
            self._send_error(ref, outcome_pending(request.call_id, error) if request.call_id else error)
        except Exception:
            log.exception("A request on a stream failed")
            self._send_error(ref, internal_error())
        self._close(ref)

    def _ask(self, message: pb.AgentMessage, request: _Open) -> Awaitable[Call]:
        match message.WhichOneof("kind"):
            case "call":
                on_event = partial(self._send_event, message.ref) if message.HasField("events_after") else None
                follow = Follow(not message.call.no_wait, on_event, message.events_after, request.got_id)
                return self._gateway.call(self._caller, wire.request_from_wire(message.call), follow)
            case "watch":
                watch, on_event = message.watch, partial(self._send_event, message.ref)
                follow = Follow(on_event=on_event, after=watch.after, known_round=watch.known_round)
                return self._gateway.watch(self._caller, watch.id, follow)
            case "cancel":
                return self._gateway.cancel(self._caller, message.cancel.id)
        raise SubstrateError(Reason.BAD_USAGE, "The message is empty, or of a kind that this broker does not know.")

    def _close(self, ref: int) -> None:
        del self._open[ref]
        if self._read_all and not self._open:
            self._outbox.close()

    def _send_event(self, ref: int, event: Event) -> None:
        message = pb.BrokerMessage(ref=ref, event=wire.event_to_wire(event))
        self._outbox.put(message, len(message.event.data))

    def _send_error(self, ref: int, error: SubstrateError) -> None:
        self._outbox.put(pb.BrokerMessage(ref=ref, error=wire.error_to_wire(error)))
