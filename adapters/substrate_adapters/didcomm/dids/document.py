"""A DID document, cut down to the keys and services that DIDComm can use. What cannot be used is left out."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from substrate.adapter import JsonObject
from substrate_adapters.didcomm.dids import keys
from substrate_adapters.didcomm.dids.keys import Key
from substrate_adapters.didcomm.dids.syntax import LONGEST, DidError, did_of, is_did_url, shown

PROFILE = "didcomm/v2"
MOST_KEYS = 32
"""For each purpose."""
MOST_SERVICES = 8
MOST_ROUTING_KEYS = 5

_SUITES = {
    "Ed25519VerificationKey2018": "Ed25519",
    "Ed25519VerificationKey2020": "Ed25519",
    "X25519KeyAgreementKey2019": "X25519",
    "X25519KeyAgreementKey2020": "X25519",
    "EcdsaSecp256k1VerificationKey2019": "secp256k1",
}


@dataclass(frozen=True, slots=True)
class Method:
    id: str
    """An absolute DID URL."""
    key: Key

    @property
    def curve(self) -> str:
        return self.key.curve_name

    @property
    def did(self) -> str:
        return did_of(self.id)


@dataclass(frozen=True, slots=True)
class Service:
    uri: str
    """An address, or the DID of a mediator."""
    routing_keys: tuple[str, ...] = ()
    accept: tuple[str, ...] = (PROFILE,)


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    authentication: tuple[Method, ...] = ()
    key_agreement: tuple[Method, ...] = ()
    services: tuple[Service, ...] = ()


def parse_document(did: str, data: object) -> Document:
    if not isinstance(data, dict) or data.get("id") != did:
        raise DidError(f"The document of {shown(did)} must be a JSON object whose `id` is that DID.")
    return Document(
        did,
        _methods(did, data, "authentication", keys.SIGNING_CURVES),
        _methods(did, data, "keyAgreement", keys.AGREEMENT_CURVES),
        tuple(islice(_services(did, data), MOST_SERVICES)),
    )


def _methods(did: str, data: JsonObject, purpose: str, curves: tuple[str, ...]) -> tuple[Method, ...]:
    declared = {
        _absolute(did, entry.get("id")): entry
        for section in ("keyAgreement", "authentication", "assertionMethod", "verificationMethod")
        for entry in _objects(data.get(section))
    }
    found: dict[str, Method] = {}
    for item in _listed(data.get(purpose))[:MOST_KEYS]:
        entry = item if isinstance(item, dict) else declared.get(_absolute(did, item), {})
        url = _absolute(did, entry.get("id"))
        # A document speaks only for its own DID, whatever ids it gives to its keys.
        if url and url.startswith(f"{did}#"):
            with suppress(ValueError):
                if (key := _key(entry)).curve_name in curves:
                    found.setdefault(url, Method(url, key))
    return tuple(found.values())


def _key(entry: JsonObject) -> Key:
    curve = _SUITES.get(kind) if isinstance(kind := entry.get("type"), str) else None
    match entry:
        case {"publicKeyJwk": jwk}:
            return keys.from_jwk(jwk)
        case {"publicKeyMultibase": str(text)}:
            return keys.from_multibase(text, curve)
        case {"publicKeyBase58": str(text)} if curve:
            return keys.from_base58(text, curve)
    raise ValueError("unknown kind of key")


def _services(did: str, data: JsonObject) -> Iterator[Service]:
    for entry in _objects(data.get("service")):
        if "DIDCommMessaging" not in _listed(entry.get("type")):
            continue
        for endpoint in _listed(entry.get("serviceEndpoint")):
            # Before v2.0 was final, the endpoint was a string with `accept` and `routingKeys` beside it.
            fields = endpoint if isinstance(endpoint, dict) else {"uri": endpoint}
            if service := _service(did, entry | fields):
                yield service


def _service(did: str, fields: JsonObject) -> Service | None:
    uri = fields.get("uri")
    accept = _listed(fields.get("accept")) or [PROFILE]
    hops = _listed(fields.get("routingKeys"))
    if not (isinstance(uri, str) and 0 < len(uri) <= LONGEST and uri.isprintable()):
        return None
    if PROFILE not in accept or len(hops) > MOST_ROUTING_KEYS:
        return None
    routing_keys = tuple(url for hop in hops if (url := _absolute(did, hop)))
    if len(routing_keys) != len(hops):
        return None
    return Service(uri, routing_keys, tuple(profile for profile in accept if isinstance(profile, str)))


def _absolute(did: str, reference: object) -> str | None:
    if isinstance(reference, str) and reference.startswith("#"):
        reference = did + reference
    return reference if is_did_url(reference) else None


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _objects(value: Any) -> list[JsonObject]:
    """Each costs a pass over the DID, which may be long."""
    return [item for item in _listed(value) if isinstance(item, dict)][: 4 * MOST_KEYS]
