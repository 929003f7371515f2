"""`${NAME}`, `${NAME:-default}` and `${file:PATH}`, which keep secrets out of the config file."""

import io
import os
import os.path
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError

_REFERENCE = re.compile(
    r"\$(?P<escaped>\$?)\{(?:file:(?P<file>[^}]+)|(?:env:)?(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>[^}]*))?)\}"
)
_LARGEST_FILE = 2**20


class UnsetVariable(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name


def expand(text: str, environment: Mapping[str, str], used: set[str] | None = None, folder: Path = Path()) -> str:
    """Replace each reference; `$${NAME}` stays as `${NAME}`. Values taken are added to `used`, to be kept from logs.

    A relative PATH starts at `folder`. A file that cannot be read raises a `SubstrateError`.
    """

    def value_of(reference: re.Match[str]) -> str:
        if reference["escaped"]:
            return reference[0][1:]
        if reference["file"]:
            value = _read(folder / os.path.expanduser(reference["file"])).strip()  # noqa: PTH111 (Path's can raise)
        elif not environment.get(reference["name"]) and reference["default"] is not None:
            return reference["default"]
        elif reference["name"] in environment:
            value = environment[reference["name"]]
        else:
            raise UnsetVariable(reference["name"])
        if used is not None:
            used.add(value)
        return value

    return _REFERENCE.sub(value_of, text)


def expand_key(key: str, text: str, environment: Mapping[str, str], used: set[str], folder: Path) -> str:
    """`expand` for one key of an entry, trimmed. Raises `ValueError` with a sentence that names the key."""
    try:
        return expand(text, environment, used, folder).strip()
    except SubstrateError as error:
        raise ValueError(f"`{key}`: {error.message}") from None
    except UnsetVariable as unset:
        raise ValueError(
            f"The variable {unset.name}, used in `{key}`, is not set. Run `substrate serve` with it set, "
            f"keep its value in a file and write ${{file:PATH}}, or give it a default: ${{{unset.name}:-value}}."
        ) from None


def escape(text: str) -> str:
    """What `expand` turns into exactly this text."""
    return _REFERENCE.sub(lambda reference: "$" + reference[0], text)


def read_env_file(path: Path) -> dict[str, str]:
    """The `NAME=value` lines of a dotenv file. Values are taken as written."""
    from dotenv.parser import parse_stream

    variables = {}
    for binding in parse_stream(io.StringIO(_read(path))):
        if binding.error:
            passage = binding.original.string
            line = binding.original.line + passage.removesuffix(passage.lstrip()).count("\n")
            raise SubstrateError(Reason.BAD_FILE, f"{path}:{line}: write this line like NAME=value.")
        if binding.key and binding.value is not None:
            variables[binding.key] = binding.value
    return variables


def _read(path: Path) -> str:
    # A pipe or a device would hold up the whole broker.
    if os.path.exists(path) and (not path.is_file() or path.stat().st_size > _LARGEST_FILE):  # noqa: PTH110
        raise SubstrateError(Reason.BAD_FILE, f"Cannot read {path}: it must be an ordinary file of 1 MiB at most.")
    return textfile.read_text(path)


_PASSWORD = re.compile(r"(?<=:)\$\{[^}]+\}(?=@)")
_NO_PATH = re.compile(r"^(?!sqlite:)[^/]*://|^postgres(ql)?:|\b(host|dbname|password)\s*=", re.IGNORECASE)


def expand_url(url: str, folder: Path) -> str:
    """Fill in `${NAME}` and `${file:PATH}`. One that stands for the password is escaped."""
    url = _PASSWORD.sub(lambda found: quote(expand(found[0], os.environ, folder=folder), safe=""), url)
    return expand(url, os.environ, folder=folder)


def is_path(url: str) -> bool:
    """False too for what was meant for a server, so that no file is ever named after a password."""
    return not _NO_PATH.search(url)
