"""a2a-sdk's routes, set up once for all providers. Paths here are those below `/a2a/NAME`."""

import logging
from contextvars import ContextVar

from a2a.server.context import ServerCallContext
from a2a.server.routes import DefaultServerCallContextBuilder, create_jsonrpc_routes, create_rest_routes
from google.protobuf.json_format import MessageToDict
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from substrate.adapter import AsgiApp, Host, Reason, SubstrateError
from substrate_adapters.a2a.door import card
from substrate_adapters.a2a.door.handler import Handler
from substrate_adapters.a2a.door.visit import CARD_PATH, VISIT

# These log each caller's mistake with a traceback, and with the arguments that it was in.
_TALKATIVE = ("a2a.server.routes", "a2a.utils.error_handlers", "a2a.utils.version_validator", "sse_starlette")
_AT_THE_DOOR = ContextVar("at_the_a2a_door", default=False)


class _Contexts(DefaultServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        context = super().build(request)
        context.state[VISIT] = request.scope[VISIT]
        return context


def endpoints(host: Host) -> AsgiApp:
    async def well_known(request: Request) -> JSONResponse:
        visit = request.scope.get(VISIT)
        signed = await card.signed(host, request.path_params["provider"], visit and visit.caller)
        return JSONResponse(MessageToDict(signed), headers={"cache-control": "private, no-cache"})

    handler, contexts = Handler(host), _Contexts()
    rest = [route for route in create_rest_routes(handler, contexts) if isinstance(route, Route)]  # less the tenants'
    routes = [Route(CARD_PATH, well_known), *create_jsonrpc_routes(handler, "/", contexts), *rest]
    return _quietly(Router(routes, redirect_slashes=False, default=_nothing_here))


def _quietly(app: Router) -> AsgiApp:
    """Only for the door's own requests: a program that embeds the broker may use the same libraries."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith(_TALKATIVE):
            logging.getLogger(name).addFilter(_from_elsewhere)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        before = _AT_THE_DOOR.set(True)
        try:
            await app(scope, receive, send)
        finally:
            _AT_THE_DOOR.reset(before)

    return serve


def _from_elsewhere(record: logging.LogRecord) -> bool:
    return not _AT_THE_DOOR.get()


async def _nothing_here(scope: Scope, receive: Receive, send: Send) -> None:
    raise SubstrateError(Reason.NOT_FOUND, f"A2A 1.0 has no such path. The agent's card is at {CARD_PATH} below it.")
