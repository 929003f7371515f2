"""What kind of store a URL names, and how it is shown. No error here quotes one, since it may hold a password."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from substrate.base.errors import Reason, SubstrateError
from substrate.config.variables import is_path

_POSTGRES = re.compile(r"postgres(ql)?://", re.IGNORECASE)


def is_postgres(url: str) -> bool:
    return bool(_POSTGRES.match(url))


def sqlite_path(url: str) -> Path:
    if not is_path(url):
        advice = "There is no store of that kind. Give sqlite:PATH or postgresql://USER@HOST/DATABASE."
        raise SubstrateError(Reason.BAD_USAGE, advice)
    return Path(url.removeprefix("sqlite:").removeprefix("//")).expanduser().resolve()


def without_secrets(url: str) -> str:
    """It still opens the store, for whoever has the password in PGPASSWORD or ~/.pgpass."""
    if not is_postgres(url):
        return f"sqlite:{sqlite_path(url)}"
    try:
        parts = urlsplit(url)
    except ValueError:
        raise malformed() from None
    # A password with a bare / ? # or @ in it would be taken for the host or the database, and then be shown.
    if url.count("@") != min(1, parts.netloc.count("@")) or "#" in url:
        raise malformed()
    user = f"{parts.username}@" if parts.username else ""
    query = "&".join(pair for pair in parts.query.split("&") if "password" not in pair.partition("=")[0].lower())
    return f"postgresql://{user}{parts.netloc.rpartition('@')[2]}{parts.path}{'?' if query else ''}{query}"


def malformed() -> SubstrateError:
    return SubstrateError(
        Reason.BAD_USAGE,
        "Write the store like postgresql://user:password@host:5432/database, with special characters escaped "
        "(@ is %40). The password can also be left out, and given in PGPASSWORD.",
    )
