"""The encrypted layers, as DIDComm profiles JWE. No I/O."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from joserfc import jwe
from joserfc.drafts.jwe_chacha20 import XC20P
from joserfc.drafts.jwe_ecdh_1pu import JWE_ALG_MODELS
from joserfc.errors import JoseError

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate_adapters.didcomm.dids import AGREEMENT_CURVES, Key, Method, from_jwk
from substrate_adapters.didcomm.envelopes import wire
from substrate_adapters.didcomm.envelopes.wire import MALFORMED, EnvelopeError, undecryptable

ANONCRYPT = "ECDH-ES+A256KW"
AUTHCRYPT = "ECDH-1PU+A256KW"
CBC = "A256CBC-HS512"
CIPHERS = {ANONCRYPT: (CBC, "A256GCM", "XC20P"), AUTHCRYPT: (CBC,)}
MOST_RECIPIENTS = 64

_NO_RECIPIENTS = (
    "The envelope needs `recipients` beside `protected`. One without is usually DIDComm v1, which the broker does not "
    "speak. Use a library for DIDComm v2."
)


class _Registry(jwe.JWERegistry):
    """With the drafts that DIDComm needs, which registering would switch on for every user of joserfc."""

    max_protected_header_length = wire.LARGEST_HEADER
    max_ciphertext_length = wire.LARGEST

    def __init__(self) -> None:
        super().__init__(
            algorithms=[*CIPHERS, *CIPHERS[ANONCRYPT]], strict_check_header=False, max_recipients=MOST_RECIPIENTS
        )
        self.algorithms = {
            "alg": self.algorithms["alg"] | {model.name: model for model in JWE_ALG_MODELS},
            "enc": self.algorithms["enc"] | {XC20P.name: XC20P},
            "zip": {},
        }


_REGISTRY = _Registry()


@dataclass(frozen=True, slots=True, repr=False)
class WrappedKey:
    """The content's key, as it is encrypted for one recipient."""

    encoded: str
    curve: str
    own_epk: JsonObject | None
    """The ephemeral key, if it is in this recipient's header and not in the protected one."""


@dataclass(frozen=True, slots=True, repr=False)
class Encrypted:
    sender_kid: str | None
    """Claimed by authcrypt, and proved once `decrypt` returns."""
    wrapped_keys: Mapping[str, WrappedKey]
    """By the id of the recipient's key."""
    protected: str
    content: tuple[str, ...]
    """The IV, the ciphertext and the tag."""

    @classmethod
    def parse(cls, members: JsonObject) -> Encrypted:
        protected = wire.text(members, "protected")
        if "recipients" not in members:
            raise EnvelopeError(MALFORMED, _NO_RECIPIENTS)
        header = wire.parse_header(protected)
        if "aad" in members:
            raise EnvelopeError(MALFORMED, "The member `aad` is not supported. Leave it out.")
        algorithm = wire.text(header, "alg")
        _check_cipher(algorithm, wire.text(header, "enc"))
        # JWE lets each recipient have its own ephemeral key. A changed one derives another key, which unwraps nothing.
        # Authcrypt is held to DIDComm's stricter form, as the tag that proves its sender is to cover `epk`.
        shared_curve = _curve(header.get("epk")) if "epk" in header or algorithm == AUTHCRYPT else None
        wrapped_keys = _wrapped_keys(members["recipients"], shared_curve)
        if header.get("apv") != _apv(wrapped_keys):
            raise EnvelopeError(
                MALFORMED, "`apv` must be the SHA-256 of the recipients' sorted key ids, joined by '.'."
            )
        sender_kid = _sender_kid(header) if algorithm == AUTHCRYPT else None
        content = tuple(wire.text(members, name) for name in ("iv", "ciphertext", "tag"))
        return cls(sender_kid, wrapped_keys, protected, content)

    def decrypt(self, kid: str, key: Key, sender_key: Key | None) -> bytes:
        wrapped = self.wrapped_keys[kid]

        def key_for(recipient: Any) -> Key:
            if wrapped.own_epk:
                recipient.header = {"epk": wrapped.own_epk}
            return key

        # joserfc's JSON form writes the protected header anew, and so fails on a valid one that has spaces.
        compact = ".".join((self.protected, wrapped.encoded, *self.content))
        try:
            return jwe.decrypt_compact(compact, key_for, registry=_REGISTRY, sender_key=sender_key).plaintext or b""
        except (JoseError, ValueError):
            raise undecryptable() from None


def encrypt(plaintext: bytes, recipients: Sequence[Method], enc: str = CBC, sender: Method | None = None) -> bytes:
    """All keys are on one curve. With a `sender`, whose key is private, this is authcrypt."""
    algorithm = AUTHCRYPT if sender else ANONCRYPT
    _check_cipher(algorithm, enc)
    ephemeral = recipients[0].key.generate_key(recipients[0].curve)  # type: ignore[arg-type]
    header = {
        "typ": wire.ENCRYPTED,
        "alg": algorithm,
        "enc": enc,
        "epk": ephemeral.as_dict(private=False),
        "apv": _apv(method.id for method in recipients),
    }
    if sender:
        header |= {"skid": sender.id, "apu": wire.encode(sender.id.encode())}
    draft = jwe.GeneralJSONEncryption(header, plaintext)
    for method in recipients:
        draft.add_recipient({"kid": method.id}, method.key)
        draft.recipients[-1].ephemeral_key = ephemeral
    try:
        sealed = jwe.encrypt_json(draft, None, registry=_REGISTRY, sender_key=sender.key if sender else None)
    except (JoseError, ValueError):
        raise EnvelopeError(MALFORMED, "The recipient's document holds a key that cannot be encrypted to.") from None
    # joserfc repeats the ephemeral key for each recipient, where DIDComm has it once, in the protected header.
    for entry in sealed["recipients"]:
        del entry["header"]["epk"]
    return wire.check_size(strictjson.dump(sealed))


def _check_cipher(algorithm: str, enc: str) -> None:
    if algorithm not in CIPHERS:
        raise EnvelopeError(MALFORMED, f"`alg` must be {ANONCRYPT} or {AUTHCRYPT}.")
    if enc not in CIPHERS[algorithm]:
        raise EnvelopeError(MALFORMED, f"With {algorithm}, `enc` must be {' or '.join(CIPHERS[algorithm])}.")


def _wrapped_keys(recipients: object, shared_curve: str | None) -> dict[str, WrappedKey]:
    if not isinstance(recipients, list) or not 0 < len(recipients) <= MOST_RECIPIENTS:
        raise EnvelopeError(MALFORMED, f"`recipients` must be a list of 1 to {MOST_RECIPIENTS} entries.")
    found: dict[str, WrappedKey] = {}
    for entry in recipients:
        match entry:
            case {"header": {"kid": str(kid), **others}, "encrypted_key": str(wrapped)} if kid not in found:
                epk: Any = None if shared_curve else others.get("epk")
                found[wire.key_id(kid, "recipient's `kid`")] = WrappedKey(wrapped, shared_curve or _curve(epk), epk)
            case _:
                raise EnvelopeError(MALFORMED, "Each recipient needs `encrypted_key` and a `header.kid` of its own.")
    return found


def _apv(kids: Iterable[str]) -> str:
    return wire.encode(hashlib.sha256(".".join(sorted(kids)).encode()).digest())


def _sender_kid(header: JsonObject) -> str:
    kid = wire.decode(wire.text(header, "apu"), "header `apu`").decode(errors="replace")
    if header.get("skid", kid) != kid:
        raise EnvelopeError(MALFORMED, "`apu` must be `skid` in base64url.")
    return wire.key_id(kid, "sender's key id")


def _curve(epk: object) -> str:
    try:
        public = isinstance(epk, dict) and "d" not in epk
        if public and (curve := from_jwk(epk).curve_name) in AGREEMENT_CURVES:
            return curve
    except ValueError:
        pass
    raise EnvelopeError(MALFORMED, f"`epk` must be a public key on one of {', '.join(AGREEMENT_CURVES)}.")
