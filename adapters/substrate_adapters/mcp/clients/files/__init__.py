"""What is asked of a client's file, in either of the two syntaxes in which clients keep their settings."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Self

from substrate.adapter import JsonObject, Reason, SubstrateError
from substrate.base import textfile
from substrate.config.source import KeyPath


class Document(ABC):
    data: JsonObject

    def __init__(self, text: str, path: Path) -> None:
        self.text = text
        self.path = path

    def at(self, where: KeyPath) -> Any:
        value: Any = self.data
        for key in where:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @abstractmethod
    def lines(self, where: KeyPath) -> list[int]:
        """Each line on which this key is given. The last one counts."""

    @abstractmethod
    def changed(self, where: KeyPath, drop: Collection[str], add: JsonObject) -> str:
        """The text after changing one mapping's members. Comments, and all other members, stay as written."""

    def with_changes(self, drop: Collection[str], additions: Mapping[KeyPath, JsonObject]) -> Self:
        """The document after `changed` for each of several mappings, of which none holds another."""
        document = self
        for where, add in additions.items():
            document = type(self)(document.changed(where, drop, add), self.path)
        return document

    @abstractmethod
    def with_value(self, where: KeyPath, value: Any) -> str:
        """The text with one key set, in a mapping that is there."""

    @abstractmethod
    def without(self, where: KeyPath) -> str:
        """The text with one key removed. If `with_value` added it, the text is as it was before."""

    def _fault(self, line: int, problem: str) -> SubstrateError:
        line, problem = textfile.pasting_fault("\n".join(self.text.split("\n")[:line])) or (line, problem)
        return SubstrateError(Reason.BAD_CONFIG, f"{self.path}:{line}: {problem}")
