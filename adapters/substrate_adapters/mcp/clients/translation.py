"""One server of a client's file as an entry of our own config.

A key that limits a server, such as a disabled flag or a tool filter, is honoured whichever client's spelling it has:
entries are pasted from one client to another, and to ignore a limit would be to fail open. An import
leaves filters and deadlines out, because the client keeps them and goes on applying them.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from substrate.adapter import JsonObject
from substrate.base.names import suggestion
from substrate.config.variables import escape
from substrate_adapters.mcp.clients.dialects import COPILOT
from substrate_adapters.mcp.clients.references import CannotHonour, Context, Speller, variable
from substrate_adapters.mcp.oauth.settings import at_port
from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.servers.workspace import FOLDER

_TYPES = {"stdio": "stdio", "sse": "sse", "http": "http", "streamablehttp": "http", "local": "stdio", "remote": ""}
_RELATIVE = re.compile(r"(--?[\w-]+=)?\.\.?(/.*)?")
_IDLE_KEYS = ("source", "gallery", "version", "name", "settings", "$schema")
_LOGIN_KEYS = ("oauth", "auth", "scopes", "oauthScopes", "oauth_resource")
_CLIENTS_OWN = ("call_timeout", "start_timeout", "include_tools", "exclude_tools")
_REFUSED = {
    **dict.fromkeys(
        ("headersHelper", "http_headers_helper"),
        "the broker runs nothing from this file but a server's own command. Put the value among the server's headers.",
    ),
    "sandboxEnabled": "the broker lacks the editor's sandbox. Put the server in the broker's config with a `launcher`.",
    **dict.fromkeys(("launcher", "user"), "only the broker's own config can confine a server. Put this one there."),
    **dict.fromkeys(
        ("remote", "environment_id", "experimental_environment"),
        "the broker cannot start a server on the client's remote host.",
    ),
    "authProviderType": "the broker cannot use Google's credentials. Put a token in `headers`.",
}
_HARMLESS = {"authProviderType": "dynamic_discovery", "environment_id": "local", "experimental_environment": "local"}


@dataclass(frozen=True, slots=True)
class Translation:
    """What one server of a client's file comes to."""

    entry: JsonObject
    notes: tuple[tuple[str, str], ...]
    """By the client's key, what has no effect or needs the reader's attention."""
    fault: tuple[str | None, str] | None
    """The key and the cause, if the server must not start."""
    handed: Mapping[str, str] = field(default_factory=dict)
    """For an import, the client's own spelling of each `${NAME}` in the entry, by that name."""


def translate(server: Any, context: Context) -> Translation:
    translator = _Translator(context)
    try:
        return Translation(translator.run(server), tuple(translator.notes), None, translator.speller.handed)
    except CannotHonour as error:
        off = isinstance(server, dict) and (server.get("disabled") is True or server.get("enabled") is False)
        entry = _command_of(server, context) | {"disabled": off or context.disabled}
        return Translation(entry, (), (translator.key, str(error)))


def _command_of(server: Any, context: Context) -> JsonObject:
    """Enough to know a pointer by, whose other keys may hold what only its client can make sense of."""
    with suppress(CannotHonour):
        return _Translator(context).run({key: _of(dict, server).get(key) for key in ("command", "args")})
    return {}


class _Translator:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.speller = Speller(context)
        self.entry: JsonObject = {}
        self.notes: list[tuple[str, str]] = []
        self.key: str | None = None

    def run(self, server: Any) -> JsonObject:
        if not isinstance(server, dict):
            raise CannotHonour("this must be a mapping with `command` or `url`.")
        if isinstance(older := server.get("command"), dict):  # Zed's older form
            server = server | {"command": None} | {"command" if key == "path" else key: older[key] for key in older}
        elif self.context.dialect.listed and isinstance(older, list) and older:
            server = server | {"command": older[0], "args": older[1:]}
        for self.key, value in server.items():
            if value is not None and self.key:
                self._take(self.key, value)
        self.key = None
        self._complete(server)
        try:
            Entry.model_validate(self.entry)
        except ValidationError as error:
            fault = error.errors()[0]
            raise CannotHonour(
                ": ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")]) + "."
            ) from None
        return self.entry

    def _take(self, key: str, value: Any) -> None:
        if key in _REFUSED:
            if value and value != _HARMLESS.get(key):
                raise CannotHonour(_REFUSED[key])
        elif key == "timeout" and self.context.dialect.timeout_unit:
            self.entry["call_timeout"] = _duration(value, self.context.dialect.timeout_unit)
        elif key == "tools" and self.context.dialect is COPILOT:
            if "*" not in _tools(self, value):
                self._merge("include_tools", _tools(self, value))
        elif key == "cwd" and self.context.follows_session:
            _scalar(value)  # it stays in the pointer, so the client goes there before it launches that
        elif key in _KEYS:
            ours, convert = _KEYS[key]
            self._merge(ours, convert(self, value))
        elif value and key not in _IDLE_KEYS:
            hint = suggestion(key, _KEYS)
            self.notes.append((key, f"this key has no effect in the broker.{hint}"))

    def _merge(self, ours: str, value: Any) -> None:
        earlier = self.entry.get(ours)
        if isinstance(earlier, dict):
            value = earlier | value
        elif ours == "include_tools" and earlier is not None:
            value = [tool for tool in earlier if tool in value]
        elif isinstance(earlier, list):
            value = earlier + value
        elif ours == "disabled":
            value = earlier or value
        elif ours == "url" and earlier and self.key != "httpUrl":
            value = earlier
        if value or ours == "include_tools":
            self.entry[ours] = value

    def _complete(self, server: JsonObject) -> None:
        entry, context = self.entry, self.context
        if "url" in entry and "command" not in entry:
            for self.key in ("args", "env", "cwd"):
                if entry.pop(self.key, None):
                    self.notes.append((self.key, "this key has no effect on a server with a URL."))
            if server.get("httpUrl") or context.dialect.streamable_only:
                entry.setdefault("type", "http")
            elif entry.get("type") == "http" and ("servers",) in context.dialect.roots:
                del entry["type"]  # VS Code falls back to SSE
        elif "command" in entry:
            if entry.pop("oauth", None):
                self.notes.append((next(filter(server.get, _LOGIN_KEYS)), "this key has no effect on a command."))
            if context.follows_session:
                self._place_for_others(server.get("cwd") if context.dialect.reads_cwd else None)
            else:
                self._place_command()
        elif context.dialect.name == "zed":
            raise CannotHonour("an extension provides this server, so only Zed can start it.")
        self.key = None
        self.entry = entry | {key: value for key, value in context.defaults.items() if key not in entry}
        if context.disabled:
            self.entry["disabled"] = True
        if context.importing:
            self.entry = {key: value for key, value in self.entry.items() if key not in _CLIENTS_OWN}

    def _place_for_others(self, cwd: Any) -> None:
        """Say where it runs for a caller that brings no folder, unless that would be to guess the project."""
        entry, project = self.entry, self.context.workspace
        in_project = _is_relative(entry["command"]) or any(map(_RELATIVE.fullmatch, entry.get("args", ())))
        names_project = f"${{{FOLDER}" in str(entry)
        if project is None and (names_project or (in_project and not cwd)):
            return
        with suppress(CannotHonour):
            fixed = _Translator(replace(self.context, importing=False, follows_session=False))
            usual = escape(str(project or Path.home()))
            folder = fixed.path(cwd) if cwd else usual
            if folder == usual or not names_project:  # for such a caller, the one folder is also the project
                entry["default_cwd"] = folder

    def _place_command(self) -> None:
        """Our entries count paths from the broker's config, so these must say where they start."""
        entry = self.entry
        if "cwd" not in entry:
            self.key = "args"
            for word in filter(_RELATIVE.fullmatch, entry.get("args", ())):
                self.context.project(f"the path {word}")
            entry["cwd"] = escape(str(self.context.workspace or Path.home()))
        if _is_relative(entry["command"]):
            entry["command"] = str(Path(entry["cwd"], entry["command"]))

    def text(self, value: Any) -> str:
        respelled = self.speller.respell(_scalar(value))
        self.notes += [(self.key or "", note) for note in self.speller.notes if (self.key, note) not in self.notes]
        self.speller.notes.clear()
        return respelled

    def path(self, value: Any) -> str:
        path = self.text(value)
        if not path or path.startswith(("/", "~", "$")):
            return path
        return str(Path(self.speller.project(f"the path {path}"), path))

    def texts(self, value: Any) -> list[str]:
        return [self.text(item) for item in _of(list, value)]

    def pairs(self, value: Any) -> dict[str, str]:
        return {name: self.text(item) for name, item in _of(dict, value).items() if item is not None}

    def oauth(self, value: Any) -> JsonObject:
        return oauth_of(value, self.text, lambda note: self.notes.append((self.key or "", note)))


# Clients write the same words as clientId, client_id and CLIENT_ID.
_OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "redirecturi": "redirect_uri",
    "callbackurl": "redirect_uri",
    "issuer": "issuer",
    "resource": "resource",
}


def oauth_of(settings: Any, text: Callable[[Any], str], ignored: Callable[[str], None]) -> JsonObject:
    """A client's OAuth settings as our `oauth` key. `text` respells a value's variables."""
    if isinstance(settings, bool) or settings == "oauth":
        return {}
    if settings in ("chatgpt", "ema_auth"):
        raise CannotHonour("only Codex has that login. Put a token in `http_headers`, or remove this to use OAuth.")
    if not isinstance(settings, dict):
        raise CannotHonour("this must be a mapping, with keys such as `clientId` and `scopes`.")
    oauth: JsonObject = {}
    for key, value in sorted(settings.items(), key=lambda item: item[0] == "callback_port"):
        word = key.replace("_", "").lower()
        if value in (None, "", []) or word == "enabled":
            continue
        if word in _OAUTH_KEYS:
            oauth[_OAUTH_KEYS[word]] = text(value)
            if key == "redirectUri" and re.fullmatch(r"[\w.]+:\d+", str(value)):  # Amazon Q's is a host and a port
                oauth["redirect_uri"] = f"http://{value}"
        elif word in ("scope", "scopes"):
            oauth["scopes"] = _scopes(value, text)
        elif word == "audiences":
            oauth["parameters"] = {"audience": " ".join(_scopes(value, text))}
        elif key == "callback_port":  # Codex's, which goes into the address that it registered
            oauth["redirect_uri"] = at_port(oauth.get("redirect_uri"), text(value))
        elif word == "callbackport":
            oauth.setdefault("redirect_uri", f"http://localhost:{text(value)}/callback")
        else:
            ignored(f"`{key}` has no effect in the broker, which asks the server how to log in.")
    # Unlike a client's id and secret, these are not expanded, and a variable would be sent as it is written.
    if any("${" in str(oauth.get(key, "")) for key in ("scopes", "redirect_uri", "issuer", "resource", "parameters")):
        raise CannotHonour("only the client's id and secret can come from variables. Write the other values out.")
    return oauth


def _scopes(value: Any, text: Callable[[Any], str]) -> list[str]:
    return [scope for item in (value if isinstance(value, list) else [value]) for scope in text(item).split()]


def _is_relative(program: str) -> bool:
    return "/" in program and not program.startswith(("/", "~", "$"))


def _scalar(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise CannotHonour("this must be text.")
    return str(value).lower() if isinstance(value, bool) else str(value)


def _of(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise CannotHonour('this must be a list, such as ["a", "b"].' if kind is list else "this must be a mapping.")
    return value


def _flag(value: Any) -> bool:
    if (spelled := str(value).lower()) not in ("true", "false"):
        raise CannotHonour("this must be true or false.")
    return spelled == "true"


def _duration(value: Any, unit: float) -> str:
    try:
        milliseconds = float(_scalar(value)) * unit * 1000
    except ValueError:
        milliseconds = math.nan
    if not 1 <= milliseconds < 1e12:
        raise CannotHonour(f"this must be a number of {'seconds' if unit == 1 else 'milliseconds'}, above 0.")
    whole = round(milliseconds)
    return f"{whole}ms" if whole % 1000 else f"{whole // 1000}s"


def _type(_: _Translator, value: Any) -> str:
    if (spelled := re.sub(r"[-_]", "", _scalar(value).lower())) in _TYPES:
        return _TYPES[spelled]
    raise CannotHonour("the broker speaks only stdio, http and sse.")


def _tools(_: _Translator, value: Any) -> list[str]:
    return [_scalar(tool).partition("(")[0] for tool in _of(list, value)]  # Gemini's may be written `tool(args)`


def _forwarded(_: _Translator, value: Any) -> dict[str, str]:
    names = [item.get("name") if isinstance(item, dict) else item for item in _of(list, value)]
    return {str(name): variable(name, optional=True) for name in names}


def _forwarded_headers(_: _Translator, value: Any) -> dict[str, str]:
    return {header: variable(name, optional=True) for header, name in _of(dict, value).items()}


_Rule = tuple[str, Callable[[_Translator, Any], Any]]
_REACH: dict[str, _Rule] = {
    "command": ("command", _Translator.text),
    "args": ("args", _Translator.texts),
    **dict.fromkeys(("env", "environment"), ("env", _Translator.pairs)),
    "env_vars": ("env", _forwarded),
    "envFile": ("env_file", _Translator.path),
    "cwd": ("cwd", _Translator.path),
    **dict.fromkeys(("type", "transportType"), ("type", _type)),
    **dict.fromkeys(("url", "serverUrl", "httpUrl"), ("url", _Translator.text)),
    **dict.fromkeys(("headers", "http_headers"), ("headers", _Translator.pairs)),
    "env_http_headers": ("headers", _forwarded_headers),
    **dict.fromkeys(("oauth", "auth"), ("oauth", _Translator.oauth)),
    **dict.fromkeys(
        ("scopes", "oauthScopes"), ("oauth", lambda translator, value: translator.oauth({"scopes": value}))
    ),
    "oauth_resource": ("oauth", lambda translator, value: translator.oauth({"resource": value})),
    "bearer_token_env_var": ("headers", lambda _, name: {"Authorization": f"Bearer {variable(name)}"}),
}
_KEYS: dict[str, _Rule] = _REACH | {
    "disabled": ("disabled", lambda _, value: _flag(value)),
    "enabled": ("disabled", lambda _, value: not _flag(value)),
    **dict.fromkeys(("includeTools", "enabled_tools"), ("include_tools", _tools)),
    **dict.fromkeys(("excludeTools", "disabledTools", "disabled_tools"), ("exclude_tools", _tools)),
    "tool_timeout_sec": ("call_timeout", lambda _, value: _duration(value, 1)),
    "startup_timeout_sec": ("start_timeout", lambda _, value: _duration(value, 1)),
    "startup_timeout_ms": ("start_timeout", lambda _, value: _duration(value, 0.001)),
    "description": ("description", lambda _, value: _scalar(value)),
}

REACH_KEYS = frozenset({*_REACH, "dev", "authProviderType"})
"""The keys that say how to reach a server, which a pointer replaces. The others are the client's own business."""
