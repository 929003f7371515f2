"""The parts of a modern request that HTTP repeats in headers, for the benefit of load balancers."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from substrate.adapter import JsonObject
from substrate.base import longnumber
from substrate.config.secrets import HEADER_NAME
from substrate_adapters.mcp.protocol import MODERN

Mirrors: TypeAlias = dict[str, tuple[str, ...]]
"""For each header, the path of the argument that it repeats."""

_Value: TypeAlias = str | int | float

_ANNOTATION = "x-mcp-header"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"} | {
    f"tasks/{verb}": "taskId" for verb in ("get", "update", "cancel")
}
_PLAIN = re.compile(r"(?!=\?base64\?.*\?=\Z)(?! )[\x20-\x7e]*(?<! )")
_DATA_KEYWORDS = ("const", "default", "enum", "examples")


def request_headers(method: str, params: JsonObject, mirrors: Mirrors | None = None) -> dict[str, str]:
    repeated = {header: _encode(value) for header, value in _repeated(method, params, mirrors) if value is not None}
    return {"mcp-protocol-version": MODERN, "mcp-method": method} | repeated


def mismatch(headers: Mapping[str, str], method: str, params: JsonObject, mirrors: Mirrors | None) -> str | None:
    """The first header of a request that is missing, or says something else than the body."""
    if headers.get("mcp-method") != method:
        return "mcp-method"
    for name, value in _repeated(method, params, mirrors):
        if not _says(headers.get(name), value):
            return name
    return None


def _repeated(method: str, params: JsonObject, mirrors: Mirrors | None) -> Iterator[tuple[str, _Value | None]]:
    if method in _NAMED_BY and isinstance(name := params.get(_NAMED_BY[method]), str):
        yield "mcp-name", name
    for header, path in (mirrors or {}).items():
        value: Any = params.get("arguments")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        yield header, value if isinstance(value, str | int | float) else None


def mirrors_of(schema: Any) -> Mirrors:
    """Raises `ValueError` for annotations that oblige a client to leave the tool out."""
    mirrors: Mirrors = {}
    for path, annotated in _annotated(schema, ()):
        name, kind = annotated[_ANNOTATION], annotated.get("type")
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ValueError(f"an {_ANNOTATION} is not the name of a header")
        if not path:
            raise ValueError(f"the {_ANNOTATION} {name} is not on a plain property")
        kinds = [one for one in kind if one != "null"] if isinstance(kind, list) else [kind]
        if any(one not in ("string", "integer", "boolean") for one in kinds):
            raise ValueError(f"the {_ANNOTATION} {name} is not on a string, an integer or a boolean")
        if mirrors.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"the {_ANNOTATION} {name} is used twice")
    return mirrors


def _annotated(node: Any, path: tuple[str, ...] | None) -> Iterator[tuple[tuple[str, ...] | None, JsonObject]]:
    """Each annotated schema, with its path if nothing but `properties` leads there."""
    if isinstance(node, list):
        for item in node:
            yield from _annotated(item, None)
    if not isinstance(node, dict):
        return
    if _ANNOTATION in node:
        yield path, node
    for keyword, value in node.items():
        if keyword == "properties" and isinstance(value, dict):
            for name, child in value.items():
                yield from _annotated(child, None if path is None else (*path, name))
        elif keyword not in _DATA_KEYWORDS:
            yield from _annotated(value, None)


def _says(header: str | None, value: _Value | None) -> bool:
    if header is None or value is None or not header.isascii():
        return header is value
    try:
        if header.startswith("=?base64?") and header.endswith("?="):
            header = b64decode(header[9:-2], validate=True).decode()
    except ValueError:
        return False
    return header == value if isinstance(value, str) else re.sub(r"\.0+\Z", "", header) == _text(value)


def _text(value: _Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, longnumber.LongNumber):
        return str(longnumber.whole_if_it_is(value))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _encode(value: _Value) -> str:
    text = _text(value)
    return text if _PLAIN.fullmatch(text) else f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="
