"""A2A 0.3 over HTTP: its JSON-RPC methods, its REST paths, and its errors."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from a2a.compat.v0_3.jsonrpc_adapter import JSONRPC03Adapter
from a2a.compat.v0_3.rest_handler import REST03Handler
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.server.routes import ServerCallContextBuilder
from a2a.server.routes.common import create_event_source_response
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError, MethodNotFoundError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate_adapters.a2a.door.legacy import LegacyHandler, unreadable_as_invalid
from substrate_adapters.a2a.door.visit import VISIT

_Endpoint = Callable[[Request], Awaitable[Response]]

# By JSON-RPC code, as a server of 0.3 gives them. Those of 1.0 differ, and a2a-sdk would use those.
_STATUS = {-32001: 404, -32002: 409, -32003: 501, -32004: 501, -32005: 415, -32006: 502, -32007: 404, -32601: 404}
_STATUS |= {-32008: 400, -32009: 400, -32600: 400, -32602: 422, -32700: 400}


def routes(handler: RequestHandler, contexts: ServerCallContextBuilder) -> list[Route]:
    """All but those of cards."""
    rpc, rest = JSONRPC03Adapter(handler, contexts), REST03Handler(handler)
    rpc.handler = rest.handler03 = LegacyHandler(handler)

    async def json_rpc(request: Request) -> Response:
        body = await request.json()
        request_id = body["id"] if type(body.get("id")) in (str, int) else None
        if not rpc.supports_method(body["method"]):
            unknown = MethodNotFoundError(f"A2A 0.3 has no such method. It has {', '.join(rpc.METHOD_TO_MODEL)}.")
            return JSONResponse({"jsonrpc": "2.0", "id": request_id, "error": _fault(unknown)})
        return await rpc.handle_request(request_id, body["method"], body, request)

    def single(operation: Callable[[Request, ServerCallContext], Awaitable[Any]]) -> _Endpoint:
        async def respond(request: Request) -> Response:
            return JSONResponse(await operation(request, contexts.build(request)))

        return _with_errors(respond)

    def stream(operation: Callable[[Request, ServerCallContext], AsyncIterator[Any]]) -> _Endpoint:
        async def respond(request: Request) -> Response:
            events = operation(request, contexts.build(request))
            return create_event_source_response(_as_events(await anext(events), events))

        return _with_errors(respond)

    webhooks = "/v1/tasks/{id}/pushNotificationConfigs"
    return [
        Route("/", json_rpc, methods=["POST"]),
        Route("/v1/message:send", single(rest.on_message_send), methods=["POST"]),
        Route("/v1/message:stream", stream(rest.on_message_send_stream), methods=["POST"]),
        Route("/v1/tasks/{id}:cancel", single(rest.on_cancel_task), methods=["POST"]),
        Route("/v1/tasks/{id}:subscribe", stream(rest.on_subscribe_to_task), methods=["GET", "POST"]),
        Route("/v1/tasks/{id}", single(rest.on_get_task), methods=["GET"]),
        Route(webhooks, single(rest.set_push_notification), methods=["POST"]),
        Route(webhooks, single(rest.list_push_notifications), methods=["GET"]),
        Route(webhooks + "/{push_id}", single(rest.get_push_notification), methods=["GET"]),
        Route(webhooks + "/{push_id}", single(rest.delete_push_notification), methods=["DELETE"]),
    ]


def _with_errors(endpoint: _Endpoint) -> _Endpoint:
    async def respond(request: Request) -> Response:
        try:
            with unreadable_as_invalid(request.scope[VISIT]):
                return await endpoint(request)
        except A2AError as error:
            fault = _fault(error)
            return JSONResponse(fault, _STATUS.get(fault["code"], 500))

    return respond


async def _as_events(first: Any, rest: AsyncIterator[Any]) -> AsyncIterator[dict[str, str]]:
    yield {"data": strictjson.dump(first).decode()}
    try:
        async for event in rest:
            yield {"data": strictjson.dump(event).decode()}
    except A2AError as error:
        yield {"event": "error", "data": strictjson.dump(_fault(error)).decode()}


def _fault(error: A2AError) -> JsonObject:
    fault = {"code": JSON_RPC_ERROR_CODE_MAP.get(type(error), -32603), "message": error.message}
    return fault | ({"data": error.data} if error.data else {})
