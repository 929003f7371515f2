"""The browser flow, in two steps that different nodes may take.

The command carries the browser's redirect to the broker in a call. A call's body is stored, so it travels under HPKE.
"""

import secrets
import time
from base64 import b64decode, b64encode
from urllib.parse import parse_qsl, quote, urlencode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import BaseModel, Field

from substrate.adapter import SubstrateError
from substrate.base.network.url import Url
from substrate_adapters.mcp.oauth import logins
from substrate_adapters.mcp.oauth.authority import OFFLINE, Authority
from substrate_adapters.mcp.oauth.challenge import Challenge
from substrate_adapters.mcp.oauth.context import OAuthContext, failed, load_sdk
from substrate_adapters.mcp.oauth.discovery import challenge_of, discover, for_login
from substrate_adapters.mcp.oauth.logins import Login, read_login
from substrate_adapters.mcp.oauth.registration import client_for
from substrate_adapters.mcp.oauth.settings import OAuth, at_port
from substrate_adapters.mcp.oauth.tokens import remedy

_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_128_GCM)
_INFO = b"substrate login"


def new_keys() -> tuple[str, str]:
    """A private key for one login, and its public key."""
    key = X25519PrivateKey.generate()
    return b64encode(key.private_bytes_raw()).decode(), b64encode(key.public_key().public_bytes_raw()).decode()


def seal(text: str, public_key: str) -> str:
    key = X25519PublicKey.from_public_bytes(b64decode(public_key))
    return b64encode(_SUITE.encrypt(text.encode(), key, _INFO)).decode()


def unseal(sealed: str, private_key: str) -> str | None:
    key = X25519PrivateKey.from_private_bytes(b64decode(private_key))
    try:
        return _SUITE.decrypt(b64decode(sealed), key, _INFO).decode()
    except (InvalidTag, ValueError):
        return None


_LOGIN_SECONDS = 600

_KIND = "pending"


class Started(BaseModel):
    url: str
    """For a person to open."""
    redirect_uri: str
    """Where the browser goes afterwards."""
    public_key: str
    """To seal the query that it brings there."""
    expires_in: int = _LOGIN_SECONDS


class _Pending(BaseModel, frozen=True):
    login: Login
    redirect_uri: str
    state: str
    verifier: str = Field(repr=False)
    private_key: str = Field(repr=False)
    expires_at: float


async def start(
    context: OAuthContext, holder: str, port: int, more: tuple[str, ...], challenge: Challenge | None
) -> Started:
    """It replaces any other login that this holder has begun, and leaves a finished one alone until it succeeds."""
    await load_sdk()
    from mcp.client.auth import PKCEParameters

    challenge = challenge or await challenge_of(context)
    authority = await discover(context, challenge)
    endpoint = _authorization_endpoint(authority)
    before = await read_login(context, holder)
    kept = before.scopes if before and before.authority.issuer == authority.issuer else ()
    scopes = for_login(context, authority, challenge.scopes, kept, more)
    redirect_uri = at_port(context.settings.redirect_uri, port, authority.vendor.loopback)
    client = await client_for(context, authority, redirect_uri, scopes)
    widens = before.id if before and kept and more else None
    private_key, public_key = new_keys()
    pkce = PKCEParameters.generate()
    pending = _Pending(
        login=Login(
            id=secrets.token_hex(), widens=widens, authority=authority, client=client, scopes=scopes, tokens=None
        ),
        redirect_uri=redirect_uri,
        state=secrets.token_urlsafe(),
        verifier=pkce.code_verifier,
        private_key=private_key,
        expires_at=time.time() + _LOGIN_SECONDS,
    )
    await context.vault.put(context.label(_KIND, holder), pending.model_dump_json().encode())
    url = _address(endpoint, context.settings, pending, pkce.code_challenge)
    return Started(url=url, redirect_uri=redirect_uri, public_key=public_key)


async def is_pending(context: OAuthContext, holder: str) -> bool:
    return await context.vault.get(context.label(_KIND, holder)) is not None


async def finish(context: OAuthContext, holder: str, sealed: str) -> Login:
    label = context.label(_KIND, holder)
    kept = await context.vault.get(label)
    pending = _Pending.model_validate_json(kept.value) if kept else None
    query = unseal(sealed, pending.private_key) if pending else None
    if not pending or query is None or not await context.vault.delete(label, kept) or pending.expires_at <= time.time():
        raise failed("This login has expired, is finished, or was replaced by a later one. Start again.")
    login = pending.login
    grant = {
        "grant_type": "authorization_code",
        "code": _code(query, pending),
        "code_verifier": pending.verifier,
        "redirect_uri": pending.redirect_uri,
    }
    login = login.model_copy(update={"tokens": await login.obtain(context, grant)})
    await context.vault.put(context.label(logins.KIND, holder), login.encode())
    return login


def _authorization_endpoint(authority: Authority) -> Url:
    """A person's browser opens it, so it must be a web address and nothing else."""
    methods = authority.code_challenge_methods_supported
    if methods is not None and "S256" not in methods:
        raise failed(f"{authority.issuer} says that it lacks PKCE with S256, without which a login is not safe.")
    try:
        url = Url.parse(authority.authorization_endpoint or "")
        if url.origin.is_confidential or url.origin == Url.parse(authority.issuer).origin:
            return url
    except ValueError:
        pass
    raise failed(f"{authority.issuer} names no HTTPS page to log in at. It may want `oauth.grant: client_credentials`.")


def _address(endpoint: Url, settings: OAuth, pending: _Pending, code_challenge: str) -> str:
    login, vendor = pending.login, pending.login.authority.vendor
    offline = OFFLINE in login.scopes if vendor.offline_scope else settings.offline
    fields = {
        **(vendor.offline_parameters if offline else {}),
        **settings.parameters,
        "response_type": "code",
        "client_id": login.client.id,
        "redirect_uri": pending.redirect_uri,
        "scope": " ".join(login.scopes),
        "state": pending.state,
        "code_challenge": code_challenge,
        "code_challenge_method": "S256",
        "resource": login.authority.resource_parameter(settings),
    }
    query = urlencode({name: value for name, value in fields.items() if value}, quote_via=quote)
    return f"{endpoint}{'&' if endpoint.query else '?'}{query}"


def _code(query: str, pending: _Pending) -> str:
    """Nothing of a redirect is believed, not even its error, until it is known to come from the right issuer."""
    pairs, authority = parse_qsl(query, keep_blank_values=True), pending.login.authority
    response = dict(pairs)
    if len(response) < len(pairs) or not secrets.compare_digest(
        response.get("state", "").encode(), pending.state.encode()
    ):
        raise _again("The redirect does not belong to this login.")
    unnamed = "" if authority.authorization_response_iss_parameter_supported else authority.issuer
    if not authority.is_called(response.get("iss", unnamed)):
        raise _again(f"The redirect does not name {authority.issuer} as its issuer, so it was not used.")
    if "error" in response or not response.get("code"):
        why = ": ".join(response[key] for key in ("error", "error_description") if key in response)[:300].rstrip(".")
        raise _again(f"{authority.issuer} did not grant the login ({why or 'it gave no code'}).{remedy(why)}")
    return response["code"]


def _again(fault: str) -> SubstrateError:
    return failed(f"{fault} Start again.")
