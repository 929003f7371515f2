"""Entries that lead a client to the broker: writing them, and knowing one again."""

from __future__ import annotations

import os.path
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from substrate.adapter import Config, Home, JsonObject, SubstrateError
from substrate.config.variables import UnsetVariable, expand
from substrate_adapters.mcp.clients.dialects import CODEX, Dialect

_THIS_HOST = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1?")
_PROGRAM = re.compile(r"substrate(-broker)?")


def stdio_pointer(dialect: Dialect, agent: str, server: str | None, options: list[str]) -> JsonObject:
    """It holds no secret: the command signs with the agent's key. The path is full, as a desktop's PATH is poor."""
    script = Path(sys.executable).with_name("substrate")
    program, *before = [str(script)] if script.exists() else [sys.executable, "-m", "substrate"]
    args = [*before, "stdio", "--as", agent, *(["--server", server] if server else []), *options]
    launch = {"command": [program, *args]} if dialect.listed else {"command": program, "args": args}
    return ({"type": dialect.command_type} if dialect.command_type else {}) | launch


def words_of(written: JsonObject) -> list[str]:
    """The program and arguments of an entry, in any client's spelling."""
    if isinstance(older := written.get("command"), dict):
        written = {"command": older.get("path"), "args": older.get("args")}
    command, args = written.get("command"), written.get("args")
    words = [*(command if isinstance(command, list) else [command]), *(args if isinstance(args, list) else [])]
    return list(map(str, words))


def http_pointer(dialect: Dialect, url: str, variable: str) -> JsonObject:
    """The token is left to a variable, in the client's own spelling, if it has any."""
    if dialect is CODEX:
        return {"url": url, "bearer_token_env_var": variable}
    spellings = {
        None: "TOKEN",
        "braces": f"${{{variable}}}",
        "shell": f"${{{variable}}}",
        "opencode": f"{{env:{variable}}}",
    }
    token = spellings.get(dialect.variables, f"${{env:{variable}}}")
    pointer: JsonObject = {dialect.url_key or "url": url, "headers": {"Authorization": f"Bearer {token}"}}
    return ({"type": dialect.url_type} if dialect.url_type else {}) | pointer


@dataclass(frozen=True, slots=True)
class ThisBroker:
    home: Path
    urls: tuple[str, ...]
    """Its HTTP and gRPC addresses."""

    @classmethod
    def of(cls, config: Config | None, home: Home) -> ThisBroker:
        announced = home.announcement()
        urls = [config and config.settings.public_url]
        if announced and announced.http_url:
            urls += [
                announced.http_url,
                announced.grpc_url,
                (announced.doors or {}).get("mcp", "").removesuffix("/mcp"),
            ]
        if config:
            own = [config.settings.http, config.settings.doors.get("mcp", "off")]
            urls += [f"http{'s' if config.settings.tls else ''}://{address}" for address in own if address != "off"]
            urls += [config.settings.grpc]
        return cls(home.path, tuple(url for url in urls if url))

    def is_target_of(self, entry: JsonObject) -> bool:
        """To serve such an entry would be to wrap ourselves without end."""
        words = [_expanded(word) for word in (entry.get("command") or entry.get("url") or "", *entry.get("args", ()))]
        if "stdio" in words and any(_PROGRAM.fullmatch(Path(word).name) for word in words[: words.index("stdio")]):
            options = dict(pairwise(part for word in words for part in word.split("=", 1)))
            env = entry.get("env", {})
            if url := options.get("--url") or env.get("SUBSTRATE_URL"):
                return self._answers_at(url)
            home = options.get("--home") or env.get("SUBSTRATE_HOME")
            return not home or os.path.realpath(os.path.expanduser(_expanded(home))) == os.path.realpath(self.home)  # noqa: PTH111
        # Among the arguments, a URL is that of a bridge such as mcp-remote.
        return any(re.match(r"https?://[^?#]*/mcp\b", word) and self._answers_at(word) for word in words)

    def _answers_at(self, url: str) -> bool:
        place, path = _place(url)
        return any(place == ours and f"{path}/".startswith(f"{base}/") for ours, base in map(_place, self.urls) if ours)


def _place(url: str) -> tuple[tuple[str, int] | None, str]:
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None, ""
    default = 443 if parts.scheme == "https" else 80
    return ("localhost" if _THIS_HOST.fullmatch(host) else host, default if port is None else port), parts.path


def _expanded(word: str) -> str:
    with suppress(UnsetVariable, SubstrateError):
        return expand(word, os.environ).strip()
    return word
