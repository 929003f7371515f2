"""A skill as it is served."""

from __future__ import annotations

import codecs
import hashlib
import mimetypes
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import PurePosixPath
from urllib.parse import quote, unquote

from substrate.adapter import Reason, SubstrateError
from substrate.base import textfile

MAIN = "SKILL.md"

_URI = re.compile(r"skill://(?P<skill>[^/?#]+)/(?P<path>[^?#]+)(?:\?version=(?P<version>[^&#]+))?")
_NEWER_TYPES = {".md": "text/markdown", ".yaml": "application/yaml", ".yml": "application/yaml"}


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
