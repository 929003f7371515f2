"""The one namespace that agents and providers share."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

OPERATOR = "operator"
RESERVED = frozenset({"admin", "broker", "substrate"})

# No dot, which ends the provider in `provider.tool`, and no `__`, which does the same for MCP clients.
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9-]|_(?=[A-Za-z0-9-]))*")
_LONGEST = 48


def is_name(text: str) -> bool:
    return len(text) <= _LONGEST and _NAME.fullmatch(text) is not None and text.lower() not in RESERVED


def check_name(text: str) -> str:
    if text.lower() in RESERVED:
        raise ValueError(f"the name {text!r} is reserved; choose another")
    if not is_name(text):
        raise ValueError(
            f"{text[:80]!r} is not a name: use up to {_LONGEST} letters, digits, hyphens and single underscores, "
            f"such as {fit_name(text)!r}"
        )
    return text


def fit_name(text: str) -> str:
    """The name that stands for `text`: itself where it fits, and always the same one."""
    if is_name(text):
        return text
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = re.sub(r"[^A-Za-z0-9]+", "-", plain).strip("-")
    if name.lower() in RESERVED:
        return f"{name}-server"
    if not is_name(name):
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
        return f"{name[: _LONGEST - 9].rstrip('-') or 'server'}-{digest}"
    return name


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, with its leading space, or nothing if no name is close."""
    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(wrong[:200].lower(), by_lower, n=1, cutoff=0.7)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
