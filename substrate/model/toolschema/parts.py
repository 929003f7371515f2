"""A schema as a graph of subschemas, for code that walks it beside a value."""

from __future__ import annotations

import marshal
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from substrate.base import longnumber
from substrate.base.schema import Schema, mentions, objects_in, part_of
from substrate.base.strictjson import JsonObject

_MOST_STEPS = 100_000
_MOST_BYTES = 2**23
_MOST_PASSES = 16

OMITTED = object()
"""In place of a value that is not there, and so takes no branch."""
_TYPES = {dict: "object", list: "array", str: "string", int: "integer", bool: "boolean", type(None): "null"}
_PASSING_ON = {
    *("$ref", "$id", "$defs", "definitions", "allOf", "anyOf", "oneOf", "if", "then", "else"),
    *("dependentSchemas", "unevaluatedItems", "unevaluatedProperties"),
}
_CONDITIONS = ("anyOf", "oneOf", "if", "dependencies", "dependentSchemas")


def referred_to(root: Any, reference: str) -> Any:
    """None for what is elsewhere, or nowhere."""
    document, _, fragment = unquote(reference).partition("#")
    target = root
    if document:
        target = next((one for one in objects_in(target) if str(one.get("$id")).endswith(document)), None)
    if fragment and not fragment.startswith("/"):
        named = (one for one in objects_in(target) if one.get("$anchor") == fragment or one.get("$id") == reference)
        return next(named, None)
    try:
        for key in fragment.split("/")[1:]:
            target = target[int(key) if isinstance(target, list) else key.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return target


class Whole:
    """One schema and its parts. `spelling` has, for each pattern that was translated, the way its author wrote it."""

    def __init__(self, schema: Any, spelling: Mapping[str, str] | None = None) -> None:
        self.schema = schema
        self.spelling = spelling or {}
        self.compiled = Schema(schema)
        self._parts: dict[int, Part] = {}

    @property
    def root(self) -> Part:
        return self.part(self.schema)

    def part(self, schema: Any) -> Part:
        if id(schema) not in self._parts:
            self._parts[id(schema)] = Part(schema, self)
        return self._parts[id(schema)]


class Part:
    """A subschema. What it says is worked out when first needed, since references may lead in a circle."""

    def __init__(self, schema: Any, whole: Whole) -> None:
        self.schema = schema
        self.whole = whole
        self.keys: JsonObject = schema if isinstance(schema, dict) else {}

    def fits(self, value: Any) -> bool:
        return self.compiled.fits(value)

    @cached_property
    def compiled(self) -> Schema:
        """One that cannot stand alone allows anything here. The whole still has the last word."""
        if self.schema is self.whole.schema:
            return self.whole.compiled
        compiled = part_of(self.whole.schema, self.schema)
        return Schema(True) if compiled.broken else compiled

    @cached_property
    def alone(self) -> Schema:
        """What it asks of a value itself, leaving out all that it passes on to other parts."""
        own = {key: value for key, value in self.keys.items() if key not in _PASSING_ON}
        for key, value in own.items():
            if key in ("properties", "patternProperties") and isinstance(value, dict):
                own[key] = dict.fromkeys(value, True)
            elif key in ("items", "prefixItems") and isinstance(value, list):
                own[key] = [True] * len(value)
            elif key in ("items", "additionalItems", "additionalProperties"):
                own[key] = value is not False
        compiled = part_of(self.whole.schema, own if self.keys else self.schema)
        return Schema(True) if compiled.broken else compiled

    @cached_property
    def may_have_defaults(self) -> bool:
        return mentions([*self.keys.values()], "default", "$ref") or "$ref" in self.keys

    @cached_property
    def defaults(self) -> dict[str, tuple[Part, Any]]:
        """By field: the subschema that states its default, and that default."""
        found = {}
        for name, field in self.properties.items():
            if stating := [part for part in field.in_any_branch if "default" in part.keys]:
                found[name] = stating[0], stating[0].keys["default"]
        return found

    @cached_property
    def in_any_branch(self) -> list[Part]:
        """Itself and all that it applies, whichever branches are taken."""
        return _closure([self], OMITTED)

    @cached_property
    def types(self) -> frozenset[str]:
        """Those that it asks for, in any branch."""
        return frozenset(kind for one in self.in_any_branch for kind in _asked_for(one.keys))

    @cached_property
    def for_any_value(self) -> list[Part] | None:
        """Itself and all that it applies, unless those depend on the value."""
        found = self.in_any_branch
        return found if all(part.keys.keys().isdisjoint(_CONDITIONS) for part in found) else None

    def beside(self, value: Any) -> Iterator[Part]:
        """The subschemas that it applies to the same value."""
        yield from self.always
        for branches in self.choices:
            yield from [one for one in branches if value is not OMITTED and one.fits(value)] or branches
        yield from self.because_of(value)

    def because_of(self, value: Any) -> Iterator[Part]:
        """Those that a condition applies to this value."""
        if "if" in self.keys and value is not OMITTED:
            yield from self._under("then" if self.whole.part(self.keys["if"]).fits(value) else "else")
        if isinstance(value, dict):
            yield from (part for name, part in self._dependent.items() if name in value)

    def of_field(self, name: str) -> list[Part]:
        found = [self.properties[name]] if name in self.properties else []
        found += [part for pattern, part in self._patterns if pattern.fits(name)]
        return found or self._under("additionalProperties")

    def of_item(self, index: int) -> list[Part]:
        first, rest = self.items
        return first[index : index + 1] or rest

    @cached_property
    def items(self) -> tuple[list[Part], list[Part]]:
        """The subschemas of a list's first items, one each, and those of all the rest."""
        is_old_tuple = isinstance(self.keys.get("items"), list)
        first, rest = ("items", "additionalItems") if is_old_tuple else ("prefixItems", "items")
        return self._under(first), self._under(rest)

    @cached_property
    def always(self) -> list[Part]:
        reference = self.keys.get("$ref")
        referred = [self.whole.part(referred_to(self.whole.schema, reference))] if isinstance(reference, str) else []
        return referred + self._under("allOf")

    @cached_property
    def choices(self) -> list[list[Part]]:
        return [self._under(keyword) for keyword in ("anyOf", "oneOf") if keyword in self.keys]

    @cached_property
    def properties(self) -> dict[str, Part]:
        return self._named("properties")

    @cached_property
    def _patterns(self) -> list[tuple[Schema, Part]]:
        return [(Schema({"pattern": pattern}), part) for pattern, part in self._named("patternProperties").items()]

    @cached_property
    def _dependent(self) -> dict[str, Part]:
        both = self._named("dependencies") | self._named("dependentSchemas")
        return {name: part for name, part in both.items() if not isinstance(part.schema, list)}

    def _named(self, keyword: str) -> dict[str, Part]:
        named = self.keys.get(keyword)
        return {name: self.whole.part(one) for name, one in named.items()} if isinstance(named, dict) else {}

    def _under(self, keyword: str) -> list[Part]:
        if keyword not in self.keys:
            return []
        found = self.keys[keyword]
        return [self.whole.part(one) for one in (found if isinstance(found, list) else [found])]


def applying(parts: list[Part], value: Any) -> list[Part]:
    """These, and all that they apply to the value. Of a choice, the branches that it fits count, or else all."""
    return (len(parts) == 1 and parts[0].for_any_value) or _closure(parts, value)


def _closure(parts: list[Part], value: Any) -> list[Part]:
    found = list(parts)
    for part in found:
        found += [other for other in dict.fromkeys(part.beside(value)) if other not in found]
    return found


def type_of(value: Any) -> str:
    return _TYPES.get(type(value), "number")


def _asked_for(keys: JsonObject) -> list[str]:
    if "type" in keys:
        return keys["type"] if isinstance(keys["type"], list) else [keys["type"]]
    implied = [kind for keyword, kind in (("properties", "object"), ("items", "array")) if keyword in keys]
    return [*implied, *map(type_of, [keys["const"]] if "const" in keys else keys.get("enum", ()))]


class TooMuchWork(Exception):
    """A walk has used up its steps."""


class Effort:
    """Bounds one walk. Choices within choices multiply, and the broker serves nobody else meanwhile."""

    def __init__(self, whole_value: Any) -> None:
        self._steps = _MOST_STEPS
        self._bytes = _MOST_BYTES + _MOST_PASSES * _size(whole_value)

    def fits(self, part: Part, value: Any) -> bool:
        self._bytes -= _size(value)
        self.spend(1)
        return part.fits(value)

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0 or self._bytes < 0:
            raise TooMuchWork


def _size(value: Any) -> int:
    if isinstance(value, dict | list):
        return len(marshal.dumps(longnumber.rounded(value), 2))
    return len(value) if isinstance(value, str) else 0
