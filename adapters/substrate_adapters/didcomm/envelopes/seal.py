"""Puts a message in its envelope, and wraps that in a forward for each of the recipient's mediators."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from substrate_adapters.didcomm.dids import DidError, Document, Key, Method, Service, did_of, is_did_url, shown
from substrate_adapters.didcomm.envelopes import jwe, jws, wire
from substrate_adapters.didcomm.envelopes.message import Message, check_recipient, check_sender
from substrate_adapters.didcomm.envelopes.wire import BAD_DID, MALFORMED, UNTRUSTED, EnvelopeError
from substrate_adapters.didcomm.resolver import Resolves

FORWARD = "https://didcomm.org/routing/2.0/forward"
MOST_HOPS = 5


class Secrets(Protocol):
    async def private_key(self, method_id: str) -> Key | None:
        """The key with this full DID URL, if it is ours. The id may come from a stranger."""


async def document_of(url: str, resolver: Resolves) -> Document:
    try:
        return await resolver.resolve(did_of(url))
    except DidError as error:
        raise EnvelopeError(BAD_DID, str(error), transient=error.transient) from None


async def claimed_key(kid: str, purpose: Literal["authentication", "keyAgreement"], resolver: Resolves) -> Method:
    """The public key that an incoming message names."""
    try:
        document = await document_of(kid, resolver)
    except EnvelopeError as error:
        if not kid.startswith("did:web:"):
            raise
        # Why a fetch failed would tell a stranger about the network that the broker is in.
        sentence = f"The document of {shown(did_of(kid))} cannot be fetched. Serve it over HTTPS at a public address."
        raise EnvelopeError(BAD_DID, sentence, transient=error.transient) from None
    for method in document.authentication if purpose == "authentication" else document.key_agreement:
        if method.id == kid:
            return method
    raise EnvelopeError(UNTRUSTED, f"The key {shown(kid)} is not listed under `{purpose}` in its DID's document.")


async def first_held(methods: Iterable[Method], secrets: Secrets) -> Method | None:
    """The first of these that is ours, with its private key."""
    for method in methods:
        if (key := await secrets.private_key(method.id)) is not None:
            return Method(method.id, key)
    return None


def agreement_keys(document: Document, url: str) -> list[Method]:
    """The keys to encrypt to for a DID, or the one that a DID URL names."""
    # Mediators often name an Ed25519 did:key by its signing key, and mean the X25519 key that is derived from it.
    whole = "#" not in url or url == f"{document.id}#{document.id.removeprefix('did:key:')}"
    if methods := [method for method in document.key_agreement if whole or method.id == url]:
        return methods
    raise EnvelopeError(BAD_DID, f"{shown(url)} has no `keyAgreement` key, so nothing can be encrypted to it.")


async def pack(
    message: Message,
    *,
    to: str,
    resolver: Resolves,
    secrets: Secrets,
    sender: str | None,
    sign: bool = False,
    hide_sender: bool = False,
    enc: str = jwe.CBC,
) -> bytes:
    """Authcrypt from `sender`, or anoncrypt if there is none. The message's `from` and `to` are filled in if absent.

    `to` is a DID, or a DID URL to encrypt to that key alone. `sign` signs as the message's `from`. `hide_sender` puts
    anoncrypt around authcrypt. `enc` is anoncrypt's cipher, as authcrypt has only one.
    """
    message = replace(message, sender=message.sender or sender, to=message.to or (did_of(to),))
    check_sender(message, sender)
    check_recipient(message, to, signed=sign)
    theirs = agreement_keys(await document_of(to, resolver), to)
    data = await _signed(message, resolver, secrets) if sign else message.to_bytes()
    if sender is None:
        return anoncrypt(data, theirs, enc)
    own = await _matching_key(sender, theirs, resolver, secrets)
    recipients = _on_curve(theirs, own.curve)
    data = jwe.encrypt(data, recipients, sender=own)
    return anoncrypt(data, recipients, enc) if hide_sender else data


async def sign(message: Message, *, resolver: Resolves, secrets: Secrets, sender: str | None = None) -> bytes:
    """Signs without encrypting, as `sender` or else as the message's `from`."""
    message = replace(message, sender=message.sender or sender)
    check_sender(message, sender)
    return await _signed(message, resolver, secrets)


def anoncrypt(data: bytes, theirs: Sequence[Method], enc: str = jwe.CBC) -> bytes:
    return jwe.encrypt(data, _on_curve(theirs, theirs[0].curve), enc)


async def _signed(message: Message, resolver: Resolves, secrets: Secrets) -> bytes:
    if message.sender is None:
        raise EnvelopeError(MALFORMED, "A message needs `from` to be signed.")
    methods = (await document_of(message.sender, resolver)).authentication
    if signer := await first_held((method for method in methods if method.curve in jws.ALGORITHMS), secrets):
        return jws.sign(message.to_bytes(), signer)
    curves = ", ".join(jws.ALGORITHMS)
    raise EnvelopeError(BAD_DID, f"No `authentication` key of {shown(message.sender)} on {curves} is held here.")


async def _matching_key(sender: str, theirs: Sequence[Method], resolver: Resolves, secrets: Secrets) -> Method:
    """Our key on the first of the recipient's curves that we have one on."""
    ours = agreement_keys(await document_of(sender, resolver), sender)
    curves = dict.fromkeys(method.curve for method in theirs)
    if own := await first_held((method for curve in curves for method in _on_curve(ours, curve)), secrets):
        return own
    raise EnvelopeError(
        UNTRUSTED,
        f"The two DIDs share no curve: {shown(theirs[0].did)} agrees keys on {', '.join(curves)}, "
        f"and no such key of {shown(sender)} is held here.",
    )


def _on_curve(methods: Sequence[Method], curve: str) -> list[Method]:
    return [method for method in methods if method.curve == curve]


@dataclass(frozen=True, slots=True)
class Route:
    uri: str
    """Chosen by the recipient, so it is dialled only through the guard."""
    data: bytes
    hops: tuple[str, ...] = ()
    """The mediators, in the order that the message passes them."""


async def route(packed: bytes, to: str, resolver: Resolves) -> list[Route]:
    """One route for each of the recipient's services that leads to an HTTP address, in its order.

    A service whose mediator cannot be used is passed over. If that leaves none, its `EnvelopeError` is raised.
    """
    routes, faults = [], []
    for service in filter(_leads_on, (await document_of(to, resolver)).services):
        try:
            uri, hops = await _path(service, resolver)
            routes.append(Route(uri, await _wrapped(packed, to, hops, resolver), hops))
        except EnvelopeError as fault:
            faults.append(fault)
    if faults and not routes:
        raise max(faults, key=lambda fault: fault.transient)
    return routes


def _is_http(service: Service) -> bool:
    return service.uri.lower().startswith(("https://", "http://"))


def _leads_on(service: Service) -> bool:
    return _is_http(service) or is_did_url(service.uri)


async def _path(service: Service, resolver: Resolves) -> tuple[str, tuple[str, ...]]:
    """The address to post to, and the mediators in the order that the message passes them."""
    hops = service.routing_keys
    while len(hops) <= MOST_HOPS:
        if _is_http(service):
            return service.uri, hops
        mediator = did_of(service.uri)
        onward = list(filter(_leads_on, (await document_of(mediator, resolver)).services))
        if not onward:
            raise EnvelopeError(BAD_DID, f"The mediator {shown(mediator)} has no DIDComm service with an HTTP address.")
        service = max(onward, key=_is_http)
        hops = (*service.routing_keys, mediator, *hops)
    raise EnvelopeError(BAD_DID, f"The recipient's service leads through more than {MOST_HOPS} mediators.")


async def _wrapped(data: bytes, to: str, hops: Sequence[str], resolver: Resolves) -> bytes:
    for hop in reversed(hops):
        attachment = {"data": {"json": wire.parse_object(data)}}
        forward = Message(type=FORWARD, to=(did_of(hop),), body={"next": to}, attachments=(attachment,))
        data, to = anoncrypt(forward.to_bytes(), agreement_keys(await document_of(hop, resolver), hop)), hop
    return data
