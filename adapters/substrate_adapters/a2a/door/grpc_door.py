"""The door on the broker's gRPC listener: who is asking, how much they may send, and for how long they are served."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from substrate.adapter import Host, SubstrateError
from substrate.model.pending import outcome_pending
from substrate_adapters.a2a.door import extra
from substrate_adapters.a2a.door.visit import Version, check_size

if TYPE_CHECKING:
    from substrate_adapters.a2a.door.grpc_methods import Methods

_SERVICES: dict[str, Version] = {"lf.a2a.v1.A2AService": "1.0", "a2a.v1.A2AService": "0.3"}


class GrpcDoor:
    """The services of both versions, which need no a2a-sdk until a caller has been authenticated."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._methods: Methods | None = None

    def services(self) -> Mapping[str, Callable[[str, bytes, Any], Awaitable[None]]]:
        return {name: partial(self._serve, version) for name, version in _SERVICES.items()}

    async def _serve(self, version: Version, method: str, request: bytes, context: Any) -> None:
        gateway = self._host.gateway
        authorization = ", ".join(value for name, value in context.invocation_metadata() if name == "authorization")
        caller = await gateway.authenticate(authorization, "a2a")
        made: list[str] = []
        try:
            async with gateway.while_valid(caller):
                check_size(len(request), self._host.config().settings.caps.body)
                if self._methods is None:
                    self._methods = (await extra.load("door.grpc_methods")).Methods(self._host)
                await self._methods.serve(version, method, request, context, caller, made)
        except SubstrateError as error:
            raise outcome_pending(made[-1], error) if made else error from None
