"""Strings and bytes."""

import operator
from functools import lru_cache
from typing import Any

from substrate.base.expressions.dialect import Function, Meter, by_length, free
from substrate.base.expressions.values import Fatal, WrongType

_PATTERN_MEMORY = 2**18
_STEPS_A_SEARCH = 20
_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_BOOLS = dict.fromkeys(("1", "t", "true", "TRUE", "True"), True) | dict.fromkeys(
    ("0", "f", "false", "FALSE", "False"), False
)


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise WrongType("a text holds half of a surrogate pair") from None


def lower_ascii(text: str) -> str:
    return utf8(text).lower().decode()


def matches(meter: Meter, text: str, pattern: str) -> bool:
    if len(pattern) > meter.allowance.pattern:
        raise Fatal(f"a pattern of `matches` may have {meter.allowance.pattern} characters at most")
    compiled, data = _compiled(pattern), utf8(text)
    meter.matched += compiled.programsize * len(data)
    if meter.matched > meter.allowance.matching:
        raise Fatal("the text is too long for its pattern")
    # Compiling counts once in each evaluation, whether or not the cache spared it, or the count would vary.
    meter.spend(_STEPS_A_SEARCH + (0 if pattern in meter.patterns else 200 + len(pattern) + 2 * compiled.programsize))
    meter.patterns.add(pattern)
    return compiled.search(data) is not None


@lru_cache(maxsize=128)
def _compiled(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _PATTERN_MEMORY, False, True
    try:
        return re2.compile(utf8(pattern), options)
    except re2.error:
        raise Fatal("a pattern of `matches` is too large, or is not in RE2's syntax") from None


def _decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise WrongType("the bytes that it converts are not UTF-8") from None


def _bool(text: str) -> bool:
    if text not in _BOOLS:
        raise WrongType("a text that it converts is neither true nor false")
    return _BOOLS[text]


FORMS: dict[str, Function] = {
    "+(string, string)": by_length(operator.add),
    "+(bytes, bytes)": by_length(operator.add),
    "size(string|bytes)": free(len),
    "contains(string, string)": by_length(operator.contains),
    "startsWith(string, string)": lambda meter, text, start: by_length(text.startswith)(meter, start),
    "endsWith(string, string)": lambda meter, text, end: by_length(text.endswith)(meter, end),
    "matches(string, string)": matches,
    "lowerAscii(string)": by_length(lower_ascii),
    "trim(string)": by_length(lambda text: text.strip(_WHITE_SPACE)),
    "string(string)": free(str),
    "string(bytes)": by_length(_decoded),
    "string(bool)": free(lambda value: "true" if value else "false"),
    "bytes(bytes)": free(bytes),
    "bytes(string)": by_length(utf8),
    "bool(bool)": free(bool),
    "bool(string)": free(_bool),
}
