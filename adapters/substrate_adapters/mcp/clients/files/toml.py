"""TOML."""

import re
import tomllib
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from substrate.adapter import JsonObject, KeyPath
from substrate_adapters.mcp.clients.files.document import Document

_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")
_KEY = re.compile(r"""[\w-]+|"[^"]*"|'[^']*'""")
_DOTTED = rf"(?:{_KEY.pattern})(?:\s*\.\s*(?:{_KEY.pattern}))*"
_STATEMENT = re.compile(rf"\s*(?:\[+\s*(?P<table>{_DOTTED})\s*\]|(?P<key>{_DOTTED})\s*=)")


class TomlDocument(Document):
    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text, path)
        try:
            self.data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            place = _PLACE.search(str(error))
            line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
            problem = f"this is not TOML ({_PLACE.sub('', str(error))}). Check the quotes, brackets and backslashes."
            raise self._fault(line, problem) from None

    def lines(self, where: KeyPath) -> list[int]:
        return [line for line, path in self._statements if path[: len(where)] == where][:1]

    def changed(self, where: KeyPath, drop: Collection[str], add: JsonObject) -> str:
        import tomlkit

        document = tomlkit.parse(self.text)
        table: Any = document
        for key in where:
            table = table[key]
        comments = [comment for key in drop if key in table and key not in add for comment in _comments(table[key])]
        for key, value in add.items():
            table[key] = _inline(value)
        for key in [key for key in drop if key in table and key not in add]:
            del table[key]
        lines = tomlkit.dumps(document).split("\n")
        if lost := [comment for comment in comments if not any(comment in line for line in lines)]:
            first = TomlDocument("\n".join(lines), self.path).lines(where) or [len(lines) + 1]
            lines[first[0] - 1 : first[0] - 1] = lost
        return "\n".join(lines)

    @cached_property
    def _statements(self) -> list[tuple[int, KeyPath]]:
        """No TOML library tells where a key stood."""
        table: KeyPath = ()
        statements = []
        for number, line in enumerate(self.text.split("\n"), 1):
            if found := _STATEMENT.match(line):
                keys = tuple(key.strip("\"'") for key in _KEY.findall(found["table"] or found["key"]))
                table = keys if found["table"] else table
                statements.append((number, keys if found["table"] else (*table, *keys)))
        return statements


def _inline(value: Any) -> Any:
    import tomlkit

    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _comments(item: Any) -> Iterator[str]:
    """Those that would vanish with this item, such as the heading of the next table, which tomlkit counts to this."""
    if hasattr(item, "as_string"):
        written = item.as_string() + getattr(getattr(item, "trivia", None), "comment", "")
        yield from filter(None, re.findall(r""""(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(#.*)""", written))
