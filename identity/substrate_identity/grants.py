"""Signed links, by which one key passes a right to another. docs/guides/govern/delegation.md gives the bytes.

What is checked here needs no broker: signatures, and that the links fit together. Whose the keys are, and what the
patterns and conditions mean, is the broker's to judge.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from itertools import pairwise
from typing import Any

from substrate_identity.dsse import Signed
from substrate_identity.errors import IdentityError
from substrate_identity.keys import Key, PublicKey

GRANT_TYPE = "application/vnd.substrate.grant.v1+json"
PREFIX = "sbg_"
MOST_LINKS = 8
MOST_PATTERNS = 32
LONGEST = 12 * 1024

_LINK = r"[\w-]+\.[\w-]{86}"
_CHAIN = re.compile(rf"{PREFIX}{_LINK}(?:~{_LINK})*(?!~)", re.ASCII)
_AMOUNT = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,9})?")
_YEAR_10000_MS = 253402300800000
_REQUIRED = {"broker": str, "issuer": str, "holder": str, "allow": list, "expires_ms": int, "nonce": str}
_MEMBERS = _REQUIRED | {"parent": str, "when": str, "budget": str, "onward": bool}


@dataclass(frozen=True, slots=True)
class Link:
    """What one issuer signed. `broker`, `issuer` and `holder` are DIDs."""

    id: str
    broker: str
    issuer: str
    holder: str
    allow: tuple[str, ...]
    expires_ms: int
    parent: str | None = None
    when: str | None = None
    budget: str | None = None
    onward: bool = False


@dataclass(frozen=True, slots=True)
class Grant:
    """A chain whose signatures hold, the root's link first. `str` gives its text, of use to its holder alone."""

    links: tuple[Link, ...]
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text

    @property
    def id(self) -> str:
        """That of its last link."""
        return self.links[-1].id

    @classmethod
    def issue(
        cls,
        key: Key,
        holder: str,
        allow: str | Iterable[str],
        *,
        broker: str | None = None,
        parent: Grant | None = None,
        ttl: float = 3600,
        when: str | None = None,
        budget: Decimal | int | str | None = None,
        onward: bool = False,
    ) -> Grant:
        """Sign a link with `key`. Raises `IdentityError`.

        holder: the DID of the agent that is to use it.
        allow: patterns, as in rights.
        broker: the DID of the one broker where it holds. Default: the parent's.
        parent: a grant that `key` holds, of which this passes on a part. Without one, the right is the key's own.
        ttl: seconds until it expires, which is never after its parent.
        when: a CEL condition that each call must meet.
        budget: what all calls under it, and under the links below it, may cost.
        onward: whether the holder may pass it on.
        """
        above = parent.links[-1] if parent else None
        if not (broker := broker or (above.broker if above else None)):
            raise IdentityError("A grant holds at one broker. Give that broker's DID.")
        if not 0 < ttl < _YEAR_10000_MS:
            raise IdentityError("A grant's ttl must be a positive number of seconds.")
        expires_ms = round((time.time() + ttl) * 1000)
        members = {
            "broker": broker,
            "issuer": key.did,
            "holder": holder,
            "parent": above and above.id,
            "allow": [allow] if isinstance(allow, str) else list(allow),
            "when": when,
            "budget": None if budget is None else _spelled(budget),
            "expires_ms": min(expires_ms, above.expires_ms) if above else expires_ms,
            "onward": onward or None,
            "nonce": os.urandom(8).hex(),
        }
        link = sign_link(key, {name: value for name, value in members.items() if value is not None})
        return cls.parse(f"{parent}~{link}" if parent else PREFIX + link)

    @classmethod
    def parse(cls, text: str) -> Grant:
        """Verify a grant's exact text. Raises `IdentityError`."""
        if len(text) > LONGEST or text.count("~") >= MOST_LINKS:
            raise IdentityError(f"A grant may have {MOST_LINKS} links and {LONGEST} characters at most.")
        if not _CHAIN.fullmatch(text):
            raise IdentityError(f"This is not a whole grant, which begins with {PREFIX}. Copy it again.")
        links = tuple(map(_verified, text.removeprefix(PREFIX).split("~")))
        _check_joints(links)
        return cls(links, text)

    @classmethod
    def find(cls, pasted: str) -> Grant:
        """The one grant in a file or a message, where it may be quoted, or broken into lines."""
        found = set(_CHAIN.findall(re.sub(r"[\s\u200b\ufeff]", "", pasted[: 8 * LONGEST])))
        if not pasted.strip():
            raise IdentityError("This is empty, where a grant should be. Was it made without an error?")
        if len(found) > 1:
            raise IdentityError("There are several grants here. Give one.")
        return cls.parse(found.pop() if found else "")


def sign_link(key: Key, members: Mapping[str, Any]) -> str:
    signed = Signed.by(key, GRANT_TYPE, json.dumps(members, separators=(",", ":")).encode())
    return ".".join(urlsafe_b64encode(part).rstrip(b"=").decode() for part in (signed.payload, signed.signature))


@lru_cache(maxsize=4096)
def _verified(text: str) -> Link:
    try:
        payload, signature = (urlsafe_b64decode(part + "==") for part in text.split("."))
        members = json.loads(payload.decode(), object_pairs_hook=_unique)
        json.dumps(members, ensure_ascii=False).encode()  # it raises on a lone surrogate
    except (ValueError, RecursionError):
        raise _malformed("is not strict JSON in base64url") from None
    _check_members(members)
    PublicKey.from_did(members["holder"])
    PublicKey.from_did(members["broker"])
    Signed(payload, signature).verify(PublicKey.from_did(members["issuer"]), GRANT_TYPE)
    del members["nonce"]
    # The id covers the payload alone, so no other spelling of a signature or of base64 escapes a revocation.
    return Link(hashlib.sha256(payload).hexdigest()[:32], **members | {"allow": tuple(members["allow"])})


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return members


def _check_members(members: Any) -> None:
    if not isinstance(members, dict) or _REQUIRED.keys() - members.keys():
        raise _malformed(f"must be an object with {', '.join(_REQUIRED)}")
    for name, value in members.items():
        if name not in _MEMBERS:  # ignoring it could drop a restriction
            raise _malformed(f"has the member {name[:40]!r}, which this version does not know")
        if type(value) is not _MEMBERS[name] or value == "":
            raise _malformed(f"has a `{name}` that is empty or of the wrong type")
    if not 0 < len(members["allow"]) <= MOST_PATTERNS or not all(isinstance(one, str) for one in members["allow"]):
        raise _malformed(f"must allow 1 to {MOST_PATTERNS} patterns")
    if not 0 < members["expires_ms"] < _YEAR_10000_MS:
        raise _malformed("must expire between the years 1970 and 9999")
    if not _AMOUNT.fullmatch(members.get("budget", "0")):
        raise _malformed("must have a budget like 5 or 0.25, with up to 12 digits before the point and 9 after")


def _check_joints(links: tuple[Link, ...]) -> None:
    if links[0].parent:
        raise IdentityError("The grant lacks the links above its first. Give the whole chain.")
    for above, link in pairwise(links):
        if link.parent != above.id or link.broker != above.broker:
            raise IdentityError(f"The link {link.id} was not made under {above.id}, or is for another broker.")
        if link.issuer != above.holder:
            raise IdentityError(f"The grant {above.id} is held by {above.holder}. No other key can pass it on.")
        if not above.onward:
            raise IdentityError(f"The grant {above.id} may not be passed on. Ask its issuer for one that is `onward`.")
    if len({links[0].issuer, *(link.holder for link in links)}) <= len(links):
        raise IdentityError("A grant cannot go to its own issuer, or back to anyone above it.")


def _spelled(amount: Decimal | int | str) -> str:
    try:
        exact = Decimal(str(amount))
    except InvalidOperation:
        return str(amount)
    return format(exact, "f") if abs(exact.adjusted()) < 20 else str(amount)


def _malformed(fault: str) -> IdentityError:
    return IdentityError(f"A link of a grant {fault}.")
