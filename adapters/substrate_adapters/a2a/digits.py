"""Large integers and long fractions, which a2a-sdk would round, since it holds only doubles.

Each becomes a marked string before the SDK sees it, and a number again when its part is read, or when the JSON that
the SDK has written is sent. A mark means nothing to another process, so it is never stored or sent.
"""

import re
import secrets
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any

from substrate.base import longnumber, strictjson

EXACT_BELOW = 2**53

# No other party knows it, so no string of theirs is taken for a number.
_MARK = f"number-{secrets.token_hex(16)}:"
_MARK_BYTES = _MARK.encode()
_MARKED = re.compile(rb'(?<!\\)"%b(-?\d[\d.eE+-]*)"' % _MARK_BYTES)
_STRING_OR_NUMBER = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?|-?\d[\d.eE+-]*')
_INTEGER = re.compile(rb"-?[1-9]\d{15,4000}")
_WHOLE = re.compile(rb"(?!-0\.)-?\d{1,16}\.0")
_FRACTION = re.compile(rb"-?(?:0|[1-9]\d*)(?=[.eE])(?:\.\d+)?(?:[eE][+-]?\d+)?")


async def protected(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Of JSON or of a stream of events. Neither a string nor a number spans lines, so each line can be read alone."""
    begun: list[bytes] = []
    async for chunk in chunks:
        if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
            yield _in_lines(b"".join([*begun, chunk[:end]]))
            begun.clear()
        begun.append(chunk[end:])
    yield _in_lines(b"".join(begun))


def unprotected(data: bytes) -> bytes:
    """JSON text with its numbers back. A mark in the midst of other words, such as an error's, is dropped."""
    return _MARKED.sub(rb"\1", data).replace(_MARK_BYTES, b"") if has_marks(data) else data


def with_integers(data: bytes) -> bytes:
    """JSON text that the SDK has written, with 42 for its 42.0. A reader of plain JSON tells the two apart."""
    return _STRING_OR_NUMBER.sub(_integer_if_whole, data) if b".0" in data else data


def has_marks(data: bytes) -> bool:
    return _MARK_BYTES in data


def marked(value: Any) -> Any:
    """A copy of JSON data that protobuf can hold with all its digits."""
    if isinstance(value, dict):
        return {key: marked(member) for key, member in value.items()}
    if isinstance(value, list):
        return [marked(member) for member in value]
    is_long = isinstance(value, longnumber.LongNumber) or (isinstance(value, int) and abs(value) >= EXACT_BELOW)
    return f"{_MARK}{value!r}" if is_long else value


def marked_request(value: Any) -> Any:
    """A copy of a request, marked only in its data and metadata: a number elsewhere must not pass for a string."""
    if isinstance(value, dict):
        return {
            key: marked(longnumber.replaced(member, _double_if_printed_so))
            if key in ("data", "metadata")
            else marked_request(member)
            for key, member in value.items()
        }
    return [marked_request(member) for member in value] if isinstance(value, list) else value


def restored(text: str) -> str | float:
    return strictjson.load(text.removeprefix(_MARK)) if text.startswith(_MARK) else text


def as_double(text: str) -> float | None:
    """For a reader that can have no better. None for a string that is not marked."""
    return float(text.removeprefix(_MARK)) if text.startswith(_MARK) else None


def _in_lines(data: bytes) -> bytes:
    lines = data.splitlines(keepends=True)
    return b"".join(
        _STRING_OR_NUMBER.sub(_marked, line) if longnumber.may_be_written_in(line) else line for line in lines
    )


def _marked(found: re.Match[bytes]) -> bytes:
    return b'"%b%b"' % (_MARK_BYTES, found[0]) if _would_be_rounded(found[0]) else found[0]


def _integer_if_whole(found: re.Match[bytes]) -> bytes:
    return found[0][:-2] if _WHOLE.fullmatch(found[0]) and abs(float(found[0])) < EXACT_BELOW else found[0]


def _would_be_rounded(token: bytes) -> bool:
    if _FRACTION.fullmatch(token):
        return isinstance(longnumber.read(token.decode()), longnumber.LongNumber)
    return bool(_INTEGER.fullmatch(token)) and abs(int(token)) >= EXACT_BELOW


def would_be_rounded(value: Any) -> bool:
    """Whether JSON data has a fraction that was never a double."""
    return longnumber.is_in(value) and longnumber.is_in(longnumber.replaced(value, _double_if_printed_so))


def _double_if_printed_so(number: longnumber.LongNumber) -> float:
    """Many C and C++ libraries print every double with 17 digits, and so 0.1 as 0.10000000000000001."""
    try:
        return float(number) if number.decimal() == Decimal(f"{number:.17g}") else number
    except ValueError:
        return number
