"""From a server's challenge to the authorization server that issues its tokens."""

from contextlib import suppress

from pydantic import ValidationError

from substrate.adapter import JsonObject, SubstrateError
from substrate.base.network.url import Origin, Url
from substrate.policy.oidc.discovery import issuer_metadata, published_metadata, same_issuer
from substrate_adapters.mcp.oauth import entra
from substrate_adapters.mcp.oauth.authority import Authority
from substrate_adapters.mcp.oauth.challenge import Challenge, scopes_in
from substrate_adapters.mcp.oauth.party import EVERYONE, Party, failed

WELL_KNOWN = "/.well-known/oauth-protected-resource"

_DEFAULT_PATHS = {"authorization_endpoint": "authorize", "token_endpoint": "token", "registration_endpoint": "register"}
_PROBE = b'{"jsonrpc":"2.0","id":0,"method":"tools/list"}'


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
    metadata = await _issuer_metadata(party, issuer)
    if not metadata and (protected or party.settings.issuer):
        raise failed(f"{issuer} publishes no OAuth or OpenID metadata.")
    if not metadata and party.settings.client_id:  # it was not registered at a guess, so its secret goes to none
        raise no_login_known(party)
    usual = {"issuer": issuer} | {name: f"{issuer}/{path}" for name, path in _DEFAULT_PATHS.items()}
    given = {name: value for name, value in (metadata or usual).items() if value is not None}
    scopes = scopes_in(protected.get("scopes_supported"))
    try:
        authority = Authority.model_validate(
            given | {"resource": resource, "resource_scopes": scopes, "guessed": not metadata}
        )
    except ValidationError as error:
        raise failed(f"The metadata of {issuer} has no usable `{error.errors()[0]['loc'][0]}`.") from None
    if resource.startswith(entra.APPLICATION_URI) and not authority.vendor.scopes_name_resource:
        _check_resource(party, resource)
    await _hold_to_first_issuer(party, issuer)
    return authority


def no_login_known(party: Party) -> SubstrateError:
    return failed(f"{party.name} does not say where to log in. If it uses OAuth, set its `oauth.issuer`.")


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


async def _issuer_metadata(party: Party, issuer: str) -> JsonObject:
    """Entra ID, Atlassian and others answer under another name than the one asked for.

    An origin is believed about its own names. About a name elsewhere only that issuer is, or an impostor could take
    an honest issuer's name, pass the check of a redirect's `iss`, and have its own addresses used.
    """
    metadata = await published_metadata(party.guard, issuer, party.trusted)
    if not metadata or same_issuer(named := str(metadata["issuer"]), issuer):
        return metadata
    if entra.is_version_1(metadata) and (current := entra.of_version_2(issuer)) != issuer:
        return await _issuer_metadata(party, current)
    if (home := _origin(named)) is None or home != _origin(metadata.get("token_endpoint")):
        raise failed(f"The metadata of {issuer} is that of another issuer, {named[:200]!r}.")
    return metadata if home == _origin(issuer) else await issuer_metadata(party.guard, named, party.trusted)


def _origin(address: object) -> Origin | None:
    try:
        return Url.parse(str(address)).origin
    except ValueError:
        return None


def _resource(party: Party, protected: JsonObject) -> str:
    resource = str(protected.get("resource", f"{party.url.origin}{party.url.path}"))
    if not resource.startswith(entra.APPLICATION_URI):  # which will do only if the issuer turns out to be Entra ID
        _check_resource(party, resource)
    return resource


def _check_resource(party: Party, resource: str) -> None:
    if not covers(resource, party.url) and resource != party.settings.resource:
        raise failed(
            f"The OAuth metadata of {party.name} is for another resource, {resource[:200]!r}. Check its `url`. "
            "If tokens for that resource are meant for this server, put it in `oauth.resource`."
        )


def _issuer(party: Party, protected: JsonObject) -> str:
    listed = protected.get("authorization_servers")
    named = [str(issuer) for issuer in listed] if isinstance(listed, list) else []
    wanted = party.settings.issuer
    if wanted and named and not any(_stands_for(one, wanted) for one in named):
        raise failed(f"{party.name} names the issuer {named[0][:200]!r}, not {wanted}. Check its `oauth.issuer`.")
    return wanted or (named[0] if named else str(party.url.origin))


def _stands_for(named: str, wanted: str) -> bool:
    current = entra.of_version_2(named)
    return same_issuer(wanted, named) or same_issuer(wanted, current) or entra.is_tenant_of(wanted, current)


async def _hold_to_first_issuer(party: Party, issuer: str) -> None:
    """The config's client was registered with one issuer. A server must not lead its secret to another."""
    if not party.settings.client_id or party.settings.issuer:
        return
    label = party.label("issuer", EVERYONE)
    if (first := await party.vault.get(label)) is None:
        await party.vault.put(label, issuer.encode())
    elif not same_issuer(first.value.decode(), issuer):
        raise failed(
            f"{party.name} now names the issuer {issuer}, but its client was used with {first.value.decode()}. "
            "Set its `oauth.issuer` to the one that you trust."
        )
