"""Each client's variables, respelled as ours. No variable's value is looked up here, so none can be copied."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from substrate.adapter import JsonObject
from substrate.config.variables import escape
from substrate_adapters.mcp.clients.dialects import OTHER, Dialect
from substrate_adapters.mcp.servers.workspace import FOLDER

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_BRACED = re.compile(r"\$\{([^}]*)\}")
_BRACED_OR_BARE = re.compile(rf"\$\{{([^}}]*)\}}|(?<!\$)\$({_NAME})")
_OPENCODES = re.compile(r"\{((?:env|file):[^}]+)\}")
_PATTERNS = {"shell": _BRACED_OR_BARE, "opencode": _OPENCODES}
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
    importing: bool = False
    """Whether the client will launch a pointer, and so can hand over the values of its references."""
    follows_session: bool = False
    """Whether the project is the one open in the client's session, rather than always `workspace`."""

    def project(self, need: str) -> Path:
        if self.workspace is None:
            raise CannotHonour(
                f"{need} depends on the project that is open, and this file is for all projects. Write a full path, "
                "name the project as `workspace` under `include`, or move the server with `substrate import`."
            )
        return self.workspace


@dataclass
class Speller:
    """Respells the texts of one server, and keeps what that brings to light."""

    context: Context
    notes: list[str] = field(default_factory=list)
    handed: dict[str, str] = field(default_factory=dict)
    """For an import, the client's own spelling of each `${NAME}` that was written, by that name."""

    def respell(self, text: str) -> str:
        style = self.context.dialect.variables
        if style is None:
            return escape(text)
        respelled, copied = "", 0
        for found in _PATTERNS.get(style, _BRACED).finditer(text):
            if (ours := self._reference(found[found.lastindex or 1], found[0])) is not None:
                respelled += escape(text[copied : found.start()])
                if respelled.endswith("$") and ours.startswith("$"):
                    raise CannotHonour(
                        "a $ just before a variable cannot be told from an escape. Put it in the variable."
                    )
                respelled, copied = respelled + ours, found.end()
        return respelled + escape(text[copied:])

    def project(self, need: str) -> str:
        """The project's folder, for what counts from there."""
        if not self.context.follows_session:
            return escape(str(self.context.project(need)))
        if self.context.dialect.variables in ("editor", "roo"):
            self.handed[FOLDER] = f"${{{FOLDER}}}"
        return f"${{{FOLDER}}}"

    def _reference(self, inside: str, spelled: str) -> str | None:
        """None leaves it as text, as the client does."""
        style, unknown = self.context.dialect.variables, self.context.dialect is OTHER
        kind, _, rest = inside.partition(":")
        if kind == "env" and _OURS.fullmatch(rest) and (unknown or style not in ("braces", "shell")):
            return self._variable(f"{rest}:-" if style == "opencode" else rest, spelled)
        if kind == "file" and rest and (unknown or style in ("windsurf", "opencode")):
            if self.context.follows_session and self.context.workspace and not rest.startswith(("/", "~")):
                return self._variable(_name_for("MCP_FILE", rest), spelled)  # each checkout has its own
            return f"${{file:{rest if rest.startswith('~') else self.context.folder / rest}}}"
        if style in ("braces", "shell"):
            return self._variable(inside, spelled) if _OURS.fullmatch(inside) else None
        if style == "roo" and inside == FOLDER:
            return self.project(spelled)
        if style == "editor" and (ours := self._editors_own(inside, spelled)) is not None:
            return ours
        if _OURS.fullmatch(inside):
            title = self.context.dialect.title
            self.notes.append(
                f"{spelled} is passed on as written, as {title} does. For a variable, write ${{env:{kind}}}."
            )
        return None

    def _editors_own(self, inside: str, spelled: str) -> str | None:
        context = self.context
        if inside.startswith("input:"):
            return self._input(inside.removeprefix("input:"), spelled)
        if inside in (FOLDER, "workspaceRoot"):
            return self.project(spelled)
        if inside == f"{FOLDER}Basename":
            return self._variable(inside, spelled) if context.follows_session else escape(context.project(spelled).name)
        if _KNOWN_TO_EDITOR.fullmatch(inside):
            if context.importing:
                return self._variable(_name_for("MCP_EDITOR", inside), spelled)
            raise CannotHonour(f"only the editor knows {spelled}. Write the value, or use ${{env:NAME}}.")
        return {"userHome": escape(str(Path.home())), "pathSeparator": "/", "/": "/"}.get(inside)

    def _input(self, identifier: str, spelled: str) -> str:
        name = _name_for("MCP_INPUT", identifier)
        if not self.context.importing:
            self.notes.append(f"The input {identifier} is not asked for. The broker takes it from its variable {name}.")
        default = self.context.inputs.get(identifier, {}).get("default")
        usable = isinstance(default, str) and default and "}" not in default
        return self._variable(f"{name}:-{default}" if usable else name, spelled)

    def _variable(self, inside: str, spelled: str) -> str:
        """`inside` is a name, with or without a default."""
        name, mark, default = inside.partition(":-")
        if self.context.importing:
            spelled = spelled if spelled.endswith("}") else f"${{{name}}}"
            names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
            name = next(one for one in names if self.handed.setdefault(one, spelled) == spelled)
        return f"${{{name}{mark}{default}}}"


def variable(name: object, *, optional: bool = False) -> str:
    if not isinstance(name, str) or not re.fullmatch(_NAME, name):
        raise CannotHonour("a variable's name may have only letters, digits and underscores.")
    return f"${{{name}:-}}" if optional else f"${{{name}}}"


def _name_for(kind: str, text: str) -> str:
    return f"{kind}_{re.sub(r'[^A-Za-z0-9]', '_', text).upper()}"
