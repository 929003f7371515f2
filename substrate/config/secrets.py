"""Keeps a server's credentials out of what is said about it."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from substrate.config.credentials import Credentials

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


HIDDEN = "[hidden]"

# Hiding `1` or `on` wherever it occurs would ruin the text and protect nothing.
_SHORTEST = 4
_SHORTEST_IN_PATH = 16
_TELLING_NAME = re.compile(r"key|token|secret|pass|credential|auth|header", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")


class Secrets:
    """Hides one server's credentials in text and in JSON."""

    screens = True
    """False only where `screen` is known to have nothing to hide."""

    def __init__(self, values: Iterable[str], given: Iterable[tuple[str, str]] = (), args: Iterable[str] = ()) -> None:
        """`values` may be secret. `given` are a server's variables and headers by name, and `args` its arguments."""
        self._credentials = Credentials((*given, *_named(args)), HIDDEN)
        self.screens = bool(self._credentials)
        self._forms = {form for value in values for form in _forms(value) if len(form) >= _SHORTEST}

    @cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        """Made at the first error, since it is slow to compile for a long token."""
        longest_first = sorted(self._forms, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first))) if longest_first else None

    def hide(self, text: str) -> str:
        """For errors and logs, where hiding too much does little harm."""
        screened: str = self.screen(self._pattern.sub(HIDDEN, text) if self._pattern else text)
        return screened

    def screen(self, value: Any) -> Any:
        """For a JSON value that must otherwise arrive as it was. Only what is surely a credential is hidden."""
        return self._credentials.hide_within(value) if self.screens else value

    def may_go_on(self, text: str) -> bool:
        """For text that comes in pieces: whether it ends with the beginning of a credential."""
        return self._credentials.may_go_on(text)

    def hide_within(self, value: Any) -> Any:
        """Hide them in every string of a JSON value."""
        if isinstance(value, dict):
            return {key: self.hide_within(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.hide_within(item) for item in value]
        return self.hide(value) if isinstance(value, str) else value


def in_command(args: Iterable[str], env: Mapping[str, str]) -> Iterator[str]:
    """Credentials written out in the config, which only their names give away."""
    for name, value in (*env.items(), *_named(args)):
        yield from _URL_PASSWORD.findall(value)
        if _TELLING_NAME.search(name):
            yield from _with_bare_token(value)


def _named(args: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each value on a command line, with the flag that it belongs to, if any."""
    previous = ""
    for arg in args:
        name, equals, value = arg.partition("=")
        if equals:
            yield name, value
        if not equals or "://" in name:
            yield previous if previous.startswith("-") else "", arg
        previous = "" if equals else arg


def in_request(url: str, headers: Mapping[str, str]) -> Iterator[str]:
    for value in headers.values():
        yield from _with_bare_token(value)
    parts = urlsplit(url)
    if parts.username or parts.password:
        yield parts.password or parts.username or ""
        yield b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
    yield from (pair.split("=", 1)[-1] for pair in parts.query.split("&"))
    yield from (segment for segment in parts.path.split("/") if len(segment) >= _SHORTEST_IN_PATH)


def _with_bare_token(value: str) -> tuple[str, str]:
    """`Bearer X` is also leaked by X alone."""
    return value, value.rpartition(" ")[2]


def _forms(value: str) -> set[str]:
    """The ways in which a program is likely to print it. Output is captured by the line, so each line counts."""
    escaped = {json.dumps(value)[1:-1], quote(value, safe="", errors="replace"), unquote(value)}
    return {value, *escaped, *map(str.strip, value.splitlines())}
