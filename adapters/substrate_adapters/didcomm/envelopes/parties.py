"""Finding a party's keys, each for the purpose that its document gives it."""

from collections.abc import Iterable
from typing import Literal, Protocol

from substrate_adapters.didcomm.dids import DidError, Document, Key, Method, Resolves, did_of, shown
from substrate_adapters.didcomm.envelopes.errors import BAD_DID, UNTRUSTED, EnvelopeError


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
