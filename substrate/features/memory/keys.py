"""A key has one spelling, so what a right matches is what is stored."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass

from substrate.base.strictjson import JsonObject

PRIVATE = "private"
PRIVATE_MARK = "~"
"""Begins the name of each private space. No namespace can, and all of them sort before it."""

_LONGEST = 256
# With no colon before its first slash, a key is never taken for a URI, which rights would normalise before matching.
_NAMESPACE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_HIGHEST = "\U0010ffff"


@dataclass(frozen=True, slots=True)
class Span:
    """The keys of one space from `first` to `last`: a single key, or all that have a prefix."""

    space: str
    first: str
    last: str

    @classmethod
    def of_key(cls, principal: str, key: str) -> Span:
        return cls(space_of(principal, key), key, key)

    @classmethod
    def of_prefix(cls, principal: str, prefix: str) -> Span:
        return cls(space_of(principal, prefix), prefix, prefix + _HIGHEST)

    @property
    def single(self) -> bool:
        return self.first == self.last


def is_private(key: str) -> bool:
    return key.partition("/")[0] == PRIVATE


def space_of(principal: str, key: str) -> str:
    return PRIVATE_MARK + principal if is_private(key) else key.partition("/")[0]


def check_key(key: str) -> str:
    _check_spelling(key)
    _, *names = key.split("/")
    if not names:
        raise ValueError(f"a key is NAMESPACE/NAME, such as {PRIVATE}/{key} for yourself or team/{key} to share")
    if {"", ".", ".."} & set(names):
        raise ValueError("each slash in a key must be followed by a name, and . and .. are not names")
    return key


def check_prefix(prefix: str) -> str:
    """A namespace alone stands for all that is in it."""
    _check_spelling(prefix)
    return prefix if "/" in prefix else f"{prefix}/"


def shared_key(arguments: JsonObject) -> str | None:
    """What a call needs a right to. None for a private key, and for one that the tool will itself refuse."""
    key = arguments.get("key")
    try:
        return key if isinstance(key, str) and not is_private(check_key(key)) else None
    except ValueError:
        return None


def _check_spelling(text: str) -> None:
    namespace = text.partition("/")[0]
    if len(text) > _LONGEST:
        raise ValueError(f"a key has at most {_LONGEST} characters")
    if odd := next((char for char in text if char in " *?[]\\" or not char.isprintable()), None):
        raise ValueError(f"a key cannot hold {odd!r}: it has no spaces, wildcards, backslashes or invisible characters")
    if not _NAMESPACE.fullmatch(namespace):
        raise ValueError(
            "a key begins with a namespace of letters, digits, dots, hyphens and underscores, as in team/plan"
        )
    if namespace != PRIVATE and namespace.lower() == PRIVATE:
        raise ValueError(f"{namespace}/ would not be private; write {PRIVATE}/")
    if not unicodedata.is_normalized("NFC", text):
        raise ValueError("a key must be in Unicode's composed form, NFC, so that two which look alike are one")
