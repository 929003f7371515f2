"""What an issuer publishes: its metadata, by RFC 8414 and OpenID Connect Discovery, and its signing keys."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.url import Origin, Url
from substrate.base.strictjson import JsonObject
from substrate.policy.oidc.settings import Issuer
from substrate.store.outgoing.exchange import NotFetched
from substrate.store.outgoing.guard import Guard

log = logging.getLogger("substrate.oidc")

FRESH_SECONDS = 300
USABLE_SECONDS = 3600
"""How long known keys serve while the issuer cannot be reached."""
PAUSE_SECONDS = 10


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


class KeySet:
    """An issuer's signing keys. However many tokens name unknown ones, the issuer is asked only now and then."""

    def __init__(self, issuer: Issuer, guard: Guard, clock: Callable[[], float] = time.monotonic) -> None:
        self.issuer = issuer
        self._guard = guard
        self._clock = clock
        self._keys: list[JsonObject] = []
        self._fetched = self._paused_until = -math.inf
        self._fetching = asyncio.Lock()

    async def matching(self, key_id: object) -> list[JsonObject]:
        """The keys with this id, or all of them for a token that names none."""
        can_go_on = self._age < USABLE_SECONDS and self._known(key_id)
        if self._wants(key_id) and not (can_go_on and self._fetching.locked()):
            async with self._fetching:
                if self._wants(key_id):
                    await self._refresh()
        if self._age >= USABLE_SECONDS:
            raise SubstrateError(
                Reason.PROVIDER_UNAVAILABLE,
                "The broker cannot get the keys of this token's issuer. Try again shortly. Its log has the cause.",
                {"retry_after": PAUSE_SECONDS},
            )
        return self._known(key_id)

    @property
    def _age(self) -> float:
        return self._clock() - self._fetched

    def _known(self, key_id: object) -> list[JsonObject]:
        return [key for key in self._keys if key_id in (None, key.get("kid"))]

    def _wants(self, key_id: object) -> bool:
        return (self._age >= FRESH_SECONDS or not self._known(key_id)) and self._clock() >= self._paused_until

    async def _refresh(self) -> None:
        due, fetched = self._age >= FRESH_SECONDS, False
        try:
            self._keys, self._fetched, fetched = await self._fetch(), self._clock(), True
        except SubstrateError as error:
            log.warning("Cannot get the keys of %s: %s", self.issuer.issuer, error.message)
        finally:
            # Strangers can cause any fetch but one that was due and worked.
            if not (due and fetched):
                self._paused_until = self._clock() + PAUSE_SECONDS

    async def _fetch(self) -> list[JsonObject]:
        address = self.issuer.jwks_url
        trusted = [Url.parse(address or self.issuer.issuer).origin]
        if address is None:
            address = str((await issuer_metadata(self._guard, self.issuer.issuer, trusted)).get("jwks_uri") or "")
        if not address:
            raise NotFetched("Its metadata has no jwks_uri. Set `jwks_url`.")
        answer = await self._guard.fetch(address, headers={"accept": "application/json"}, trusted=trusted)
        keys = answer.json().get("keys")
        if not answer.ok or not isinstance(keys, list):
            raise NotFetched(f"It answered HTTP {answer.status} with no set of keys.")
        return [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]
