"""a2a-sdk's HTTP routes for 1.0 and 0.3, set up once for all providers. Paths here are those below `/a2a/NAME`."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import a2a.server.routes  # noqa: F401 (imported before it, a2a.compat runs into a circle of imports)
from a2a.compat.v0_3.extension_headers import LEGACY_HTTP_EXTENSION_HEADER
from a2a.compat.v0_3.jsonrpc_adapter import JSONRPC03Adapter
from a2a.compat.v0_3.rest_handler import REST03Handler
from a2a.extensions.common import get_requested_extensions
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import (
    DefaultServerCallContextBuilder,
    ServerCallContextBuilder,
    create_jsonrpc_routes,
    create_rest_routes,
)
from a2a.server.routes.common import create_event_source_response
from a2a.types import AgentCard
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, VERSION_HEADER
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError, MethodNotFoundError
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.feature import Host
from substrate_adapters.a2a import parts
from substrate_adapters.a2a.door import card, legacy, messages
from substrate_adapters.a2a.door.handler import Handler
from substrate_adapters.a2a.door.legacy import LegacyHandler, unreadable_as_invalid
from substrate_adapters.a2a.door.request import (
    CARD_PATH,
    PUBLIC_CARD_PATHS,
    REQUEST,
    DoorRequest,
    at_the_door,
    quiet_sdk,
)

_EXTENDED = "/extendedAgentCard"
_LEGACY_EXTENDED = ("/v1/card", "/agent/authenticatedExtendedCard")
# A stranger's card changes only with the broker's config. Any other follows rights, which can be withdrawn at any time.
_FRESH_FOR_STRANGERS = 300

_Endpoint = Callable[[Request], Awaitable[Response]]

# By JSON-RPC code, as a server of 0.3 gives them. Those of 1.0 differ, and a2a-sdk would use those.
_STATUS = {-32001: 404, -32002: 409, -32003: 501, -32004: 501, -32005: 415, -32006: 502, -32007: 404, -32601: 404}
_STATUS |= {-32008: 400, -32009: 400, -32600: 400, -32602: 422, -32700: 400}


class _Contexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[REQUEST] = request.scope[REQUEST]
        context.requested_extensions |= get_requested_extensions(request.headers.getlist(LEGACY_HTTP_EXTENSION_HEADER))
        return context


class Endpoints:
    """An ASGI app for requests that the door has admitted."""

    def __init__(self, host: Host) -> None:
        self._host = host
        handler, contexts = Handler(host), _Contexts()
        cards = [Route(path, self._card) for path in (*PUBLIC_CARD_PATHS, _EXTENDED, *_LEGACY_EXTENDED)]
        rest = [route for route in create_rest_routes(handler, contexts) if isinstance(route, Route)]  # less tenants'
        routes = {
            "1.0": [*create_jsonrpc_routes(handler, "/", contexts), *rest],
            "0.3": _legacy_routes(handler, contexts),
        }
        self._routers = {
            version: Router([*cards, *own], redirect_slashes=False, default=_nothing_here)
            for version, own in routes.items()
        }
        quiet_sdk()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with at_the_door():
            await self._routers[scope[REQUEST].version if REQUEST in scope else "1.0"](scope, receive, send)

    async def takes_long_numbers(self, incoming: DoorRequest, path: str) -> bool:
        """An agent is given what its client wrote. A tool is only where that cannot have been rounded on its way."""
        if incoming.version == "0.3" and path == "/":  # the one binding that does not come from protobuf
            return True
        view = self._host.gateway.view(incoming.caller)
        await view.offer(incoming.provider)
        return messages.takes_messages(view.tool(f"{incoming.provider}.{messages.TOOL}"))

    async def _card(self, request: Request) -> Response:
        incoming, provider = request.scope.get(REQUEST), request.path_params["provider"]
        if request.scope["path"] in PUBLIC_CARD_PATHS:
            signed = await card.well_known(self._host, provider, incoming and incoming.caller, request.url.hostname)
        else:
            signed = await card.signed(self._host, provider, request.scope[REQUEST].caller)
        body = strictjson.canonical(_form_for(request, signed))
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        headers = {
            "etag": tag,
            "cache-control": f"private, max-age={0 if incoming else _FRESH_FOR_STRANGERS}, must-revalidate",
            "vary": f"Authorization, {VERSION_HEADER}",
        }
        held = {one.strip().removeprefix("W/") for one in ",".join(request.headers.getlist("if-none-match")).split(",")}
        if held & {tag, "*"}:
            return Response(status_code=304, headers=headers)
        media_type = A2A_JSON_MEDIA_TYPE if request.scope["path"] == _EXTENDED else parts.JSON
        return Response(body, headers=headers, media_type=media_type)


def _form_for(request: Request, signed: AgentCard) -> JsonObject:
    """A client that does not say that it speaks 1.0 gets a card that both versions can read."""
    path = request.scope["path"]
    if path in _LEGACY_EXTENDED:
        return legacy.json_of(legacy.card_of(signed))
    if path == _EXTENDED or request.headers.get(VERSION_HEADER, "").startswith("1"):
        return MessageToDict(signed)
    old = legacy.json_of(legacy.card_of(signed))
    both = agent_card_to_dict(signed) | {"protocolVersion": old["protocolVersion"]}
    both["capabilities"] |= old["capabilities"]  # with whole numbers as the signature for 0.3 has them
    return both


async def _nothing_here(scope: Scope, receive: Receive, send: Send) -> None:
    raise SubstrateError(Reason.NOT_FOUND, f"A2A has no such path. The agent's card is at {CARD_PATH} below it.")


def _legacy_routes(handler: RequestHandler, contexts: ServerCallContextBuilder) -> list[Route]:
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
            with unreadable_as_invalid(request.scope[REQUEST]):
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
