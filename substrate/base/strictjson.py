"""JSON with one meaning.

Parsers disagree on duplicate keys, NaN, infinity and lone surrogates, so text that holds any of them could show
one value to a check and another to a tool. `parse` refuses them all.

The standard library decides every case. orjson, which is five times as fast, takes only those in which it is sure to
agree: it reads large integers as floats, keeps the last of two equal keys, writes NaN as null, and spells some small
numbers differently.

A number that a double would round is read as a `LongNumber`, and written with the digits that it came with. So use
`load` and `dumps` in place of `json.loads` and `json.dumps` for whatever may hold a caller's or a tool's value.
"""

import json
import math
import re
import secrets
import sys
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

import orjson

from substrate.base import longnumber
from substrate.base.errors import Reason, SubstrateError
from substrate.base.longnumber import LongNumber

JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 128
DEEPEST = 250
"""The most that a config may allow: deeper values would exhaust the stack of whatever walks them."""

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_SHORT_EXPONENT = re.compile(rb"e-\d(?![\w-])")
_WORTH_A_TRY = 2**16
_SPACE = b" \t\r\n"
# It is never sent anywhere, so no string of another party's is taken for a number.
_MARK = secrets.token_hex(16)
_MARKED = re.compile(f'"{_MARK}([^"]*)"')
_PLAIN_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


def parse(data: bytes, *, max_depth: int = MAX_DEPTH) -> Any:
    """Raises `ValueError` with a phrase that names the fault, or a TOO_DEEP `SubstrateError`."""
    if data.count(b"[") + data.count(b"{") <= max_depth and (value := _quickly(data)) is not None:
        return value
    try:
        value = (_decoder if longnumber.may_be_written_in(data) else _short_decoder).decode(data.decode())
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8") from None
    except ValueError as error:
        raise _in_our_words(error) from None
    except RecursionError:
        raise _too_deep(max_depth) from None
    if data.count(b"[") + data.count(b"{") > max_depth and deeper_than(value, max_depth):
        raise _too_deep(max_depth)
    if _SURROGATE_ESCAPE.search(data):
        try:
            _encoder.encode(value).encode()
        except UnicodeEncodeError:
            raise ValueError("a string holds half of a surrogate pair") from None
    return value


def load(data: bytes | str) -> Any:
    """Lenient. For what `dump` wrote or `parse` has passed, and for what is written again before anyone judges it."""
    data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    if (value := _quickly(data)) is not None:
        return value
    decoder = _lenient_decoder if longnumber.may_be_written_in(data) else _short_lenient_decoder
    return decoder.decode(data.decode("utf-8-sig", errors="surrogatepass"))


def load_finite(text: str) -> Any:
    """Like `load`, for a program whose JSON may hold NaN or infinity. Each is null, as JavaScript writes it."""
    data = text.encode(errors="surrogatepass")
    if (value := _quickly(data)) is not None:
        return value
    decoder = _finite_decoder if longnumber.may_be_written_in(data) else _short_finite_decoder
    return decoder.decode(text.removeprefix("\ufeff"))


def dump(value: Any) -> bytes:
    """Compact UTF-8 on one line. Raises `ValueError` or `TypeError` for what JSON cannot hold."""
    try:
        data = orjson.dumps(value, None, _PLAIN_TYPES)
        if data.find(b"null") < 0 and data.find(b"0.0000") < 0 and not _SHORT_EXPONENT.search(data):
            return b"%b" % data  # a copy, since orjson's keeps its whole buffer, of 4 KB or ten times its length
        is_plain = True
    except TypeError:
        is_plain = False
    try:
        text = _encoder.encode(value) if is_plain else _written(_encoder, value)
        # A tool's result may hold a lone surrogate, and the handler writes it as the escape that it arrived as.
        return text.encode(errors="backslashreplace")
    except ValueError as error:
        raise _in_our_words(error) from None


def canonical(value: Any) -> bytes:
    """Like `dump` with keys in order, so that equal values give equal bytes."""
    return _written(_sorting_encoder, value).encode(errors="backslashreplace")


def dumps(value: Any, *, default: Callable[[Any], Any] | None = None, **options: Any) -> str:
    """`json.dumps`, with its options, but keeping every digit."""
    if default is None:
        return _written(json.JSONEncoder(**options), value)
    return _unmarked(json.dumps(_marked(value), default=lambda other: _marked(default(other)), **options))


def _written(encoder: json.JSONEncoder, value: Any) -> str:
    """The standard library cannot be told how to write a float. So a long number passes through it as a string."""
    text = encoder.encode(value)  # first, since it refuses a value that holds itself
    return _unmarked(encoder.encode(_marked(value))) if longnumber.is_in(value) else text


def _marked(value: Any) -> Any:
    return longnumber.replaced(value, lambda number: f"{_MARK}{number}")


def _unmarked(text: str) -> str:
    return _MARKED.sub(r"\1", text)


def _quickly(data: bytes) -> Any:
    """None unless the value is written back the same but for white space: then nothing was dropped or rounded."""
    if len(data) > _WORTH_A_TRY:
        return None
    try:
        value = orjson.loads(data)
        written = orjson.dumps(value)
        return value if written == data or written.translate(None, _SPACE) == data.translate(None, _SPACE) else None
    except (ValueError, TypeError):
        return None


def _in_our_words(error: ValueError) -> ValueError:
    """Python bounds integers because converting one takes quadratic time, and its advice is to lift the bound."""
    if "set_int_max_str_digits()" not in str(error):
        return error
    return ValueError(f"an integer has more than {sys.get_int_max_str_digits()} digits; send it as a string")


def _as_orjson_does(value: object) -> Any:
    """It cannot be told to refuse these two."""
    if isinstance(value, Enum | UUID):
        return value.value if isinstance(value, Enum) else str(value)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _object(pairs: list[tuple[str, Any]]) -> JsonObject:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key[:80]!r} appears twice")
            seen.add(key)
    return members


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:40]} is not a finite number")
    return number


def _finite_or_none(text: str) -> float | None:
    number = longnumber.read(text)
    return number if math.isfinite(number) else None


def _exact(text: str) -> float:
    number = longnumber.read(text)
    if isinstance(number, LongNumber):
        number.decimal()  # it refuses too many digits
    return number if math.isfinite(number) else _finite(text)


def deeper_than(value: Any, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, dict | list)
        ]
        if not level:
            break
    return bool(level)


def _too_deep(limit: int) -> SubstrateError:
    return SubstrateError(
        Reason.TOO_DEEP,
        f"The JSON is nested more than {limit} deep (caps.json_depth). Flatten it.",
        {"limit": "caps.json_depth", "maximum": limit},
    )


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_exact, parse_constant=_finite)
_short_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
_lenient_decoder = json.JSONDecoder(strict=False, parse_float=longnumber.read)
_short_lenient_decoder = json.JSONDecoder(strict=False)
_finite_decoder = json.JSONDecoder(strict=False, parse_float=_finite_or_none, parse_constant=lambda _: None)
_short_finite_decoder = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_orjson_does)
_sorting_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True)
