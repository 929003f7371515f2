"""BrokerService: each method authenticates, asks the gateway, and translates the answer."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace

from cachetools import LRUCache

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.config.model import Config
from substrate.doors.rpc.status import Context, errors_as_status
from substrate.doors.rpc.stream import Stream
from substrate.features.connected.feature import Connected
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.kernel.calls.gateway import Gateway
from substrate.model import wire
from substrate.model.call import CallError, State
from substrate.model.clientsession import ClientSession
from substrate.model.outbox import Outbox
from substrate.model.pending import outcome_pending
from substrate.v1 import broker_pb2 as pb
from substrate.version import __version__

_MOST_REMEMBERED = 10_000
_LONGEST_ID = 64
_DOOR = "grpc"


class BrokerService:
    """The methods of the gRPC service, and the streams that are open on it."""

    def __init__(
        self, gateway: Gateway, connected: Connected, config: Callable[[], Config], max_message_bytes: int
    ) -> None:
        self._gateway = gateway
        self._connected = connected
        self._config = config
        self._max_message_bytes = max_message_bytes
        self._streams: set[Stream] = set()
        self._first_sessions: LRUCache[tuple[str, str], ClientSession] = LRUCache(_MOST_REMEMBERED)
        """By agent and client's id. One that connects again after a break still expects what servers kept for it."""

    def end_streams(self) -> None:
        for stream in self._streams:
            stream.end()

    async def GetInfo(self, request: pb.GetInfoRequest, context: Context) -> pb.GetInfoResponse:
        info = pb.GetInfoResponse(
            did=self._gateway.did,
            version=__version__,
            max_body_bytes=self._config().settings.caps.body,
            max_message_bytes=self._max_message_bytes,
        )
        if _metadata(context, "authorization"):
            async with self._caller(context) as caller:
                info.agent = caller.name
        return info

    async def ListTools(self, request: pb.ListToolsRequest, context: Context) -> pb.ListToolsResponse:
        async with self._caller(context) as caller:
            rest = [tool for tool in await self._gateway.tools(caller) if tool["name"] > request.page_token]
            page = rest[: request.page_size or None]
            return pb.ListToolsResponse(
                tools=map(strictjson.dump, page), next_page_token=page[-1]["name"] if len(page) < len(rest) else ""
            )

    async def Call(self, request: pb.CallRequest, context: Context) -> pb.CallResponse:
        made: list[str] = []
        async with self._caller(context, made) as caller:
            follow = Follow(wait=not request.no_wait, on_id=made.append)
            call = await self._gateway.call(caller, wire.request_from_wire(request), follow)
            if call.state is State.REFUSED:
                made.clear()
                raise CallError(call)
            return pb.CallResponse(call=wire.call_to_wire(call))

    async def WatchCall(self, request: pb.WatchCallRequest, context: Context) -> None:
        async def write(updates: list[pb.WatchCallResponse]) -> None:
            for update in updates:
                await context.write(update)

        async with self._caller(context) as caller:
            outbox: Outbox[pb.WatchCallResponse] = Outbox()
            follow = Follow(
                on_event=lambda event: outbox.put(pb.WatchCallResponse(event=wire.event_to_wire(event))),
                after=request.after,
                known_round=request.known_round,
            )
            watching = asyncio.create_task(self._gateway.watch(caller, request.id, follow))
            watching.add_done_callback(lambda _: outbox.close())
            try:
                await outbox.pump(write)
                await context.write(pb.WatchCallResponse(call=wire.call_to_wire(await watching)))
            finally:
                watching.cancel()

    async def CancelCall(self, request: pb.CancelCallRequest, context: Context) -> pb.CancelCallResponse:
        async with self._caller(context) as caller:
            return pb.CancelCallResponse(call=wire.call_to_wire(await self._gateway.cancel(caller, request.id)))

    async def Connect(self, frames: AsyncIterable[pb.ConnectRequest], context: Context) -> None:
        async with self._caller(context) as caller:
            session = self._session(caller.name, context)
            stream = Stream(self._gateway, self._connected, replace(caller, session=session), self._config)
            self._streams.add(stream)
            try:
                await context.send_initial_metadata(())
                with session.connected():
                    await stream.serve(frames, lambda batch: context.write(pb.ConnectResponse(messages=batch)))
            finally:
                self._streams.discard(stream)
                session.end()

    def _session(self, agent: str, context: Context) -> ClientSession:
        session = ClientSession()
        client_id, used = _metadata(context, wire.CLIENT_ID), _metadata(context, wire.PROVIDERS_USED)
        session.used_elsewhere.update(used.split(",") if used else ())
        if client_id:
            first = self._first_sessions.setdefault((agent, client_id[:_LONGEST_ID]), session)
            session.continues = None if first is session else first
        return session

    @asynccontextmanager
    async def _caller(self, context: Context, made: Sequence[str] = ()) -> AsyncIterator[Caller]:
        """`made` gets the id of a call that the block makes."""
        async with errors_as_status(context):
            caller = await self._gateway.authenticate(_metadata(context, "authorization"), _DOOR)
            try:
                async with self._gateway.while_valid(caller):
                    yield caller
            except SubstrateError as error:
                raise outcome_pending(made[-1], error) if made else error from None


def _metadata(context: Context, key: str) -> str | None:
    return next((str(value) for name, value in context.invocation_metadata() or () if name == key), None)
