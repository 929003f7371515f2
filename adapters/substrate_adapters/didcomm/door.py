"""The door's HTTP: one POST carries one message, and a WebSocket at the same path carries many."""

import asyncio
from contextlib import suppress

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from substrate.base.background import background
from substrate.base.errors import Reason
from substrate.base.units import format_size
from substrate.kernel.feature import Host
from substrate_adapters.didcomm.dispatch import Answer, Dispatcher
from substrate_adapters.didcomm.envelopes.wire import ENCRYPTED
from substrate_adapters.didcomm.inbound import Socket
from substrate_adapters.didcomm.problems import Problem
from substrate_adapters.didcomm.settings import PATH

# Each layer of an envelope is base64 of the last. The gate holds the arguments inside to `caps.body` exactly.
_GROWTH = 2
_WRAPPING = 64 * 1024

# DIDComm allows any 2xx and recommends 202. PyPI's didcomm-messaging, which posts with this type, takes only 200.
_UNLABELLED = "application/octet-stream"

_POST_ONLY = "POST a DIDComm v2 message here."
_INVITED = "This URL is an invitation. Give it to a DIDComm app, or to your broker with `substrate didcomm accept`."

_ANONYMOUS_IDLE_SECONDS = 60
_AT_ONCE = 16
# Messages are handled in order, but a long call must not hold up what follows it, such as its own cancel.
_TURN_SECONDS = 1
_POLICY_VIOLATION = 1008


class Door:
    """The ASGI app at `/didcomm`."""

    def __init__(self, host: Host, dispatcher: Dispatcher) -> None:
        self._host = host
        self._dispatcher = dispatcher

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"].rstrip("/") != PATH:
                raise Problem("e.m.xfer", f"Nothing is served at this path. Use {PATH}.", 404, reason=Reason.NOT_FOUND)
            if scope["type"] == "websocket":
                return await _WebSocketSession(WebSocket(scope, receive, send), self._dispatcher).serve()
            request = Request(scope, receive)
            answer = await self._dispatcher.receive(await self._body(request))
            if answer.status == 202 and request.headers.get("content-type") == _UNLABELLED:
                answer = Answer(200)
        except Problem as problem:
            answer = Answer(problem.status, problem=problem)
        return await _response(answer)(scope, receive, send)

    def largest(self) -> int:
        return self._host.config().settings.caps.body * _GROWTH + _WRAPPING

    async def _body(self, request: Request) -> bytes:
        if request.method != "POST":
            raise Problem("e.m.xfer", _INVITED if "_oob" in request.query_params else _POST_ONLY, 405)
        limit, body = self.largest(), bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    advice = f"The message is over {format_size(limit)}, about twice `caps.body`. Send less at a time."
                    raise Problem("e.m.msg.too-large", advice, 413, reason=Reason.TOO_LARGE)
        except ClientDisconnect:
            raise Problem("e.m.xfer", "The request was cut off.") from None
        return bytes(body)


def _response(answer: Answer) -> Response:
    if (problem := answer.problem) is None:
        return Response(answer.sealed, answer.status, media_type=ENCRYPTED if answer.sealed else None)
    headers = {"allow": "POST"} if answer.status == 405 else {"retry-after": "1"} if answer.status == 503 else {}
    body = {"reason": problem.reason or Reason.BAD_ENVELOPE, "code": problem.code, "message": problem.comment}
    unhandled = {"handled": False} if answer.status == 503 and not answer.handled else {}
    return JSONResponse(body | unhandled, answer.status, headers)


class _WebSocketSession:
    """Each frame carries one message, in either direction."""

    def __init__(self, websocket: WebSocket, dispatcher: Dispatcher) -> None:
        self._websocket = websocket
        self._dispatcher = dispatcher
        self._room = asyncio.Semaphore(_AT_ONCE)

    async def serve(self) -> None:
        """Returns once the socket has closed and every message that came is handled."""
        await self._websocket.accept()
        async with background() as streams, anyio.create_task_group() as handlers:
            socket = Socket(self._send, self._close, streams)
            while await self._room.acquire() and (data := await self._next(socket)) is not None:
                handling = handlers.create_task(self._handle(data, socket))
                with anyio.move_on_after(_TURN_SECONDS):
                    await handling.wait()

    async def _next(self, socket: Socket) -> bytes | None:
        while True:
            with anyio.move_on_after(None if socket.has_party else _ANONYMOUS_IDLE_SECONDS):
                frame = await self._websocket.receive()
                data: bytes = frame.get("bytes") or (frame.get("text") or "").encode()
                return data if frame["type"] == "websocket.receive" else None
            if not socket.has_party:
                await self._close("Idle, and no peer has been heard here.")
                return None

    async def _handle(self, data: bytes, socket: Socket) -> None:
        if answer := (await self._dispatcher.receive(data, socket)).sealed:
            await self._send(answer)
        self._room.release()

    async def _send(self, data: bytes) -> None:
        """As text, since a browser hands over a binary frame as a Blob, which libraries do not read."""
        with suppress(WebSocketDisconnect, RuntimeError):  # it has closed
            await self._websocket.send_text(data.decode())

    async def _close(self, reason: str) -> None:
        with suppress(WebSocketDisconnect, RuntimeError, OSError):
            await self._websocket.close(_POLICY_VIOLATION, reason)
