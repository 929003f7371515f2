"""A YAML 1.2 or JSON file as plain data that remembers its lines."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any, TypeAlias

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError

KeyPath: TypeAlias = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_MOST_VALUES = 200_000  # aliases can multiply a small file without bound
_FALSE_SPACE = re.compile(rf"(?:^|[-:,])[{textfile.ODD_SPACES}]|[{textfile.ODD_SPACES}]$")
_UNQUOTED_HOLE = re.compile(r"""[:,\[-]\s*[^"':,\[{]*\$\{\{""")
JSON_STRING = r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
# The last two alternatives pass over a word without quotes, such as YAML's http://host, unless it is a JSON value.
JSON_TOKEN = re.compile(
    rf"{JSON_STRING}:?|(?P<comment>//.*|/\*[\s\S]*?\*/)|(?P<tab>\t)"
    r"|(?:true|false|null|\d[\d.eE+-]*)(?=/[/*])|[\w:][\w:/.*-]*"
)


class Spelled:
    """A number that remembers how the file wrote it."""

    spelling: str


class _Integer(int, Spelled): ...


class _Fraction(Decimal, Spelled): ...


@dataclass(frozen=True, slots=True)
class Source:
    """A file's data with the line of each key, so that an error can say where it is."""

    path: Path
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    included: tuple[Source, ...] = ()

    @classmethod
    def parse(cls, text: str, path: Path) -> Source:
        reader = _Reader(cls(path), text)
        try:
            with warnings.catch_warnings(action="ignore"):
                root = YAML(typ="safe", pure=True).compose(without_comments(text) if is_json(text) else text)
            return cls(path, None if root is None else reader.read(root, ()), reader.source.lines)
        except MarkedYAMLError as error:
            raise _syntax_error(error, text, path) from None
        except (YAMLError, RecursionError, AssertionError) as error:
            fault = "it nests without end" if isinstance(error, RecursionError) else str(error).splitlines()[0]
            raise SubstrateError(Reason.BAD_CONFIG, f"{path}: this is not YAML or JSON: {fault}.") from None

    def describe(self, where: KeyPath, problem: str) -> str:
        """`file:line: key: problem`, with the line of the nearest key that the file has."""
        match where:
            case ("include", int(index), *inner) if inner and index < len(self.included):
                return self.included[index].describe(tuple(inner), problem)
        known = (self.lines.get(where[:length]) for length in range(len(where), -1, -1))
        line = next((line for line in known if line), 1)
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in where).removeprefix(".")
        place = f"{self.path}:{line}: " if self.path.name else ""  # data that came in a call has no file
        return f"{place}{key + ': ' if key else ''}{problem}"

    def error(self, where: KeyPath, problem: str) -> SubstrateError:
        return SubstrateError(Reason.BAD_CONFIG, self.describe(where, problem))


def is_json(text: str) -> bool:
    return without_comments(text).lstrip().startswith("{")


def without_comments(text: str) -> str:
    """JSON with its comments and tabs blanked, which makes it YAML with the same line numbers."""
    return blanked(JSON_TOKEN, text)


def blanked(tokens: re.Pattern[str], text: str) -> str:
    """The text with spaces in place of what the pattern's named groups match, so that all else keeps its place."""
    return tokens.sub(lambda token: re.sub(r"[^\n]", " ", token[0]) if token.lastgroup else token[0], text)


class _Reader:
    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        self._whole = text
        self._text = text.split("\n")
        self._values = 0

    def read(self, node: Node, where: KeyPath) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES:
            raise self.source.error(where, f"the file expands to more than {_MOST_VALUES} values.")
        self.source.lines.setdefault(where, node.start_mark.line + 1)
        if not str(node.tag).startswith(_TAG):
            raise self.source.error(where, f"the tag {node.tag} means nothing here. Put the value in quotes.")
        if isinstance(node, MappingNode):
            return self._mapping(node, where)
        if isinstance(node, SequenceNode):
            return [self.read(item, (*where, index)) for index, item in enumerate(node.value)]
        self._check_spaces(node)
        if self._whole.startswith(("! ", "!\t"), node.start_mark.index):
            raise self.source.error(where, "YAML drops a ! that stands first. Put the value in quotes.")
        return _scalar(str(node.tag).removeprefix(_TAG), node.value)

    def _check_spaces(self, node: Node) -> None:
        """YAML takes a no-break space for a letter, so one that was meant as a space changes what the file says."""
        if isinstance(node, ScalarNode) and not node.style and _FALSE_SPACE.search(node.value):
            for number, line in enumerate(self._text[node.start_mark.line : node.end_mark.line + 1]):
                if found := textfile.pasting_fault(line):
                    place = f"{self.source.path}:{node.start_mark.line + number + 1}"
                    raise SubstrateError(Reason.BAD_CONFIG, f"{place}: {found[1]}")

    def _mapping(self, node: MappingNode, where: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self.source.error(where, "a key must be text. Put a value that begins with { or [ in quotes.")
            if key.tag == _TAG + "merge":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(base, MappingNode):
                        raise self.source.error(where, "`<<` merges only mappings.")
                    merged = self.read(base, where) | merged
                continue
            self._check_spaces(key)
            name = _scalar("str", key.value)
            path = (*where, name)
            earlier, self.source.lines[path] = self.source.lines.get(path), key.start_mark.line + 1
            if name in own:
                raise self.source.error(path, f"this key is already on line {earlier}. Keep one of them.")
            own[name] = self.read(value, path)
        return merged | own


def _scalar(kind: str, text: str) -> Any:
    if kind == "null":
        return None
    if kind == "bool":
        return text.lower() == "true"
    if kind in ("int", "float"):
        try:
            base = 0 if text.lstrip("+-")[:2] in ("0x", "0o", "0b") else 10
            number = _Integer(text, base) if kind == "int" else _Fraction(text)
        except (ValueError, InvalidOperation):
            return text
        number.spelling = text
        return number
    # JSON spells a character beyond U+FFFF as two escapes, which YAML leaves apart.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _syntax_error(error: MarkedYAMLError, text: str, path: Path) -> SubstrateError:
    number = (error.problem_mark or error.context_mark).line
    if found := textfile.pasting_fault("\n".join(text.split("\n")[: number + 1])):
        return SubstrateError(Reason.BAD_CONFIG, f"{path}:{found[0]}: {found[1]}")
    line = (text.split("\n")[number:] or [""])[0]
    if "\t" in line and not is_json(text):
        remedy = "Indent with spaces, not tabs."
    elif "escape" in f"{error.problem} {error.context}":
        remedy = "Double each backslash, or use single quotes."
    elif "document" in str(error.problem):
        remedy = "Keep one document in the file."
    elif _UNQUOTED_HOLE.search(line):
        remedy = 'Put the value that has ${{ }} in quotes, as in {id: "${{ input.id }}"}.'
    elif "alias" in f"{error.problem} {error.context}":
        remedy = "Put a value that begins with * in quotes."
    else:
        remedy = "Check the indentation, quotes and brackets here and just above."
    return SubstrateError(Reason.BAD_CONFIG, f"{path}:{number + 1}: {error.problem}. {remedy}")
