"""Showing an entry to its owner without showing its secrets to whoever else sees the screen."""

import re
from contextlib import suppress
from typing import Any

from substrate.adapter import HIDDEN, JsonObject, Secrets, in_command, in_request

_REFERENCE = re.compile(r"(?<!\$)\$\{(?:file:[^}]+|\w+(?::-)?)\}")
_DEFAULT = re.compile(r"(\$\{\w+:-)[^}]+\}")
_URL = re.compile(r"\w+://\S+")
_TOKEN_LIKE = re.compile(r"(?<![\w/@.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
_SCHEMES = ("", "Bearer", "Basic", "Token")


def masked(entry: JsonObject) -> JsonObject:
    """A value in `env` or `headers` is shown only if it is a reference. Elsewhere, what looks secret is hidden."""
    secrets = _secrets_in(entry)
    shown = {key: _hide(secrets, value) if key in ("command", "args", "url") else value for key, value in entry.items()}
    for key in {"env", "headers"} & entry.keys():
        shown[key] = {name: value if _only_refers(value) else HIDDEN for name, value in entry[key].items()}
    if not _only_refers(entry.get("oauth", {}).get("client_secret", "")):
        shown["oauth"] = entry["oauth"] | {"client_secret": HIDDEN}
    return shown


def _secrets_in(entry: JsonObject) -> Secrets:
    words = [*entry.get("command", "").split(), *entry.get("args", ()), entry.get("url", "")]
    found = [*in_command(words, {}), *in_command(" ".join(words).split(), {}), *_TOKEN_LIKE.findall(" ".join(words))]
    for url in _URL.findall(" ".join(words)):
        with suppress(ValueError):
            found += in_request(url, {})
    return Secrets(value for value in found if not _only_refers(value))


def _hide(secrets: Secrets, value: Any) -> Any:
    if isinstance(value, list):
        return [_hide(secrets, word) for word in value]
    return _DEFAULT.sub(rf"\1{HIDDEN}}}", secrets.hide(value))


def _only_refers(value: str) -> bool:
    return _REFERENCE.sub("", value).strip() in _SCHEMES
