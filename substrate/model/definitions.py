"""What may be offered. A client that meets one malformed tool may reject its whole listing, so each is checked."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import jsonschema_rs
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size

MOST_TOOLS = 1000
_LARGEST_TOOL = 128 * 2**10
_LARGEST_OFFER = 4 * 2**20

RESERVED = (
    *("resources/list", "resources/templates/list", "resources/read", "resources/subscribe"),
    *("prompts/list", "prompts/get", "completion/complete", "extensions/call", "extensions/listen"),
)
"""The broker offers these methods of MCP as tools."""
_NAME = re.compile(r"[\w./-]{1,128}")
_DRAFTS = (
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)


class _Open(BaseModel):
    """The defaults only mark a member as optional, which is not to say that it may be null."""

    model_config = ConfigDict(extra="allow", strict=True)


class _Schema(_Open):
    type: Literal["object"]


class _Annotations(_Open):
    title: str = ""
    readOnlyHint: bool = False
    destructiveHint: bool = False
    idempotentHint: bool = False
    openWorldHint: bool = False


class _Icon(_Open):
    src: str


class _Definition(_Open):
    name: str
    title: str = ""
    description: str = ""
    inputSchema: _Schema
    outputSchema: dict[str, Any] = Field(default_factory=dict)
    annotations: _Annotations = _Annotations()
    icons: list[_Icon] = Field(default_factory=list)
    meta: dict[str, Any] = Field(default_factory=dict, alias="_meta")


def fault_of(definition: JsonObject) -> str | None:
    """Why this MCP Tool cannot be offered, if it cannot."""
    try:
        name = _Definition.model_validate(definition).name
    except ValidationError as error:
        fault = error.errors()[0]
        problem = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        return f"{'.'.join(map(str, fault['loc']))}: {problem}"
    if not _NAME.fullmatch(name):
        return "its name must have 1 to 128 letters, digits and any of _ - . /"
    if name in RESERVED:
        return "its name is that of an MCP method"
    if len(strictjson.dump(definition)) > _LARGEST_TOOL:
        return f"its definition is larger than {format_size(_LARGEST_TOOL)}"
    faults = (_schema_fault(key, definition[key]) for key in ("inputSchema", "outputSchema") if key in definition)
    return next(filter(None, faults), None)


def tidied(definition: JsonObject) -> JsonObject:
    """Mends what servers often get wrong with only one meaning: a null for a member, a schema with no type."""
    members = {name: value for name, value in definition.items() if value is not None}
    schema = members.get("inputSchema", {})
    return members | {"inputSchema": {"type": "object"} | schema} if isinstance(schema, dict) else members


def checked(definitions: Sequence[JsonObject]) -> bytes:
    """The offer as it is stored."""
    stored = strictjson.dump(definitions)
    if len(stored) > _LARGEST_OFFER:
        message = f"The definitions are larger than {format_size(_LARGEST_OFFER)} in all. Offer fewer tools."
        raise SubstrateError(Reason.TOO_LARGE, message, {"maximum": _LARGEST_OFFER})
    seen: set[str] = set()
    for index, definition in enumerate(definitions):
        name = definition.get("name", f"number {index + 1}")
        if fault := fault_of(definition) or (name in seen and "another has the same name"):
            message = f"The tool {str(name)[:80]!r} cannot be offered: {fault}. Correct it, and offer them all again."
            raise SubstrateError(Reason.BAD_ARGUMENTS, message, {"field": f"/tools/{index}"})
        seen.add(name)
    return stored


def _schema_fault(key: str, schema: JsonObject) -> str | None:
    """Servers often write an older draft without saying so. Naming each in turn also keeps any from being fetched."""
    faults = []
    for draft in _DRAFTS:
        try:
            jsonschema_rs.meta.validate(schema | {"$schema": draft})
            return None
        except jsonschema_rs.ValidationError as error:
            faults.append(f"{key} is not a JSON Schema at /{'/'.join(map(str, error.instance_path))[:200]}")
        except ValueError:
            faults.append(f"{key} is not a JSON Schema")
    return faults[0]
