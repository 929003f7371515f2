"""TOML."""

import json
import re
import tomllib
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from substrate.adapter import JsonObject
from substrate.config.source import KeyPath
from substrate_adapters.mcp.clients.files import Document

_PLACE = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")
_KEY = re.compile(r"""[\w-]+|"[^"]*"|'[^']*'""")
_DOTTED = rf"(?:{_KEY.pattern})(?:\s*\.\s*(?:{_KEY.pattern}))*"
_COMMENT = re.compile(r"""("{3}|\'{3})[\s\S]*?\1|"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?P<comment>#.*)""")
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
        for key, value in add.items():
            table[key] = _inline(value)
        for key in [key for key in drop if key in table and key not in add]:
            del table[key]
        return self._with_comments_kept(TomlDocument(tomlkit.dumps(document), self.path), where)

    def with_value(self, where: KeyPath, value: Any) -> str:
        if len(where) > 1 or where[0] in self.data:
            return self.changed(where[:-1], (), {str(where[-1]): value})
        # Above the first statement, and above the comments that describe it.
        lines = self.text.split("\n")
        at = self._statements[0][0] - 1 if self._statements else 0
        while at and lines[at - 1].startswith("#") and not lines[at - 1].startswith("#:"):
            at -= 1
        return "\n".join([*lines[:at], f"{where[0]} = {json.dumps(value)}", *lines[at:]])

    def without(self, where: KeyPath) -> str:
        return self.changed(where[:-1], {str(where[-1])}, {})

    def _with_comments_kept(self, changed: "TomlDocument", where: KeyPath) -> str:
        """tomlkit drops the comments in what it removes, and counts the next table's heading among them."""
        lines = changed.text.split("\n")
        surviving = {path: line for line, path in reversed(changed._statements)}
        for found in reversed(list(_COMMENT.finditer(self.text))):
            if found["comment"] and found["comment"] not in changed.text:
                number = self.text.count("\n", 0, found.start()) + 1
                following = [surviving[path] for line, path in self._statements if line > number and path in surviving]
                is_heading = self.text.split("\n")[number - 1].lstrip() == found["comment"]
                line = (following if is_heading and following else changed.lines(where) or [1])[0]
                lines[line - 1] = f"{found['comment']}\n{lines[line - 1]}"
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
