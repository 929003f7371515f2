"""Regular expressions in other dialects than JSON Schema's, which is JavaScript's in its strict mode.

A server checks a pattern with its own language's engine, and nothing says which that is. So a value may match as the
pattern is written, or as Python, Rust, .NET or PCRE would read it.
"""

import re
from functools import partial

from substrate.base.schema import Schema, rewritten
from substrate.base.strictjson import JsonObject
from substrate.model.toolschema.parts import Whole

_WORD = r"\p{L}\p{M}\p{N}\p{Pc}"
_NO_WORD = r"\p{Z}\p{S}\p{C}\p{Pd}\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Po}"
_EDGE = f"(?:(?<=[{_WORD}])(?![{_WORD}])|(?<![{_WORD}])(?=[{_WORD}]))"
_UNICODE_IN_A_CLASS = {r"\w": _WORD, r"\d": r"\p{Nd}", r"\D": r"\P{Nd}", r"\W": _NO_WORD}
_UNICODE = _UNICODE_IN_A_CLASS | {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]", r"\b": _EDGE}
_SPELLINGS = {r"\Z": "$", r"\<": "<", r"\>": ">", "[^]": r"[\s\S]", "(?P<": "(?<", "{": r"\{", "}": r"\}", "]": r"\]"}
_POSIX = {
    "alnum": r"\p{L}\p{Nd}",
    "alpha": r"\p{L}",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\p{Cc}",
    "digit": "0-9",
    "graph": "!-~",
    "lower": r"\p{Ll}",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": r"\p{Lu}",
    "word": _WORD,
    "xdigit": "0-9A-Fa-f",
}

_ESCAPE = r"\\[pPxu]\{[^{}]*\}|\\."
_TOKEN = re.compile(
    rf"\\Q(?P<quoted>.*?)(?:\\E|\Z)|{_ESCAPE}|\[\^\](?![^\[]*\])"
    r"|\[(?P<negated>\^?)(?P<members>\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*+)\]"
    r"|\(\?P=(?P<again>\w+)\)|\(\?P<|\{\d+,?\d*\}|\{,(?P<most>\d+)\}|[{}\]]",
    re.DOTALL,
)
_MEMBER = re.compile(rf"\[:[a-z]+:\]|{_ESCAPE}|.", re.DOTALL)
_IS_A_SET = re.compile(r"\\[wWdDsSpP]|\[:")
_LITERAL = re.compile(r"/(\^.*|.*\$)/([gimsu]*)", re.DOTALL)


def is_readable(pattern: str) -> bool:
    return not Schema({"pattern": pattern}).broken


def translated(pattern: str, *, unicode: bool = False) -> str:
    """In JSON Schema's dialect, as far as that goes. With `unicode`, `\\w`, `\\d` and `\\b` know every script."""
    if literal := _LITERAL.fullmatch(pattern):  # with its slashes and flags, as PHP wants and JavaScript prints it
        flags = "".join(sorted(set(literal[2]) & set("ims")))
        pattern = f"(?{flags}){literal[1]}" if flags else literal[1]
    return _TOKEN.sub(partial(_token, unicode=unicode), pattern)


def in_other_dialects(whole: Whole) -> Whole | None:
    """None if they would read every pattern alike."""
    spelling: dict[str, str] = {}

    def other(pattern: str) -> str:
        read = translated(pattern, unicode=True)
        if read == pattern or not is_readable(read):
            return pattern
        spelling[read] = whole.spelling.get(pattern, pattern)
        return read

    def changed(schema: JsonObject) -> JsonObject:
        if isinstance(schema.get("pattern"), str):
            schema = schema | {"pattern": other(schema["pattern"])}
        if isinstance(named := schema.get("patternProperties"), dict):
            schema = schema | {"patternProperties": {other(pattern): part for pattern, part in named.items()}}
        return schema

    schema = rewritten(whole.schema, changed)
    foreign = Whole(schema, {**whole.spelling, **spelling}) if spelling else None
    return foreign if foreign and not foreign.compiled.broken else None


def _token(found: re.Match[str], unicode: bool) -> str:
    if found["quoted"] is not None:
        return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", found["quoted"])
    if found["members"] is not None:
        return f"[{found['negated']}{_class(found['members'], unicode)}]"
    if found["again"]:
        return rf"\k<{found['again']}>"
    if found["most"]:
        return f"{{0,{found['most']}}}"
    return (unicode and _UNICODE.get(found[0])) or _SPELLINGS.get(found[0], found[0])


def _class(members: str, unicode: bool) -> str:
    """A dash beside a set, as in `[\\w-.]`, makes no range, and stands for itself."""
    tokens, read = _MEMBER.findall(members), []
    for index, token in enumerate(tokens):
        if token == "-" and any(map(_IS_A_SET.match, tokens[max(index - 1, 0) : index + 2])):
            read.append(r"\-")
        elif token.startswith("[:"):
            read.append(_POSIX.get(token[2:-2], token))
        else:
            read.append((unicode and _UNICODE_IN_A_CLASS.get(token)) or token)
    return "".join(read)
