"""The browser flow, in two steps that different nodes may take."""

import hashlib
import secrets
import time
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl, quote, urlencode

from pydantic import BaseModel, Field

from substrate.adapter import SubstrateError, Url
from substrate_adapters.mcp.oauth import logins, sealing
from substrate_adapters.mcp.oauth.challenge import Challenge, union
from substrate_adapters.mcp.oauth.clients import Client, client_for
from substrate_adapters.mcp.oauth.discovery import Authority, discover, provoke
from substrate_adapters.mcp.oauth.logins import Login, read_login
from substrate_adapters.mcp.oauth.party import Party, failed
from substrate_adapters.mcp.oauth.settings import at_port
from substrate_adapters.mcp.oauth.tokens import obtain

PATIENCE = 600

_KIND = "pending"


class Started(BaseModel):
    url: str
    """For a person to open."""
    redirect_uri: str
    """Where the browser goes afterwards."""
    public_key: str
    """To seal the query that it brings there."""
    expires_in: int = PATIENCE


class _Pending(BaseModel, frozen=True):
    login: Login
    redirect_uri: str
    state: str
    verifier: str = Field(repr=False)
    private_key: str = Field(repr=False)
    expires_at: float


async def start(party: Party, holder: str, port: int, more: tuple[str, ...], challenge: Challenge | None) -> Started:
    """It replaces any other login that this holder has begun, and leaves a finished one alone until it succeeds."""
    challenge = challenge or await provoke(party)
    authority = await discover(party, challenge)
    endpoint = _authorization_endpoint(authority)
    scopes = _scopes(party, authority, challenge, await read_login(party, holder), more)
    redirect_uri = at_port(party.settings.redirect_uri, port)
    client = await client_for(party, authority, redirect_uri, scopes)
    private_key, public_key = sealing.new_keys()
    pending = _Pending(
        login=Login(id=secrets.token_hex(), authority=authority, client=client, scopes=scopes, tokens=None),
        redirect_uri=redirect_uri,
        state=secrets.token_urlsafe(),
        verifier=secrets.token_urlsafe(48),
        private_key=private_key,
        expires_at=time.time() + PATIENCE,
    )
    await party.vault.put(party.label(_KIND, holder), pending.model_dump_json().encode())
    return Started(url=_address(endpoint, client, pending), redirect_uri=redirect_uri, public_key=public_key)


async def finish(party: Party, holder: str, sealed: str) -> Login:
    label = party.label(_KIND, holder)
    kept = await party.vault.get(label)
    pending = _Pending.model_validate_json(kept.value) if kept else None
    query = sealing.unseal(sealed, pending.private_key) if pending else None
    if not pending or query is None or not await party.vault.delete(label, kept) or pending.expires_at <= time.time():
        raise failed("This login has expired, is finished, or was replaced by a later one. Start again.")
    login = pending.login
    grant = {
        "grant_type": "authorization_code",
        "code": _code(query, pending),
        "code_verifier": pending.verifier,
        "redirect_uri": pending.redirect_uri,
    }
    login = login.model_copy(update={"tokens": await obtain(party, login.authority, login.client, grant)})
    await party.vault.put(party.label(logins.KIND, holder), login.encode())
    return login


def _authorization_endpoint(authority: Authority) -> Url:
    """A person's browser opens it, so it must be a web address and nothing else."""
    if "S256" not in authority.code_challenge_methods_supported:
        raise failed(f"{authority.issuer} does not announce PKCE with S256, without which a login is not safe.")
    try:
        url = Url.parse(authority.authorization_endpoint or "")
        if url.origin.is_confidential or url.origin == Url.parse(authority.issuer).origin:
            return url
    except ValueError:
        pass
    raise failed(f"{authority.issuer} names no HTTPS page to log in at. It may want `oauth.grant: client_credentials`.")


def _scopes(
    party: Party, authority: Authority, challenge: Challenge, before: Login | None, more: tuple[str, ...]
) -> tuple[str, ...]:
    """A later login keeps what an earlier one had. Scopes in the config grow only by what a person adds."""
    kept = before.scopes if before and before.authority.issuer == authority.issuer else ()
    suggested = challenge.scopes or authority.resource_scopes
    scopes = union(kept, suggested if party.settings.scopes is None else party.settings.scopes, more)
    # On its own it would replace the scopes that the authorization server gives by default.
    return union(scopes, ("offline_access",)) if scopes and "offline_access" in authority.scopes_supported else scopes


def _address(endpoint: Url, client: Client, pending: _Pending) -> str:
    digest = hashlib.sha256(pending.verifier.encode()).digest()
    fields = {
        "response_type": "code",
        "client_id": client.id,
        "redirect_uri": pending.redirect_uri,
        "scope": " ".join(pending.login.scopes),
        "state": pending.state,
        "code_challenge": urlsafe_b64encode(digest).rstrip(b"=").decode(),
        "code_challenge_method": "S256",
        "resource": pending.login.authority.resource,
    }
    query = urlencode({name: value for name, value in fields.items() if value}, quote_via=quote)
    return f"{endpoint}{'&' if endpoint.query else '?'}{query}"


def _code(query: str, pending: _Pending) -> str:
    """Nothing of a redirect is believed, not even its error, until it is known to come from the right issuer."""
    pairs, authority = parse_qsl(query, keep_blank_values=True), pending.login.authority
    said = dict(pairs)
    if len(said) < len(pairs) or not secrets.compare_digest(said.get("state", "").encode(), pending.state.encode()):
        raise _again("The redirect does not belong to this login.")
    unnamed = None if authority.authorization_response_iss_parameter_supported else authority.issuer
    if said.get("iss", unnamed) != authority.issuer:
        raise _again(f"The redirect does not name {authority.issuer} as its issuer, so it was not used.")
    if "error" in said or not said.get("code"):
        why = ": ".join(said[key] for key in ("error", "error_description") if key in said)[:300].rstrip(".")
        raise _again(f"{authority.issuer} did not grant the login ({why or 'it gave no code'}).")
    return said["code"]


def _again(fault: str) -> SubstrateError:
    return failed(f"{fault} Start again.")
