"""A2A's operations on one agent, through a2a-sdk, with every way in which they fail reduced to a `Fault`."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from copy import copy
from enum import Enum, auto
from functools import partial
from typing import Any, TypeAlias

import httpx2
from a2a.client import A2AClientError, Client, ClientConfig, ClientFactory
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetExtendedAgentCardRequest,
    GetTaskRequest,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
)
from a2a.utils.errors import A2AError, InternalError, MethodNotFoundError, TaskNotFoundError, VersionNotSupportedError
from google.protobuf.json_format import ParseError
from google.protobuf.struct_pb2 import Struct
from pydantic import ValidationError

from substrate.adapter import Reason, SubstrateError
from substrate.base.network.url import Url
from substrate.store.outgoing.exchange import NotConnected, Oversized, turned_away
from substrate.store.outgoing.guard import Guard
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.repair import Dialect, Malformed, Repairer
from substrate_adapters.a2a.agents.transports import GrpcChannel, HttpTransport, explained

_TURNED_AWAY = (401, 403, 407, 413, 429)
_LONGEST_CAUSE = 1000
_EXTENSION_HEADERS = ("a2a-extensions", "x-a2a-extensions")
"""That of 1.0, and that of 0.3."""

_Reading: TypeAlias = Callable[[Repairer, Any], Any]


class Kind(Enum):
    UNSENT = auto()
    """The agent certainly did not take the request."""
    ANSWERED = auto()
    """It answered with one of A2A's errors."""
    FORGOTTEN = auto()
    """It knows no such task."""
    OVERSIZED = auto()
    LOST = auto()


class Fault(Exception):
    """Its text holds no secret. Callers are shown it only where it is an error that the agent answered."""

    def __init__(
        self,
        kind: Kind,
        cause: str,
        retry_after: float | None = None,
        error: A2AError | None = None,
        status: int | None = None,
    ) -> None:
        super().__init__(cause)
        self.status = status
        """That of the answer over HTTP, if one began."""
        self.error = error
        """What the agent answered, if that is one of A2A's errors. Unlike the fault's text, it may hold a secret."""
        self.final = error is not None and not isinstance(error, InternalError)
        """It is the agent's own answer to the request, and would be again."""
        self.kind = kind
        self.retry_after = retry_after


class AgentClient:
    def __init__(self, card: AgentCard, remote: Remote, guard: Guard, limit: Callable[[], int]) -> None:
        """The card has the one interface that is to be used. `limit` gives the largest result."""
        self._card = card
        self._remote = remote
        self._guard = guard
        self._limit = limit
        self.streams = remote.entry.streaming and card.capabilities.streaming

    def unstreamed(self) -> "AgentClient":
        link = copy(self)
        link.streams = False
        return link

    async def send(
        self,
        request: SendMessageRequest,
        traceparent: str | None,
        extensions: Sequence[str] = (),
        activated: list[str] | None = None,
    ) -> AsyncGenerator[StreamResponse]:
        """The events of a stream, or else the one answer, which comes without waiting for the task.

        `activated` is extended, before the first event, with the extensions that the agent says it has activated.
        """
        async with self._client(Repairer.event, extensions, traceparent) as (client, wire):
            async for event in client.send_message(request):
                if activated is not None:
                    headers = await wire.answer_headers()
                    named = ",".join(headers.get(header, "") for header in _EXTENSION_HEADERS).split(",")
                    activated.extend(dict.fromkeys(filter(None, map(str.strip, named))))
                    activated = None
                yield event

    async def subscribe(self, task_id: str, extensions: Sequence[str] = ()) -> AsyncGenerator[StreamResponse]:
        async with self._client(Repairer.event, extensions) as (client, _):
            async for event in client.subscribe(SubscribeToTaskRequest(id=task_id)):
                yield event

    async def get(self, task_id: str, extensions: Sequence[str] = ()) -> Task:
        async with self._client(Repairer.task, extensions) as (client, _):
            return await client.get_task(GetTaskRequest(id=task_id))

    async def cancel(self, task_id: str, extensions: Sequence[str] = (), metadata: Struct | None = None) -> Task:
        async with self._client(Repairer.task, extensions) as (client, _):
            return await client.cancel_task(CancelTaskRequest(id=task_id, metadata=metadata))

    async def extended_card(self) -> AgentCard:
        async with self._client(None) as (client, _):
            return await client.get_extended_agent_card(GetExtendedAgentCardRequest())

    def _mending(self, reading: _Reading) -> Callable[[Any], Any]:
        interface = self._card.supported_interfaces[0]
        current = interface.protocol_version == "1.0"
        if interface.protocol_binding != "JSONRPC":
            return partial(reading, Repairer(Dialect.CURRENT if current else Dialect.OLD_REST))
        return partial(_in_envelope, partial(reading, Repairer(Dialect.CURRENT if current else Dialect.OLD_JSONRPC)))

    @asynccontextmanager
    async def _client(
        self, reading: _Reading | None, extensions: Sequence[str] = (), traceparent: str | None = None
    ) -> AsyncIterator[tuple[Client, HttpTransport | GrpcChannel]]:
        headers = {"traceparent": traceparent} if traceparent else {}
        if extensions:
            headers |= dict.fromkeys(_EXTENSION_HEADERS, ", ".join(extensions))
        # An answer also holds the task's history, and JSON's escapes. The broker holds the result to the exact limit.
        limit, interface, remote = 2 * self._limit() + 2**16, self._card.supported_interfaces[0], self._remote
        config = partial(
            ClientConfig,
            streaming=self.streams,
            polling=not self.streams,
            supported_protocol_bindings=[interface.protocol_binding],
        )
        wire = HttpTransport(self._guard, remote, limit, reading and self._mending(reading))
        try:
            async with httpx2.AsyncClient(transport=wire, headers=headers, trust_env=False) as http:
                if interface.protocol_binding != "GRPC":
                    yield ClientFactory(config(httpx_client=http)).create(self._card), wire
                    return
                async with self._guard.channel(interface.url, trusted=remote.origins, limit=limit) as channel:
                    over: Any = GrpcChannel(channel, {**headers, **remote.headers_for(Url.parse(interface.url).origin)})
                    factory = ClientFactory(config(httpx_client=http, grpc_channel_factory=lambda _: over))
                    yield factory.create(self._card), over
        except Exception as raised:  # the SDK lets through whatever its parsers raise
            error, status = explained(raised)
            kind, cause = _judge(error, status or wire.status)
            answered = error if isinstance(error, A2AError) and not isinstance(error, A2AClientError) else None
            cause = remote.secrets.hide(cause)[:_LONGEST_CAUSE]
            raise Fault(kind, cause, wire.retry_after, answered, status or wire.status) from None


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
