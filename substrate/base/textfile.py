"""Text files as people really save them."""

import io
import json
import os
import re
import tempfile
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError

ODD_SPACES = "\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff"
_PASTED = re.compile(
    r""""(?:[^"\\\n]|\\.)*"|(?<!\w)'[^'\n]*'|(?<![^ \t\n])(?:#|//).*"""  # strings and comments may hold anything
    rf"|(?P<fence>^ *(?:```|~~~))|(?P<space>[{ODD_SPACES}])|(?P<quote>[\u201c\u201d\u201e])",
    re.MULTILINE,
)
_UNPASTE = {
    "fence": "this is a Markdown fence. Remove it, and the one at the other end.",
    "space": "this line has a no-break or invisible space (U+{code:04X}). Type an ordinary one in its place.",
    "quote": 'this line has a curly quote. Type a straight one (") in its place.',
}


def decode(data: bytes, source: str) -> str:
    """Text with plain newlines, from UTF-8, UTF-16 or UTF-32. It is for what we parse: a value needs `verbatim`."""
    return io.StringIO(verbatim(data, source, json.detect_encoding(data)), newline=None).read()


def verbatim(data: bytes, source: str, encoding: str = "utf-8") -> str:
    """Every character as it is: line ends, control characters and a byte-order mark too."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SubstrateError(Reason.BAD_FILE, f"{source}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def encode_like(text: str, original: bytes) -> bytes:
    """The reverse of `decode`: in the encoding and with the line ends that `original` has."""
    encoding = json.detect_encoding(original)
    return text.replace("\n", "\r\n" if "\r\n" in original.decode(encoding) else "\n").encode(encoding)


def pasting_fault(text: str) -> tuple[int, str] | None:
    """The first line that copying from a web page or a chat has damaged, and the remedy. Ask once parsing failed."""
    for found in _PASTED.finditer(text):
        if found.lastgroup:
            return text.count("\n", 0, found.start()) + 1, _UNPASTE[found.lastgroup].format(code=ord(found[0][0]))
    return None


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except ValueError:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot read {str(path)!r}: no file can have this name.") from None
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
