"""An authorization server as far as the broker knows it, and where widely used ones depart from the standards. No I/O.

A vendor is known by the paths of its endpoints, which stay the same under a national cloud's or a customer's domain.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pydantic import BaseModel

from substrate_adapters.mcp.oauth import entra
from substrate_adapters.mcp.oauth.settings import OAuth

OFFLINE = "offline_access"


@dataclass(frozen=True, slots=True)
class Vendor:
    """What one make of authorization server wants of a client. The defaults are what the standards say."""

    scopes_name_resource: bool = False
    """It refuses `resource`. A scope says which service a token is for, and every request for a token has them."""
    offline_scope: bool = True
    """Whether `offline_access` is how a refresh token is asked for."""
    offline_parameters: Mapping[str, str] = field(default_factory=lambda: {"prompt": "consent"})
    """What the browser's address needs for a refresh token to be given."""
    assertion_for_endpoint: bool = False
    """The audience of a client's assertion is the address that it is sent to, and not the issuer."""
    secret_in_form: bool = False
    loopback: str = "127.0.0.1"
    """The host that its console lets a client register for redirects on any port."""


STANDARD = Vendor()
# With `prompt=consent`, a user who may not consent is stopped even where an administrator already has.
ENTRA = Vendor(
    scopes_name_resource=True,
    offline_parameters={},
    assertion_for_endpoint=True,
    secret_in_form=True,
    loopback="localhost",
)
# Without the prompt, only a user's very first login to a client gets a refresh token.
GOOGLE = Vendor(offline_scope=False, offline_parameters={"access_type": "offline", "prompt": "consent"})
OKTA = Vendor(assertion_for_endpoint=True)


def vendor_of(authorization_endpoint: str, token_endpoint: str) -> Vendor:
    if _path(token_endpoint).endswith("/oauth2/v2.0/token"):
        return ENTRA
    if re.fullmatch(r"/o/oauth2(/v2)?/auth", _path(authorization_endpoint)):
        return GOOGLE
    if re.fullmatch(r"/oauth2(/[^/]+)?/v1/token", _path(token_endpoint)):
        return OKTA
    return STANDARD


def _path(url: str) -> str:
    try:
        return urlsplit(url).path
    except ValueError:
        return ""


class Authority(BaseModel, frozen=True):
    """The part of an authorization server's metadata that we use, and the resource that we ask it for."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    code_challenge_methods_supported: tuple[str, ...] | None = None
    """Entra ID and Cognito check PKCE, and leave this out."""
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_signing_alg_values_supported: tuple[str, ...] = ()
    authorization_response_iss_parameter_supported: bool = False
    client_id_metadata_document_supported: bool = False
    resource: str
    resource_scopes: tuple[str, ...]
    guessed: bool = False
    """There was no metadata, so these are the addresses that MCP's revision of 2025-03-26 lays down."""

    @property
    def vendor(self) -> Vendor:
        return vendor_of(self.authorization_endpoint or "", self.token_endpoint)

    def is_called(self, issuer: str) -> bool:
        return issuer == self.issuer or entra.is_tenant_of(issuer, self.issuer)

    def resource_parameter(self, settings: OAuth) -> str:
        """Empty if none is to be sent."""
        if settings.resource is not None:
            return settings.resource or ""
        return "" if self.vendor.scopes_name_resource else self.resource
