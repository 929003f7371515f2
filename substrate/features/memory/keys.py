"""Keys, and who may use them. A key has one spelling, so what a right matches is what is stored."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.rights import Rights
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall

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


# The gate cannot decide beforehand which keys a listing shows, or whether a right has outlasted a wait.


async def check_rights(host: Host, call: BuiltinCall, span: Span) -> Callable[[str], bool]:
    """Raises unless the caller may use this tool on some of the span. Returns the test for each of its keys."""
    await host.replicas.fresh()
    if not reaches(host, call, span):
        advice = "Use a key under private/, or ask an operator."
        raise SubstrateError(Reason.NOT_ALLOWED, f"You may not call substrate.{call.tool} on {span.first!r}. {advice}")
    return visible_to(host, call)


def visible_to(host: Host, call: BuiltinCall) -> Callable[[str], bool]:
    rights = host.registry.current(call.caller).rights
    return lambda key: is_private(key) or rights.allows(f"substrate.{call.tool}", key)


def reaches(host: Host, call: BuiltinCall, span: Span) -> bool:
    if span.single or is_private(span.first):
        return visible_to(host, call)(span.first)
    patterns = host.registry.current(call.caller).rights.patterns
    objects = (pattern.partition(":")[2] for pattern in patterns if Rights([pattern]).names(f"substrate.{call.tool}"))
    stems = (re.split(r"[*?[]", thing)[0] for thing in objects)
    return any(stem.startswith(span.first) or span.first.startswith(stem) for stem in stems)
