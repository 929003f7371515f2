"""One gRPC channel and its `Connect` stream, for as long as both last."""

from __future__ import annotations

import asyncio
import itertools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import grpc

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.proxies import Network, NoRoute
from substrate.base.strictjson import JsonObject
from substrate.client.context import TICKET, TICKET_KEY, cause_for
from substrate.client.target import Credential, Endpoint
from substrate.client.transport import Info
from substrate.model import wire
from substrate.model.call import Call, CallError, Event
from substrate.model.envelope import MAX_HEADER_BYTES, Draft, Envelope, body_too_large
from substrate.model.outbox import Outbox
from substrate.v1 import broker_pb2 as pb
from substrate.v1.broker_pb2_grpc import BrokerServiceStub

if TYPE_CHECKING:
    from substrate.base.network.relay import Relay

_HANDSHAKE_SECONDS = 10
_CLEANUP_SECONDS = 0.5
STOP_SECONDS = 2
_OPTIONS: dict[str, int | str] = {
    "grpc.max_receive_message_length": -1,
    "grpc.keepalive_time_ms": 20_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    # We reconnect by ourselves, and a shared pool would make a new channel inherit an old one's backoff.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,  # that is the relay's job
}


class Connection:
    """Sends requests on its stream, and hands each answer to the request that has its `ref`."""

    info: pb.GetInfoResponse

    def __init__(self, endpoint: Endpoint, credential: Credential, client_id: str, used: Iterable[str] = ()) -> None:
        """`used` has the providers that the client has called, so that it is told if their state is gone."""
        self.fault: SubstrateError | None = None
        """Why it ended."""
        self.on_fault: Callable[[], object] | None = None
        self.on_served: Callable[[pb.BrokerMessage], None] | None = None
        """Is given the messages for an agent that has offered tools."""
        self._endpoint = endpoint
        self._about_client = (wire.CLIENT_ID, client_id), (wire.PROVIDERS_USED, ",".join(used))
        self.credential = credential
        self._relay: Relay | None = None
        self._outbox: Outbox[pb.AgentMessage] = Outbox()
        self._refs = itertools.count(1)
        self._open: dict[int, tuple[asyncio.Future[Call], Callable[[Event], None] | None]] = {}
        self._task: asyncio.Task[None] | None = None

    async def open(self) -> None:
        self._channel = _channel(self._endpoint, await self._start_relay())
        self._stub = BrokerServiceStub(self._channel)  # type: ignore[no-untyped-call]
        try:
            did = self._endpoint.broker_did or (await self._get_info(())).did
            self.info = await self._get_info(self._metadata(did))
            if self.info.did != did:
                raise SubstrateError(Reason.WRONG_BROKER, f"The broker at {self._endpoint.address} is not {did}.")
        except BaseException:
            await self._hang_up()
            raise
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        self.fail(SubstrateError(Reason.BAD_USAGE, "The client is closed."))
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._hang_up()

    async def describe(self) -> Info:
        return Info(self.info.did, self.info.version, self.info.agent)

    async def list_tools(self) -> list[JsonObject]:
        try:
            listed = await self._stub.ListTools(pb.ListToolsRequest(), metadata=self._metadata(self.info.did))
        except grpc.aio.AioRpcError as error:
            raise self._explain(error) from None
        return [strictjson.load(tool) for tool in listed.tools]

    def call_message(self, draft: Draft, wait: bool) -> pb.AgentMessage:
        """Signed, if the credential is a key."""
        info, key = self.info, self.credential.key
        if len(draft.body) + 2 * MAX_HEADER_BYTES > info.max_message_bytes:
            raise body_too_large(len(draft.body), info.max_body_bytes)
        broker, agent = info.did, info.agent
        if cause := cause_for(broker, agent):
            draft = replace(draft, cause=cause)
        if ticket := TICKET.get():
            draft = replace(draft, meta={**(draft.meta or {}), TICKET_KEY: ticket})
        request = Envelope.seal(draft, key, agent=agent, broker=broker, now_ms=now_ms()) if key else draft
        return pb.AgentMessage(call=wire.request_to_wire(request, wait))

    async def ask(self, tool: str, arguments: JsonObject) -> Call:
        """Call a built-in on this connection alone, with no idempotency key."""
        draft = Draft(tool, strictjson.dump(arguments))
        call = await self.request(self.call_message(draft, True), size=len(draft.body))
        if call.error:
            raise CallError(call)
        return call

    async def request(
        self,
        message: pb.AgentMessage,
        on_event: Callable[[Event], None] | None = None,
        size: int = 0,
        on_stopped: Callable[[], None] = lambda: None,
    ) -> Call:
        """Cancelling this stops the request, and `on_stopped` is called if the broker answers that in time."""
        if self.fault:
            raise self.fault
        loop = asyncio.get_running_loop()
        message.ref = ref = next(self._refs)
        answer: asyncio.Future[Call] = loop.create_future()
        self._open[ref] = (answer, on_event)
        self._outbox.put(message, size)
        try:
            return await answer
        except asyncio.CancelledError:
            if ref in self._open:
                # Waiting for the broker's answer lets a program that exits on Ctrl-C get its cancel out first.
                self._open[ref] = (answer := loop.create_future(), None)
                self._outbox.put(pb.AgentMessage(ref=ref, stop=pb.Stop()))
                with suppress(SubstrateError, TimeoutError):
                    await asyncio.wait_for(answer, STOP_SECONDS)
                if not (answer.cancelled() or self.fault):
                    on_stopped()
            raise
        finally:
            self._open.pop(ref, None)

    def report(self, report: pb.Report) -> None:
        if not self.fault:
            self._outbox.put(pb.AgentMessage(report=report), report.ByteSize())

    async def _start_relay(self) -> str | None:
        """What to dial in place of the broker, if the way to it is through a proxy."""
        network, address = Network.of(os.environ), self._endpoint.address
        try:
            proxy = network.proxy_for("https" if self._endpoint.tls else "http", address.host)
        except NoRoute as fault:
            raise SubstrateError(Reason.BAD_USAGE, f"{fault}.") from None
        if proxy is None:
            return None
        from substrate.base.network.relay import Relay

        self._relay = Relay(network, proxy, address)
        return await self._relay.start()

    async def _hang_up(self) -> None:
        await self._channel.close()
        if self._relay:
            await self._relay.close()

    async def _run(self) -> None:
        stream = self._stub.Connect(metadata=(*self._metadata(self.info.did), *self._about_client))
        writer = asyncio.create_task(self._write(stream))
        try:
            async for frame in stream:
                for message in frame.messages:
                    self._deliver(message)
        except grpc.aio.AioRpcError as error:
            self.fail(self._explain(error))
        except asyncio.CancelledError:
            stream.cancel()
            await self._let_grpc_finish()
            raise
        finally:
            self.fail(self._unreachable("it closed the stream"))
            writer.cancel()
            stream.cancel()

    async def _let_grpc_finish(self) -> None:
        """gRPC ends a cancelled stream's operations later, and prints a traceback if their loop has closed by then.

        It offers no way to wait for them, but answers a request on the same connection only after them.
        """
        with suppress(grpc.aio.BaseError, grpc.RpcError):
            await self._stub.GetInfo(pb.GetInfoRequest(), timeout=_CLEANUP_SECONDS)

    async def _write(self, stream: Any) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reading side reports why the stream broke
            await self._outbox.pump(lambda batch: stream.write(pb.ConnectRequest(messages=batch)))

    def _deliver(self, message: pb.BrokerMessage) -> None:
        if not message.ref:
            (self.on_served or self._decline)(message)
            return
        answer, on_event = self._open.get(message.ref, (None, None))
        if answer is None or answer.done():
            return
        match message.WhichOneof("kind"):
            case "call":
                answer.set_result(wire.call_from_wire(message.call))
            case "error":
                answer.set_exception(wire.error_from_wire(message.error))
            case "event" if on_event:
                on_event(wire.event_from_wire(message.event))

    def _decline(self, message: pb.BrokerMessage) -> None:
        if message.HasField("invocation"):
            why = pb.Error(reason=Reason.PROVIDER_UNAVAILABLE, message=f"{self.info.agent} is stopping. Try again.")
            self.report(pb.Report(id=message.invocation.id, error=why))

    def fail(self, fault: SubstrateError) -> None:
        self.fault = fault = self.fault or fault
        for answer, _ in self._open.values():
            if not answer.done():
                answer.set_exception(SubstrateError(fault.reason, fault.message, fault.details))
        self._open.clear()
        if self.on_fault:
            self.on_fault()

    async def _get_info(self, metadata: tuple[tuple[str, str], ...]) -> pb.GetInfoResponse:
        try:
            info: pb.GetInfoResponse = await self._stub.GetInfo(
                pb.GetInfoRequest(), metadata=metadata, timeout=_HANDSHAKE_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            raise self._explain(error) from None
        return info

    def _metadata(self, broker_did: str) -> tuple[tuple[str, str], ...]:
        return (("authorization", self.credential.authorization(broker_did)),)

    def _explain(self, error: grpc.aio.AioRpcError) -> SubstrateError:
        from google.rpc import error_details_pb2, status_pb2

        for name, value in error.trailing_metadata() or ():
            for detail in status_pb2.Status.FromString(value).details if name == "grpc-status-details-bin" else ():
                if detail.Unpack(info := error_details_pb2.ErrorInfo()) and info.domain == wire.ERROR_DOMAIN:
                    return SubstrateError(info.reason, error.details() or "", dict(info.metadata))
        if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return SubstrateError(Reason.TOO_LARGE, f"gRPC turned the message away: {error.details()}.")
        if self._relay and self._relay.fault:
            return self._unreachable(self._relay.fault)
        return self._unreachable((error.details() or error.code().name).rpartition("last error: ")[2])

    def _unreachable(self, cause: str) -> SubstrateError:
        how = "over TLS" if self._endpoint.tls else "without TLS"
        return SubstrateError(
            Reason.BROKER_UNREACHABLE,
            f"Cannot reach a broker at {self._endpoint.address} {how} ({cause}). Is `substrate serve` running there?",
        )


def _channel(endpoint: Endpoint, relay: str | None) -> grpc.aio.Channel:
    options, target = dict(_OPTIONS), relay or str(endpoint.address)
    if relay:  # the name that the certificate is checked against
        options["grpc.default_authority"] = (endpoint.tls and endpoint.server_name) or str(endpoint.address)
    if not endpoint.tls:
        return grpc.aio.insecure_channel(target, list(options.items()))
    if endpoint.server_name:
        options["grpc.ssl_target_name_override"] = endpoint.server_name
    return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(endpoint.roots), list(options.items()))
