"""What of a config may be kept. A value is hidden unless it is in a place that is known to hold no secret."""

import hmac
import json
import os.path
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, Protocol, runtime_checkable

from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.config.source import Spelled

_SERVERS = "mcpServers"
_PLAIN_SECTIONS = {
    *("rules", "opa", "approvals", "filters", "checked_results", "resilience", "unpinned", "costs", "limits"),
    *("grpc", "http", "public_url", "allowed_hosts", "allowed_origins", "doors", "tls", "include", "caps", "timeouts"),
    *("checkpoints", "agents", "groups", "oidc", "outgoing", "unchecked", "functions", "retention", "memory", "mail"),
    *("protocols", "conversations", "workflows", "runs", "chain_depth"),
}
_PLAIN_IN_SERVER = re.compile(
    r"type|disabled|isolation|protocol|idle|(start_|call_)?timeout|user|cwd|(env|variables)_file|(in|ex)clude_tools"
    r"|forward_\w+|pin|oauth/(grant|scopes?|issuer)"
)
_TELLING_KEY = re.compile(r"headers|env|patterns?|regex|.*(secret|token|password|_key)s?", re.IGNORECASE)
_TELLING_FLAG = re.compile(r"-.*(key|token|secret|pass|credential|auth|header)[^=]*|-[ptkH]", re.IGNORECASE)
_REFERENCE = re.compile(r"(?:(?:Bearer|Basic|token) )?\$\{(?:file:[^}]+|(?:env:)?[A-Za-z_]\w*)\}")
_FLAG = re.compile(r"-[A-Za-z]|--[a-z][a-z-]{0,40}")
_PACKAGE = re.compile(r"(@[a-z][a-z-]*/[a-z][a-z0-9.-]*|mcp[-_]server[-_][a-z_-]+)((@|==)(latest|[0-9.]+))?")
_PROGRAM = re.compile(r"[\w./~-]+")
_URL = re.compile(r"([a-z][a-z0-9+]*://)([^/?#@\s]*@)?([\w.-]+(?::\d+)?|\[[0-9a-f:]+\](?::\d+)?)([/?#][^@]*)?")
_PLAIN_TARGET = re.compile(r"/?|(/api|/v\d)?/(mcp|sse)/?|/v1/data/[a-z_/]+")


@runtime_checkable
class _ClientFile(Protocol):
    """An included file whose reader has put its servers in our own spelling. The rest of it is never kept."""

    @property
    def servers(self) -> Iterable[Any]: ...


def redacted(config: Config, key: bytes) -> JsonObject:
    """Each hidden value leaves a digest under `key`, which shows a change and cannot be guessed at without the key."""
    redactor = _Redactor(key, str(config.folder))
    own = config.source.data if isinstance(config.source.data, dict) else {}
    kept: JsonObject = redactor.within(own, ())
    for file in config.included:
        servers = file.content.servers if isinstance(file.content, _ClientFile) else ()
        entries = {server.name: server.entry for server in servers}
        kept.setdefault("included", {})[str(file.source.path)] = redactor.within(entries, (_SERVERS,))
    for kind, documents in (("protocol", config.documents["protocols"]), ("workflow", config.documents["workflows"])):
        if documents:
            kept[f"{kind}_versions"] = {document.name: document.version for document in documents}
    return kept


class _Redactor:
    def __init__(self, key: bytes, folder: str) -> None:
        self._key = key
        self._folder = folder

    def within(self, value: Any, where: tuple[str, ...], previous: Any = None) -> Any:
        if isinstance(value, dict):
            return {str(name): self.within(member, (*where, str(name))) for name, member in value.items()}
        if isinstance(value, list | tuple):
            return [self.within(item, where, before) for before, item in zip([None, *value], value, strict=False)]
        if value is None:
            return None
        text = value.spelling if isinstance(value, Spelled) else str(value)
        if _is_plain(where):
            return value if isinstance(value, bool | int) else _number(text) if isinstance(value, Decimal) else text
        return text if _REFERENCE.fullmatch(text) else self._partly(text, where, str(previous))

    def _partly(self, text: str, where: tuple[str, ...], previous: str) -> str:
        in_server = "/".join(where[2:]) if where[0] == _SERVERS else None
        if in_server == "command" and _PROGRAM.fullmatch(text):
            return text
        if in_server in ("args", "launcher") and not _TELLING_FLAG.fullmatch(previous):
            return self._argument(text, where)
        if in_server == "url" or where == ("store",) or (where[0] in _PLAIN_SECTIONS and where[-1] == "url"):
            return self._url(text, where)
        return self._hidden(text, where)

    def _argument(self, text: str, where: tuple[str, ...]) -> str:
        flag, equals, value = text.partition("=")
        if equals and _FLAG.fullmatch(flag):
            return f"{flag}={value if _REFERENCE.fullmatch(value) else self._hidden(value, where)}"
        # A secret can look like a path, but not like one that is there.
        is_file = bool(re.search(r"[/.]", text)) and os.path.exists(os.path.join(self._folder, text))  # noqa: PTH110, PTH118
        return text if _FLAG.fullmatch(text) or _PACKAGE.fullmatch(text) or is_file else self._hidden(text, where)

    def _url(self, text: str, where: tuple[str, ...]) -> str:
        """Many a path is a secret, such as a webhook's."""
        if (url := _URL.fullmatch(text)) is None:
            return text if re.fullmatch(r"sqlite:[\w./~-]+", text) else self._hidden(text, where)
        scheme, credentials, host, target = url.groups("")
        credentials = credentials and self._hidden(credentials, where) + "@"
        target = target if _PLAIN_TARGET.fullmatch(target) else "/" + self._hidden(target, where)
        return scheme + credentials + host + target

    def _hidden(self, text: str, where: tuple[str, ...]) -> str:
        """The place is in the digest, so that it does not show which secrets are alike."""
        return f"<hidden {hmac.digest(self._key, json.dumps([where, text]).encode(), 'sha256').hex()[:12]}>"


def _is_plain(where: tuple[str, ...]) -> bool:
    if where[0] == _SERVERS:
        return bool(_PLAIN_IN_SERVER.fullmatch("/".join(where[2:])))
    if where[0] in ("agents", "groups", "functions"):  # their keys are names, which may be any word
        return True
    return where[0] in _PLAIN_SECTIONS and where[-1] != "url" and not any(map(_TELLING_KEY.fullmatch, where))


def _number(text: str) -> float | str:
    """As a number, if that keeps its spelling."""
    return float(text) if repr(float(Decimal(text))) == text else text
