"""Text files as people really save them."""

import codecs
import os
import tempfile
from pathlib import Path

from substrate.errors import Reason, SubstrateError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(start: bytes) -> str:
    """The codec for a file that begins with these bytes. It also removes a byte-order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode(data: bytes, source: str) -> str:
    """Text with plain newlines, from UTF-8, UTF-16 or UTF-32."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SubstrateError(Reason.BAD_FILE, f"{source}:{line}: this is not UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a\0")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot read {path}: {error.strerror}.") from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def replace_file(path: Path, data: bytes) -> None:
    """Write a file whole or not at all. It keeps its mode and any link to it; a new one is private."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".substrate-") as folder:
            draft = Path(folder, target.name)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.chmod(target.stat().st_mode if target.exists() else 0o600)
            draft.replace(target)
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot write {path}: {error.strerror}.") from None
