"""Reads the text of a CEL expression: what it mentions, and whether it is safe to hand to the parser."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from substrate.rules.facts import PRESENCE, Path
from substrate.rules.functions import GOING, MATCHES, ORDERED

_DEEPEST, _MOST_OPERATORS = 16, 200
_LOOPS = {"all", "exists", "exists_one", "existsOne", "map", "filter"}
_CONSTANTS = {"true", "false", "null", "in"}
_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r\n\f]+|//[^\n]*)
    |(?P<string>[bB]?(?:
        [rR](?:'{3}.*?'{3}|"{3}.*?"{3}|'[^'\r\n]*'|"[^"\r\n]*")
        |'{3}(?:\\.|[^\\])*?'{3}|"{3}(?:\\.|[^\\])*?"{3}
        |'(?:\\.|[^'\\\r\n])*'|"(?:\\.|[^"\\\r\n])*"))
    |(?P<number>0x[0-9a-fA-F]+[uU]?|(?:[0-9]*\.)?[0-9]+(?:[eE][+-]?[0-9]+|[uU])?)
    |(?P<name>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<operator>&&|\|\||[=!<>]=|[-+*/%!<>?.(\[{])
    |(?P<mark>[)\]},:])""",
    re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Parsed:
    program: Any
    length: int
    """In tokens."""
    paths: tuple[Path, ...]
    """Each mention of a variable, with the fields that follow it."""
    keys: tuple[str | None, ...]
    """For each of those, the variable with which it is then indexed, as in `graph[agent]`."""
    bound: frozenset[str]
    """The variables of its loops."""
    functions: frozenset[str]
    literals: tuple[tuple[str, str], ...]
    """Each function whose one argument is a written string, and that string."""


@dataclass(frozen=True, slots=True)
class _Token:
    kind: str
    text: str


def parse(source: str) -> Parsed:
    """Raises `ValueError`."""
    tokens = list(_tokens(source))
    _check_shape(tokens)
    _compile(source)
    # Padded, so that a token's neighbours always exist.
    words = [*(token.text for token in tokens), *[""] * 4]
    names = [at for at, token in enumerate(tokens) if token.kind == "name" and token.text not in _CONSTANTS]
    calls = [at for at in names if words[at + 1] == "("]
    loops = [at for at in calls if words[at] in _LOOPS and words[at - 1] == "." and words[at + 3] == ","]
    metered = words.copy()
    for at in loops:
        metered[at + 3] = f", !{GOING}() ? 1 / 0 == 0 :"
    for at in calls:
        metered[at] = MATCHES if words[at] == "matches" else words[at]
    for at in (ordered := [at for at in loops if words[at] in ("map", "filter")]):
        metered[at] = f"{ORDERED}().{words[at]}"
    written = [at for at in calls if words[at + 3] == ")" and tokens[at + 2].kind == "string"]
    mentions = [_mention(words, at) for at in names if at not in calls and words[at - 1] != "."]
    return Parsed(
        _compile(" ".join(metered)),
        len(tokens),
        tuple(path for path, _ in mentions),
        tuple(key for _, key in mentions),
        frozenset(words[at + 2] for at in loops),
        frozenset(GOING if at in loops else words[at] for at in calls) | ({ORDERED} if ordered else set()),
        tuple((words[at], _compile(words[at + 2]).execute()) for at in written),
    )


def _tokens(source: str) -> Iterator[_Token]:
    at = 0
    while at < len(source):
        if (found := _TOKEN.match(source, at)) is None:
            raise ValueError(f"this is not CEL: look at character {at + 1}")
        if found.lastgroup != "blank":
            yield _Token(found.lastgroup or "", found[0])
        at = found.end()


def _check_shape(tokens: list[_Token]) -> None:
    """The parser and the interpreter both recurse, on a stack whose end is the end of the process."""
    if sum(token.kind == "operator" or token.text == "in" for token in tokens) > _MOST_OPERATORS:
        raise ValueError(f"an expression may have {_MOST_OPERATORS} operators at most")
    closers: list[str] = []
    for token in tokens:
        if token.text in (GOING, ORDERED):
            raise ValueError(f"the name {token.text} is reserved")
        if closer := {"(": ")", "[": "]", "{": "}"}.get(token.text):
            closers.append(closer)
        elif token.text in (")", "]", "}") and (not closers or closers.pop() != token.text):
            raise ValueError(f"this is not CEL: a {token.text} closes nothing")
        if len(closers) > _DEEPEST:
            raise ValueError(f"an expression may nest {_DEEPEST} deep at most")
    if closers:
        raise ValueError(f"this is not CEL: a {closers[-1]} is missing")


def _mention(words: list[str], at: int) -> tuple[Path, str | None]:
    path, end = [words[at]], at + 1
    while True:
        if words[end] == "." and words[end + 2] != "(":
            path.append(words[end + 1])
            end += 2
        elif words[end] == "[" and words[end + 2] == "]" and re.fullmatch(r"""'[^'\\]+'|"[^"\\]+\"""", words[end + 1]):
            path.append(words[end + 1][1:-1])
            end += 3
        else:
            break
    only_asked_for = (words[at - 2], words[at - 1], words[end]) == ("has", "(", ")")
    key = words[end + 1] if words[end] == "[" and words[end + 2] == "]" else None
    return (*path, PRESENCE) if only_asked_for else tuple(path), key


def _compile(source: str) -> Any:
    import cel  # it takes a quarter of a second

    try:
        return cel.compile(source)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in Rust is no `Exception`
        place = re.search(r"<input>:(\d+):(\d+)", str(error))
        line = f" of its line {place[1]}" if place and place[1] != "1" else ""
        raise ValueError(f"this is not CEL{f': look at character {place[2]}{line}' if place else ''}") from None
