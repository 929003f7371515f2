"""Each client's variables, respelled as ours. No variable's value is looked up here, so none can be copied."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from substrate.adapter import JsonObject, escape
from substrate_adapters.mcp.clients.dialects import Dialect

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_BRACED = re.compile(r"\$\{([^}]*)\}")
_BRACED_OR_BARE = re.compile(rf"\$\{{([^}}]*)\}}|(?<!\$)\$({_NAME})")
_OURS = re.compile(rf"{_NAME}(:-.*)?")
_KNOWN_TO_EDITOR = re.compile(r"(command|config|workspaceFolder):.*|(relativeF|f)ile([A-Z]\w*)?|cwd|execPath")


class CannotHonour(Exception):
    """Something that a server's entry asks for, and without which it must not start."""


@dataclass(frozen=True, slots=True)
class Context:
    """What the rest of the file, and its place, mean for one server."""

    dialect: Dialect
    folder: Path
    workspace: Path | None
    """None for a file that applies to every project."""
    inputs: Mapping[str, JsonObject] = field(default_factory=dict)
    defaults: JsonObject = field(default_factory=dict)
    """Settings of ours that hold unless the server has its own."""
    disabled: bool = False

    def project(self, need: str) -> Path:
        if self.workspace is None:
            raise CannotHonour(
                f"{need} depends on the project that is open, and this file is for all projects. Write a full path, "
                "or name the project: `workspace` under `include`, or `substrate import --workspace`."
            )
        return self.workspace


def respell(text: str, context: Context, notes: list[str]) -> str:
    if context.dialect.variables is None:
        return escape(text)
    respelled, copied = "", 0
    for found in (_BRACED_OR_BARE if context.dialect.variables == "shell" else _BRACED).finditer(text):
        if (ours := _reference(found[found.lastindex or 1], context, notes)) is not None:
            respelled += escape(text[copied : found.start()])
            if respelled.endswith("$") and ours.startswith("$"):
                raise CannotHonour("a $ just before a variable cannot be told from an escape. Put it in the variable.")
            respelled, copied = respelled + ours, found.end()
    return respelled + escape(text[copied:])


def variable(name: object, *, optional: bool = False) -> str:
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise CannotHonour("a variable's name may have only letters, digits and underscores.")
    return f"${{{name}:-}}" if optional else f"${{{name}}}"


def _reference(inside: str, context: Context, notes: list[str]) -> str | None:
    """None leaves it as text, as the client does."""
    style = context.dialect.variables
    kind, _, rest = inside.partition(":")
    if kind == "env" and _OURS.fullmatch(rest) and (style in ("editor", "windsurf") or context.dialect.name == "other"):
        return f"${{{rest}}}"
    if kind == "file" and rest and (style == "windsurf" or context.dialect.name == "other"):
        return f"${{file:{rest if rest.startswith('~') else context.folder / rest}}}"
    if style in ("braces", "shell"):
        return f"${{{inside}}}" if _OURS.fullmatch(inside) else None
    if style == "editor" and (ours := _editors_own(inside, context, notes)) is not None:
        return ours
    if _OURS.fullmatch(inside):
        title = context.dialect.title
        notes.append(f"${{{inside}}} is passed on as written, as {title} does. For a variable, write ${{env:{kind}}}.")
    return None


def _editors_own(inside: str, context: Context, notes: list[str]) -> str | None:
    if inside.startswith("input:"):
        return _input(inside.removeprefix("input:"), context, notes)
    if inside in ("workspaceFolder", "workspaceRoot"):
        return escape(str(context.project(f"${{{inside}}}")))
    if inside == "workspaceFolderBasename":
        return escape(context.project(f"${{{inside}}}").name)
    if _KNOWN_TO_EDITOR.fullmatch(inside):
        raise CannotHonour(f"only the editor knows ${{{inside}}}. Write the value, or use ${{env:NAME}}.")
    return {"userHome": escape(str(Path.home())), "pathSeparator": "/", "/": "/"}.get(inside)


def _input(identifier: str, context: Context, notes: list[str]) -> str:
    name = "MCP_INPUT_" + re.sub(r"[^A-Za-z0-9]", "_", identifier).upper()
    notes.append(f"The input {identifier} is not asked for. The broker takes it from its variable {name}.")
    default = context.inputs.get(identifier, {}).get("default")
    return f"${{{name}:-{default}}}" if isinstance(default, str) and default and "}" not in default else f"${{{name}}}"
