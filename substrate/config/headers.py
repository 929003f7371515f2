"""HTTP headers as a config gives them."""

import re
from collections.abc import Mapping

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def header_fault(headers: Mapping[str, str]) -> str | None:
    """Why they cannot be sent, in words that quote no value."""
    for name, value in headers.items():
        if not HEADER_NAME.fullmatch(name):
            return "A name in `headers` has a character that HTTP forbids, such as a space or a colon."
        if not _HEADER_VALUE.fullmatch(value):
            return f"`headers.{name}` holds a line break or a character outside ASCII. Remove it."
    return None
