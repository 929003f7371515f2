"""The gRPC listener, with health and reflection."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from substrate.base.background import background
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.addresses import Address
from substrate.config.model import Config, Tls
from substrate.doors.rpc.service import BrokerService
from substrate.doors.rpc.status import Context, errors_as_status
from substrate.features.connected.feature import Connected
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.feature import GrpcService
from substrate.model.principal import LONGEST_BEARER
from substrate.v1 import broker_pb2, broker_pb2_grpc

_SERVICE = broker_pb2.DESCRIPTOR.services_by_name["BrokerService"].full_name
_READINESS_SECONDS = 1
_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second broker would share the port without a word
    "grpc.max_send_message_length": -1,
    # Between these two gRPC refuses at random. With room beyond the limit, a token that is too long is refused by name.
    "grpc.max_metadata_size": 4 * LONGEST_BEARER,
    "grpc.absolute_max_metadata_size": 4 * LONGEST_BEARER,
    "grpc.max_concurrent_streams": 2048,
    "grpc.keepalive_time_ms": 60_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
    "grpc.http2.max_ping_strikes": 0,
}


class _Doors(grpc.GenericRpcHandler):
    """The services of adapters. They take and give bytes, so that none has to load its messages before it is asked."""

    def __init__(self, services: Mapping[str, GrpcService]) -> None:
        self._services = services

    def service(self, handler_call_details: Any) -> Any:
        name, _, method = handler_call_details.method.removeprefix("/").partition("/")
        if (door := self._services.get(name)) is None:
            return None

        async def serve(request: bytes, context: Context) -> None:
            async with errors_as_status(context):
                await door(method, request, context)

        return grpc.unary_stream_rpc_method_handler(serve)  # on the wire, a single reply is a stream of one


class GrpcListener:
    """Owns the gRPC server. It binds its address when it is made, and answers inside `serving`."""

    def __init__(
        self,
        gateway: Gateway,
        connected: Connected,
        config: Callable[[], Config],
        address: Address,
        tls: Tls | None,
        doors: Mapping[str, GrpcService],
    ) -> None:
        # With room beyond the limit, a body that is too large is refused by name instead of breaking its stream.
        largest = 2 * config().settings.caps.body + 2 * 2**20
        self._server = grpc.aio.server(options=[*_OPTIONS.items(), ("grpc.max_receive_message_length", largest)])
        self._service = BrokerService(gateway, connected, config, largest)
        self._health = health.aio.HealthServicer()
        broker_pb2_grpc.add_BrokerServiceServicer_to_server(self._service, self._server)  # type: ignore[no-untyped-call]
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        reflection.enable_server_reflection((_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME), self._server)
        self._server.add_generic_rpc_handlers([_Doors(doors)])
        self.address = Address(address.host, self._bind(address, tls))

    @asynccontextmanager
    async def serving(self, is_ready: Callable[[], Awaitable[bool]]) -> AsyncIterator[None]:
        await self._set_health(ready=True)
        await self._server.start()
        try:
            async with background() as group:
                group.start_soon(self._follow, is_ready)
                yield
        finally:
            self._service.end_streams()
            await self._server.stop(grace=2)

    async def announce_stop(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def _follow(self, is_ready: Callable[[], Awaitable[bool]]) -> None:
        ready = True
        while True:
            await asyncio.sleep(_READINESS_SECONDS)
            if await is_ready() != ready:
                ready = not ready
                await self._set_health(ready)

    async def _set_health(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in (health.OVERALL_HEALTH, _SERVICE):
            await self._health.set(service, statuses.SERVING if ready else statuses.NOT_SERVING)

    def _bind(self, address: Address, tls: Tls | None) -> int:
        try:
            if tls is None:
                return self._server.add_insecure_port(str(address))
            credentials = grpc.ssl_server_credentials([(tls.key.read_bytes(), tls.cert.read_bytes())])
            return self._server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise SubstrateError(
                Reason.CANNOT_START, f"Cannot listen for gRPC on {address}. Choose another address with --grpc."
            ) from None
