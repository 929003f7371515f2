"""The console's HTTP.

A session's secret travels in a header, never in a cookie. So another site cannot borrow it, and neither can another
server on the same host, with which a browser would share cookies.
"""

import hashlib
import logging
from functools import cache
from pathlib import Path

from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from substrate.base import strictjson
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.doors.console.sessions import DOOR, PATH, Sessions
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.kernel.feature import AsgiApp, Feature, Host
from substrate.kernel.retention.schedule import Pruner
from substrate.model.envelope import Draft, body_too_large
from substrate.store import Transaction

log = logging.getLogger("substrate.console")

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}
_STATUS = {
    Reason.UNAUTHENTICATED: 401,
    Reason.CREDENTIAL_EXPIRED: 401,
    Reason.REVOKED: 401,
    Reason.NOT_ALLOWED: 403,
    Reason.NOT_FOUND: 404,
    Reason.TOO_LARGE: 413,
    Reason.INTERNAL: 500,
}


class Console(Feature):
    """Serves the console's pages, and makes their calls as the agent that is logged in."""

    tables = "substrate.console"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._config, self._gateway = host.config, host.gateway
        self._sessions = Sessions(host)

    def toolsets(self) -> list[object]:
        return [self._sessions]

    def routes(self) -> dict[str, AsgiApp]:
        return {PATH: self._serve}

    def pruners(self) -> dict[str, Pruner]:
        return {"console_sessions": self._sessions.prune}

    async def restored(self, tx: Transaction) -> None:
        await self._sessions.end_all(tx)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope, receive), scope["path"].removeprefix(PATH)
        try:
            response = _json(await self._api(path, request)) if request.method == "POST" else _file(path, request)
        except SubstrateError as error:
            response = _json(
                {"error": error.to_json()}, _STATUS.get(Reason(error.reason), 503 if error.retryable else 400)
            )
        except ClientDisconnect:
            return
        except Exception:
            log.exception("A request to the console failed")
            response = _json({"error": internal_error().to_json()}, 500)
        await response(scope, receive, send)

    async def _api(self, path: str, request: Request) -> JsonObject:
        self._check_origin(request)
        authorization = request.headers.get("authorization", "")
        scheme, _, secret = authorization.partition(" ")
        match path, scheme:
            case "/api/login", "Link":
                return await self._log_in(await self._sessions.redeem(secret))
            case "/api/login", _:
                return await self._log_in(await self._bearer(authorization))
            case "/api/logout", "Session":
                await self._sessions.end(secret)
                return {}
            case "/api/tools", "Session":
                return {"tools": await self._gateway.tools(await self._sessions.find(secret))}
            case "/api/call", "Session":
                return await self._call(await self._sessions.find(secret), request)
        raise SubstrateError(Reason.UNAUTHENTICATED, "Log in first.")

    def _check_origin(self, request: Request) -> None:
        """Stricter than the other doors, which pages on loopback may use: only the console's own page will do."""
        public = "/".join((self._config().settings.public_url or "").split("/")[:3])
        own = [f"{scheme}://{request.headers.get('host')}" for scheme in ("http", "https")]
        if request.headers.get("origin", "").lower() not in filter(None, map(str.lower, (*own, public))):
            raise SubstrateError(
                Reason.NOT_ALLOWED, "Only the console's own page may ask this. Programs use /mcp or gRPC."
            )

    async def _bearer(self, authorization: str) -> Caller:
        caller = await self._gateway.authenticate(authorization, DOOR)
        if caller.did:  # the JWT lasts minutes, and a session would last as long as the key
            raise SubstrateError(Reason.UNAUTHENTICATED, "With a key, run `substrate console` to log in.")
        return caller

    async def _log_in(self, caller: Caller) -> JsonObject:
        async with self._gateway.while_valid(caller):
            return {"session": await self._sessions.begin(caller), "agent": caller.name, "broker": self._gateway.did}

    async def _call(self, caller: Caller, request: Request) -> JsonObject:
        """The body is the tool's arguments as they were typed, so that no number is rounded on its way."""
        limit, body = self._config().settings.caps.body, bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                raise body_too_large(len(body), limit)
        # Each click means a call of its own. Without a key, a held one would be taken for a retry of the last.
        draft = Draft(request.query_params.get("tool", ""), bytes(body) or b"{}", new_id(), detach=True)
        async with self._gateway.while_valid(caller):
            call = await self._gateway.call(
                caller, draft, Follow(wait=request.query_params.get("wait") != "no", briefly=True)
            )
        return call.to_json() | {"value": call.value}


def _json(data: JsonObject, status: int = 200) -> Response:
    return Response(strictjson.dump(data), status, _HEADERS, "application/json")


def _file(path: str, request: Request) -> Response:
    if not path:
        return RedirectResponse(f"{PATH.lstrip('/')}/")  # relative, so that it works below a proxy's prefix
    if (found := _files().get("/index.html" if path == "/" else path)) is None or request.method not in ("GET", "HEAD"):
        raise SubstrateError(Reason.NOT_FOUND, "Nothing is served at this path.")
    content, media_type, tag = found
    headers = _HEADERS | {"cache-control": "no-cache", "etag": tag}
    is_fresh = request.headers.get("if-none-match") == tag
    return Response(status_code=304, headers=headers) if is_fresh else Response(content, 200, headers, media_type)


@cache
def _files() -> dict[str, tuple[bytes, str, str]]:
    contents = {path: path.read_bytes() for path in _STATIC.rglob("*") if path.suffix in _TYPES}
    return {
        f"/{path.relative_to(_STATIC)}": (content, _TYPES[path.suffix], f'"{hashlib.sha256(content).hexdigest()[:16]}"')
        for path, content in contents.items()
    }
