"""CEL, within bounds. Its library has no limit on cost and cannot be interrupted, so the limits are on the text."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any

LONGEST = 1024
_DEEPEST = 16
_STRING = re.compile(r"""[rR][bB]?(?:'[^']*'|"[^"]*")|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_COMPREHENSION = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)")


class Undecided(Exception):
    """The expression raised, or gave something else than it had to. The text holds no value from its context."""


class Expression:
    def __init__(self, source: str, names: Collection[str], *, trusted: bool) -> None:
        """Raises `ValueError`. Only an operator's expression is `trusted` to loop."""
        self.source = source
        if len(source) > LONGEST:
            raise ValueError(f"an expression may have {LONGEST} characters at most")
        self._code = _STRING.sub("''", source)
        if _depth(self._code) > _DEEPEST:
            raise ValueError(f"an expression may nest {_DEEPEST} deep at most")
        self._program = _compile(source)
        bound = set(_COMPREHENSION.findall(source))
        if bound and not trusted:
            raise ValueError("this expression may not use all, exists, map or filter")
        self._names = set(self._program.variables()) - bound | (bound & set(names))
        if unknown := self._names - set(names) - {"int", "uint", "double", "string", "bool", "list", "map", "bytes"}:
            raise ValueError(f"{min(unknown)} means nothing here; there are {', '.join(sorted(names))}")

    def holds(self, context: Mapping[str, Any]) -> bool:
        """Raises `Undecided`."""
        try:
            value = self._program.execute(
                {name: self._used_of(name, context[name]) for name in self._names & context.keys()}
            )
        except KeyError as missing:
            field = missing.args[0] if missing.args and str(missing.args[0]) in self.source else "that it looks up"
            raise Undecided(f"there is no field {field}") from None
        except Exception:
            raise Undecided("a value is not of the type that it expects") from None
        if not isinstance(value, bool):
            raise Undecided("it gives neither true nor false")
        return value

    def _used_of(self, name: str, value: Any) -> Any:
        """The library converts all that it is given on every call, however large and however unused."""
        fields = _fields_used(self.source, name)
        return {key: value[key] for key in fields & value.keys()} if fields and isinstance(value, dict) else value


@lru_cache(maxsize=1024)
def _compile(source: str) -> Any:
    import cel  # it takes a quarter of a second

    try:
        return cel.compile(source)
    except ValueError as error:
        place = re.search(r"<input>:(\d+):(\d+)", str(error))
        raise ValueError(f"this is not CEL{f': look at character {place[2]}' if place else ''}") from None


@lru_cache(maxsize=4096)
def _fields_used(source: str, name: str) -> frozenset[str]:
    """Empty if the variable is ever used as a whole."""
    fields = re.findall(rf"\b{name}\b(?:\.(\w+)\b(?!\s*\())?", source)
    return frozenset(fields if all(fields) else ())


def _depth(code: str) -> int:
    depth = deepest = 0
    for character in code:
        depth += (character in "([{") - (character in ")]}")
        deepest = max(deepest, depth)
    return deepest
