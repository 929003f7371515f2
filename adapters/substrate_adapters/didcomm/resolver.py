"""From a DID to its document.

did:key, did:peer:2 and long did:peer:4 hold their documents, so `resolve_offline` reads them with no I/O.
A `Resolver` adds did:web and short did:peer:4.
"""

import base64
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from typing import Protocol

import did_peer_2
import did_peer_4
from cachetools import TLRUCache
from joserfc.jwk import OKPKey

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject
from substrate.store.outgoing.exchange import Fetched
from substrate.store.outgoing.guard import Guard
from substrate_adapters.didcomm.dids import (
    DidError,
    Document,
    Key,
    Method,
    Service,
    check_did,
    from_multibase,
    multikey,
    parse_document,
    short_form,
    shown,
    x25519_of,
)

# The peer libraries take a document's shape on trust, and so fail on a wrong one in all of these ways.
_MALFORMED = (ValueError, TypeError, AttributeError, RecursionError, SubstrateError)

_LARGEST_DOCUMENT = 64 * 1024
_FETCH_SECONDS = 10

_HOST = re.compile(r"[A-Za-z0-9.-]+(?::[0-9]{1,5})?")

KEPT_FOR = 300
FAILURE_KEPT_FOR = 10
MOST_KEPT = 256

_MOST_STRANGERS, _RATION_SECONDS = 30, 10


@lru_cache(maxsize=512)
def resolve_offline(did: str) -> Document:
    check_did(did)
    try:
        if did.startswith("did:key:"):
            return _key_document(did)
        if did.startswith("did:peer:2"):
            return parse_document(did, did_peer_2.resolve(_modernised(did)) | {"id": did})
        if did_peer_4.SHORT_PATTERN.fullmatch(did):
            raise DidError(f"{shown(did)} is the short form of a DID that is not known here. Use its long form first.")
        if did.startswith("did:peer:4"):
            return peer4_document(did, known_as=did)
    except _MALFORMED:
        raise DidError(f"{shown(did)} is damaged, or holds an unknown kind of key. Copy the DID again.") from None
    raise DidError(f"The method of {shown(did)} is not supported. Use did:key, did:peer:2, did:peer:4 or did:web.")


@lru_cache(maxsize=512)
def peer4_document(long: str, *, known_as: str) -> Document:
    """The document in a long did:peer:4, with ids under either of its forms."""
    check_did(long)
    try:
        return parse_document(known_as, did_peer_4.decode(long) | {"id": known_as})
    except _MALFORMED:
        raise DidError(f"{shown(long)} is damaged, or does not match its hash. Copy the DID again.") from None


def peer2(authentication: Sequence[Key], key_agreement: Sequence[Key], services: Sequence[Service] = ()) -> str:
    """The keys get the ids `#key-1`, `#key-2` and so on, in the order given."""
    specs = [did_peer_2.KeySpec.authentication(multikey(key)) for key in authentication]
    specs += [did_peer_2.KeySpec.key_agreement(multikey(key)) for key in key_agreement]
    did: str = did_peer_2.generate(specs, [_service_entry(service) for service in services])
    return did


def _service_entry(service: Service) -> JsonObject:
    lists = {"accept": service.accept, "routingKeys": service.routing_keys}
    endpoint = {"uri": service.uri} | {name: list(values) for name, values in lists.items() if values}
    return {"type": "DIDCommMessaging", "serviceEndpoint": endpoint}


def _key_document(did: str) -> Document:
    name = did.removeprefix("did:key:")
    method = Method(f"{did}#{name}", from_multibase(name))
    if multikey(method.key) != name:
        raise ValueError("a second spelling of the same key")
    if method.curve == "X25519":
        return Document(did, key_agreement=(method,))
    if isinstance(method.key, OKPKey):
        derived = x25519_of(method.key)
        return Document(did, (method,), (Method(f"{did}#{multikey(derived)}", derived),))
    return Document(did, (method,), (method,))


def _modernised(did: str) -> str:
    """Early agents pad a service's base64 and put several services in one list. The library reads neither."""
    elements = []
    for element in did.split("."):
        if not element.startswith("S"):
            elements.append(element)
            continue
        found = strictjson.parse(base64.urlsafe_b64decode(element[1:] + "=="))
        for service in found if isinstance(found, list) else [found]:
            elements.append("S" + base64.urlsafe_b64encode(strictjson.dump(service)).decode().rstrip("="))
    return ".".join(elements)


def document_url(did: str) -> Url:
    authority, *path = did.removeprefix("did:web:").split(":")
    authority = re.sub("%3[Aa]", ":", authority)
    fault = DidError(f"{shown(did)} names no web address. Write did:web:HOST, then %3APORT and :PATH if needed.")
    if not _HOST.fullmatch(authority) or any(re.fullmatch(r"(\.|%2[Ee]){0,2}", part) for part in path):
        raise fault
    try:
        return Url.parse(f"https://{authority}/{'/'.join(path) or '.well-known'}/did.json")
    except ValueError:
        raise fault from None


async def fetch_document(did: str, guard: Guard) -> Document:
    try:
        answer = await _fetch(document_url(did), guard)
    except SubstrateError as error:
        transient = error.reason != Reason.ADDRESS_NOT_ALLOWED
        raise DidError(f"{shown(did)} cannot be resolved. {error.message}", transient=transient) from None
    if not answer.ok:
        transient = answer.status in (408, 429) or answer.status >= 500
        raise DidError(f"{shown(did)} cannot be resolved: its host answered {answer.status}.", transient=transient)
    return parse_document(did, answer.json())


async def _fetch(url: Url, guard: Guard) -> Fetched:
    async def get(address: str) -> Fetched:
        accept = {"accept": "application/did+json, application/json"}
        return await guard.fetch(address, headers=accept, limit=_LARGEST_DOCUMENT, timeout=_FETCH_SECONDS)

    try:
        return await get(str(url))
    except SubstrateError as error:
        if error.reason != Reason.ADDRESS_NOT_ALLOWED or not url.origin.is_loopback:
            raise
    # Having refused HTTPS, the guard lets this through only if an operator listed this very http:// origin.
    return await get(f"http://{url.origin.authority}{url.target}")


class Resolves(Protocol):
    async def resolve(self, did: str) -> Document:
        """Raises `DidError`."""


class Resolver:
    """Resolves every supported method, and keeps the documents that it has fetched for a while."""

    def __init__(
        self,
        guard: Guard,
        long_form: Callable[[str], Awaitable[str | None]] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`long_form` looks up the long form of a short did:peer:4."""
        self._guard = guard
        self._long_form = long_form
        self._kept: TLRUCache[str, Document | DidError] = TLRUCache(MOST_KEPT, _kept_until, clock)

    async def resolve(self, did: str) -> Document:
        check_did(did)
        if did.startswith("did:web:"):
            return await self._from_web(did)
        if self._long_form and did_peer_4.SHORT_PATTERN.fullmatch(did):
            long = await self._long_form(did)
            if long and short_form(long) == did:
                return peer4_document(long, known_as=did)
        return resolve_offline(did)

    async def _from_web(self, did: str) -> Document:
        if (outcome := self._kept.get(did)) is None:
            try:
                outcome = await fetch_document(did, self._guard)
            except DidError as error:
                outcome = error.with_traceback(None)
            self._kept[did] = outcome
        if isinstance(outcome, DidError):  # raising the same error again would lengthen its traceback each time
            raise DidError(str(outcome), transient=outcome.transient)
        return outcome


def _kept_until(did: str, outcome: Document | DidError, now: float) -> float:
    return now + (FAILURE_KEPT_FOR if isinstance(outcome, DidError) else KEPT_FOR)


class RationedResolver:
    """Anyone can name a did:web as a message's sender, and so have the broker fetch it. This rations that."""

    def __init__(self, resolver: Resolver, is_enrolled: Callable[[str], bool]) -> None:
        self._resolver = resolver
        self._is_enrolled = is_enrolled
        self._asked: deque[float] = deque(maxlen=_MOST_STRANGERS)

    async def resolve(self, did: str) -> Document:
        if did.startswith("did:web:") and not self._is_enrolled(did):
            now = time.monotonic()
            if len(self._asked) == _MOST_STRANGERS and now - self._asked[0] < _RATION_SECONDS:
                raise DidError("Too many unknown did:webs have written just now. Try again shortly.", transient=True)
            self._asked.append(now)
        return await self._resolver.resolve(did)
