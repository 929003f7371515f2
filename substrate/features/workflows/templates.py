"""JSON with `${{ CEL }}` in its strings. A string that is one expression becomes its value, of whatever type."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from substrate.base import strictjson
from substrate.config.source import KeyPath

_OPEN = "${{"
# A whole value in the spelling of Jinja or of a shell.
_MISSPELLED = re.compile(r"(?:\{\{|\$\{) *((?:input|steps)\.[\w.]+) *\}\}?")
# A string that is never closed matches too, or the search would begin again at each quote in it.
_INSIDE = re.compile(r"""'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?|[{}]""", re.DOTALL)


class Hole(NamedTuple):
    source: str


@lru_cache(maxsize=4096)
def parts_of(text: str) -> tuple[str | Hole, ...]:
    """Raises `ValueError`. `$${{` stands for the text `${{`."""
    parts: list[str | Hole] = []
    at = 0
    while (start := text.find(_OPEN, at)) >= 0:
        if start > at and text[start - 1] == "$":
            parts.append(text[at : start - 1] + _OPEN)
            at = start + len(_OPEN)
            continue
        end = _closing(text, start + len(_OPEN))
        parts += [text[at:start], Hole(text[start + len(_OPEN) : end].strip())]
        at = end + 2
    parts.append(text[at:])
    holes = [part for part in parts if isinstance(part, Hole)]
    alone = len(holes) == 1 and not any(isinstance(part, str) and part.strip() for part in parts)
    return tuple(holes if alone else filter(None, parts))


def bare(text: str) -> str:
    """Where only an expression can stand, the braces may be left out."""
    return text if _OPEN in text else f"{_OPEN} {text} }}}}"


def holes_in(template: Any, where: KeyPath = ()) -> Iterator[tuple[KeyPath, str | ValueError]]:
    """Each expression's source, or what is wrong with the string that has it."""
    if isinstance(template, dict):
        for key, value in template.items():
            yield from holes_in(value, (*where, key))
    elif isinstance(template, list | tuple):
        for index, value in enumerate(template):
            yield from holes_in(value, (*where, index))
    elif isinstance(template, str) and _OPEN in template:
        try:
            yield from ((where, part.source) for part in parts_of(template) if isinstance(part, Hole))
        except ValueError as fault:
            yield where, fault
    elif isinstance(template, str) and (meant := _MISSPELLED.fullmatch(template)):
        advice = f"Write {bare(meant[1])}, or for the text itself {bare(repr(template))}"
        yield where, ValueError(f"this is no expression, and would be passed on as text. {advice}")


def fill(template: Any, value_of: Callable[[str], Any]) -> Any:
    """What an expression gives is never read as a template in its turn."""
    if isinstance(template, dict):
        return {key: fill(value, value_of) for key, value in template.items()}
    if isinstance(template, list | tuple):
        return [fill(value, value_of) for value in template]
    if not (isinstance(template, str) and _OPEN in template):
        return template
    values = [value_of(part.source) if isinstance(part, Hole) else part for part in parts_of(template)]
    return values[0] if len(values) == 1 else "".join(map(as_text, values))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else strictjson.dumps(value, ensure_ascii=False)


def _closing(text: str, start: int) -> int:
    depth = 0
    for token in _INSIDE.finditer(text, start):
        if token[0] == "}" and depth == 0 and text.startswith("}}", token.start()):
            return token.start()
        depth += {"{": 1, "}": -1}.get(token[0], 0)
    raise ValueError("a ${{ is not closed by }}. For the text itself, write $${{")
