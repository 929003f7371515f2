"""Exports on disk: writing one, keeping its cursor, and reading it back a line at a time."""

import io
import json
import os
import re
import shutil
from base64 import b64decode
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.textfile import read_text
from substrate.kernel.ledger.records import OPENING, TYPES, Record
from substrate.kernel.ledger.verifier import Reading, broken

_LONGEST_LINE = 16 * 2**20
_ABSENT = object()


def write_lines(path: Path, lines: Iterable[str], *, append: bool) -> None:
    """If it fails midway, what it wrote is taken back, so the same cursor can be tried again."""
    try:
        with path.open("ab" if append else "wb", buffering=0) as file:
            regular, length = path.is_file(), os.fstat(file.fileno()).st_size
            try:
                with open(file.fileno(), "w", encoding="ascii", closefd=False) as text:
                    text.writelines(f"{line}\n" for line in lines)
            except BaseException:
                if regular:
                    file.truncate(length)
                raise
            if regular:
                os.fsync(file.fileno())
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot write {path}: {error.strerror}.") from None


def read_cursor(path: Path) -> int:
    """0 while the file does not exist."""
    text = read_text(path).strip() if path.exists() else "0"
    if not re.fullmatch(r"[0-9]{1,15}", text):
        raise SubstrateError(Reason.BAD_FILE, f"{path} must hold one number, the cursor. Delete it to export from 0.")
    return int(text)


def file_lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors="replace")
            yield from iter(lambda: text.readline(_LONGEST_LINE), "")
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def rereadable(path: Path) -> Iterator[Path]:
    """The file itself, or a copy of what comes through a pipe."""
    with ExitStack() as stack:
        if path.exists() and not path.is_file():
            try:
                copy = stack.enter_context(NamedTemporaryFile())
                with path.open("rb") as pipe:
                    shutil.copyfileobj(pipe, copy)
                copy.flush()
            except OSError as error:
                raise SubstrateError(Reason.BAD_FILE, f"Cannot read {path}: {error.strerror}.") from None
            path = Path(copy.name)
        yield path


def handovers_in(lines: Iterable[str]) -> list[Any]:
    """Those of the newest opening, unverified. Of pieces that were joined, the first knows of no later rotation."""
    records = (_read(line.strip(), "").record for line in lines if '"handovers"' in line)
    found = [record.claims.get("handovers") for record in records if record and record.kind == OPENING]
    return max((handovers for handovers in found if isinstance(handovers, list)), key=len, default=[])


def readings(lines: Iterable[str], source: str) -> Iterator[Reading]:
    """Only the first line decides whether this is an export. After it, a line that cannot be read is damage."""
    stripped = enumerate((line.strip() for line in lines), 1)
    found = (_read(line, f"line {number}") for number, line in stripped if line)
    first = next(found, None)
    if first is None or first.record is None:
        problem = f"{first.where}: {first.fault}" if first else "it is empty"
        raise SubstrateError(
            Reason.BAD_FILE, f"{source} is not an export ({problem}). Make one with `substrate audit export`."
        )
    if first.record.kind != OPENING:
        raise broken(f"{source} does not begin with an opening line, so its start was cut off or moved")
    yield first
    yield from found


def _read(line: str, where: str) -> Reading:
    try:
        fields = _decoder.decode(line)
    except (ValueError, RecursionError):
        return Reading(None, "the line is not one whole JSON object with distinct keys", where)
    try:
        payload, signature = (b64decode(fields.pop(name), validate=True) for name in ("payload", "signature"))
        record = Record(fields["kind"], payload, signature, fields.get("position"))
        known = record.kind in TYPES
    except (AttributeError, KeyError, TypeError, ValueError):
        known = False
    if not known:
        return Reading(None, "the line lacks a known kind, or a payload and a signature in base64", where)
    return Reading(record, _difference(fields, record.readable()), where)


def _difference(shown: JsonObject, signed: JsonObject) -> str | None:
    if shown == signed:
        return None
    name = next(name for name in signed | shown if shown.get(name, _ABSENT) != signed.get(name, _ABSENT))
    return f"its field {name[:64]!r} is not what was signed"


def _distinct(pairs: list[tuple[str, Any]]) -> JsonObject:
    # With a key given twice, a SIEM could show one value while the other is checked.
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("a key appears twice")
    return members


_decoder = json.JSONDecoder(object_pairs_hook=_distinct)
