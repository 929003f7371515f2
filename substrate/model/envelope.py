"""What an agent says: a signed header and a body. docs/reference/envelope.md gives the bytes."""

from __future__ import annotations

import hashlib
import os
import re
from dataclasses import dataclass, field, replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate_identity import Key, PublicKey, Signed, grants, pae

REQUEST_TYPE = "application/vnd.substrate.request.v1+json"
ATTESTED_TYPE = "application/vnd.substrate.attested-request.v1+json"

SALT_BYTES = 16
MAX_HEADER_BYTES = 16 * 1024
MAX_LIFETIME_MS = 5 * 60 * 1000

# Each member of the header: its type and, for text, its greatest length.
_REQUIRED: dict[str, tuple[type, int]] = {
    "agent": (str, 64),
    "did": (str, 2048),
    "broker": (str, 2048),
    "tool": (str, 256),
    "created_ms": (int, 0),
    "expires_ms": (int, 0),
    "body_hash": (str, 64),
}
_MEMBERS = _REQUIRED | {
    "idempotency_key": (str, 256),
    "timeout_ms": (int, 0),
    "detach": (bool, 0),
    "cause": (str, 64),
    "traceparent": (str, 128),
    "meta": (dict, 0),
    "grants": (str, grants.LONGEST),
    "original": (dict, 0),
}
_DRAFTED = ("idempotency_key", "timeout_ms", "detach", "cause", "traceparent", "meta", "grants")
_HEADER_DEPTH = 16
_PLAIN_NAME = re.compile(r"[ -~]{1,256}")
_TYPE_NAMES = {str: "a string", int: "an integer", bool: "a boolean", dict: "an object"}


def salted_hash(salt: bytes, content: bytes) -> str:
    """Binds content without letting anyone who lacks the salt guess a short one."""
    return hashlib.sha256(salt + content).hexdigest()


def body_too_large(size: int, limit: int) -> SubstrateError:
    return SubstrateError(
        Reason.TOO_LARGE,
        f"The arguments have {size} bytes, over the limit of {format_size(limit)} (caps.body). Send less at a time.",
        {"limit": "caps.body", "maximum": limit},
    )


@dataclass(frozen=True, slots=True)
class Draft:
    """A request that nobody has signed yet. `body` is the tool's arguments as a JSON object."""

    tool: str
    body: bytes = b"{}"
    idempotency_key: str | None = None
    timeout_ms: int | None = None
    detach: bool = False
    cause: str | None = None
    traceparent: str | None = None
    meta: JsonObject | None = None
    """MCP's `_meta` for the tool. It is also where a caller says which requests for input it can answer."""
    grants: str | None = None
    """The text of the grant under which the call is made."""
    arguments: JsonObject | None = field(default=None, compare=False, repr=False)
    """For a door that has `body` and `meta` from `strictjson.parse`: the body as parsed, so that it is not again."""


@dataclass(slots=True)
class Header:
    agent: str
    did: str
    broker: str
    tool: str
    created_ms: int
    expires_ms: int
    body_hash: str
    idempotency_key: str | None = None
    timeout_ms: int | None = None
    detach: bool = False
    cause: str | None = None
    traceparent: str | None = None
    meta: JsonObject | None = None
    grants: str | None = None
    original: JsonObject | None = None
    """Cites the request that a filter changed into this one. Only the broker writes it."""

    @classmethod
    def parse(cls, data: bytes) -> Header:
        try:
            members = strictjson.parse(data, max_depth=_HEADER_DEPTH)
        except (ValueError, SubstrateError) as error:
            raise _malformed(f"is not valid JSON: {error}") from None
        if not isinstance(members, dict):
            raise _malformed("is not a JSON object")
        if not members.keys() >= _REQUIRED.keys():
            raise _malformed(f"lacks {', '.join(sorted(_REQUIRED.keys() - members.keys()))}")
        _check_members(members)
        return cls(**members)


@dataclass(frozen=True, slots=True)
class Envelope:
    """A signed request. The signature covers the header, which holds the salted hash of the body."""

    header: bytes
    signature: bytes
    body: bytes
    salt: bytes

    @classmethod
    def seal(
        cls,
        draft: Draft,
        key: Key,
        *,
        agent: str,
        broker: str,
        now_ms: int,
        on_behalf_of: str | None = None,
        salt: bytes | None = None,
    ) -> Envelope:
        """Sign as `agent`. A broker that attests gives its own key, and the agent's DID as `on_behalf_of`."""
        kind = ATTESTED_TYPE if on_behalf_of else REQUEST_TYPE
        return _seal(draft, key, kind, agent, on_behalf_of or key.did, broker, now_ms, salt)[0]

    @classmethod
    def attest(cls, header: Header, body: bytes, broker_key: Key) -> Envelope:
        """Sign another body under a header. The salt is new: with the old one, the old body could be guessed."""
        salt = os.urandom(SALT_BYTES)
        header = replace(header, body_hash=salted_hash(salt, body))
        signed = strictjson.dump({name: value for name in _MEMBERS if (value := getattr(header, name))})
        return cls(signed, broker_key.sign(pae(ATTESTED_TYPE, signed)), body, salt)

    @property
    def changed_by(self) -> tuple[str, ...]:
        """The filters that changed what the sender said. Empty if none did."""
        return tuple((Header.parse(self.header).original or {}).get("filters", ()))

    def verify_header(self, signer: PublicKey, payload_type: str = REQUEST_TYPE) -> Header:
        """Check the signature over the exact bytes, then parse them. Raises `BadSignature` or BAD_ENVELOPE."""
        header = Header.parse(Signed(self.header, self.signature).verify(signer, payload_type))
        if header.original is not None and payload_type != ATTESTED_TYPE:
            raise _malformed("has the member 'original', which only the broker may write")
        return header

    def holds_body_of(self, header: Header) -> bool:
        # With a salt of any other length, bytes could be moved between salt and body under one hash.
        return len(self.salt) == SALT_BYTES and salted_hash(self.salt, self.body) == header.body_hash


def attested(draft: Draft, broker_key: Key, agent: str, did: str, now_ms: int) -> tuple[Envelope, Header]:
    """The envelope that a broker signs for an agent, and its header, which is held to the same rules as any."""
    envelope, members = _seal(draft, broker_key, ATTESTED_TYPE, agent, did, broker_key.did, now_ms, None)
    if len(envelope.header) > MAX_HEADER_BYTES:
        raise header_too_large()
    # It is parsed back unless all that the draft put in it is known to pass: a plain name, and what a door has parsed.
    tool, header = draft.tool, envelope.header
    is_plain = len(members) == len(_REQUIRED) + bool(draft.meta) and type(tool) is str
    is_plain = is_plain and _PLAIN_NAME.fullmatch(tool) is not None
    if is_plain and draft.meta:
        is_plain = draft.arguments is not None and header.count(b"{") + header.count(b"[") <= _HEADER_DEPTH
    return envelope, Header(**members) if is_plain else Header.parse(header)


def header_too_large() -> SubstrateError:
    return SubstrateError(Reason.TOO_LARGE, f"The request's header is over {MAX_HEADER_BYTES} bytes.")


def _seal(
    draft: Draft, key: Key, kind: str, agent: str, did: str, broker: str, now_ms: int, salt: bytes | None
) -> tuple[Envelope, JsonObject]:
    salt = salt or os.urandom(SALT_BYTES)
    members: JsonObject = {
        "agent": agent,
        "did": did,
        "broker": broker,
        "tool": draft.tool,
        "created_ms": now_ms,
        "expires_ms": now_ms + MAX_LIFETIME_MS,
        "body_hash": salted_hash(salt, draft.body),
    }
    for name in _DRAFTED:
        if (value := getattr(draft, name)) is not None and (value or name not in ("detach", "meta")):
            members[name] = value
    header = strictjson.dump(members)
    return Envelope(header, key.sign(pae(kind, header)), draft.body, salt), members


def _check_members(members: JsonObject) -> None:
    for name, value in members.items():
        if name not in _MEMBERS:
            # Ignoring it could drop a restriction that a newer client meant us to honour.
            raise _malformed(f"has the member {name[:40]!r}, which this broker does not know")
        kind, longest = _MEMBERS[name]
        if type(value) is not kind:
            raise _malformed(f"member {name} must be {_TYPE_NAMES[kind]}")
        if type(value) is str and not (0 < len(value) <= longest and "\0" not in value):
            raise _malformed(f"member {name} must have 1 to {longest} characters, none of them NUL")
        if type(value) is int and not 0 < value < 2**53:
            raise _malformed(f"member {name} must be a positive number of milliseconds")


def _malformed(fault: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_ENVELOPE, f"The request's header {fault}. See docs/reference/envelope.md.")
