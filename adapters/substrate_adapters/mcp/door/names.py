"""Names and URIs on `/mcp`, where those of all providers stand side by side."""

import hashlib
import re
from collections.abc import Iterable

SAME_SCHEME, EXPANDS, EXACT = 1, 2, 3
HASHED = re.compile(r"_[0-9a-f]{8}\Z")
"""How a name ends that had to be changed."""

_LONGEST = 64
_LONGEST_TOOL = 50
"""Cursor drops a tool if `SERVER:TOOL` is over 60 characters, and `connect` calls the server `substrate`."""
_LONGEST_PREFIX = 20
_FITS = re.compile(r"[A-Za-z0-9_-]+")
_JOINED = re.compile(r"([A-Za-z0-9_-]+?)(?:__|\.)(.+)", re.DOTALL)
_QUALIFIED = re.compile(r"(?:substrate://|ui://substrate/)([A-Za-z0-9_-]+)/(.+)", re.DOTALL)


def of_tool(provider: str, name: str) -> str:
    """`provider__name`, in the characters and the length that every client and every model's API accept.

    A name that has to be changed gets a hash of the original, so it is distinct and depends on no other name.
    """
    if len(provider) <= _LONGEST_PREFIX or len(provider) + 2 + len(name) <= _LONGEST_TOOL:
        return _fitted(f"{provider}__{name}", name, _LONGEST_TOOL)
    return _hashed(f"{provider[:_LONGEST_PREFIX].rstrip('_')}__{name}", f"{provider}.{name}", _LONGEST_TOOL)


def joined(provider: str, name: str) -> str:
    """As `of_tool`, with more room. It is a prompt's name, and a tool still answers to it too."""
    return _fitted(f"{provider}__{name}", name, _LONGEST)


def _fitted(plain: str, original: str, longest: int) -> str:
    return plain if len(plain) <= longest and _FITS.fullmatch(plain) else _hashed(plain, original, longest)


def _hashed(plain: str, original: str, longest: int) -> str:
    digest = hashlib.sha256(original.encode(errors="replace")).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', plain)[: longest - 9]}_{digest}"


def split(name: str) -> tuple[str, str]:
    """The provider, or nothing if there is none, and the rest. Refusals spell it `provider.name`, so that works too."""
    found = _JOINED.fullmatch(name)
    return (found[1], found[2]) if found else ("", name)


def original(name: str, provider: str, known: Iterable[str]) -> str | None:
    return next((one for one in known if joined(provider, one) == name), None)


def tool_meant(name: str, known: Iterable[str]) -> str | None:
    """Among full names, the one that was changed to this."""
    pairs = (full.split(".", 1) for full in known)
    return next((f"{who}.{own}" for who, own in pairs if name in (of_tool(who, own), joined(who, own))), None)


def qualified(provider: str, uri: str) -> str:
    """For a URI that more than one provider has. Hosts show an app's page only if its scheme is still `ui`."""
    return f"{'ui://substrate/' if uri.startswith('ui://') else 'substrate://'}{provider}/{uri}"


def unqualified(uri: str) -> tuple[str, str] | None:
    found = _QUALIFIED.fullmatch(uri)
    return (found[1], found[2]) if found else None


def likeness(template: str, uri: str) -> int:
    """How well a URI or a URI template accounts for a URI, or 0."""
    if template == uri:
        return EXACT
    head, brace, _ = template.partition("{")
    if brace and uri.startswith(head) and uri.endswith(template.rpartition("}")[2]):
        return EXPANDS
    return SAME_SCHEME if ":" in head and head.partition(":")[0] == uri.partition(":")[0] else 0
