"""A2A parts as MCP content, and back. No I/O. It needs the extra `a2a`, so import it late.

A data part holds every number as a double. Coming in, whole numbers are made integers again. Going out, a value that a
data part would alter travels as a text part of the type `application/json`, which is read as data too.
"""

import base64
import binascii
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from a2a.types import Artifact, Part
from google.protobuf import json_format
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message as Proto
from google.protobuf.struct_pb2 import Struct, Value

from substrate.base import longnumber, strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate_adapters.a2a import digits

JSON = "application/json"
FILENAME = "org.a2a-protocol/filename"
"""The key of `_meta` that names an image or a sound, whose blocks have no place for a name."""

_BYTES = "application/octet-stream"
_ATTACHMENT = "attachment:"
# Protobuf's parsers stop at 100 nested messages, and each level of JSON takes up to three.
_DEEPEST = 24

P = TypeVar("P", bound=Proto)

_PATTERN = "_UNPAIRED_SURROGATE_PATTERN"


def data_part(value: Any) -> Part:
    """A part that carries any JSON value unaltered."""
    if not _fits(value, _DEEPEST):
        return Part(text=strictjson.dump(value).decode(), media_type=JSON)
    return Part(data=ParseDict(value, Value()), media_type=JSON)


def data_in(parts: Iterable[Part]) -> list[Any]:
    """The values of the data parts, and of the text parts that are declared to be JSON and are."""
    values = []
    for part in parts:
        if part.HasField("data"):
            values.append(plain(part.data))
        elif part.HasField("text") and part.media_type.partition(";")[0].strip().lower() == JSON:
            with suppress(ValueError, SubstrateError):
                values.append(strictjson.parse(part.text.encode()))
    return values


def text_in(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts if part.HasField("text"))


def plain(value: Value | Struct) -> Any:
    """As JSON. A number from 2^53 on stays a float, since its last digits are lost: see `may_be_rounded`."""
    if isinstance(value, Struct):
        return {key: plain(value.fields[key]) for key in sorted(value.fields)}
    match value.WhichOneof("kind"):
        case "struct_value":
            return plain(value.struct_value)
        case "list_value":
            return [plain(item) for item in value.list_value.values]
        case "number_value":
            number = value.number_value
            if not math.isfinite(number):
                return str(number)
            return int(number) if number.is_integer() and abs(number) < digits.EXACT_BELOW else number
        case "string_value":
            return digits.restored(value.string_value)
        case "bool_value":
            return value.bool_value
    return None


def to_json(value: Proto) -> JsonObject:
    """Any of A2A's objects in the JSON of 1.0, with all its digits. Raises `ValueError` for NaN or infinity."""
    written: JsonObject = _restored(MessageToDict(value))
    return written


def from_json(value: Any, empty: P) -> P:
    """Raises `ParseError`."""
    return ParseDict(digits.marked(value), empty)


def may_be_rounded(parts: Iterable[Part]) -> bool:
    """Whether a data part holds a number so large that it may not be the integer that its sender meant."""
    numbers = (number for part in parts if part.HasField("data") for number in _floats(plain(part.data)))
    return any(abs(number) >= digits.EXACT_BELOW for number in numbers)


def to_result(parts: Iterable[Part]) -> JsonObject:
    """An MCP tool result. Every part is a block, and a sole data part that is an object is `structuredContent` too."""
    parts = [part for part in parts if part.WhichOneof("content")]
    result: JsonObject = {"content": [to_block(part) for part in parts]}
    match data_in(parts):
        case [dict() as structured]:
            result["structuredContent"] = structured
    return result


def to_parts(result: Mapping[str, Any]) -> list[Part]:
    """The parts of an MCP tool result. A text block that only repeats `structuredContent` is left out."""
    content = result.get("content")
    blocks = content if isinstance(content, list) else []
    if (structured := result.get("structuredContent")) is None:
        return [to_part(block) for block in blocks]
    return [*(to_part(block) for block in blocks if not _repeats(block, structured)), data_part(structured)]


def parts_of(artifacts: Iterable[Artifact]) -> list[Part]:
    return [part for artifact in artifacts for part in artifact.parts]


def to_block(part: Part) -> JsonObject:
    match part.WhichOneof("content"):
        case "data":
            return {"type": "text", "text": strictjson.dump(plain(part.data)).decode()}
        case "url":
            link = {"type": "resource_link", "uri": part.url, "name": part.filename or part.url}
            return link | ({"mimeType": part.media_type} if part.media_type else {})
        case "raw":
            return _file_block(part, base64.b64encode(part.raw).decode())
    if part.filename:
        file = {"uri": _uri(part.filename), "mimeType": part.media_type or "text/plain", "text": part.text}
        return {"type": "resource", "resource": file}
    return {"type": "text", "text": part.text}


def to_part(block: Any) -> Part:
    """A block that is malformed, or of a type that A2A has no part for, is carried whole as data."""
    with suppress(binascii.Error, TypeError, ValueError):
        match block:
            case {"type": "text", "text": str(text)}:
                return Part(text=text.encode(errors="replace").decode())
            case {"type": "image" | "audio", "data": str(data), "mimeType": str(media_type)}:
                name = meta.get(FILENAME) if isinstance(meta := block.get("_meta"), dict) else None
                return Part(raw=base64.b64decode(data, validate=True), media_type=media_type, filename=name)
            case {"type": "resource_link", "uri": str(uri)}:
                name = block.get("name")
                return Part(url=uri, media_type=block.get("mimeType"), filename=None if name == uri else name)
            case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)} as file}:
                return Part(text=text, media_type=file.get("mimeType"), filename=_filename(uri))
            case {"type": "resource", "resource": {"uri": str(uri), "blob": str(blob)} as file}:
                raw = base64.b64decode(blob, validate=True)
                return Part(raw=raw, media_type=file.get("mimeType"), filename=_filename(uri))
    return data_part(block)


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _restored(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_restored(item) for item in value]
    if isinstance(value, str):
        return digits.restored(value)
    if isinstance(value, float) and value.is_integer() and abs(value) < digits.EXACT_BELOW:
        return int(value)
    return float(value) if type(value) is int and abs(value) >= digits.EXACT_BELOW else value


def _file_block(part: Part, encoded: str) -> JsonObject:
    kind = part.media_type.partition("/")[0].lower()
    if kind in ("image", "audio"):
        block: JsonObject = {"type": kind, "data": encoded, "mimeType": part.media_type}
        return block | ({"_meta": {FILENAME: part.filename}} if part.filename else {})
    file = {"uri": _uri(part.filename), "mimeType": part.media_type or _BYTES, "blob": encoded}
    return {"type": "resource", "resource": file}


def _uri(filename: str) -> str:
    """Not `file:`, which a client might look for on its own disk."""
    return _ATTACHMENT + quote(filename, safe="")


def _filename(uri: str) -> str:
    return unquote(uri.removeprefix(_ATTACHMENT).rpartition("/")[2])


def _repeats(block: Any, structured: Any) -> bool:
    with suppress(ValueError, SubstrateError):
        match block:
            case {"type": "text", "text": str(text)}:
                return strictjson.canonical(strictjson.parse(text.encode())) == strictjson.canonical(structured)
    return False


def _fits(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list):
        members = [*value, *value.values()] if isinstance(value, dict) else value
        return depth > 0 and all(_fits(member, depth - 1) for member in members)
    if isinstance(value, str):
        return value.isascii() or value.encode(errors="replace").decode() == value
    return value is None or (abs(value) < digits.EXACT_BELOW and not isinstance(value, longnumber.LongNumber))


def _floats(value: Any) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _floats(member)


class _QuickSearch:
    """Protobuf's JSON parser searches every string for half of a surrogate pair, at 25 ms or more for each megabyte.

    An encoder rules surrogates out far sooner, so this leaves the search to the strings that have one.
    """

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern

    def search(self, text: str) -> re.Match[str] | None:
        try:
            str.encode(text)
        except (UnicodeEncodeError, TypeError):
            return self._pattern.search(text)
        return None


# For the whole process. The pattern is private to protobuf, so a release that lacks it is left as it is.
if isinstance(_pattern := getattr(json_format, _PATTERN, None), re.Pattern):
    setattr(json_format, _PATTERN, _QuickSearch(_pattern))
