"""Files that the config names and that each define one thing, such as a protocol."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from substrate.base import longnumber, strictjson, textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.config.source import KeyPath, Source

_SUFFIXES = (".yaml", ".yml", ".json")
_MOST_FAULTS = 20


@dataclass(frozen=True, slots=True)
class Document:
    name: str
    content: bytes
    """Its data as compact JSON, so that neither comments nor layout make a new version. The order of keys does."""
    warnings: tuple[str, ...] = field(default=(), compare=False)
    """For the operator, each with its file and line."""

    @property
    def version(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


@dataclass(frozen=True, slots=True)
class Fault:
    where: KeyPath
    problem: str


def read_source(path: Path) -> Source:
    return Source.parse(textfile.read_text(path), path)


def plain_data(source: Source) -> Any:
    """The file's data with numbers as JSON has them."""
    try:
        return strictjson.load(strictjson.dumps(source.data, default=_as_float, allow_nan=False))
    except ValueError:
        raise source.error((), "a number here is too large for JSON.") from None


def document_of(name: str, data: Any) -> Document:
    return Document(name, strictjson.dump(data))


def refuse_faults(source: Source, faults: Iterable[Fault]) -> None:
    if lines := list(dict.fromkeys(source.describe(fault.where, fault.problem) for fault in faults)):
        raise SubstrateError(Reason.BAD_CONFIG, "\n".join(lines[:_MOST_FAULTS]))


def read_all(
    config: Source, key: str, paths: Iterable[Path], read: Callable[[Source], Document]
) -> tuple[Document, ...]:
    """Each path is a file, or a folder of them."""
    found: dict[str, tuple[Path, Document]] = {}
    for index, path in enumerate(paths):
        if not path.exists():
            raise config.error((key, index), f"{path} does not exist. Correct the path.")
        for file in files_at(path):
            document = read(read_source(file))
            earlier, same = found.setdefault(document.name.lower(), (file, document))
            if same != document:
                raise config.error((key, index), f"{file} and {earlier} both define {document.name}. Rename one.")
    return tuple(document for _, document in found.values())


def files_at(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for file in sorted(path.iterdir()):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith((".", "~")) and file.is_file():
            yield file


def _as_float(number: Decimal) -> float:
    return longnumber.read(str(number))
