"""Text files as people really save them."""

import codecs
import os
import re
import tempfile
from pathlib import Path

from substrate.base.errors import Reason, SubstrateError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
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


def encoding_of(start: bytes) -> str:
    """The codec for a file that begins with these bytes. It also removes a byte-order mark."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if len(start) >= 2 and (start[0] == 0) != (start[1] == 0):
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def decode(data: bytes, source: str) -> str:
    """Text with plain newlines, from UTF-8, UTF-16 or UTF-32. It is for what we parse: a value needs `verbatim`."""
    text = verbatim(data, source, encoding_of(data))
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a\0")


def verbatim(data: bytes, source: str, encoding: str = "utf-8") -> str:
    """Every character as it is: line ends, control characters and a byte-order mark too."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SubstrateError(Reason.BAD_FILE, f"{source}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def encode_like(text: str, original: bytes) -> bytes:
    """The reverse of `decode`: with the encoding, byte-order mark and line ends that `original` has."""
    encoding = encoding_of(original)
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if original.startswith(codecs.BOM_UTF16_LE) else "-be"
    encoding = encoding.removesuffix("-sig")
    before = original.decode(encoding, "replace")
    mark = "\ufeff" if before.startswith("\ufeff") else ""
    return (mark + text.replace("\n", "\r\n" if "\r\n" in before else "\n")).encode(encoding)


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
