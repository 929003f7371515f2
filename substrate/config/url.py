"""The store's URL as a config writes it."""

import os
import re
from pathlib import Path
from urllib.parse import quote

from substrate.config.variables import expand

_PASSWORD = re.compile(r"(?<=:)\$\{[^}]+\}(?=@)")
_NO_PATH = re.compile(r"^(?!sqlite:)[^/]*://|^postgres(ql)?:|\b(host|dbname|password)\s*=", re.IGNORECASE)


def expand_url(url: str, folder: Path) -> str:
    """Fill in `${NAME}` and `${file:PATH}`. One that stands for the password is escaped."""
    url = _PASSWORD.sub(lambda found: quote(expand(found[0], os.environ, folder=folder), safe=""), url)
    return expand(url, os.environ, folder=folder)


def is_path(url: str) -> bool:
    """False too for what was meant for a server, so that no file is ever named after a password."""
    return not _NO_PATH.search(url)
