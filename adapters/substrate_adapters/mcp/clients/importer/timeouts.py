"""Making a client wait for a broker that has yet to start.

Codex gives a server one second and `claude -p` two. Then they go on without its tools, and say nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from substrate.adapter import Reason, SubstrateError
from substrate.base import textfile
from substrate_adapters.mcp.clients.client_file import ClientFile, parse
from substrate_adapters.mcp.clients.dialects import CLAUDE_CODE, CODEX, GEMINI, KILO, OPENCODE
from substrate_adapters.mcp.clients.files import Document
from substrate_adapters.mcp.clients.importer.record import Setting
from substrate_adapters.mcp.clients.places import claude_folder

_SECONDS = 30
"""What both allow a server to start in, once they do wait for it."""
_COLD_START_MS = 10_000


def lacking(file: ClientFile, servers: Iterable[tuple[str, ...]]) -> list[Setting]:
    """What must be set for the client to wait for the servers at these places in its file."""
    if file.dialect is CODEX:
        return list(_of_codex(file.document, servers))
    if file.dialect is CLAUDE_CODE:
        # It takes this from the user's settings alone, and not from a project's.
        path, where = claude_folder() / "settings.json", ("env", "CLAUDE_CODE_MCP_STARTUP_WAIT_MS")
        document = _open(path)
        if not isinstance(document.at(where[:1]), dict | None):
            raise SubstrateError(Reason.BAD_FILE, f"{path}: `env` must be a mapping.")
        if _number(document.at(where)) < _SECONDS * 1000:
            return [_setting(document, where, str(_SECONDS * 1000))]
    return []


def cautions(file: ClientFile, servers: Iterable[tuple[str, ...]]) -> Iterator[str]:
    """These clients have one timeout for a start and for a call, so it is not ours to raise."""
    for where in servers if file.dialect in (GEMINI, OPENCODE, KILO) else ():
        if 0 < _number(file.document.at((*where, "timeout"))) < _COLD_START_MS:
            problem = f"{file.dialect.title} also allows a start only this long, which is little if no broker runs yet."
            yield file.source.describe((*where, "timeout"), f"{problem} Raise it, or run `substrate service install`.")


def applied(document: Document, setting: Setting) -> Document:
    where, value = setting.where, setting.value
    while where[:-1] and document.at(where[:-1]) is None:
        where, value = where[:-1], {where[-1]: value}
    return type(document)(document.with_value(where, value), document.path)


def reverted(document: Document, setting: Setting) -> Document:
    """A value that its owner has changed since is left alone."""
    if document.at(setting.where) != setting.value:
        return document
    if setting.before is not None:
        return type(document)(document.with_value(setting.where, setting.before), document.path)
    where = setting.where
    while len(where) > setting.found + 1 and len(document.at(where[:-1])) == 1:
        where = where[:-1]
    return type(document)(document.without(where), document.path)


def apply_in_its_file(setting: Setting) -> None:
    try:
        setting.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot write {setting.file}: {error.strerror}.") from None
    _save(applied(_open(setting.file), setting))


def revert_in_its_file(setting: Setting) -> None:
    document = _open(setting.file)
    after = reverted(document, setting)
    if setting.new_file and after is not document and not after.data:
        setting.file.unlink()
    elif after is not document:
        _save(after)


def _of_codex(document: Document, servers: Iterable[tuple[str, ...]]) -> Iterator[Setting]:
    # With 0 it waits as long as each server's own timeout. `required` would make one server's failure fatal.
    grace = ("mcp_optional_startup_grace_ms",)
    if document.at(grace) != 0 and _number(document.at(grace)) < _SECONDS * 1000:
        yield _setting(document, grace, 0)
    for server in servers:
        for key, enough in (("startup_timeout_sec", _SECONDS), ("startup_timeout_ms", _SECONDS * 1000)):
            if 0 < _number(document.at((*server, key))) < enough:
                yield _setting(document, (*server, key), enough)


def _setting(document: Document, where: tuple[str, ...], value: Any) -> Setting:
    found = sum(document.at(where[:depth]) is not None for depth in range(1, len(where)))
    path = document.path
    return Setting(
        file=path, where=where, value=value, before=document.at(where), found=found, new_file=not path.exists()
    )


def _open(path: Path) -> Document:
    return parse(textfile.read_text(path) if path.exists() else "", path)


def _save(document: Document) -> None:
    before = textfile.read_bytes(document.path) if document.path.exists() else b""
    textfile.replace_file(document.path, textfile.encode_like(document.text, before))


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return 0
