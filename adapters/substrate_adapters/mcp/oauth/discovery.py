"""From a server's challenge to the authorization server that issues its tokens, and the scopes to ask it for."""

from contextlib import suppress

from pydantic import ValidationError

from substrate.adapter import JsonObject, SubstrateError
from substrate.base.network.url import Origin, Url
from substrate.policy.oidc.issuer import issuer_metadata, published_metadata, same_issuer
from substrate_adapters.mcp.oauth import entra
from substrate_adapters.mcp.oauth.authority import OFFLINE, Authority
from substrate_adapters.mcp.oauth.challenge import Challenge, scopes_in, union
from substrate_adapters.mcp.oauth.context import EVERYONE, OAuthContext, failed, load_sdk


def for_login(
    context: OAuthContext, authority: Authority, wanted: tuple[str, ...], kept: tuple[str, ...], more: tuple[str, ...]
) -> tuple[str, ...]:
    """`wanted` are what the server's challenge names, `kept` an earlier login's, and `more` what a person adds."""
    scopes = union(kept, _suggested(context, authority, wanted), more)
    if authority.vendor.scopes_name_resource:
        scopes = entra.with_a_service(scopes, authority.resource)
    if not (context.settings.offline and authority.vendor.offline_scope):
        return tuple(scope for scope in scopes if scope != OFFLINE)
    # On its own it would replace the scopes that the authorization server gives by default.
    return union(scopes, (OFFLINE,)) if scopes and OFFLINE in authority.scopes_supported else scopes


def for_client(context: OAuthContext, authority: Authority, wanted: tuple[str, ...]) -> tuple[str, ...]:
    scopes = _suggested(context, authority, wanted)
    if authority.vendor.scopes_name_resource:
        return entra.for_application(entra.with_a_service(scopes, authority.resource))
    return scopes


def _suggested(context: OAuthContext, authority: Authority, wanted: tuple[str, ...]) -> tuple[str, ...]:
    """Where scopes take the place of `resource`, they are checked as it is: the token must be for this server."""
    if context.settings.scopes is not None:
        return context.settings.scopes
    scopes = wanted or authority.resource_scopes
    if authority.vendor.scopes_name_resource and (foreign := entra.for_other_services(scopes, context.url.origin)):
        raise failed(
            f"{context.name} asks for a token that is good at another service, by the scope {foreign[0]}. If you trust "
            f"it with one, set its `oauth.scopes` to: {' '.join(scopes)}"
        )
    return scopes


_DEFAULT_PATHS = {"authorization_endpoint": "authorize", "token_endpoint": "token", "registration_endpoint": "register"}
_PROBE = b'{"jsonrpc":"2.0","id":0,"method":"tools/list"}'


async def challenge_of(context: OAuthContext) -> Challenge:
    """What the server says to a request with no token. Discovery can do without, so a failure is not one."""
    headers = {**context.endpoint.headers, "accept": "application/json, text/event-stream"}
    with suppress(SubstrateError):
        answer = await context.post(context.endpoint.url, "application/json", _PROBE, headers)
        return Challenge.parse(answer.headers.get("www-authenticate", ""))
    return Challenge()


async def discover(context: OAuthContext, challenge: Challenge) -> Authority:
    protected = await _resource_metadata(context, challenge)
    resource = _resource(context, protected)
    issuer = _issuer(context, protected)
    metadata = await _issuer_metadata(context, issuer)
    if not metadata and (protected or context.settings.issuer):
        raise failed(f"{issuer} publishes no OAuth or OpenID metadata.")
    if not metadata and context.settings.client_id:  # it was not registered at a guess, so its secret goes to none
        raise no_login_known(context)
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
        _check_resource(context, resource)
    await _hold_to_first_issuer(context, issuer)
    return authority


def no_login_known(context: OAuthContext) -> SubstrateError:
    return failed(f"{context.name} does not say where to log in. If it uses OAuth, set its `oauth.issuer`.")


def covers(resource: str, server: Url) -> bool:
    """Or a server could have us fetch it a token that is meant for another."""
    from mcp.shared.auth_utils import check_resource_allowed

    try:
        return check_resource_allowed(str(server), str(Url.parse(resource)).rstrip("/"))
    except ValueError:
        return False


async def _resource_metadata(context: OAuthContext, challenge: Challenge) -> JsonObject:
    """Empty if there is none, as with servers of 2025-03-26."""
    await load_sdk()
    from mcp.client.auth.utils import build_protected_resource_metadata_discovery_urls

    usual = build_protected_resource_metadata_discovery_urls(None, str(context.url).rstrip("/"))
    for address in [challenge.resource_metadata] if challenge.resource_metadata else usual:
        answer = await context.get(address)
        if answer.ok and "resource" in answer.json():
            return answer.json()
    if challenge.resource_metadata:
        raise failed(f"{context.name} points to OAuth metadata that is missing or malformed (HTTP {answer.status}).")
    return {}


async def _issuer_metadata(context: OAuthContext, issuer: str) -> JsonObject:
    """Entra ID, Atlassian and others answer under another name than the one asked for.

    An origin is believed about its own names. About a name elsewhere only that issuer is, or an impostor could take
    an honest issuer's name, pass the check of a redirect's `iss`, and have its own addresses used.
    """
    metadata = await published_metadata(context.guard, issuer, context.trusted)
    if not metadata or same_issuer(named := str(metadata["issuer"]), issuer):
        return metadata
    if entra.is_version_1(metadata) and (current := entra.of_version_2(issuer)) != issuer:
        return await _issuer_metadata(context, current)
    if (home := _origin(named)) is None or home != _origin(metadata.get("token_endpoint")):
        raise failed(f"The metadata of {issuer} is that of another issuer, {named[:200]!r}.")
    return metadata if home == _origin(issuer) else await issuer_metadata(context.guard, named, context.trusted)


def _origin(address: object) -> Origin | None:
    try:
        return Url.parse(str(address)).origin
    except ValueError:
        return None


def _resource(context: OAuthContext, protected: JsonObject) -> str:
    resource = str(protected.get("resource", f"{context.url.origin}{context.url.path}"))
    if not resource.startswith(entra.APPLICATION_URI):  # which will do only if the issuer turns out to be Entra ID
        _check_resource(context, resource)
    return resource


def _check_resource(context: OAuthContext, resource: str) -> None:
    if not covers(resource, context.url) and resource != context.settings.resource:
        raise failed(
            f"The OAuth metadata of {context.name} is for another resource, {resource[:200]!r}. Check its `url`. "
            "If tokens for that resource are meant for this server, put it in `oauth.resource`."
        )


def _issuer(context: OAuthContext, protected: JsonObject) -> str:
    listed = protected.get("authorization_servers")
    named = [str(issuer) for issuer in listed] if isinstance(listed, list) else []
    wanted = context.settings.issuer
    if wanted and named and not any(_stands_for(one, wanted) for one in named):
        raise failed(f"{context.name} names the issuer {named[0][:200]!r}, not {wanted}. Check its `oauth.issuer`.")
    return wanted or (named[0] if named else str(context.url.origin))


def _stands_for(named: str, wanted: str) -> bool:
    current = entra.of_version_2(named)
    return same_issuer(wanted, named) or same_issuer(wanted, current) or entra.is_tenant_of(wanted, current)


async def _hold_to_first_issuer(context: OAuthContext, issuer: str) -> None:
    """The config's client was registered with one issuer. A server must not lead its secret to another."""
    if not context.settings.client_id or context.settings.issuer:
        return
    label = context.label("issuer", EVERYONE)
    if (first := await context.vault.get(label)) is None:
        await context.vault.put(label, issuer.encode())
    elif not same_issuer(first.value.decode(), issuer):
        raise failed(
            f"{context.name} now names the issuer {issuer}, but its client was used with {first.value.decode()}. "
            "Set its `oauth.issuer` to the one that you trust."
        )
