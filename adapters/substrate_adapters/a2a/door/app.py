"""The door over HTTP and gRPC: who is asking, how much they may send, and for how long they are served."""

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from anyio.abc import TaskGroup
from starlette.types import Receive, Send

from substrate.base import longnumber, strictjson
from substrate.base.background import background
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import traceparent_or_none
from substrate.base.units import format_size
from substrate.kernel.feature import AsgiApp, Host
from substrate.model.pending import outcome_pending
from substrate_adapters.a2a import digits
from substrate_adapters.a2a.door.request import (
    PATH,
    PUBLIC_CARD_PATHS,
    REQUEST,
    DoorRequest,
    Version,
    could_be_provider,
    load_module,
)

if TYPE_CHECKING:
    from substrate_adapters.a2a.door.endpoints import Endpoints
    from substrate_adapters.a2a.door.grpc_methods import Methods

log = logging.getLogger("substrate.a2a")


_WOULD_ROUND = (
    "A2A holds every number as a double, which would round one in this request. Send the JSON as a text part with the "
    "media type application/json, which keeps every digit."
)
# What a request may have beside its arguments. The gate holds those to the limit exactly.
_WRAPPING = 64 * 1024
_INVALID, _INTERNAL = -32600, -32603
# The HTTP status, its name in a REST error, and the JSON-RPC code.
_STRANGER = 401, "UNAUTHENTICATED", _INVALID
_STATUS: dict[str, tuple[int, str, int]] = {
    Reason.UNAUTHENTICATED: _STRANGER,
    Reason.CREDENTIAL_EXPIRED: _STRANGER,
    Reason.REVOKED: _STRANGER,
    Reason.BAD_USAGE: (400, "INVALID_ARGUMENT", -32700),
    Reason.BAD_ARGUMENTS: (400, "INVALID_ARGUMENT", -32602),
    Reason.TOO_DEEP: (400, "INVALID_ARGUMENT", _INVALID),
    Reason.NOT_FOUND: (404, "NOT_FOUND", _INVALID),
    Reason.TOO_LARGE: (413, "RESOURCE_EXHAUSTED", _INVALID),
    Reason.BAD_CONFIG: (501, "UNIMPLEMENTED", _INTERNAL),
}


GRPC_SERVICES: dict[str, Version] = {"lf.a2a.v1.A2AService": "1.0", "a2a.v1.A2AService": "0.3"}


class Door:
    """Admits requests, and hands them to a2a-sdk, which is loaded with the first."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._endpoints: Endpoints | None = None
        self._methods: Methods | None = None

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        provider, _, rest = scope["path"].removeprefix(f"{PATH}/").partition("/")
        exchange = _Exchange(scope | {"path": f"/{rest}"}, receive, send)
        try:
            async with background() as tasks:
                await self._serve(provider, exchange, tasks)
        except SubstrateError as error:
            await exchange.refuse(error)
        except Exception:
            log.exception("A request at the A2A door failed")
            await exchange.refuse(internal_error())

    async def serve_grpc(self, version: Version, method: str, request: bytes, context: Any) -> None:
        gateway = self._host.gateway
        authorization = ", ".join(value for name, value in context.invocation_metadata() if name == "authorization")
        caller = await gateway.authenticate(authorization, "a2a")
        made: list[str] = []
        try:
            async with background() as tasks, gateway.while_valid(caller):
                _check_size(len(request), self._host.config().settings.caps.body)
                self._methods = self._methods or (await load_module("door.grpc_methods")).Methods(self._host)
                await self._methods.serve(DoorRequest("", caller, tasks, None, version, made), method, request, context)
        except SubstrateError as error:
            raise outcome_pending(made[-1], error) if made else error from None

    async def _serve(self, provider: str, exchange: "_Exchange", tasks: TaskGroup) -> None:
        if not could_be_provider(provider):
            raise SubstrateError(Reason.NOT_FOUND, f"An A2A agent is at {PATH}/NAME, where NAME is a provider's.")
        scope, gateway = exchange.scope, self._host.gateway
        scope["path_params"] = {"provider": provider}
        authorization = b", ".join(value for name, value in scope["headers"] if name == b"authorization")
        if scope["path"] in PUBLIC_CARD_PATHS and scope["method"] in ("GET", "HEAD") and not authorization:
            await exchange.hand_to(await self._loaded(), tasks)
            return
        caller = await gateway.authenticate(authorization.decode("latin-1"), "a2a")
        traceparent = traceparent_or_none(dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1"))
        async with gateway.while_valid(caller):
            await exchange.read(self._host.config().settings.caps.body)
            incoming = scope[REQUEST] = DoorRequest(provider, caller, tasks, traceparent, exchange.version)
            endpoints = await self._loaded()
            if exchange.may_have_long_numbers:
                exchange.keep_digits(await endpoints.takes_long_numbers(incoming, scope["path"]))
            await exchange.hand_to(endpoints, tasks)

    async def _loaded(self) -> "Endpoints":
        if self._endpoints is None:
            self._endpoints = (await load_module("door.endpoints")).Endpoints(self._host)
        return self._endpoints


class _Exchange:
    """One request and its response. The scope's path is what follows `/a2a/NAME`."""

    def __init__(self, scope: Any, receive: Receive, send: Send) -> None:
        self.scope = scope
        self._receive = receive
        self._send = send
        self._body: bytes | None = b""
        self._parsed: Any = None
        self._head: Any = None
        """The start of the response, kept back until its first piece tells its length and the extensions in use."""
        self._started = self._streaming = self._finished = False

    @property
    def version(self) -> Version:
        """Told by the path or the method's name, since a client of 0.3 sends no header to say so."""
        if self.scope["path"] != "/":
            return "0.3" if self.scope["path"].startswith(("/v1/", "/agent/")) else "1.0"
        method = self._parsed.get("method") if isinstance(self._parsed, dict) else None
        return "0.3" if isinstance(method, str) and "/" in method else "1.0"

    @property
    def may_have_long_numbers(self) -> bool:
        return longnumber.may_be_written_in(self._body or b"")

    def keep_digits(self, wanted: bool) -> None:
        """Where they are not wanted, a fraction that a double would round is refused."""
        if wanted:
            self._body = strictjson.dump(digits.marked_request(self._parsed))
        elif digits.would_be_rounded(self._parsed):
            raise SubstrateError(Reason.BAD_ARGUMENTS, _WOULD_ROUND)

    async def read(self, limit: int) -> None:
        chunks: list[bytes] = []
        size, more = 0, True
        while more:
            part = await self._receive()
            if part["type"] == "http.disconnect":
                raise SubstrateError(Reason.BAD_USAGE, "The request was cut off.")
            chunks.append(part.get("body", b""))
            size, more = size + len(chunks[-1]), part.get("more_body", False)
            _check_size(size, limit)
        self._body = b"".join(chunks)
        if self._body:
            self._parsed = _parsed(self._body)

    async def hand_to(self, app: AsgiApp, tasks: TaskGroup) -> None:
        """If the client leaves, the whole group is cancelled."""

        async def notice_hang_up() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            if not self._finished:
                tasks.cancel_scope.cancel()

        tasks.start_soon(notice_hang_up)
        await app(self.scope, self._replay, self._pass_on)

    async def refuse(self, error: SubstrateError) -> None:
        """In place of the response, or as the last event of a stream."""
        incoming = self.scope.get(REQUEST)
        if incoming and incoming.made and not self._started:  # a stream has told of its task already
            error = outcome_pending(incoming.made[-1], error)
        usual = (503, "UNAVAILABLE", _INTERNAL) if error.retryable else (500, "INTERNAL", _INTERNAL)
        status, name, code = _STATUS.get(error.reason, usual)
        info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.reason, "domain": "substrate"}
        payload: JsonObject = {"error": {"code": status, "status": name, "message": str(error), "details": [info]}}
        fault = {"code": code, "message": str(error), "data": [info]}
        if self.scope["path"] == "/":
            payload = {"jsonrpc": "2.0", "id": _request_id(self._parsed), "error": fault}
        elif self.version == "0.3":
            payload = fault
        body = strictjson.dump(payload)
        if not self._started:
            headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
            headers += [(b"www-authenticate", b'Bearer realm="substrate"')] if status == 401 else []
            await self._send({"type": "http.response.start", "status": status, "headers": headers})
            await self._send({"type": "http.response.body", "body": body})
        elif self._streaming and not self._finished:
            await self._send({"type": "http.response.body", "body": b"event: error\ndata: %b\n\n" % body})

    async def _replay(self) -> Any:
        body, self._body = self._body, None
        if body is None:
            await asyncio.Future()  # a hang-up cancels whoever waits here
        return {"type": "http.request", "body": body}

    async def _pass_on(self, message: Any) -> None:
        if message["type"] == "http.response.start":
            self._head = message
            return
        body = digits.unprotected(message.get("body", b""))  # each is a whole response, or a whole event
        if not self._started:
            self._started = True
            self._streaming = dict(self._head["headers"]).get(b"content-type", b"").startswith(b"text/event-stream")
            await self._send(self._head | {"headers": self._headers(len(body))})
        await self._send(message | {"body": body})
        self._finished = not message.get("more_body")

    def _headers(self, length: int) -> list[tuple[bytes, bytes]]:
        given = self._head["headers"]
        headers = [(name, b"%d" % length if name == b"content-length" else value) for name, value in given]
        incoming = self.scope.get(REQUEST)
        if incoming and (extensions := incoming.extensions_header()):
            headers.append((extensions[0].encode(), extensions[1].encode()))
        return headers


def _parsed(body: bytes) -> Any:
    """The SDK's parser would let duplicate keys and NaN through, so ours sees the body first."""
    try:
        return strictjson.parse(body)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"The request is not valid JSON: {error}.") from None


def _request_id(parsed: Any) -> str | int | None:
    request_id = parsed.get("id") if isinstance(parsed, dict) else None
    return request_id if type(request_id) in (str, int) else None


def _check_size(size: int, limit: int) -> None:
    """`limit` is `caps.body`."""
    if size > limit + _WRAPPING:
        message = f"The request is over the limit of {format_size(limit)} (caps.body). Send less at a time."
        raise SubstrateError(Reason.TOO_LARGE, message)
