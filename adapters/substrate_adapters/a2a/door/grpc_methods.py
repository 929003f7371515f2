"""a2a-sdk's gRPC handlers, set up once for all providers: a request's bytes in, and its replies or its status out."""

import math
from collections.abc import AsyncIterator, Iterator
from typing import Any, NoReturn, TypeGuard

import grpc
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.compat.v0_3.grpc_handler import CompatGrpcHandler
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.grpc_handler import DefaultGrpcServerCallContextBuilder, GrpcHandler
from a2a.types import a2a_pb2
from a2a.utils import errors
from a2a.utils.proto_utils import validation_errors_to_bad_request
from google.protobuf import message_factory
from google.protobuf.message import DecodeError, Message
from google.protobuf.struct_pb2 import Value
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from substrate.base.tracecontext import traceparent_or_none
from substrate.kernel.feature import Host
from substrate_adapters.a2a import digits
from substrate_adapters.a2a.door import legacy
from substrate_adapters.a2a.door.handler import Handler
from substrate_adapters.a2a.door.request import REQUEST, DoorRequest, Version, at_the_door, could_be_provider, quiet_sdk

PROVIDER = "substrate-provider"
"""The metadata that names the provider for a request with no `tenant`, which A2A 0.3 does not have."""

_SERVICES = {
    "1.0": a2a_pb2.DESCRIPTOR.services_by_name["A2AService"],
    "0.3": a2a_v0_3_pb2.DESCRIPTOR.services_by_name["A2AService"],
}
# A status travels in trailers, and clients drop those above about 8 KB.
_LONGEST_MESSAGE = 1000
_LARGEST_DETAIL = 1500


class Methods:
    """Serves the requests that the door has admitted."""

    def __init__(self, host: Host) -> None:
        self._handler = Handler(host)
        quiet_sdk()

    async def serve(self, incoming: DoorRequest, name: str, data: bytes, context: Any) -> None:
        """This fills in the provider and the trace context, which only the request itself tells."""
        if (method := _SERVICES[incoming.version].methods_by_name.get(name)) is None:
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"A2A {incoming.version} has no such method.")
            return
        metadata = dict(context.invocation_metadata())
        try:
            _check_version(metadata.get("a2a-version"), incoming.version)
            request = _parsed(message_factory.GetMessageClass(method.input_type), data)
            incoming.provider = _provider(request, metadata)
            incoming.traceparent = traceparent_or_none(metadata.get("traceparent", ""))
            with at_the_door(), legacy.unreadable_as_invalid(incoming):
                answer = getattr(self._servicer(incoming), name)(request, context)
                is_first = True
                async for reply in answer if method.server_streaming else _only(await answer):
                    if is_first and (header := incoming.extensions_header()):
                        await context.send_initial_metadata([header])
                    is_first = False
                    await context.write(_serialized(reply))
        except errors.A2AError as error:
            await context.abort_with_status(_status(error, incoming.version))

    def _servicer(self, incoming: DoorRequest) -> GrpcHandler | CompatGrpcHandler:
        if incoming.version == "1.0":
            return _Servicer(self._handler, _Contexts(incoming))
        servicer = _LegacyServicer(self._handler, _Contexts(incoming))
        servicer.handler03 = legacy.LegacyHandler(self._handler)
        return servicer


class _LeavesErrors:
    """The SDK's own status would leave out an error's data, and could be too long to arrive."""

    async def abort_context(self, error: errors.A2AError, context: Any) -> NoReturn:
        raise error


class _Servicer(_LeavesErrors, GrpcHandler):
    pass


class _LegacyServicer(_LeavesErrors, CompatGrpcHandler):
    pass


class _Contexts(DefaultGrpcServerCallContextBuilder):
    def __init__(self, incoming: DoorRequest) -> None:
        self._incoming = incoming

    def build(self, context: Any) -> ServerCallContext:
        built = super().build(context)
        built.state[REQUEST] = self._incoming
        return built


async def _only(reply: Message) -> AsyncIterator[Message]:
    yield reply


def _serialized(reply: Message) -> bytes:
    """Protobuf has only doubles, so long numbers are rounded here."""
    if not digits.has_marks(data := reply.SerializeToString()):
        return data
    rounded = type(reply).FromString(data)  # a copy, since the handler may still use what it gave
    for value in _values(rounded):
        if value.HasField("string_value") and (number := digits.as_double(value.string_value)) is not None:
            value.number_value = number
    return rounded.SerializeToString()


def _check_version(asked: str | None, served: Version) -> None:
    if asked and asked.partition(".")[0] != served.partition(".")[0]:
        raise errors.VersionNotSupportedError(f"This service is that of A2A {served}, and not of {asked[:20]}.")


def _parsed(kind: type[Message], data: bytes) -> Message:
    try:
        request = kind.FromString(data)
    except DecodeError:
        raise errors.InvalidRequestError(
            f"The request is not a {kind.DESCRIPTOR.full_name}, or is nested too deep."
        ) from None
    if not all(math.isfinite(value.number_value) for value in _values(request)):
        raise errors.InvalidParamsError(
            "The request has a number that is not finite, which JSON cannot hold. Send a string."
        )
    return request


def _provider(request: Message, metadata: dict[str, Any]) -> str:
    name: str = getattr(request, "tenant", "") or metadata.get(PROVIDER, "")
    if not (name and could_be_provider(name)):
        raise errors.InvalidParamsError(
            f"Name a provider: as `tenant`, which its card gives, or in the metadata {PROVIDER}."
        )
    return name


def _values(message: Message) -> Iterator[Value]:
    """Each JSON value that it holds, at any depth."""
    waiting = [message]
    while waiting:
        if isinstance(holder := waiting.pop(), Value):
            yield holder
        for field, content in holder.ListFields():
            if isinstance(content, Message):
                waiting.append(content)
            elif field.message_type:
                members = content.values() if field.message_type.GetOptions().map_entry else content
                waiting.extend(member for member in members if isinstance(member, Message))


def _status(error: errors.A2AError, version: Version) -> Any:
    mapping = errors.A2A_ERROR_MAPPING.get(type(error)) or errors.A2A_ERROR_MAPPING[errors.InternalError]
    # A client of 0.3 tells errors apart by the name before the message.
    words = error.message if version == "1.0" else f"{type(error).__name__}: {error.message}"
    status = status_pb2.Status(code=grpc.StatusCode[mapping.grpc_status].value[0], message=_short(words))
    data = error.data if isinstance(error.data, dict) else {}
    info = error_details_pb2.ErrorInfo(reason=mapping.reason, domain="a2a-protocol.org")
    for key, value in data.items():
        if isinstance(value, str) and info.ByteSize() + len(f"{key}{value}".encode(errors="replace")) < _LARGEST_DETAIL:
            info.metadata[_short(key)] = _short(value)
    status.details.add().Pack(info)
    if _names_fields(fields := data.get("errors")):
        violations = validation_errors_to_bad_request(fields)
        if violations.ByteSize() < _LARGEST_DETAIL:
            status.details.add().Pack(violations)
    return rpc_status.to_status(status)


def _names_fields(fields: Any) -> TypeGuard[list[Any]]:
    """A wrapped agent's error may have anything under that name."""
    return isinstance(fields, list) and all(
        isinstance(one, dict) and all(isinstance(one.get(key), str) for key in ("field", "message")) for one in fields
    )


def _short(text: str) -> str:
    return digits.unprotected(text.encode(errors="replace"))[:_LONGEST_MESSAGE].decode(errors="ignore")
