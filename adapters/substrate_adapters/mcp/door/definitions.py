"""Tools' definitions on `/mcp`. Typed clients reject a whole list over one tool, which there is every provider's list.

So what such a client would reject is left out. The gate still goes by the definition as its provider gave it.
"""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from substrate.adapter import JsonObject, Tool
from substrate.base.schema import Schema, objects_in

_TYPES = {"title": str, "description": str, "annotations": dict, "execution": dict, "icons": list, "_meta": dict}
_ANNOTATIONS = {"title": str} | dict.fromkeys(
    ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"], bool
)

_known: WeakKeyDictionary[Tool, JsonObject] = WeakKeyDictionary()


def beside_others(tool: Tool) -> JsonObject:
    if (definition := _known.get(tool)) is None:
        definition = _known[tool] = _well_typed(tool.definition, _TYPES)
        definition["inputSchema"] = _of_an_object(definition.get("inputSchema"))
        if "annotations" in definition:
            definition["annotations"] = _well_typed(definition["annotations"], _ANNOTATIONS)
        if "outputSchema" in definition and not _compiles_everywhere(definition["outputSchema"]):
            del definition["outputSchema"]
    return definition


def _well_typed(members: JsonObject, types: Mapping[str, type]) -> JsonObject:
    return {key: value for key, value in members.items() if isinstance(value, types.get(key, object))}


def _of_an_object(given: Any) -> JsonObject:
    """Clients look only at the top of an input schema."""
    schema = _well_typed(given if isinstance(given, dict) else {}, {"properties": dict, "required": list})
    if "properties" in schema:
        schema["properties"] = {name: _as_object(part) for name, part in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if isinstance(name, str)]
    return schema | {"type": "object"}


def _as_object(part: Any) -> JsonObject:
    return part if isinstance(part, dict) else {"not": {}} if part is False else {}


def _compiles_everywhere(schema: Any) -> bool:
    """The TypeScript SDK compiles every output schema as it lists the tools."""
    if not isinstance(schema, dict) or Schema(schema).broken:
        return False
    fields = schema.get("properties", {}).values()
    return all(isinstance(field, dict) for field in fields) and not any(map(_is_ours_alone, objects_in(schema)))


def _is_ours_alone(part: JsonObject) -> bool:
    """What the broker's validator takes, and that one does not."""
    reference = part.get("$ref")
    return (
        (isinstance(reference, str) and not reference.startswith("#"))
        or (isinstance(part.get("nullable"), bool) and "type" not in part)
        or any(isinstance(part.get(bound), bool) for bound in ("exclusiveMinimum", "exclusiveMaximum"))
    )
