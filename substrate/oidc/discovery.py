"""An issuer's metadata, by RFC 8414 and OpenID Connect Discovery."""

from collections.abc import Collection

from substrate.outgoing.exchange import NotFetched
from substrate.outgoing.guard import Guard
from substrate.outgoing.url import Origin, Url
from substrate.strictjson import JsonObject


async def issuer_metadata(guard: Guard, issuer: str, trusted: Collection[Origin]) -> JsonObject:
    """Raises the guard's errors, and FETCH_FAILED if there is none or it speaks for another issuer."""
    for address in _addresses(issuer):
        answer = await guard.fetch(address, headers={"accept": "application/json"}, trusted=trusted)
        if answer.ok and (named := answer.json().get("issuer")) is not None:
            if not same_issuer(str(named), issuer):
                raise NotFetched(f"The metadata of {issuer} is that of another issuer, {str(named)[:200]!r}.")
            return answer.json()
    raise NotFetched(f"{issuer} publishes no OAuth or OpenID metadata (its last answer was HTTP {answer.status}).")


def same_issuer(one: str, other: str) -> bool:
    """Both spellings lead to the same metadata, and servers do give one where their issuer says the other."""
    return one.removesuffix("/") == other.removesuffix("/")


def _addresses(issuer: str) -> list[str]:
    try:
        url = Url.parse(issuer)
    except ValueError as fault:
        raise NotFetched(f"The issuer's address will not do, as {fault}.") from None
    origin, path = url.origin, url.path.removesuffix("/")
    inserted = [f"{origin}/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")]
    return [*inserted, f"{origin}{path}/.well-known/openid-configuration"] if path else inserted
