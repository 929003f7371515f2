"""a2a-sdk's routes, set up once for all providers. Paths here are those below `/a2a/NAME`."""

import hashlib

from a2a.compat.v0_3.extension_headers import LEGACY_HTTP_EXTENSION_HEADER
from a2a.extensions.common import get_requested_extensions
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import DefaultServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from a2a.types import AgentCard
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, VERSION_HEADER
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from substrate.adapter import Host, JsonObject, Reason, SubstrateError
from substrate.base import strictjson
from substrate_adapters.a2a import parts
from substrate_adapters.a2a.door import card, legacy, legacy_http, quiet, relaying
from substrate_adapters.a2a.door.handler import Handler
from substrate_adapters.a2a.door.visit import CARD_PATH, PUBLIC_CARD_PATHS, VISIT, Visit

_EXTENDED = "/extendedAgentCard"
_LEGACY_EXTENDED = ("/v1/card", "/agent/authenticatedExtendedCard")
# A stranger's card changes only with the broker's config. Any other follows rights, which can be withdrawn at any time.
_FRESH_FOR_STRANGERS = 300


class _Contexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[VISIT] = request.scope[VISIT]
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
            "0.3": legacy_http.routes(handler, contexts),
        }
        self._routers = {
            version: Router([*cards, *own], redirect_slashes=False, default=_nothing_here)
            for version, own in routes.items()
        }
        quiet.install()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with quiet.at_the_door():
            await self._routers[scope[VISIT].version if VISIT in scope else "1.0"](scope, receive, send)

    async def takes_long_numbers(self, visit: Visit, path: str) -> bool:
        """An agent is given what its client wrote. A tool is only where that cannot have been rounded on its way."""
        if visit.version == "0.3" and path == "/":  # the one binding that does not come from protobuf
            return True
        view = self._host.gateway.view(visit.caller)
        await view.offer(visit.provider)
        return relaying.takes_messages(view.tool(f"{visit.provider}.{relaying.TOOL}"))

    async def _card(self, request: Request) -> Response:
        visit, provider = request.scope.get(VISIT), request.path_params["provider"]
        if request.scope["path"] in PUBLIC_CARD_PATHS:
            signed = await card.well_known(self._host, provider, visit and visit.caller, request.url.hostname)
        else:
            signed = await card.signed(self._host, provider, request.scope[VISIT].caller)
        body = strictjson.canonical(_form_for(request, signed))
        tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        headers = {
            "etag": tag,
            "cache-control": f"private, max-age={0 if visit else _FRESH_FOR_STRANGERS}, must-revalidate",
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
