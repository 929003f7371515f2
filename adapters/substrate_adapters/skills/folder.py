"""Reads a folder of skills into memory, so that what is served cannot drift from its version."""

import os
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from substrate.adapter import Reason, SubstrateError
from substrate.base import textfile
from substrate.base.units import format_size
from substrate_adapters.skills.front import read_front
from substrate_adapters.skills.skill import MAIN, File, Skill

_LARGEST_MAIN, _LARGEST_FILE, _LARGEST_TOTAL = 2**20, 8 * 2**20, 64 * 2**20
_MOST_ENTRIES = 1000
"""Of the folder of skills, and of one skill with all its subfolders."""
_MOST_FILES, _MOST_FAULTS, _DEEPEST = 5000, 20, 10
_LITTER = frozenset({"__pycache__", "__MACOSX", "node_modules", "Thumbs.db", "desktop.ini"})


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
        front = read_front(text, main)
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
        self.skills[front.name] = Skill(front.name, front.description, front.instructions, files)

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


def _fault(path: Path, problem: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_FILE, f"{path}: {problem}")
