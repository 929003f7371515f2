"""How a DIDComm message reads as mail, and mail as a message. No I/O."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any

from substrate.adapter import JsonObject, strictjson
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.inbound import is_type, type_key

BASIC = "https://didcomm.org/basicmessage/2.0"
MAIL = "urn:substrate:didcomm/mail/1.0"

FORWARDED = "didcomm_forwarded"
"""The one member of a body that a peer's mediator has put in its mailbox: a message that we cannot read."""


@dataclass(frozen=True, slots=True)
class Content:
    type: str
    body: JsonObject
    attachments: tuple[JsonObject, ...] = field(default=())


def as_mail(message: Message) -> Any:
    """Text is text and a value is that value. Anything else is the whole plaintext, so that nothing is lost."""
    if not message.attachments:
        if is_type(message, f"{BASIC}/message") and isinstance(content := message.body.get("content"), str):
            return content
        if is_type(message, f"{MAIL}/message") and "value" in message.body:
            return message.body["value"]
    return message.to_json()


def as_content(body: Any, *, own_address: bool) -> Content:
    """From its own address an agent may speak any protocol. From the broker's, that would be to speak as the broker."""
    if isinstance(body, str):
        return Content(f"{BASIC}/message", {"content": body})
    if own_address and _is_plaintext(body):
        return Content(body["type"], body["body"], tuple(body.get("attachments", ())))
    return Content(f"{MAIL}/message", {"value": body})


def as_forwarded(encrypted: JsonObject) -> JsonObject:
    """In the shape of an MCP blob, which filters skip. Ciphertext can look like a secret, and redacted it is lost."""
    return {
        FORWARDED: {"uri": "urn:substrate:didcomm/forwarded", "blob": b64encode(strictjson.dump(encrypted)).decode()}
    }


def forwarded(letter: JsonObject, peer: str) -> bytes | None:
    body = letter["body"]
    is_ours = letter["from"] == peer and isinstance(body, dict) and body.keys() == {FORWARDED}
    try:
        return b64decode(body[FORWARDED]["blob"], validate=True) if is_ours else None
    except (KeyError, TypeError, ValueError):  # the peer wrote this itself
        return None


def _is_plaintext(body: Any) -> bool:
    if not (isinstance(body, dict) and {"type", "body"} <= body.keys() <= {"type", "body", "attachments"}):
        return False
    type, attachments = body["type"], body.get("attachments", [])
    return (
        isinstance(type, str)
        and len(type) <= 500
        and ":" in type
        and type_key(type) is not None
        and isinstance(body["body"], dict)
        and isinstance(attachments, list)
        and all(isinstance(one, dict) for one in attachments)
    )
