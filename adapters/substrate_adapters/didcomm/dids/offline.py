"""The DID methods whose identifier holds the whole document."""

import base64
from collections.abc import Sequence
from functools import lru_cache

import did_peer_2
import did_peer_4
from joserfc.jwk import OKPKey

from substrate.adapter import JsonObject, SubstrateError
from substrate.base import strictjson
from substrate_adapters.didcomm.dids import keys
from substrate_adapters.didcomm.dids.document import Document, Method, Service, parse_document
from substrate_adapters.didcomm.dids.keys import Key, multikey
from substrate_adapters.didcomm.dids.syntax import DidError, check_did, shown

# The peer libraries take a document's shape on trust, and so fail on a wrong one in all of these ways.
_MALFORMED = (ValueError, TypeError, AttributeError, RecursionError, SubstrateError)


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
    method = Method(f"{did}#{name}", keys.from_multibase(name))
    if multikey(method.key) != name:
        raise ValueError("a second spelling of the same key")
    if method.curve == "X25519":
        return Document(did, key_agreement=(method,))
    if isinstance(method.key, OKPKey):
        derived = keys.x25519_of(method.key)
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
