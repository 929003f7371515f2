"""Showing an import to its owner without showing its secrets to whoever else sees the screen."""

import json
import re
from contextlib import suppress
from typing import Any

from substrate.adapter import JsonObject, Secrets
from substrate.config.secrets import HIDDEN, in_command, in_request
from substrate_adapters.mcp.clients.moving.forth import right_to
from substrate_adapters.mcp.clients.moving.launching import added_variables
from substrate_adapters.mcp.clients.moving.survey import Proposal

_REFERENCE = re.compile(r"(?<!\$)\$\{(?:file:[^}]+|\w+(?::-)?)\}")
_DEFAULT = re.compile(r"(\$\{(?:env:)?\w+:-)[^}]+\}")
_URL = re.compile(r"\w+://\S+")
_TOKEN_LIKE = re.compile(r"(?<![\w/@.-])(?=[\w-]*\d)(?=[\w-]*[A-Za-z])[\w-]{20,}")
_SCHEMES = ("", "Bearer", "Basic", "Token")


def describe(proposal: Proposal) -> str:
    file, plan = proposal.file, proposal.plan
    lines = _describe_steps(proposal) if plan.steps else [f"Nothing in {file.source.path} is left to move."]
    for setting in proposal.settings:
        was = "" if setting.before is None else f" (was {json.dumps(setting.before, default=str)})"
        lines += [f"\nSo that {file.dialect.title} waits while a broker starts, {setting.file}:", f"  + {setting}{was}"]
    lines += [f"note: {note}" for note in plan.notes]
    lines += [f"{name} stays with {file.dialect.title}. {cause}" for name, cause in plan.staying.items()]
    return "\n".join(lines)


def _describe_steps(proposal: Proposal) -> list[str]:
    file, plan = proposal.file, proposal.plan
    lines = [f"The broker's config, {proposal.record.config}:"]
    for name in dict.fromkeys(step.move.name for step in plan.steps):
        changes = plan.changes.get(name, {})
        if kept := {key: value for key, value in changes.items() if value is not None}:
            lines.append(f"  + {name}: {json.dumps(masked(kept), ensure_ascii=False)}")
        if dropped := [key for key in changes if key not in kept]:
            lines.append(f"  - {name}: {', '.join(dropped)}")
        if not changes:
            lines.append(f"    {name} is already there")
    if rights := dict.fromkeys(right_to(step.move) for step in plan.steps if not step.renews):
        lines.append(f"\nThe agent {proposal.situation.agent} may use: {' '.join(rights)}")
    lines.append(f"\nThe file of {file.dialect.title}, {file.source.path}:")
    for step in plan.steps:
        pointer = _DEFAULT.sub(rf"\1{HIDDEN}}}", json.dumps(_without_added(step.pointer), ensure_ascii=False))
        lines += [f"  {'.'.join(step.move.where)}", f"    - {', '.join(step.written)}", f"    + {pointer}"]
    return lines


def _without_added(pointer: JsonObject) -> JsonObject:
    """The values that its owner has put in a pointer may be secrets."""
    keys = [key for key in ("env", "environment") if key in pointer]
    return pointer | {key: pointer[key] | dict.fromkeys(added_variables(pointer, key), HIDDEN) for key in keys}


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
