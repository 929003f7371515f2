"""Putting a message in its envelope."""

from collections.abc import Sequence
from dataclasses import replace

from substrate_adapters.didcomm.dids import Method, Resolves, did_of, shown
from substrate_adapters.didcomm.envelopes import checks, jwe, jws
from substrate_adapters.didcomm.envelopes.errors import BAD_DID, MALFORMED, UNTRUSTED, EnvelopeError
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.parties import Secrets, agreement_keys, document_of, first_held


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
    checks.check_sender(message, sender)
    checks.check_recipient(message, to, signed=sign)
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
    checks.check_sender(message, sender)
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
