"""JSON as editors accept it, with comments and trailing commas.

What the standard parser would reject is blanked, which keeps every offset. The libraries for JSON5 give no positions,
and take seconds over the megabytes that ~/.claude.json grows to.
"""

import json
import re
from bisect import bisect
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from substrate.adapter import JsonObject
from substrate.base import textfile
from substrate.config.source import JSON_STRING, JSON_TOKEN, KeyPath, blanked, without_comments
from substrate_adapters.mcp.clients.files import Document

_PASTED = re.compile(rf"{JSON_STRING}|(?P<pasted>^```\w* *$|[{textfile.ODD_SPACES}])", re.M)
_LAST_COMMA = re.compile(rf"{JSON_STRING}|(?P<comma>,)(?=\s*[\]}}])")
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True)
class _Member:
    key: str | int
    start: int
    value: int
    end: int


class JsonDocument(Document):
    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text, path)
        self._plain = blanked(_LAST_COMMA, blanked(_PASTED, without_comments(text)))
        self._objects: dict[int, list[_Member]] = {}
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        try:
            self.data = _DECODER.decode(self._plain) if self._plain.strip() else {}
        except json.JSONDecodeError as error:
            raise self._fault(error.lineno, self._explain(error)) from None
        except (RecursionError, ValueError):
            raise self._fault(1, "this nests too deeply, or has too long a number, to be a config.") from None
        if not isinstance(self.data, dict):
            raise self._fault(1, "this must be a JSON object, in { and }.")

    def lines(self, where: KeyPath) -> list[int]:
        return [bisect(self._line_starts, member.start) for member in self._find(where)]

    def changed(self, where: KeyPath, drop: Collection[str], add: JsonObject) -> str:
        return self.with_changes(drop, {where: add}).text

    def with_changes(self, drop: Collection[str], additions: Mapping[KeyPath, JsonObject]) -> Self:
        """From the end backwards, so that megabytes are not parsed again for each."""
        text, entries = self.text, [(self._find(where)[-1], add) for where, add in additions.items()]
        for entry, add in sorted(entries, key=lambda pair: -pair[0].start):
            text = text[: entry.value] + self._rewritten(entry, drop, add) + text[entry.end :]
        return type(self)(text, self.path) if entries else self

    def _rewritten(self, entry: _Member, drop: Collection[str], add: JsonObject) -> str:
        members = self._members(entry.value)
        kept = [member for member in members if member.key not in drop and member.key not in add]
        comments = [
            found[0]
            for found in JSON_TOKEN.finditer(self.text, entry.value, entry.end)
            if found["comment"] and not any(member.start <= found.start() < member.end for member in kept)
        ]
        written = [f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in add.items()]
        written += [self.text[member.start : member.end] for member in kept]
        if comments or "\n" in self.text[entry.value : entry.end]:
            outer = self._indent_at(entry.start)
            inner = self._indent_at(members[0].start) if members else outer
            gap = "\n" + (inner if inner != outer else outer + "  ")
            body = gap + gap.join([*comments, f",{gap}".join(written)]) + "\n" + outer
        else:
            body = ", ".join(written)
        return f"{{{body}}}"

    def with_value(self, where: KeyPath, value: Any) -> str:
        written = json.dumps(value, ensure_ascii=False)
        if found := self._find(where):
            return self.text[: found[-1].value] + written + self.text[found[-1].end :]
        written = f"{json.dumps(where[-1])}: {written}"
        start = self._find(where[:-1])[-1].value if where[:-1] else self._plain.find("{")
        if start < 0:
            return f"{self.text}{{{written}}}\n"
        if not (members := self._members(start)):
            return self.text[: start + 1] + written + self.text[start + 1 :]
        last = members[-1]
        gap = "\n" + self._indent_at(last.start) if "\n" in self.text[start : last.start] else " "
        return f"{self.text[: last.end]},{gap}{written}{self.text[last.end :]}"

    def without(self, where: KeyPath) -> str:
        member = self._find(where)[-1]
        if comma := re.match(r"\s*,\s*", self._plain[member.end :]):
            if not self.text[member.end : member.end + comma.end()].strip(", \t\n"):
                return self.text[: member.start] + self.text[member.end + comma.end() :]
            at = self._plain.index(",", member.end)
        else:
            at = len(self._plain[: member.start].rstrip()) - 1
            if self._plain[at] != ",":
                return self.text[: member.start] + re.sub(r"\A\s*,", "", self.text[member.end :])
            if not self.text[at + 1 : member.start].strip():
                return self.text[:at] + self.text[member.end :]
        text = f"{self.text[:at]} {self.text[at + 1 :]}"  # a comment stands between it and its comma
        return text[: member.start] + text[member.end :]

    def _find(self, where: KeyPath) -> list[_Member]:
        start, found = self._plain.find("{"), []
        for key in where:
            found = [member for member in self._members(start) if member.key == key]
            if not found:
                break
            start = found[-1].value
        return found

    def _members(self, start: int) -> list[_Member]:
        if start not in self._objects:
            members = self._objects[start] = []
            at = self._after_gap(start + 1)
            while start >= 0 and self._plain[start] == "{" and self._plain[at] != "}":
                key, after_key = _DECODER.raw_decode(self._plain, at)
                value = self._after_gap(after_key)
                members.append(_Member(key, at, value, _DECODER.raw_decode(self._plain, value)[1]))
                at = self._after_gap(members[-1].end)
        return self._objects[start]

    def _after_gap(self, at: int) -> int:
        gap = _GAP.match(self._plain, at)
        return gap.end() if gap else at

    def _indent_at(self, at: int) -> str:
        before = self.text[self.text.rfind("\n", 0, at) + 1 : at]
        return before.removesuffix(before.lstrip())

    def _explain(self, error: json.JSONDecodeError) -> str:
        if "escape" in error.msg:
            return "a backslash begins an escape in JSON. Double each one."
        if not self._plain[error.pos :].strip():
            return "the file ends too soon. Close its open quotes and brackets."
        if self._plain[error.pos] == "'":
            return "JSON has no single quotes. Use double ones."
        if error.msg == "Extra data":
            return "the file must be one JSON object, with everything between its { and }."
        return f"this is not JSON ({error.msg}). Check the quotes, commas and brackets here and just above."
