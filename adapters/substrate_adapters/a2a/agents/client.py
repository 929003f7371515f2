"""A2A's operations on one agent, through a2a-sdk, with every way in which they fail reduced to a `Fault`."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, TypeAlias

import httpx2
from a2a import types
from a2a.client import A2AClientError, Client, ClientConfig, ClientFactory
from a2a.utils.errors import A2AError, InternalError, MethodNotFoundError, TaskNotFoundError, VersionNotSupportedError
from google.protobuf.json_format import ParseError
from google.protobuf.struct_pb2 import Struct
from pydantic import ValidationError

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.url import Url
from substrate.kernel.feature import Host
from substrate.store.outgoing.exchange import NotConnected, Oversized, turned_away
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.repair import Dialect, Malformed, Repairer
from substrate_adapters.a2a.agents.transports import GrpcChannel, HttpTransport, explained

_TURNED_AWAY = (401, 403, 407, 413, 429)
_LONGEST_CAUSE = 1000
_CANCEL_SECONDS = 10
_EXTENSION_HEADERS = ("a2a-extensions", "x-a2a-extensions")
"""That of 1.0, and that of 0.3."""

_Reading: TypeAlias = Callable[[Repairer, Any], Any]


class Kind(Enum):
    """What a failed request says of whether the agent took it."""

    UNSENT = auto()
    """The agent certainly did not take the request."""
    ANSWERED = auto()
    """It answered with one of A2A's errors."""
    FORGOTTEN = auto()
    """It knows no such task."""
    OVERSIZED = auto()
    LOST = auto()


@dataclass(eq=False)
class Fault(Exception):
    """Its text holds no secret. Callers are shown it only where it is an error that the agent answered."""

    kind: Kind
    cause: str
    retry_after: float | None = None
    error: A2AError | None = None
    """What the agent answered, if that is one of A2A's errors. Unlike the fault's text, it may hold a secret."""
    status: int | None = None
    """That of the answer over HTTP, if one began."""

    def __str__(self) -> str:
        return self.cause

    @property
    def final(self) -> bool:
        """It is the agent's own answer to the request, and would be again."""
        return self.error is not None and not isinstance(self.error, InternalError)


@dataclass(frozen=True, slots=True, repr=False)
class AgentClient:
    """Makes each request with a client of the SDK's of its own, through the guard."""

    card: types.AgentCard
    """It has the one interface that is to be used."""
    remote: Remote
    host: Host
    streams: bool
    extensions: Sequence[str] = ()
    """Those that every request asks for."""

    async def send(
        self, request: types.SendMessageRequest, traceparent: str | None, activated: list[str]
    ) -> AsyncGenerator[types.StreamResponse]:
        """The events of a stream, or else the one answer, which comes without waiting for the task.

        `activated` is extended, before the first event, with the extensions that the agent says it has activated.
        """
        async with self._client(Repairer.event, traceparent) as (client, wire):
            is_first = True
            async for event in client.send_message(request):
                if is_first:
                    is_first, headers = False, await wire.answer_headers()
                    named = ",".join(headers.get(header, "") for header in _EXTENSION_HEADERS).split(",")
                    activated.extend(dict.fromkeys(filter(None, map(str.strip, named))))
                yield event

    async def subscribe(self, task_id: str) -> AsyncGenerator[types.StreamResponse]:
        async with self._client(Repairer.event) as (client, _):
            async for event in client.subscribe(types.SubscribeToTaskRequest(id=task_id)):
                yield event

    async def get(self, task_id: str, timeout: float = 30) -> types.Task:
        async with _within(timeout, "answer"), self._client(Repairer.task) as (client, _):
            return await client.get_task(types.GetTaskRequest(id=task_id))

    async def cancel(self, task_id: str, metadata: Struct | None = None) -> types.Task:
        async with _within(_CANCEL_SECONDS, "answer a cancel"), self._client(Repairer.task) as (client, _):
            return await client.cancel_task(types.CancelTaskRequest(id=task_id, metadata=metadata))

    async def extended_card(self) -> types.AgentCard:
        async with self._client(None) as (client, _):
            return await client.get_extended_agent_card(types.GetExtendedAgentCardRequest())

    def _repairer(self, reading: _Reading) -> Callable[[Any], Any]:
        interface = self.card.supported_interfaces[0]
        current = interface.protocol_version == "1.0"
        if interface.protocol_binding != "JSONRPC":
            return partial(reading, Repairer(Dialect.CURRENT if current else Dialect.OLD_REST))
        return partial(_in_envelope, partial(reading, Repairer(Dialect.CURRENT if current else Dialect.OLD_JSONRPC)))

    @asynccontextmanager
    async def _client(
        self, reading: _Reading | None, traceparent: str | None = None
    ) -> AsyncIterator[tuple[Client, HttpTransport | GrpcChannel]]:
        headers = {"traceparent": traceparent} if traceparent else {}
        if self.extensions:
            headers |= dict.fromkeys(_EXTENSION_HEADERS, ", ".join(self.extensions))
        # An answer also holds the task's history, and JSON's escapes. The broker holds the result to the exact limit.
        limit = 2 * self.host.config().settings.caps.result + 2**16
        interface, remote = self.card.supported_interfaces[0], self.remote
        bindings = [interface.protocol_binding]
        config = partial(
            ClientConfig, streaming=self.streams, polling=not self.streams, supported_protocol_bindings=bindings
        )
        wire = HttpTransport(self.host.guard, remote, limit, reading and self._repairer(reading))
        try:
            async with httpx2.AsyncClient(transport=wire, headers=headers, trust_env=False) as http:
                if interface.protocol_binding != "GRPC":
                    yield ClientFactory(config(httpx_client=http)).create(self.card), wire
                    return
                async with self.host.guard.channel(interface.url, trusted=remote.origins, limit=limit) as channel:
                    over: Any = GrpcChannel(channel, {**headers, **remote.headers_for(Url.parse(interface.url).origin)})
                    factory = ClientFactory(config(httpx_client=http, grpc_channel_factory=lambda _: over))
                    yield factory.create(self.card), over
        except Exception as raised:  # the SDK lets through whatever its parsers raise
            error, status = explained(raised)
            kind, cause = _judge(error, status or wire.status)
            answered = error if isinstance(error, A2AError) and not isinstance(error, A2AClientError) else None
            cause = remote.secrets.hide(cause)[:_LONGEST_CAUSE]
            raise Fault(kind, cause, wire.retry_after, answered, status or wire.status) from None


@asynccontextmanager
async def _within(seconds: float, what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Fault(Kind.LOST, f"It did not {what} within {seconds:g} seconds.") from None


def _in_envelope(mend: Callable[[Any], Any], response: Any) -> Any:
    if isinstance(response, dict) and not response.get("error") and response.get("result") is not None:
        return {"result": mend(response["result"])}
    return response


def _judge(error: Exception, status: int | None) -> tuple[Kind, str]:
    if isinstance(error, SubstrateError):
        unsent = isinstance(error, NotConnected) or error.reason == Reason.ADDRESS_NOT_ALLOWED
        return Kind.UNSENT if unsent else Kind.OVERSIZED if isinstance(error, Oversized) else Kind.LOST, error.message
    if status in _TURNED_AWAY:
        return Kind.UNSENT, refusal(status)
    if status and status > 501:  # a gateway's word, whatever its body
        return Kind.LOST, refusal(status)
    if isinstance(error, InternalError) and (error.data or {}).get("reason") == Reason.OUTCOME_PENDING:
        return Kind.LOST, str(error.message)
    if isinstance(error, MethodNotFoundError | VersionNotSupportedError):
        return Kind.UNSENT, f"It does not serve the interface that its card gives ({type(error).__name__})."
    if isinstance(error, A2AError) and not isinstance(error, A2AClientError):
        return Kind.FORGOTTEN if isinstance(error, TaskNotFoundError) else Kind.ANSWERED, str(error.message)
    if status and status >= 300:
        return Kind.UNSENT if turned_away(status) else Kind.LOST, refusal(status)
    if isinstance(error, A2AClientError) and error.message.startswith("gRPC Error"):
        return Kind.LOST, error.message
    return Kind.LOST, f"Its answer is not one that A2A defines: {_flaw(error).rstrip('.')}."


def _flaw(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}"
    if isinstance(error, A2AClientError):
        return str(error.message)
    return str(error) if isinstance(error, Malformed | ParseError | ValueError) else type(error).__name__


def refusal(status: int) -> str:
    advice = " Check `headers`, which go only to the origins of `url` and `endpoint`." if status in (401, 403) else ""
    return f"It answered with HTTP {status}.{advice}"
