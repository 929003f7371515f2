"""Finds an agent's card, checks it, and chooses the interface to use. Each fault is a `BadCard`."""

import asyncio
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jwt
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard, AgentInterface
from a2a.utils.signing import NoSignatureError, SignatureVerificationError, create_signature_verifier
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from google.protobuf.json_format import ParseError

from substrate.base.errors import SubstrateError
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject
from substrate.store.outgoing.guard import Guard
from substrate_adapters.a2a.agents.client import refusal
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.repair import Malformed, Repairer
from substrate_identity import IdentityError, PublicKey

_WELL_KNOWN = ("/.well-known/agent-card.json", "/.well-known/agent.json")
_BINDINGS = {"JSONRPC": "jsonrpc", "HTTP+JSON": "rest", "GRPC": "grpc"}
_SPELLINGS = {"": "JSONRPC", "HTTPJSON": "HTTP+JSON", "REST": "HTTP+JSON"}
_GRPC_SCHEMES = {"grpc": "http", "grpcs": "https"}
_UNUSED = ("securitySchemes", "security", "securityRequirements", "provider", "documentationUrl", "iconUrl")
_MOST_SIGNATURES = 8


class BadCard(Exception):
    pass


async def find_card(remote: Remote, guard: Guard) -> tuple[AgentCard, bool]:
    """The card, with only the interface to use, and whether it had one for gRPC."""
    try:
        card = await _fetch(remote, guard)
    except SubstrateError as error:
        raise BadCard(error.message) from None
    await check_signature(card, remote.card_key)
    interface = _interface(card, remote)
    try:
        await guard.check(interface.url, trusted=remote.origins)
    except SubstrateError as error:
        advice = "If the card is wrong, give the right address as `endpoint`."
        raise BadCard(f"Its card sends messages elsewhere. {error.message} {advice}") from None
    offers_grpc = "GRPC" in map(_binding, card.supported_interfaces)
    del card.supported_interfaces[:]
    card.supported_interfaces.append(interface)
    return card, offers_grpc


async def check_signature(card: AgentCard, configured: str | None) -> None:
    """Only the configured key counts. A signature's `jku` is never fetched: whoever forged the card would choose it."""
    if configured is None:
        return
    key = _pem(configured)
    if len(card.signatures) > _MOST_SIGNATURES:  # each costs a pass over the whole card
        raise BadCard(f"Its card has {len(card.signatures)} signatures, and at most {_MOST_SIGNATURES} are checked.")
    try:
        await asyncio.to_thread(create_signature_verifier(lambda _kid, _jku: key, _algorithms(key)), card)
    except NoSignatureError:
        raise BadCard("Its card is not signed, and `card_key` requires that.") from None
    except (SignatureVerificationError, TypeError, ValueError, RecursionError):
        old = all(_spoken(one.protocol_version) == "0.3" for one in card.supported_interfaces)
        why = "It was altered, or the agent has another key."
        why += " Or it was signed in the 0.3 form, which cannot be checked." if old else ""
        raise BadCard(f"Its card has no valid signature by `card_key`. {why}") from None


async def _fetch(remote: Remote, guard: Guard) -> AgentCard:
    headers = {"accept": "application/json", "a2a-version": "1.0", **remote.headers}
    statuses = []
    for url in _places(remote.url):
        answer = await guard.fetch(str(url), headers=headers, trusted=remote.origins, timeout=10)
        document = answer.json()
        if answer.ok and "name" in document:
            return _parse(document)
        statuses.append(answer.status)
    if telling := [status for status in statuses if status in (401, 403, 429) or status >= 500]:
        raise BadCard(f"Its card cannot be read. {refusal(telling[0])}")
    raise BadCard(f"There is no agent card at `url`, or at {_WELL_KNOWN[0]} below it. Set `url` to the card's address.")


def _parse(document: JsonObject) -> AgentCard:
    """A flaw in what the broker has no use for does not cost the whole card."""
    if type(document.get("protocolVersion")) in (int, float):
        document["protocolVersion"] = str(document["protocolVersion"])
    for left_out in ((), _UNUSED[:3], _UNUSED):
        try:
            return parse_agent_card(Repairer().card({key: document[key] for key in document if key not in left_out}))
        except (Malformed, ParseError, OverflowError, TypeError, ValueError) as error:
            flaw = str(error)[:300]
    raise BadCard(f"Its card is malformed: {flaw}")


def _places(url: Url) -> Iterator[Url]:
    if not url.path.endswith(".json"):
        yield from (replace(url, path=url.path.rstrip("/") + path) for path in _WELL_KNOWN)
    yield url


def _interface(card: AgentCard, remote: Remote) -> AgentInterface:
    wanted = [remote.entry.binding] if remote.entry.binding else list(_BINDINGS.values())
    usable = [
        AgentInterface(
            url=str(remote.endpoint or _address(offered, remote.url)),
            protocol_binding=_binding(offered),
            protocol_version=version,
            tenant=offered.tenant,
        )
        for offered in card.supported_interfaces
        if _BINDINGS.get(_binding(offered)) in wanted and (version := _spoken(offered.protocol_version))
    ]
    if not usable:
        offers = ", ".join(f"{one.protocol_binding} {one.protocol_version}" for one in card.supported_interfaces)
        raise BadCard(f"Its card offers {offers[:200] or 'no interface'}, and not {' or '.join(wanted)} in 1.0 or 0.3.")
    return max(usable, key=lambda one: (one.protocol_binding != "GRPC", one.protocol_version))


def _binding(offered: AgentInterface) -> str:
    letters = re.sub(r"[^A-Z]", "", offered.protocol_binding.upper())
    return _SPELLINGS.get(letters, letters)


def _address(offered: AgentInterface, base: Url) -> str:
    """As a web address. That of gRPC seldom says whether it has TLS, and is then taken to be as `url` is."""
    if _binding(offered) != "GRPC":
        return f"{base.origin}{offered.url}" if re.match(r"/(?!/)", offered.url) else offered.url
    scheme, _, place = offered.url.removeprefix("dns:///").rpartition("://")
    return f"{_GRPC_SCHEMES.get(scheme, scheme or base.origin.scheme)}://{place}"


def _spoken(version: str) -> str | None:
    """What 0.2 has of JSON-RPC, 0.3 left as it was."""
    if re.match(r"0\.[23](\.|$)", version):
        return "0.3"
    return "1.0" if re.match(r"$|1(\.|$)", version) else None


def _algorithms(pem: bytes) -> list[str]:
    key = load_pem_public_key(pem)
    if isinstance(key, RSAPublicKey):
        return ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
    return ["ES256", "ES384", "ES512"] if isinstance(key, EllipticCurvePublicKey) else ["EdDSA"]


def _pem(text: str) -> bytes:
    key: Any
    try:
        if text.startswith("did:"):
            key = Ed25519PublicKey.from_public_bytes(PublicKey.from_did(text).raw)
        else:
            key = jwt.PyJWK(json.loads(text)).key if text.startswith("{") else load_pem_public_key(text.encode())
        return bytes(key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    except (IdentityError, jwt.PyJWTError, UnsupportedAlgorithm, AttributeError, KeyError, TypeError, ValueError):
        raise BadCard("`card_key` is not a public key. Give an Ed25519 did:key, a PEM or a JWK.") from None
