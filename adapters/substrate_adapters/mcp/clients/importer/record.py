"""What was done to a client's file, kept in the home so that it can be finished or undone.

Backups are kept here too. Beside the file, their secrets would be one `git add` away from a repository.
"""

from __future__ import annotations

import fcntl
import hashlib
import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, ValidationError

from substrate.adapter import Home, JsonObject, Reason, SubstrateError
from substrate.base import textfile
from substrate_adapters.mcp.clients.places import by_path

_KNOWN_TO_0_1_0 = ("claude-desktop", "claude-code", "cursor", "vscode", "windsurf", "gemini", "codex", "zed")


class HomeBroker(Protocol):
    """A home and its broker, as the command that imports reaches them."""

    home: Home

    def is_running(self) -> bool: ...

    def ask(self, tool: str, /, **arguments: Any) -> Any: ...


class Move(BaseModel):
    """One server that was copied to the broker's config."""

    where: tuple[str, ...]
    """In the client's file."""
    name: str
    """In the broker's config."""
    entry: JsonObject
    reach: JsonObject
    """The members of the client's entry that the pointer replaces."""
    ours: bool
    """Whether an import added the entry, rather than finding it there."""
    agent: str
    granted: bool = False
    """Whether an import gave the agent its right to the server."""
    pointer: JsonObject | None = None
    """What took the place of `reach`. None until the server has moved, and in the records of 0.1.0."""
    workspace: Path | None = None
    """The project that it was fixed to."""


class Setting(BaseModel):
    """One of the client's own settings that an import made, in the imported file or in another."""

    file: Path
    where: tuple[str, ...]
    value: Any
    before: Any = None
    found: int = 0
    """How many of the mappings around it were already there."""
    new_file: bool = False

    def has_place_of(self, other: Setting) -> bool:
        return (self.file, self.where) == (other.file, other.where)

    def __str__(self) -> str:
        return f"{'.'.join(self.where)} = {json.dumps(self.value)}"


class Record(BaseModel):
    """All the imports of one file that have not been undone."""

    file: Path
    client: str
    config: Path
    moves: list[Move] = []
    settings: list[Setting] = []
    stayed: list[tuple[str, ...]] = []
    """The servers that were disabled or could not move."""
    backup: Path | None = None
    written: str | None = None
    """The hash of the file as we left it, for as long as `backup` differs from that by our changes alone."""

    @classmethod
    def load(cls, home: Home, file: Path) -> Record | None:
        path = _folder(home, file) / "record.json"
        return cls._read(path) if path.exists() else None

    @classmethod
    def all(cls, home: Home) -> list[Record]:
        return [cls._read(path) for path in sorted(home.path.glob("imports/*/record.json"))]

    @classmethod
    def _read(cls, path: Path) -> Record:
        try:
            return cls.model_validate_json(textfile.read_bytes(path))
        except ValidationError:
            problem = f"{path} is damaged. Remove it; the backups beside it can be put back by hand."
            raise SubstrateError(Reason.BAD_FILE, problem) from None

    def others(self, home: Home) -> list[Record]:
        return [other for other in Record.all(home) if other.file.resolve() != self.file.resolve()]

    @property
    def likely_client(self) -> str:
        """0.1.0 took the files of the clients that it did not know for those of others."""
        usual = by_path(self.file)
        from_0_1_0 = not any(move.pointer for move in self.moves)
        return usual.name if usual and from_0_1_0 and usual.name not in _KNOWN_TO_0_1_0 else self.client

    def note(self, moves: list[Move]) -> None:
        self.moves = [move for move in self.moves if all(move.where != new.where for new in moves)] + moves

    def save(self, home: Home) -> None:
        path = _folder(home, self.file) / "record.json"
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.moves:
            textfile.replace_file(path, self.model_dump_json(indent=2).encode())
        else:
            path.unlink(missing_ok=True)

    def back_up(self, home: Home, content: bytes) -> Path:
        """No backup is ever overwritten."""
        folder = _folder(home, self.file)
        paths = (folder / f"{number}-{self.file.name}" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists() or textfile.read_bytes(path) == content)
        textfile.replace_file(path, content)
        return path


@contextmanager
def only_importer(home: Home) -> Iterator[None]:
    if not home.path.is_dir():  # no broker has run there, so there is nothing to change
        yield
        return
    with (home.path / "import.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _folder(home: Home, file: Path) -> Path:
    return home.path / "imports" / digest(bytes(file.resolve()))[:16]
