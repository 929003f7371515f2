"""From a server's challenge to the authorization server that issues its tokens."""

from contextlib import suppress

from pydantic import BaseModel, ValidationError

from substrate.adapter import JsonObject, Reason, SubstrateError, Url, issuer_metadata, same_issuer
from substrate_adapters.mcp.oauth.challenge import Challenge, scopes_in
from substrate_adapters.mcp.oauth.party import EVERYONE, Party, failed

WELL_KNOWN = "/.well-known/oauth-protected-resource"

_PROBE = b'{"jsonrpc":"2.0","id":0,"method":"tools/list"}'


class Authority(BaseModel, frozen=True):
    """The part of an authorization server's metadata that we use, and the resource that we ask it for."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: tuple[str, ...] = ()
    code_challenge_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_methods_supported: tuple[str, ...] = ()
    token_endpoint_auth_signing_alg_values_supported: tuple[str, ...] = ()
    authorization_response_iss_parameter_supported: bool = False
    client_id_metadata_document_supported: bool = False
    resource: str
    resource_scopes: tuple[str, ...]


async def provoke(party: Party) -> Challenge:
    """What the server says to a request with no token. Discovery can do without, so a failure is not one."""
    headers = {**party.endpoint.headers, "accept": "application/json, text/event-stream"}
    with suppress(SubstrateError):
        answer = await party.post(party.endpoint.url, "application/json", _PROBE, headers)
        return Challenge.parse(answer.headers.get("www-authenticate", ""))
    return Challenge()


async def discover(party: Party, challenge: Challenge) -> Authority:
    protected = await _resource_metadata(party, challenge)
    resource = _resource(party, protected)
    issuer = _issuer(party, protected)
    try:
        metadata = await issuer_metadata(party.guard, issuer, party.trusted)
    except SubstrateError as error:
        if protected or party.settings.issuer or error.reason != Reason.FETCH_FAILED:
            raise
        raise failed(f"{party.name} does not say where to log in. If it uses OAuth, set its `oauth.issuer`.") from None
    given = {name: value for name, value in metadata.items() if value is not None}
    try:
        authority = Authority.model_validate(
            given | {"resource": resource, "resource_scopes": scopes_in(protected.get("scopes_supported"))}
        )
    except ValidationError as error:
        raise failed(f"The metadata of {issuer} has no usable `{error.errors()[0]['loc'][0]}`.") from None
    await _hold_to_first_issuer(party, authority.issuer)
    return authority


def covers(resource: str, server: Url) -> bool:
    """Or a server could have us fetch it a token that is meant for another."""
    try:
        named = Url.parse(resource)
    except ValueError:
        return False
    return named.origin == server.origin and f"{server.path}/".startswith(f"{named.path.rstrip('/')}/")


async def _resource_metadata(party: Party, challenge: Challenge) -> JsonObject:
    """Empty if there is none, as with servers of 2025-03-26."""
    origin, path = party.url.origin, party.url.path.rstrip("/")
    usual = dict.fromkeys([f"{origin}{WELL_KNOWN}{path}", f"{origin}{WELL_KNOWN}"])
    for address in [challenge.resource_metadata] if challenge.resource_metadata else usual:
        answer = await party.get(address)
        if answer.ok and "resource" in answer.json():
            return answer.json()
    if challenge.resource_metadata:
        raise failed(f"{party.name} points to OAuth metadata that is missing or malformed (HTTP {answer.status}).")
    return {}


def _resource(party: Party, protected: JsonObject) -> str:
    resource = str(protected.get("resource", f"{party.url.origin}{party.url.path}"))
    if not covers(resource, party.url):
        raise failed(
            f"The OAuth metadata of {party.name} is for another resource, {resource[:200]!r}. Check its `url`."
        )
    return resource


def _issuer(party: Party, protected: JsonObject) -> str:
    listed = protected.get("authorization_servers")
    named = [str(issuer) for issuer in listed] if isinstance(listed, list) else []
    wanted = party.settings.issuer
    if wanted and named and not any(same_issuer(wanted, issuer) for issuer in named):
        raise failed(f"{party.name} names the issuer {named[0][:200]!r}, not {wanted}. Check its `oauth.issuer`.")
    return wanted or (named[0] if named else str(party.url.origin))


async def _hold_to_first_issuer(party: Party, issuer: str) -> None:
    """The config's client was registered with one issuer. A server must not lead its secret to another."""
    if not party.settings.client_id or party.settings.issuer:
        return
    label = party.label("issuer", EVERYONE)
    if (first := await party.vault.get(label)) is None:
        await party.vault.put(label, issuer.encode())
    elif first.value != issuer.encode():
        raise failed(
            f"{party.name} now names the issuer {issuer}, but its client was used with {first.value.decode()}. "
            "Set its `oauth.issuer` to the one that you trust."
        )
