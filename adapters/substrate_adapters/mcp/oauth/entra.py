"""Microsoft Entra ID's tenants, and its scopes, which name the service that a token is for. No I/O."""

import re

from substrate.adapter import JsonObject
from substrate.base.network.url import Origin, Url
from substrate_adapters.mcp.oauth.challenge import union

APPLICATION_URI = "api://"
"""How the name of an organization's own API begins. It says nothing of where that API is served."""

_FOR_NO_SERVICE = ("openid", "profile", "email", "offline_access")
_MANY_TENANTS = re.compile(r"(https?://[^/]+/)(?:common|organizations|consumers|\{tenantid\})(/v2\.0)/?")


def is_tenant_of(issuer: str, family: str) -> bool:
    """Whether `family` stands for many tenants, and `issuer` is one of them."""
    many = _MANY_TENANTS.fullmatch(family)
    return bool(many and re.fullmatch(rf"{re.escape(many[1])}[\w.-]+{re.escape(many[2])}/?", issuer))


def of_version_2(issuer: str) -> str:
    """The same tenant's current endpoints. An API gets the same tokens from these as from those of version 1."""
    return f"{issuer.removesuffix('/').removesuffix('/v2.0')}/v2.0"


def is_version_1(metadata: JsonObject) -> bool:
    return "microsoft_multi_refresh_token" in metadata and str(metadata.get("token_endpoint")).endswith("/oauth2/token")


def with_a_service(scopes: tuple[str, ...], resource: str) -> tuple[str, ...]:
    """Scopes that name no service would bring a token for Microsoft Graph."""
    return scopes if _services(scopes) else union(scopes, (_all_of(resource),))


def for_application(scopes: tuple[str, ...]) -> tuple[str, ...]:
    """A client that acts in its own name can only ask for all that it has been granted at a service."""
    return union(tuple(_all_of(scope.rpartition("/")[0]) if "/" in scope else scope for scope in _services(scopes)))


def for_other_services(scopes: tuple[str, ...], server: Origin) -> tuple[str, ...]:
    """Those whose token would be good elsewhere than at this server. A bare name is one of Microsoft Graph's."""
    return tuple(scope for scope in _services(scopes) if not (scope.startswith(APPLICATION_URI) or _at(scope, server)))


def _services(scopes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(scope for scope in scopes if scope not in _FOR_NO_SERVICE)


def _all_of(service: str) -> str:
    return f"{service.removesuffix('/')}/.default"


def _at(scope: str, server: Origin) -> bool:
    try:
        return Url.parse(scope).origin == server
    except ValueError:
        return False
