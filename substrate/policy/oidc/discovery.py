"""An issuer's metadata, by RFC 8414 and OpenID Connect Discovery."""

from collections.abc import Collection

from substrate.base.network.url import Origin, Url
from substrate.base.strictjson import JsonObject
from substrate.store.outgoing.exchange import NotFetched
from substrate.store.outgoing.guard import Guard


async def issuer_metadata(guard: Guard, issuer: str, trusted: Collection[Origin]) -> JsonObject:
    """Raises the guard's errors, and FETCH_FAILED if there is none or it speaks for another issuer."""
    if not (metadata := await published_metadata(guard, issuer, trusted)):
        raise NotFetched(f"{issuer} publishes no OAuth or OpenID metadata.")
    if not same_issuer(named := str(metadata["issuer"]), issuer):
        raise NotFetched(f"The metadata of {issuer} is that of another issuer, {named[:200]!r}.")
    return metadata


async def published_metadata(guard: Guard, issuer: str, trusted: Collection[Origin]) -> JsonObject:
    """The first document that names this issuer. Failing that, the first that names another, or an empty one."""
    other: JsonObject = {}
    outage = None
    for address in _addresses(issuer):
        answer = await guard.fetch(address, headers={"accept": "application/json"}, trusted=trusted)
        if answer.ok and (named := answer.json().get("issuer")) is not None:
            if same_issuer(str(named), issuer):
                return answer.json()
            other = other or answer.json()
        elif answer.status >= 500 or answer.status == 429:
            outage = answer.status
    if outage and not other:
        raise NotFetched(f"{issuer} answered HTTP {outage} when asked for its OAuth or OpenID metadata.")
    return other


def same_issuer(one: str, other: str) -> bool:
    """Both spellings lead to the same metadata, and servers do give one where their issuer says the other."""
    return one.removesuffix("/") == other.removesuffix("/")


def _addresses(issuer: str) -> list[str]:
    try:
        url = Url.parse(issuer)
    except ValueError as fault:
        raise NotFetched(f"The issuer's address will not do, as {fault}.") from None
    origin, path = url.origin, url.path.removesuffix("/")
    names = ("oauth-authorization-server", "openid-configuration")
    inserted = [f"{origin}/.well-known/{name}{path}" for name in names]
    appended = [f"{origin}{path}/.well-known/{name}" for name in reversed(names)]
    return [*inserted, *appended] if path else inserted
