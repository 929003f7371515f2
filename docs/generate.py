"""Writes the reference pages from the code: `python docs/generate.py FOLDER`, as `make generated` does."""

import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import typer

import substrate
import substrate_adapters
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_duration
from substrate.cli.commands import app
from substrate.config.types import descriptions_of
from substrate.daemon.config import config_schema
from substrate.kernel.providers.builtin import Kind, typed_builtin

Schema = dict[str, Any]

_NOTICE = "<!-- Written from the code by `make generated`. Change the code, not this page. -->"
_SHARED = ("--as", "--home", "--url", "--key", "--ca", "--json")
_WORDS = {"string": "text", "boolean": "true or false", "object": "object", "array": "list"}
_BY_EXAMPLE = {"30s": "duration", "16MiB": "size", "30d": "duration or `forever`"}
_STEPS = {"[].": "It is a list, and each item has:", ".NAME.": "Each entry has a name of your choice, and:", ".": ""}
_KINDS = {
    Kind.QUERY: "It only reads or waits. The call is checked, and not recorded.",
    Kind.SIGNAL: "It acts on something whose own record shows that, as a cancel does. It is checked, and not recorded.",
    Kind.CHANGE: "It changes the store, in the one transaction that also records the call.",
    Kind.ACTION: "It acts outside the store, and is recorded before and after, like any provider's tool.",
    Kind.STORED: "It begins a run of a workflow, which is then the call.",
}


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column with nothing in it is left out."""
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    kept = [index for index in range(len(columns)) if any(row[index] for row in cells)]
    lines = [columns, ["---"] * len(columns), *cells]
    return "\n".join(f"| {' | '.join(line[index] for index in kept)} |" for line in lines) if cells else ""


def prose(text: str | None) -> str:
    """Help is plain text with `code` in it, so nothing else in it may act as Markdown."""
    parts = re.split(r"(`[^`]*`)", text or "")
    return "".join(part if part.startswith("`") else re.sub(r"([*<$\[])", r"\\\1", part) for part in parts)


def link(heading: str, text: str) -> str:
    return f"[`{text}`](#{re.sub(r'[^a-z0-9_ -]', '', heading.lower()).replace(' ', '-')})"


def first_sentence(text: str | None) -> str:
    return prose(re.split(r"(?<=\.)\s", text or "")[0])


def command_line() -> Iterator[str]:
    root = typer.main.get_command(app)
    commands = dict(_subcommands(root))
    yield "# The command line"
    yield "Every command of `substrate`. [The guide](../guides/operate/cli.md) explains their output and statuses."
    rows = ([link(f"substrate {name}", name), first_sentence(one.help)] for name, one in commands.items())
    yield table(["Command", "What it does"], rows)
    yield "## Shared options"
    yield "Each command names those that it takes. They may also stand before the command's name."
    yield _parameters(one for one in commands["call"].params if one.opts[0] in _SHARED)
    for name, command in commands.items():
        yield from _command(f"substrate {name}", command, "##")


def _subcommands(group: Any) -> Iterator[tuple[str, Any]]:
    for name in group.list_commands(None) if hasattr(group, "list_commands") else ():
        yield name, group.get_command(None, name)


def _command(name: str, command: Any, level: str) -> Iterator[str]:
    shown = [one for one in command.params if not one.hidden]
    own = [one for one in shown if one.opts[0] not in _SHARED]
    arguments = [_argument(one) for one in own if one.param_type_name == "argument"]
    yield f"{level} {name}"
    yield prose(command.help)
    if getattr(command, "invoke_without_command", True):
        yield f"```\n{' '.join([name, *['[OPTIONS]'] * (len(shown) > len(arguments)), *arguments])}\n```"
    yield _parameters(own)
    if shared := [f"`{one.opts[0]}`" for one in shown if one not in own]:
        yield f"[Shared options](#shared-options): {', '.join(shared)}."
    for inner, one in _subcommands(command):
        yield from _command(f"{name} {inner}", one, "###")


def _argument(parameter: Any) -> str:
    name = parameter.metavar or parameter.name.upper()
    name += "..." if parameter.nargs == -1 and "..." not in name else ""
    return name if parameter.required or name.startswith("[") else f"[{name}]"


def _parameters(parameters: Iterable[Any]) -> str:
    return table(["Argument or option", "Meaning"], ([f"`{_spelling(one)}`", _help(one)] for one in parameters))


def _spelling(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return _argument(parameter).replace("[", "").replace("]", "")
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    usual = "N" if parameter.type_descriptor.annotation is int else parameter.name.rpartition("_")[2].upper()
    return names if parameter.is_flag else f"{names} {parameter.metavar or usual}"


def _help(parameter: Any) -> str:
    is_option, default = parameter.param_type_name == "option", parameter.default
    choices = [f"`{choice}`" for choice in parameter.type_descriptor.choices or ()]
    sentences = [
        parameter.help and prose(parameter.help.rstrip(".") + "."),
        choices and is_option and f"One of {', '.join(choices)}.",
        is_option and parameter.required and "Required.",
        is_option and parameter.multiple and "repeated" not in parameter.help and "May be repeated.",
        default and f"Default: `{parameter.opts[0] if default is True else default}`.",
        parameter.envvar and f"Also `${parameter.envvar}`.",
    ]
    return " ".join(filter(None, sentences))


class Key(NamedTuple):
    """One key of a JSON Schema, at any depth."""

    path: str
    kind: str
    default: str
    description: str


def keys_of(schema: Schema, root: Schema, prefix: str = "", seen: dict[str, str] | None = None) -> Iterator[Key]:
    """Depth first. `seen` has the place where each definition was listed, so that none is listed twice."""
    seen = {} if seen is None else seen
    for name, member in schema.get("properties", {}).items():
        path, forms = prefix + name, _forms(member, root)
        description = prose(next((one["description"] for one in (member, *forms) if "description" in one), ""))
        inner: list[Key] = []
        for place, nested in _objects(member, root, path):
            first = seen.setdefault(json.dumps(nested), place)
            if first == place:
                inner += keys_of(nested, root, f"{place}.", seen)
            else:
                description += f" Its keys are those of `{first}`."
        kind = _kind(member, root)
        default = "required" if name in schema.get("required", ()) else "" if inner else _default(member, kind)
        yield Key(path, kind, default, description.strip())
        yield from inner


def _forms(schema: Any, root: Schema) -> list[Schema]:
    """The alternatives that a schema allows, but for null."""
    if not isinstance(schema, dict):
        return []
    if "$ref" in schema:
        return _forms(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    alternatives = schema.get("anyOf") or schema.get("oneOf")
    if alternatives:
        return [form for one in alternatives for form in _forms(one, root)]
    return [] if schema.get("type") == "null" else [schema]


def _objects(schema: Any, root: Schema, path: str) -> Iterator[tuple[str, Schema]]:
    for form in _forms(schema, root):
        if "properties" in form:
            yield path, form
        yield from _objects(form.get("items"), root, f"{path}[]")
        yield from _objects(form.get("additionalProperties"), root, f"{path}.NAME")


def _kind(schema: Any, root: Schema) -> str:
    kinds = dict.fromkeys(_kind_of_form(form, root) for form in _forms(schema, root))
    if "text" in kinds and (listed := [kind for kind in kinds if kind.startswith("list of")]):
        return f"{listed[0]}, or a single one"
    return " or ".join(kinds) or "any"


def _kind_of_form(form: Schema, root: Schema) -> str:
    kind = form.get("type", "any")
    if "enum" in form or "const" in form:
        return ", ".join(map(_literal, form.get("enum") or [form["const"]]))
    if known := _BY_EXAMPLE.get(str(form.get("examples", [""])[0])):
        return known
    if isinstance(kind, list):
        return "text" if "boolean" in kind else "number"
    inside = _kind(form.get("items") or form.get("additionalProperties"), root)
    if inside != "any":
        inside = re.sub(r"\b(object|integer|number|duration)\b", r"\1s", inside)
        return f"list of {inside}" if kind == "array" else f"{inside} by name"
    return "path" if form.get("format") == "path" else _WORDS.get(kind, kind)


def _default(schema: Schema, kind: str) -> str:
    value = schema.get("default")
    if value in (None, "", [], {}):
        return ""
    if isinstance(value, int | float) and kind.startswith("duration"):
        value = format_duration(value)
    elif isinstance(value, int) and kind.startswith("size"):
        unit, name = next(
            one for one in ((2**30, "GiB"), (2**20, "MiB"), (2**10, "KiB"), (1, "B")) if not value % one[0]
        )
        value = f"{value // unit}{name}"
    return _literal(value)


def _literal(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def config() -> Iterator[str]:
    schema = config_schema()
    sections: dict[str, list[Key]] = {}
    for key in keys_of(schema, schema):
        sections.setdefault(re.split(r"[.\[]", key.path)[0], []).append(key)
    yield "# The config"
    yield (
        "Every key of `substrate.yaml`. [The guide](../guides/operate/configuration.md) says how it is loaded,\n"
        "and [the JSON Schema](../schemas/config.json) is for editors."
    )
    yield (
        "A duration is written like `30s` or `5m`, and a size like `16MiB`. A relative path starts at the config's\n"
        "folder. A type such as `numbers by name` is a mapping from names of your choice."
    )
    columns = ["Key", "Type", "Default", "Meaning"]
    rows = ([link(name, name) if inner else f"`{name}`", *top[1:]] for name, (top, *inner) in sections.items())
    yield table(columns, rows)
    for name, (top, *inner) in sections.items():
        if inner:
            step = next(step for step in _STEPS if inner[0].path.startswith(name + step))
            yield from (f"## {name}", f"{top.description} {_STEPS[step]}".strip())
            yield table(columns, ([f"`{key.path.removeprefix(name + step)}`", *key[1:]] for key in inner))


def builtins() -> dict[str, Any]:
    """Each built-in tool's method, from the source, since a broker has only those that it is set up for."""
    found = {}
    for package in (substrate, substrate_adapters):
        folder = Path(package.__path__[0])
        for file in (file for file in folder.rglob("*.py") if "@builtin(" in file.read_text(encoding="utf-8")):
            name = ".".join(file.relative_to(folder.parent).with_suffix("").parts).removesuffix(".__init__")
            for _, owner in inspect.getmembers(import_module(name), inspect.isclass):
                methods = filter(inspect.isfunction, vars(owner).values())
                found |= {method.builtin.name: method for method in methods if hasattr(method, "builtin")}
    return dict(sorted(found.items()))


def tools() -> Iterator[str]:
    methods = builtins()
    definitions = {name: typed_builtin(method).definition for name, method in methods.items()}
    yield "# Built-in tools"
    yield (
        "The broker's own features are tools, so every door reaches them, and rights and rules apply to them. Those\n"
        "of `substrate` are for agents, and those of `admin` for operators. A tool needs a right that names it,\n"
        "unless its entry says otherwise. An adapter's tools are there once it is installed.\n"
        "Each tool is of one kind:"
    )
    yield table(["Kind", "Meaning"], ([kind.name.lower(), _KINDS[kind]] for kind in Kind))
    for provider, title in (("substrate.", "For agents"), ("admin.", "For operators")):
        names = [name for name in methods if name.startswith(provider)]
        yield f"## {title}"
        rows = ([link(name, name), first_sentence(definitions[name].get("description"))] for name in names)
        yield table(["Tool", "What it does"], rows)
        for name in names:
            yield from _tool(name, methods[name].builtin, definitions[name])


def _who_may_call(name: str, marks: Any) -> str:
    if not marks.personal or name == "substrate.approval":  # which is personal only to the broker's own calls
        return ""
    return "It needs no right for what is the caller's own." if marks.object else "Every agent may call it."


def _tool(name: str, marks: Any, definition: Schema) -> Iterator[str]:
    takes, gives = definition["inputSchema"], definition.get("outputSchema", {})
    facts = [
        f"Kind: {marks.kind.name.lower()}.",
        _who_may_call(name, marks),
        isinstance(marks.object, str) and f"A right can be narrowed to one `{marks.object}`, as `{name}:PATTERN`.",
        marks.secret and f"`{marks.secret}` is given once, and not stored.",
    ]
    yield from (f"### {name}", prose(definition.get("description")), " ".join(filter(None, facts)))
    rows = ([f"`{key.path}`", *key[1:]] for key in keys_of(takes, takes))
    yield table(["Argument", "Type", "Default", "Meaning"], rows)
    results = keys_of(gives, gives)
    yield table(["Result", "Type", "Meaning"], ([f"`{key.path}`", key.kind, key.description] for key in results))


def errors() -> Iterator[str]:
    yield "# Errors"
    yield (
        "Every error has a stable `reason` for programs and a `message` that says what to do next. Some have\n"
        "`details`: `field` (a JSON Pointer), `limit` and `maximum`, or `retry_after` in seconds. New reasons may be\n"
        "added. Those marked ↻ may pass if the same request is sent again under the same idempotency key."
    )
    texts, rows = descriptions_of(Reason), []
    for reason in Reason:
        meaning, remedy = re.split(r"\sRemedy:\s", texts[reason])
        rows.append([f"`{reason}`{' ↻' * SubstrateError(reason, '').retryable}", meaning, remedy])
    yield table(["Reason", "Meaning", "What to do"], rows)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, page in {"command-line": command_line, "config": config, "tools": tools, "errors": errors}.items():
        (folder / f"{name}.md").write_text("\n\n".join(filter(None, [_NOTICE, *page()])) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
