"""A plaintext DIDComm message, and what it must say given what its envelope proved. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from substrate.base import strictjson
from substrate.base.clock import new_id
from substrate.base.strictjson import JsonObject
from substrate_adapters.didcomm.dids import is_did_url, same_did
from substrate_adapters.didcomm.envelopes import wire
from substrate_adapters.didcomm.envelopes.wire import MALFORMED, UNTIMELY, UNTRUSTED, EnvelopeError

LONGEST_NAME = 512
MOST_ADDRESSEES = 64
_TYPE = re.compile(r"(?P<family>.+/[0-9]{1,4})\.[0-9]{1,4}/(?P<name>[^/]+)")

SKEW = 60
"""Seconds for which a message is still taken after it expires."""
FURTHEST_AHEAD = 300
"""Seconds by which a sender's clock may be ahead of ours."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    type: str
    id: str = field(default_factory=new_id)
    body: JsonObject = field(default_factory=dict)
    sender: str | None = None
    """The header `from`. It is only a claim: `Unpacked.sender` is what was proved."""
    to: tuple[str, ...] = ()
    thid: str | None = None
    pthid: str | None = None
    created_time: int | None = None
    expires_time: int | None = None
    from_prior: str | None = None
    attachments: tuple[JsonObject, ...] = ()
    headers: JsonObject = field(default_factory=dict)
    """All the others, such as `return_route` and `lang`."""

    @property
    def thread(self) -> str:
        return self.thid or self.id

    @property
    def acknowledged(self) -> list[Any]:
        """The ids in its header `ack`, which nothing has checked."""
        ack = self.headers.get("ack")
        return ack if isinstance(ack, list) else []

    def is_a(self, type: str) -> bool:
        return type_key(self.type) == type_key(type)

    @classmethod
    def parse(cls, data: bytes) -> Message:
        return cls.from_json(wire.parse_object(data))

    @classmethod
    def from_json(cls, members: JsonObject) -> Message:
        """A standard header that is null counts as absent."""
        for name, (fits, expected) in _HEADERS.items():
            value = members.get(name)
            if (value is not None or name in ("id", "type")) and not fits(value):
                known_id = members["id"] if name != "id" else None
                raise EnvelopeError(MALFORMED, f"The message's `{name}` must be {expected}.", message_id=known_id)
        return cls(
            id=members["id"],
            type=members["type"],
            body=members.get("body") or {},
            sender=members.get("from"),
            to=tuple(members.get("to") or ()),
            thid=members.get("thid") or None,
            pthid=members.get("pthid") or None,
            created_time=_seconds(members.get("created_time")),
            expires_time=_seconds(members.get("expires_time")),
            from_prior=members.get("from_prior"),
            attachments=tuple(members.get("attachments") or ()),
            headers={name: value for name, value in members.items() if name not in _HEADERS},
        )

    def to_json(self) -> JsonObject:
        standard = {
            "id": self.id,
            "typ": wire.PLAIN,
            "type": self.type,
            "from": self.sender,
            "to": list(self.to) or None,
            "thid": self.thid,
            "pthid": self.pthid,
            "created_time": _seconds(self.created_time),
            "expires_time": _seconds(self.expires_time),
            "from_prior": self.from_prior,
            "body": self.body,
            "attachments": list(self.attachments) or None,
        }
        others = {name: value for name, value in self.headers.items() if name not in _HEADERS}
        return {name: value for name, value in standard.items() if value is not None} | others

    def to_bytes(self) -> bytes:
        try:
            return strictjson.dump(self.to_json())
        except (ValueError, TypeError) as fault:
            raise EnvelopeError(MALFORMED, f"The message cannot be written as JSON: {fault}.") from None


def is_time(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**53


def _seconds(value: float | None) -> int | None:
    return None if value is None else int(value)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= LONGEST_NAME and value.isprintable()


def _are_addressees(value: object) -> bool:
    return isinstance(value, list) and len(value) <= MOST_ADDRESSEES and all(map(is_did_url, value))


_NAME = f"a string of 1 to {LONGEST_NAME} printable characters"
_TIME = "a number of seconds since 1970"
_HEADERS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "id": (_is_name, _NAME),
    "type": (_is_name, _NAME),
    "typ": (lambda value: value in (wire.PLAIN, wire.PLAIN.removeprefix("application/")), wire.PLAIN),
    "body": (lambda value: isinstance(value, dict), "an object"),
    "from": (lambda value: is_did_url(value) and "#" not in value, "a DID without a fragment"),
    "to": (_are_addressees, f"a list of at most {MOST_ADDRESSEES} DIDs"),
    "thid": (lambda value: value == "" or _is_name(value), _NAME),
    "pthid": (lambda value: value == "" or _is_name(value), _NAME),
    "created_time": (is_time, _TIME),
    "expires_time": (is_time, _TIME),
    "from_prior": (lambda value: isinstance(value, str), "a JWT"),
    "attachments": (
        lambda value: isinstance(value, list) and all(isinstance(item, dict) for item in value),
        "a list of objects",
    ),
}


def check_sender(message: Message, sender: str | None) -> None:
    if sender and not (message.sender and same_did(message.sender, sender)):
        raise EnvelopeError(UNTRUSTED, "The message's `from` must be the DID whose key encrypted or signed it.")


def check_recipient(message: Message, recipient: str | None, *, signed: bool) -> None:
    if recipient is None:
        return
    if signed and not message.to:
        # Otherwise whoever received it could encrypt it anew, and pass it off as meant for somebody else.
        raise EnvelopeError(MALFORMED, "A message that is signed and encrypted must name its recipient in `to`.")
    if message.to and not any(same_did(did, recipient) for did in message.to):
        raise EnvelopeError(MALFORMED, "The message's `to` must include the DID that it is encrypted to.")


def check_times(what: str, begins: float | None, expires: float | None, now: float) -> None:
    if expires is not None and expires + SKEW < now:
        raise EnvelopeError(UNTIMELY, f"The {what} has expired. Send a new one, and check the sender's clock.")
    if begins is not None and begins - FURTHEST_AHEAD > now:
        raise EnvelopeError(UNTIMELY, f"The {what} is dated in the future. Times are in seconds; check the clock too.")


def type_key(type: str) -> tuple[str, str] | None:
    """Minor versions of a protocol understand each other, so they have one key."""
    parts = _TYPE.fullmatch(type.lower())
    return (parts["family"], parts["name"]) if parts else None
