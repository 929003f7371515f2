"""Reads a folder of skills into memory, within bounds, so that what is served cannot drift from its version."""

from __future__ import annotations

import codecs
import hashlib
import mimetypes
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.units import format_size
from substrate.config.source import Source

MAIN = "SKILL.md"

_URI = re.compile(r"skill://(?P<skill>[^/?#]+)/(?P<path>[^?#]+)(?:\?version=(?P<version>[^&#]+))?")
_NEWER_TYPES = {".md": "text/markdown", ".yaml": "application/yaml", ".yml": "application/yaml"}

_LARGEST_MAIN, _LARGEST_FILE, _LARGEST_TOTAL = 2**20, 8 * 2**20, 64 * 2**20
_MOST_ENTRIES = 1000
"""Of the folder of skills, and of one skill with all its subfolders."""
_MOST_FILES, _MOST_FAULTS, _DEEPEST = 5000, 20, 10
_LITTER = frozenset({"__pycache__", "__MACOSX", "node_modules", "Thumbs.db", "desktop.ini"})

_LONGEST_NAME, _LONGEST_DESCRIPTION, _LONGEST_FRONT = 64, 1024, 16_384
_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_UNQUOTED = re.compile(r"^(?P<key>[\w-]+: +)(?P<value>[^\s\"'|>\[{&*!#].*(?:\n +\S.*)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    """UTF-8 if it is text."""
    is_text: bool
    media_type: str

    @classmethod
    def of(cls, path: str, data: bytes) -> File:
        """The bytes stay as they are, except for UTF-16 text, which no model could read as a blob."""
        suffix = PurePosixPath(path).suffix.lower()
        known = _NEWER_TYPES.get(suffix) or _media_types().get(suffix)
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and (known or "").startswith("text/"):
            with suppress(SubstrateError):
                data = textfile.decode(data, path).encode()
        is_text = _is_text(data)
        return cls(data, is_text, known or ("text/plain" if is_text else "application/octet-stream"))


@dataclass(frozen=True)
class Skill:
    """One skill's files, as they were when its folder was read."""

    name: str
    description: str
    instructions: str
    """Its SKILL.md without the front matter."""
    files: Mapping[str, File]
    """By their paths within the skill."""

    @cached_property
    def version(self) -> str:
        """The hash of what `sha256sum` prints for the files in order, so that anybody can check it."""
        lines = (f"{hashlib.sha256(self.files[path].data).hexdigest()}  {path}\n" for path in sorted(self.files))
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def uri(self, path: str = MAIN) -> str:
        return f"skill://{self.name}/{quote(path)}"

    def check_version(self, version: str | None) -> None:
        if version and version != self.version:
            message = (
                f"The skill {self.name} is now at version {self.version}, not {version[:80]}. "
                f"Read its {MAIN} again, and go on with that version."
            )
            raise SubstrateError(Reason.CONFLICT, message, {"skill": self.name, "version": self.version})


@dataclass(frozen=True, slots=True)
class Address:
    """What a URI asks for. Its path is only ever a key of `Skill.files`, so `..` leads nowhere."""

    skill: str
    path: str
    version: str | None

    @classmethod
    def parse(cls, uri: str) -> Address | None:
        found = _URI.fullmatch(uri)
        return cls(found["skill"], unquote(found["path"]), found["version"]) if found else None


@cache
def _media_types() -> Mapping[str, str]:
    """Python's own table and not the system's, so that every node says the same."""
    return mimetypes.MimeTypes().types_map[True]


def _is_text(data: bytes) -> bool:
    try:
        return "\0" not in data.decode()
    except UnicodeDecodeError:
        return False


@dataclass(frozen=True, slots=True)
class Snapshot:
    skills: Mapping[str, Skill]
    faults: tuple[str, ...]
    """What was left out and why, for operators."""


def take_snapshot(folder: Path) -> Snapshot:
    """Never raises: a skill with a fault is left out, and the others are kept."""
    reader = _Reader()
    try:
        reader.read_all(folder)
    except (OSError, SubstrateError) as error:
        reader.note(error)
    faults = reader.faults[:_MOST_FAULTS]
    if more := len(reader.faults) - len(faults):
        faults.append(f"{folder}: it has {more} more faults.")
    return Snapshot(reader.skills, tuple(fault.encode(errors="backslashreplace").decode() for fault in faults))


class _Reader:
    def __init__(self) -> None:
        self.skills: dict[str, Skill] = {}
        self.faults: list[str] = []
        self._bytes_left, self._files_left = _LARGEST_TOTAL, _MOST_FILES

    def read_all(self, folder: Path) -> None:
        entries = _entries(folder)
        if any(map(_is_main, entries)):
            return self._add(folder)
        for entry in entries:
            try:
                if entry.is_dir() and self._stays_within(folder, entry):
                    self._add(entry)
            except (OSError, SubstrateError) as error:
                self.note(error)
        if not (self.skills or self.faults):
            raise _fault(folder, f"it has no skills. Each is a folder with a {MAIN} in it.")
        return None

    def note(self, error: OSError | SubstrateError) -> None:
        if isinstance(error, OSError):
            self.faults.append(f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions.")
        else:
            self.faults.append(error.message)

    def _add(self, folder: Path) -> None:
        mains = [entry for entry in _entries(folder) if _is_main(entry)]
        if len(mains) != 1:
            raise _fault(folder, f"a skill needs exactly one {MAIN}. To have a folder ignored, begin its name with `.`")
        [main] = mains
        if not self._stays_within(folder, main):
            return
        text = textfile.decode(_read(main, _LARGEST_MAIN), str(main))
        skill, description, instructions = _read_front(text, main)
        files = {MAIN: File(text.encode(), True, "text/markdown")}
        size = len(files[MAIN].data)
        for path in self._paths(folder):
            if path != main:
                name = path.relative_to(folder).as_posix()
                files[name] = File.of(name, _read(path, _LARGEST_FILE))
                size += len(files[name].data)
            if size > self._bytes_left or len(files) > self._files_left:
                most = f"{_MOST_FILES} files or {format_size(_LARGEST_TOTAL)}"
                raise _fault(folder, f"with this skill, the provider would hold over {most}. Move it to another.")
        self._bytes_left -= size
        self._files_left -= len(files)
        self.skills[skill] = Skill(skill, description, instructions, files)

    def _paths(self, skill: Path) -> Iterator[Path]:
        folders, seen = [skill], 0
        while folders:
            for entry in _entries(folders.pop(0)):
                if (seen := seen + 1) > _MOST_ENTRIES:
                    raise _crowded(skill)
                if len(entry.relative_to(skill).parts) > _DEEPEST:
                    raise _fault(entry, f"it lies over {_DEEPEST} folders deep. Move it up, or remove a looping link.")
                if not all(char.isprintable() or char in "\u00a0\u202f" for char in entry.name) or "\\" in entry.name:
                    raise _fault(entry.parent, f"the name {entry.name!r} has a backslash or is not text. Rename it.")
                if not self._stays_within(skill, entry):
                    continue
                if entry.is_dir():
                    folders.append(entry)
                else:
                    yield entry

    def _stays_within(self, folder: Path, entry: Path) -> bool:
        """A link to a hidden file counts as leaving, or it would serve what its target may not."""
        if not entry.is_symlink():
            return True
        root, target = Path(os.path.realpath(folder)), Path(os.path.realpath(entry))
        if target.is_relative_to(root) and not any(map(_is_hidden, target.relative_to(root).parts)):
            return True
        self.faults.append(f"{entry}: this link is not served, as it leads outside or to a hidden file. Use a copy.")
        return False


def _entries(folder: Path) -> list[Path]:
    with os.scandir(folder) as found:
        names = list(islice((entry.name for entry in found if not _is_hidden(entry.name)), _MOST_ENTRIES + 1))
    if len(names) > _MOST_ENTRIES:
        raise _crowded(folder)
    return [folder / name for name in sorted(names)]


def _read(path: Path, most: int) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would hang the broker
        raise _fault(path, "this is not an ordinary file. Remove it.")
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise _fault(path, f"it is larger than {format_size(most)}. Split it, or move it out of the skill.")
    return data


def _is_main(path: Path) -> bool:
    return path.name.lower() == MAIN.lower()


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("~") or name in _LITTER


def _crowded(folder: Path) -> SubstrateError:
    return _fault(folder, f"it has over {_MOST_ENTRIES} files and folders. Move some elsewhere.")


def _fault(path: Path | str, problem: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_FILE, f"{path}: {problem}")


def _read_front(text: str, path: Path) -> tuple[str, str, str]:
    """The name, the description and the instructions. Raises with the file and line of the first fault."""
    opening, top = _OPENING.match(text), f"{path}:1"
    if not opening:
        raise _fault(top, "it has no front matter. Begin with `name:` and `description:` between two lines of ---.")
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise _fault(top, "its front matter never ends. Put a line of --- after it.")
    if closing.start() > _LONGEST_FRONT:
        raise _fault(top, f"its front matter is over {_LONGEST_FRONT} characters. Move text below the second ---.")
    source = _parse("\n" * opening[0].count("\n") + text[opening.end() : closing.start()], path)
    if not isinstance(source.data, dict):
        raise source.error((), "the front matter must have the lines `name: ...` and `description: ...`.")
    return _name(source), _description(source), text[closing.end() :].strip("\n")


def _parse(front: str, path: Path) -> Source:
    try:
        return Source.parse(front, path)
    except SubstrateError:
        # `description: Use when: ...` is not YAML, but people write it and it can mean only one thing.
        return Source.parse(_UNQUOTED.sub(_quoted, front), path)


def _quoted(field: re.Match[str]) -> str:
    if not re.search(r":(\s|$)", field["value"]):
        return field[0]
    return field["key"] + "'" + field["value"].replace("'", "''") + "'"


def _name(source: Source) -> str:
    name, folder = _text(source, "name"), source.path.parent.name
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        remedy = f"Use up to {_LONGEST_NAME} of a-z, 0-9 and single hyphens, as in pdf-forms."
        raise source.error(("name",), f"{name[:80]!r} is not a skill's name. {remedy}")
    # Rights go by the name, so whoever may edit one folder must not be able to take another skill's.
    if name != folder:
        raise source.error(("name",), f"it is {name}, but the folder is {folder}. Rename one to match the other.")
    return name


def _description(source: Source) -> str:
    description = _text(source, "description")
    if len(description) > _LONGEST_DESCRIPTION:
        problem = f"it has {len(description)} characters. Shorten it to {_LONGEST_DESCRIPTION}."
        raise source.error(("description",), problem)
    return description


def _text(source: Source, key: str) -> str:
    if key not in source.data:
        hint = next((f" It is misspelled as {other}." for other in source.data if suggestion(other, [key])), "")
        raise source.error((key,), f"every skill needs this.{hint or ' Add it to the front matter.'}")
    value = source.data[key]
    value = getattr(value, "spelling", value)  # `name: 2048` is text
    if value is not None and not isinstance(value, str):
        raise source.error((key,), "this must be text. Put it in quotes.")
    if not value or not value.strip():
        raise source.error((key,), "this is empty. Fill it in.")
    return value.strip()
