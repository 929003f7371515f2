"""Applies patterns to JSON as a reader would see it: decoded, and also where it is held in a string."""

import base64
import re
import time
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.policy.filters.patterns import Finder, compiled

_MOST_NESTED = 4
_DEEPEST_NESTED = 64
_REMEMBERED, _SHORT = 10_000, 100
_MARK = re.compile(r"\[redacted:[\w-]+]")
_OPENS_JSON = re.compile(r'\s*[{["]')
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]*+")
_DATA_URL = re.compile(r"(data:[\w.+/;=-]{0,120};base64,)([A-Za-z0-9+/=]*+)")
_JWE_MEMBERS = {"protected", "unprotected", "header", "recipients", "encrypted_key", "aad", "iv", "ciphertext", "tag"}
_FILE_MEMBERS = {"raw", "base64", "name", "filename", "mediaType", "metadata"}
_LONGEST_TOKEN = 256
_LITERAL = r'"(?:[^"\\\n]|\\.)*"'


class TooSlow(Exception):
    """Each search is linear, but content can be made to need millions of them."""


class Scan:
    """One pass of one filter. `found` has the names of the patterns that matched."""

    def __init__(self, finder: Finder, seconds: float) -> None:
        self.found: set[str] = set()
        self._finder = finder
        self._deadline = time.thread_time() + seconds
        self._steps = 0
        self._clean: set[str] = set()
        self._nested = 0

    def redacted(self, value: Any) -> Any:
        """What has nothing to redact is returned itself, not as a copy."""
        if isinstance(value, str):
            return self._string(value)
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, list):
            items = [self.redacted(item) for item in value]
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        if value is None or isinstance(value, bool):
            return value
        digits = repr(value)
        return value if (text := self._string(digits)) is digits else text

    def _object(self, value: JsonObject) -> JsonObject:
        members: JsonObject = {}
        binary, changed = binary_member(value), False
        for key, old in value.items():
            name, new = self._string(key), self._base64(old) if key == binary else self.redacted(old)
            if isinstance(old, str) and old and self._names_a_password(key) and not _MARK.fullmatch(new):
                new = self._mark("password")
            if name is not key and (name in members or name in value):
                name = f"{name} {len(members)}"
            members[name] = new
            changed = changed or name is not key or new is not old
        return members if changed else value

    def _base64(self, data: str) -> str:
        if (text := _text_in(data)) is None or (new := self._string(text)) is text:
            return data
        return base64.b64encode(_encoded(new)).decode()

    def _names_a_password(self, key: str) -> bool:
        return self._finder.names_a_password(_encoded(key))

    def _string(self, text: str) -> str:
        if text in self._clean:
            return text
        if url := _DATA_URL.fullmatch(text):
            return text if (new_data := self._base64(url[2])) == url[2] else url[1] + new_data
        self._step()
        new = self._as_json(text)
        if new is None:
            new = self._plain(self._with_literals(text))
        if new == text and len(text) <= _SHORT and len(self._clean) < _REMEMBERED:
            self._clean.add(text)
        return text if new == text else new

    def _as_json(self, text: str) -> str | None:
        """None if it is not JSON. It stays JSON, and keeps its layout unless something is redacted."""
        if self._nested == _MOST_NESTED or not _OPENS_JSON.match(text):
            return None
        try:
            held = strictjson.parse(text.encode(), max_depth=_DEEPEST_NESTED)
        except (ValueError, SubstrateError):
            return None
        self._nested += 1
        new = self.redacted(held)
        self._nested -= 1
        return (
            text
            if new is held
            else strictjson.dumps(new, ensure_ascii=False, indent=2 if "\n" in text.strip() else None)
        )

    def _with_literals(self, text: str) -> str:
        """JSON lines, and JSON amid prose, can hide a match behind an escape too."""
        if self._nested == _MOST_NESTED or "\\" not in text or '"' not in text:
            return text
        return _decoded(compiled(_LITERAL).sub(lambda match: self._literal(match.group()), _encoded(text)))

    def _literal(self, literal: bytes) -> bytes:
        self._step()
        new = self._as_json(_decoded(literal)) if b"\\" in literal else None
        return literal if new is None else _encoded(new)

    def _plain(self, text: str) -> str:
        data, spans = _encoded(text), []
        for rank, pattern in enumerate(self._finder.worth_trying(data)):
            for start, end in pattern.spans(data):
                self._step()
                if end > start and not _MARK.fullmatch(_decoded(data[start:end])):
                    spans.append((start, -end, rank, pattern.name))
        pieces, position = [], 0
        for start, minus_end, _, name in sorted(spans):
            if start >= position:  # otherwise it overlaps the last, and joins it
                pieces += [data[position:start], self._mark(name).encode()]
            position = max(position, -minus_end)
        return _decoded(b"".join([*pieces, data[position:]])) if spans else text

    def _mark(self, name: str) -> str:
        self.found.add(name)
        return f"[redacted:{name}]"

    def _step(self) -> None:
        self._steps += 1
        if self._steps % 16 == 0 and time.thread_time() > self._deadline:
            raise TooSlow


def binary_member(block: JsonObject) -> str | None:
    """The key under which an MCP image, sound or blob, or a file to or from an A2A agent, has its base64."""
    key = "data" if block.get("type") in ("image", "audio") else "blob" if "uri" in block else _file_member(block)
    return key if key and isinstance(data := block.get(key), str) and _BASE64.fullmatch(data) else None


def _file_member(block: JsonObject) -> str | None:
    """Any JSON may have members of these names, so a value that could be a token is left to be searched as it is."""
    key = "raw" if "raw" in block else "base64"
    if not (isinstance(data := block.get(key), str) and block.keys() <= _FILE_MEMBERS):
        return None
    return key if len(data) > _LONGEST_TOKEN or (not data.isdigit() and _text_in(data)) else None


def strings_in(value: Any) -> list[str]:
    """All that a model could read in it, keys included."""
    if isinstance(value, dict):
        readable = value | {key: _text_in(value[key])} if (key := binary_member(value)) else value
        shown = ((name, item) for name, item in readable.items() if name != key or item is not None)
        return [text for name, item in shown for text in (name, *strings_in(item))]
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return [value] if isinstance(value, str) else []


def _text_in(data: str) -> str | None:
    """A file of text can come as a blob, or be called an image."""
    try:
        text = base64.b64decode(data + "==").decode()
    except ValueError:
        return None
    return None if _is_encrypted(text) else text


def _is_encrypted(text: str) -> bool:
    """A JWE is JSON, but nobody can read it, and any redaction would destroy it."""
    try:
        members = strictjson.parse(text.encode()) if '"ciphertext"' in text else None
    except (ValueError, SubstrateError):
        return False
    return isinstance(members, dict) and {"protected", "ciphertext"} <= members.keys() <= _JWE_MEMBERS


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
