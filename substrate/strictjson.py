"""JSON with one meaning.

Parsers disagree on duplicate keys, NaN, infinity and lone surrogates, so text that holds any of them could show
one value to a check and another to a tool. `parse` refuses them all.

The standard library decides every case. orjson, which is five times as fast, takes only those in which it is sure to
agree: it reads large integers as floats, keeps the last of two equal keys, writes NaN as null, and spells some small
numbers differently.
"""

import json
import math
import re
import sys
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

import orjson

from substrate.errors import Reason, SubstrateError

JsonObject: TypeAlias = dict[str, Any]

MAX_DEPTH = 128
DEEPEST = 250
"""The most that a config may allow: deeper values would exhaust the stack of whatever walks them."""

_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")
_SHORT_EXPONENT = re.compile(rb"e-\d(?![\w-])")
_WORTH_A_TRY = 2**16
_PLAIN_TYPES = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS


def parse(data: bytes, *, max_depth: int = MAX_DEPTH) -> Any:
    """Raises `ValueError` with a phrase that names the fault, or a TOO_DEEP `SubstrateError`."""
    if data.count(b"[") + data.count(b"{") <= max_depth and (value := _quickly(data)) is not None:
        return value
    try:
        value = _decoder.decode(data.decode())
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


def load(data: bytes) -> Any:
    """For what `dump` wrote, or `parse` has passed."""
    return json.loads(data) if (value := _quickly(data)) is None else value


def dump(value: Any) -> bytes:
    """Compact UTF-8 on one line. Raises `ValueError` or `TypeError` for what JSON cannot hold."""
    try:
        data = orjson.dumps(value, None, _PLAIN_TYPES)
        if data.find(b"null") < 0 and data.find(b"0.0000") < 0 and not _SHORT_EXPONENT.search(data):
            return b"%b" % data  # a copy, since orjson's keeps its whole buffer, of 4 KB or ten times its length
    except TypeError:
        pass
    try:
        # A tool's result may hold a lone surrogate, and the handler writes it as the escape that it arrived as.
        return _encoder.encode(value).encode(errors="backslashreplace")
    except ValueError as error:
        raise _in_our_words(error) from None


def canonical(value: Any) -> bytes:
    """Like `dump` with keys in order, so that equal values give equal bytes."""
    return _sorting_encoder.encode(value).encode(errors="backslashreplace")


def _quickly(data: bytes) -> Any:
    """None unless the value is written back as the same bytes, which shows that nothing was dropped or rounded."""
    if len(data) > _WORTH_A_TRY or b'": ' in data:
        return None
    try:
        return value if orjson.dumps(value := orjson.loads(data)) == data else None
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


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite)
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_orjson_does)
_sorting_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True)
