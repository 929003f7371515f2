"""What a tool's definition says, apart from how its server happened to write it.

A definition has three kinds of part. Its *terms* are the schemas and annotations. Its *prose* is every `description`
and `title`, at any depth, and any field that MCP does not define. The rest tells a client how to run or draw the tool:
that is shown to no model, may depend on what the client can do, and is not compared.
"""

import hashlib
from typing import Any

from substrate.base import longnumber, strictjson
from substrate.base.strictjson import JsonObject

_TERMS = {"inputSchema": "input schema", "outputSchema": "output schema", "annotations": "annotations"}
_FOR_THE_CLIENT = ("_meta", "execution", "icons")

_PROSE = ("description", "title")
_SETS = ("allOf", "anyOf", "oneOf", "required", "type")
_SETS_OF_DATA = ("enum", "examples")
_DATA = ("const", "default", "example")
_BY_NAME = ("$defs", "definitions", "dependentSchemas", "patternProperties", "properties")
_SETS_BY_NAME = ("dependencies", "dependentRequired")
_WRAPPED = "#/properties/result"


def tidy(definition: JsonObject, *, prose: bool = True) -> JsonObject:
    """Its terms and its prose, with whatever has no order put in one. Two that say the same come out equal."""
    if strictjson.deeper_than(definition, strictjson.DEEPEST):  # too deep to walk, so every difference counts
        return definition
    given = longnumber.rounded(definition)
    terms = {field: _tidy(given.get(field), prose) for field in _TERMS}
    terms["outputSchema"] = _unwrapped(terms["outputSchema"])
    kept = {field: value for field, value in given.items() if prose and field not in (*_TERMS, *_FOR_THE_CLIENT)}
    return {field: value for field, value in (kept | terms).items() if value not in (None, "", {})}


def digest(definition: JsonObject, *, prose: bool) -> str:
    return hashlib.sha256(strictjson.canonical(tidy(definition, prose=prose))).hexdigest()


def changed_terms(old: JsonObject, new: JsonObject) -> list[str]:
    """Their names, in words of our own: the server's are what a pin keeps from a model."""
    before, after = (tidy(definition, prose=False) for definition in (old, new))
    return [
        name
        for field, name in _TERMS.items()
        if strictjson.canonical(before.get(field)) != strictjson.canonical(after.get(field))
    ]


def with_prose_of(pinned: JsonObject, current: JsonObject) -> JsonObject:
    """The current definition in the pinned one's words. The two have the same terms."""
    merged = {field: value for field, value in pinned.items() if field not in _FOR_THE_CLIENT}
    merged |= {field: current[field] for field in _FOR_THE_CLIENT if field in current}
    output = _tidy(current.get("outputSchema"), prose=False)
    if output != _tidy(pinned.get("outputSchema"), prose=False):  # it was pinned in the other era's form
        merged["outputSchema"] = output
    return merged


def _tidy(schema: Any, prose: bool) -> Any:
    if isinstance(schema, list):
        return [_tidy(member, prose) for member in schema]
    if not isinstance(schema, dict):
        return int(schema) if isinstance(schema, float) and schema.is_integer() else schema
    return {
        keyword: _keyword(keyword, value, prose)
        for keyword, value in schema.items()
        if (prose or keyword not in _PROSE or not isinstance(value, str | None))
        and (keyword, value) not in (("required", []), ("properties", {}))
    }


def _keyword(keyword: str, value: Any, prose: bool) -> Any:
    if keyword in _DATA:
        return value
    if keyword in _SETS_OF_DATA:
        return _in_order(value)
    if keyword in _BY_NAME and isinstance(value, dict):
        return {name: _tidy(member, prose) for name, member in value.items()}
    if keyword in _SETS_BY_NAME and isinstance(value, dict):
        return {name: _in_order(_tidy(member, prose)) for name, member in value.items()}
    if keyword == "type" and isinstance(value, list) and len(value) == 1:
        return value[0]
    return _in_order(_tidy(value, prose)) if keyword in _SETS else _tidy(value, prose)


def _in_order(members: Any) -> Any:
    return sorted(members, key=strictjson.canonical) if isinstance(members, list) else members


def _unwrapped(output: Any) -> Any:
    """Legacy MCP allows only an object as output, so a server of both eras wraps any other for a legacy caller."""
    match output:
        case {"type": "object", "required": ["result"], "properties": {"result": dict(inner), **others}, **rest}:
            if not others and rest.keys() <= {"$schema"} and inner.get("type") != "object":
                return _rebased(inner)
    return output


def _rebased(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_rebased, schema))
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.replace(_WRAPPED, "#", 1) if key == "$ref" and isinstance(value, str) else _rebased(value)
        for key, value in schema.items()
    }
