"""Opens an envelope layer by layer, and checks `from_prior`, by which a party's old DID vouches for its new one."""

from contextlib import suppress
from dataclasses import dataclass

from substrate.base.strictjson import JsonObject
from substrate_adapters.didcomm.dids import Method, did_of, is_did, same_did
from substrate_adapters.didcomm.envelopes import wire
from substrate_adapters.didcomm.envelopes.jwe import Encrypted
from substrate_adapters.didcomm.envelopes.jws import Signed, sign_jwt
from substrate_adapters.didcomm.envelopes.message import Message, check_recipient, check_sender, check_times, is_time
from substrate_adapters.didcomm.envelopes.seal import Secrets, claimed_key
from substrate_adapters.didcomm.envelopes.wire import MALFORMED, UNTRUSTED, EnvelopeError, undecryptable
from substrate_adapters.didcomm.resolver import Resolves


@dataclass(frozen=True, slots=True)
class Unpacked:
    message: Message
    sender: str | None
    """The DID that authcrypt or a signature proved."""
    recipient: str | None
    """Our DID whose key opened it."""
    encrypted: bool
    signed: bool
    curve: str | None
    """Of the key agreement in the innermost encrypted layer."""
    sender_kid: str | None
    """The authcrypt key, or else the signing key."""
    authcrypted: bool = False


async def unpack(data: bytes, resolver: Resolves, secrets: Secrets, *, now: float) -> Unpacked:
    """Raises `EnvelopeError`. `now` is in seconds since 1970."""
    opening = _Layers(resolver, secrets)
    try:
        return await opening.open(data, now)
    except EnvelopeError as error:
        error.sender, error.recipient = opening.sender, opening.recipient
        if opening.message:
            error.plaintext, error.message_id = opening.message, opening.message.id
        raise


@dataclass(slots=True)
class _Layers:
    """What the layers that are already off have proved."""

    resolver: Resolves
    secrets: Secrets
    sender_kid: str | None = None
    recipient: str | None = None
    curve: str | None = None
    message: Message | None = None

    @property
    def sender(self) -> str | None:
        return self.sender_kid and did_of(self.sender_kid)

    async def open(self, data: bytes, now: float) -> Unpacked:
        members = wire.parse_object(data)
        while _is_encrypted(members):
            members = wire.parse_object(await self._decrypt(Encrypted.parse(members)))
        authcrypted = self.sender is not None
        signature = Signed.parse(members) if _is_signed(members) else None
        if signature:
            members = wire.parse_object(await self._verify(signature))
        if _is_encrypted(members) or _is_signed(members):
            raise _wrong_nesting()
        self.message = message = Message.from_json(members)
        claimed_kid = self.sender_kid or (signature.kid if signature else None)
        check_sender(message, claimed_kid)
        # A signature need not cover its `kid`, and any DID can list another's key: only `from` ties it to a DID.
        self.sender_kid = claimed_kid
        encrypted, signed = self.recipient is not None, signature is not None
        check_recipient(message, self.recipient, signed=signed)
        check_times("message", message.created_time, message.expires_time, now)
        check_no_ending(message)
        return Unpacked(
            message, self.sender, self.recipient, encrypted, signed, self.curve, self.sender_kid, authcrypted
        )

    async def _decrypt(self, layer: Encrypted) -> bytes:
        # Only authcrypt inside anoncrypt gets past this twice, which bounds the loop.
        if self.sender or (self.recipient and not layer.sender_kid):
            raise _wrong_nesting()
        # The sender's key comes first, so that an error about it says nothing of which keys are ours.
        sender = await claimed_key(layer.sender_kid, "keyAgreement", self.resolver) if layer.sender_kid else None
        own = await self._own_key(layer)
        plaintext = layer.decrypt(own.id, own.key, sender.key if sender else None)
        self.sender_kid, self.recipient, self.curve = layer.sender_kid, own.did, own.curve
        return plaintext

    async def _own_key(self, layer: Encrypted) -> Method:
        for kid, wrapped in layer.wrapped_keys.items():
            if self.recipient and not same_did(kid, self.recipient):
                continue
            key = await self.secrets.private_key(kid)
            if key is not None and key.curve_name == wrapped.curve:
                with suppress(EnvelopeError):
                    await claimed_key(kid, "keyAgreement", self.resolver)
                    return Method(kid, key)
        raise undecryptable()

    async def _verify(self, layer: Signed) -> bytes:
        if self.sender and not same_did(layer.kid, self.sender):
            raise EnvelopeError(UNTRUSTED, "The message must be signed by the same DID that encrypted it.")
        return layer.verify(await claimed_key(layer.kid, "authentication", self.resolver))


def _is_encrypted(members: JsonObject) -> bool:
    return "ciphertext" in members and "type" not in members


def _is_signed(members: JsonObject) -> bool:
    return "payload" in members and "type" not in members


def _wrong_nesting() -> EnvelopeError:
    return EnvelopeError(
        MALFORMED, "From the outside in, the layers must be anoncrypt, authcrypt and a signature, each at most once."
    )


def from_prior(old: Method, new: str, *, now: float) -> str:
    """The JWT for that header. `old` is a private key by which the old DID authenticates."""
    return sign_jwt({"iss": did_of(old.id), "sub": new, "iat": int(now)}, old)


def check_no_ending(message: Message) -> None:
    """A JWT without `sub` asks to end the relationship. Taking its message in silence would say that it has ended."""
    try:
        _, payload, _ = (message.from_prior or "").split(".", 2)
        claims = wire.parse_object(wire.decode(payload, "JWT"))
    except (ValueError, EnvelopeError):  # `prior_of` says what is wrong with it, where that matters
        return
    if claims.get("sub") is None:
        advice = (
            "A `from_prior` without `sub` ends no relationship here. Ask the operator for `substrate agent revoke`."
        )
        raise EnvelopeError(MALFORMED, advice)


async def prior_of(message: Message, resolver: Resolves, *, now: float) -> str | None:
    """The DID that the message's sender had before, or None if it claims none.

    Anybody can copy the JWT, so ask only about a message whose sender `unpack` proved.
    """
    if message.from_prior is None:
        return None
    try:
        return await _vouching_did(Signed.parse_compact(message.from_prior), message.sender, resolver, now)
    except EnvelopeError as error:
        sentence = f"`from_prior` is not valid. {error}"
        raise EnvelopeError(error.code, sentence, message_id=message.id, transient=error.transient) from None


async def _vouching_did(token: Signed, sender: str | None, resolver: Resolves, now: float) -> str:
    claims = wire.parse_object(token.verify(await claimed_key(token.kid, "authentication", resolver)), "JWT")
    old, new = claims.get("iss"), claims.get("sub")
    if not (is_did(old) and same_did(old, token.kid)):
        raise EnvelopeError(UNTRUSTED, "Its `iss` must be the DID whose key signed it.")
    if not (is_did(new) and sender and same_did(new, sender)) or same_did(old, new):
        raise EnvelopeError(UNTRUSTED, "Its `sub` must be the message's `from`, and differ from its `iss`.")
    if not all(claims.get(name) is None or is_time(claims[name]) for name in ("iat", "nbf", "exp")):
        raise EnvelopeError(MALFORMED, "Its `iat`, `nbf` and `exp` must be numbers of seconds since 1970.")
    check_times("JWT", max(claims.get("iat") or 0, claims.get("nbf") or 0), claims.get("exp"), now)
    return did_of(token.kid)
