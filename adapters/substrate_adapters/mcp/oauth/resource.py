"""What the door tells a client about getting a token (RFC 9728), and what the broker says of itself as a client."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from substrate.adapter import AsgiApp, Config, JsonObject
from substrate.base import strictjson
from substrate.base.names import fit_name
from substrate.policy.oidc.settings import OIDC
from substrate_adapters.mcp.oauth.registration import description

WELL_KNOWN = "/.well-known/oauth-protected-resource"
CLIENT_DOCUMENT = "/oauth/client.json"

_HOST = re.compile(rb"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\])(?::\d{1,5})?")


def challenge(config: Config, scope: Mapping[str, Any]) -> str:
    """The `WWW-Authenticate` of a 401, for the request with this ASGI scope."""
    parameters = {"realm": "substrate"}
    if any(name == b"authorization" for name, _ in scope["headers"]):
        parameters["error"] = "invalid_token"
    if config[OIDC]:
        path = _resource_path(scope["path"])
        parameters["resource_metadata"] = f"{_base(config, scope)}{WELL_KNOWN}{'/mcp' if path is None else path}"
    if scopes := _scopes(config):
        parameters["scope"] = " ".join(scopes)
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())


def routes(config: Callable[[], Config]) -> dict[str, AsgiApp]:
    return {
        WELL_KNOWN: _serving(lambda scope: _resource_metadata(config(), scope)),
        CLIENT_DOCUMENT: _serving(lambda scope: _client_document(config(), scope)),
    }


def _resource_metadata(config: Config, scope: Mapping[str, Any]) -> JsonObject | None:
    """It is served for any name that a provider could have, so that strangers cannot learn which exist."""
    path = _resource_path(scope["path"].removeprefix(WELL_KNOWN))
    if path is None or not config[OIDC]:
        return None
    scopes = _scopes(config)
    return {
        "resource": _base(config, scope) + path,
        "resource_name": "Substrate",
        "authorization_servers": [entry.issuer for entry in config[OIDC].values()],
        "bearer_methods_supported": ["header"],
    } | ({"scopes_supported": scopes} if scopes else {})


def _client_document(config: Config, scope: Mapping[str, Any]) -> JsonObject | None:
    base = config.settings.public_url or ""
    if not base.startswith("https://") or scope["path"] != CLIENT_DOCUMENT:
        return None
    # An authorization server lets the port of a loopback address vary.
    return {"client_id": base + CLIENT_DOCUMENT, **description("http://127.0.0.1/callback")}


def _resource_path(path: str) -> str | None:
    path = path.rstrip("/")
    parent, _, name = path.rpartition("/")
    names_provider = parent == "/mcp" and (fit_name(name) == name or name in ("admin", "substrate"))
    return path if path in ("", "/mcp") or names_provider else None


def _scopes(config: Config) -> list[str]:
    """Those of the first issuer, which is the one that clients take."""
    return next((list(entry.scopes) for entry in config[OIDC].values()), [])


def _base(config: Config, scope: Mapping[str, Any]) -> str:
    """A client checks the resource against the address that it used, which `localhost` and `127.0.0.1` tell apart."""
    if config.settings.public_url:
        return config.settings.public_url
    host = dict(scope["headers"]).get(b"host", b"")
    if _HOST.fullmatch(host):
        return f"{scope['scheme']}://{host.decode()}"
    address, port = scope["server"]
    return f"{scope['scheme']}://{f'[{address}]' if ':' in address else address}:{port}"


def _serving(document_for: Callable[[Mapping[str, Any]], JsonObject | None]) -> AsgiApp:
    async def serve(scope: Mapping[str, Any], receive: Any, send: Any) -> None:
        status, document = 200, document_for(scope)
        if document is None:
            status, document = 404, {"reason": "NOT_FOUND", "message": "Nothing is served at this path."}
        elif scope["method"] not in ("GET", "HEAD", "OPTIONS"):
            status, document = 405, {"reason": "BAD_USAGE", "message": "Use GET."}
        # These are public, and clients that run in a browser must be able to read them.
        shared = [(b"access-control-allow-origin", b"*"), (b"access-control-allow-headers", b"*")]
        headers = [(b"content-type", b"application/json"), (b"allow", b"GET, HEAD, OPTIONS"), *shared]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": strictjson.dump(document)})

    return serve
