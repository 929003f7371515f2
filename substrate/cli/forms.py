"""A tool's elicitation form, filled in on the terminal."""

import asyncio
import os
import sys
from decimal import Decimal, InvalidOperation
from typing import Any

from substrate.base import longnumber
from substrate.base.printable import printable, remark
from substrate.base.strictjson import JsonObject

# Only these are checked, so that a form can name nothing to be fetched.
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "format")
_TRUTHS = dict.fromkeys(("y", "yes", "true"), True) | dict.fromkeys(("n", "no", "false"), False)


async def elicit(tool: str, params: JsonObject) -> JsonObject:
    remark(f"{tool} asks: {params.get('message', '')}")
    try:
        return await _fill_in(_object(params.get("requestedSchema")))
    except EOFError:
        remark("")
        return {"action": "cancel"}


async def _fill_in(form: JsonObject) -> JsonObject:
    required = _list(form.get("required"))
    content = {}
    for name, field in _object(form.get("properties")).items():
        if (value := await _ask(name, _object(field), name in required)) is not None:
            content[name] = value
    agreed = await _ask("Send this" if content else "Accept", {"type": "boolean"}, required=True)
    return {"action": "accept", "content": content} if agreed else {"action": "decline"}


async def _ask(name: str, field: JsonObject, required: bool) -> Any:
    if field.get("description"):
        remark(f"  {field['description']}")
    while True:
        text = await _read_line(f"  {field.get('title') or name}{_hint(field, required)}: ")
        if not text and (field.get("default") is not None or not required):
            return field.get("default")
        try:
            return _checked(_parsed(text, field), field)
        except ValueError as problem:
            remark(f"  {problem}")


def _hint(field: JsonObject, required: bool) -> str:
    choices = ", ".join(key if key == title else f"{key} = {title}" for key, title in _choices(field).items())
    hints = [
        "y/n" if field.get("type") == "boolean" else "",
        choices and f"{'any' if field.get('type') == 'array' else 'one'} of {choices}",
        f"default {field['default']}" if field.get("default") is not None else "" if required else "optional",
    ]
    return f" ({'; '.join(filter(None, hints))})" if any(hints) else ""


def _parsed(text: str, field: JsonObject) -> Any:
    if not text:
        raise ValueError("This needs an answer. Ctrl-D dismisses the form.")
    match field.get("type"):
        case "boolean":
            if text.lower() not in _TRUTHS:
                raise ValueError("Answer y or n.")
            return _TRUTHS[text.lower()]
        case "integer" | "number" as kind:
            return _number(text, whole=kind == "integer")
        case "array":
            return [_chosen(part.strip(), field) for part in text.split(",")]
    return _chosen(text, field)


def _number(text: str, *, whole: bool) -> float:
    for read in (int,) if whole else (int, _fraction):
        try:
            if abs(number := read(text)) < float("inf"):
                return number
        except (ValueError, InvalidOperation):
            continue
    raise ValueError("Answer with a whole number." if whole else "Answer with a number, such as 2.5.")


def _fraction(text: str) -> float:
    """By way of `Decimal`, which spells `.5` and `+5.` as JSON does."""
    return longnumber.read(str(Decimal(text)))


def _chosen(text: str, field: JsonObject) -> str:
    choices = _choices(field)
    if not choices or text in choices:
        return text
    for key, title in choices.items():
        if text.casefold() in (key.casefold(), title.casefold()):
            return key
    raise ValueError(f"Choose from {', '.join(choices)}.")


def _choices(field: JsonObject) -> dict[str, str]:
    """Each value with its title, from any of MCP's ways to list them."""
    listing = _object(field.get("items")) or field
    titled = [_object(option) for option in _list(listing.get("oneOf") or listing.get("anyOf"))]
    values = [str(value) for value in _list(listing.get("enum"))]
    return (
        {value: value for value in values}
        | dict(zip(values, map(str, _list(listing.get("enumNames"))), strict=False))
        | {str(one["const"]): str(one.get("title", one["const"])) for one in titled if "const" in one}
    )


def _checked(value: Any, field: JsonObject) -> Any:
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for({k: field[k] for k in _BOUNDS if k in field}, validate_formats=True)
    except ValueError:
        return value  # bounds that make no sense are left to the tool
    for error in validator.iter_errors(value):
        raise ValueError(f"{error.message}.")
    return value


async def _read_line(prompt: str) -> str:
    """On the loop, because a thread that waits in `input` would outlast Ctrl-C."""
    print(printable(prompt), end="", file=sys.stderr, flush=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(0)
    if not (line := os.read(0, 2**16)):
        raise EOFError
    return line.decode(sys.stdin.encoding, errors="replace").strip()


def _object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
