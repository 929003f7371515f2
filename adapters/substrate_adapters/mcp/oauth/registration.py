"""Who the broker is to an authorization server, and how it proves so."""

import secrets
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from urllib.parse import quote_plus

from pydantic import BaseModel, Field, ValidationError

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate.base.network.url import Url
from substrate.store.outgoing.exchange import Fetched
from substrate_adapters.mcp.oauth.authority import ENTRA, Authority
from substrate_adapters.mcp.oauth.context import OAuthContext, failed, load_sdk
from substrate_adapters.mcp.oauth.discovery import no_login_known
from substrate_adapters.mcp.oauth.settings import OAuth

_BASIC, _POST = "client_secret_basic", "client_secret_post"
_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_ASSERTION_SECONDS = 60
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}


class Client(BaseModel, frozen=True):
    id: str
    secret: str | None = Field(None, repr=False)
    """Only one that registration gave. The config's is read afresh, so it can be changed without a new login."""
    method: str | None = None


def description(redirect_uri: str) -> JsonObject:
    """What the broker says of itself, when it registers or in its client ID metadata document."""
    return {
        "client_name": "Substrate",
        "application_type": "native" if Url.parse(redirect_uri).origin.is_loopback else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none",
    }


async def client_for(context: OAuthContext, authority: Authority, redirect_uri: str, scopes: tuple[str, ...]) -> Client:
    """Each login registers anew, so a client is never shown to another issuer, nor found to have lapsed."""
    settings = context.settings
    if settings.client_id:
        return Client(id=settings.client_id)
    if settings.client_metadata_url and authority.client_id_metadata_document_supported:
        return Client(id=settings.client_metadata_url)
    advice = f"Register one there, and put it in the `oauth.client_id` of {context.name}."
    if not authority.registration_endpoint:
        raise failed(f"{authority.issuer} does not let clients register themselves. {advice}")
    offered = authority.token_endpoint_auth_methods_supported
    method = next((method for method in ("none", _BASIC, _POST) if method in offered), "none")
    request = description(redirect_uri) | {"token_endpoint_auth_method": method}
    body = strictjson.dump(request | {"scope": " ".join(scopes)} if scopes else request)
    answer = await context.post(authority.registration_endpoint, "application/json", body, {})
    await load_sdk()
    from mcp.shared.auth import OAuthClientInformationFull

    # Only these are read, so that an echo of the rest in an odd form cannot spoil a registration.
    given = {name: answer.json().get(name) for name in ("client_id", "client_secret", "token_endpoint_auth_method")}
    with suppress(ValidationError):
        if answer.ok:
            client = OAuthClientInformationFull.model_validate(given)
            return Client(id=client.client_id, secret=client.client_secret, method=client.token_endpoint_auth_method)
    if authority.guessed:
        raise no_login_known(context)
    raise failed(f"{authority.issuer} would not register the broker as a client ({complaint(answer)}). {advice}")


def proof(client: Client, settings: OAuth, authority: Authority, url: str) -> tuple[dict[str, str], dict[str, str]]:
    """The form fields and the headers that authenticate the client to this endpoint."""
    fields = {"client_id": client.id}
    if settings.private_key:
        assertion = _assertion(client, settings, authority, url)
        return fields | {"client_assertion_type": _ASSERTION_TYPE, "client_assertion": assertion}, {}
    secret = client.secret or settings.client_secret
    if not secret or client.method == "none":
        return fields, {}
    offered = authority.token_endpoint_auth_methods_supported
    in_form = authority.vendor.secret_in_form or (_POST in offered and _BASIC not in offered)
    if client.method == _POST or (not client.method and in_form):
        return fields | {"client_secret": secret}, {}
    pair = b64encode(f"{quote_plus(client.id)}:{quote_plus(secret)}".encode()).decode()
    return {}, {"authorization": f"Basic {pair}"}


def complaint(answer: Fetched) -> str:
    response = answer.json()
    words = [response[key] for key in ("error", "error_description") if isinstance(response.get(key), str)]
    return ": ".join(words).rstrip(".") if words else f"HTTP {answer.status}"


def _assertion(client: Client, settings: OAuth, authority: Authority, url: str) -> str:
    import jwt
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    unfit = failed("`oauth.private_key` must be an RSA, NIST curve or Ed25519 key in PEM, with no passphrase.")
    try:
        key = load_pem_private_key((settings.private_key or "").encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise unfit from None
    if isinstance(key, rsa.RSAPrivateKey):
        offered = authority.token_endpoint_auth_signing_alg_values_supported
        algorithm = "PS256" if "PS256" in offered and "RS256" not in offered else "RS256"
    elif isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES:
        algorithm = _CURVES[key.curve.name]
    elif isinstance(key, ed25519.Ed25519PrivateKey):
        algorithm = "EdDSA"
    else:
        raise unfit
    # Either is safe, as whoever receives the assertion is whom it names. The token endpoint's address, in an
    # assertion that is sent to another endpoint, would not be.
    audience = url if authority.vendor.assertion_for_endpoint else authority.issuer
    now = int(time.time())
    claims = {"iss": client.id, "sub": client.id, "aud": audience, "jti": secrets.token_urlsafe()}
    times = {"iat": now, "exp": now + _ASSERTION_SECONDS} | ({"nbf": now} if authority.vendor is ENTRA else {})
    return jwt.encode(claims | times, key, algorithm, _key_names(settings))


def _key_names(settings: OAuth) -> dict[str, str]:
    """Entra ID finds a key by the thumbprint of its certificate, which may follow the key in its file."""
    from cryptography import x509
    from cryptography.hazmat.primitives.hashes import SHA1, SHA256

    names = {"kid": settings.key_id} if settings.key_id else {}
    if "BEGIN CERTIFICATE" in (text := settings.private_key or ""):
        try:
            certificate = x509.load_pem_x509_certificate(text.encode())
        except ValueError:
            raise failed("The certificate in `oauth.private_key` cannot be read.") from None
        for name, algorithm in (("x5t", SHA1()), ("x5t#S256", SHA256())):
            names[name] = urlsafe_b64encode(certificate.fingerprint(algorithm)).rstrip(b"=").decode()
    return names
