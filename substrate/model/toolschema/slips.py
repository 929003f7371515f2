"""The part of a schema that can be read.

What cannot be read is left to the tool, so leaving it out must never refuse a value that it might have allowed. Under
`not`, `oneOf` and `if` it would, and those are loosened with it. The same goes for `format`, which is never enforced.
"""

from typing import Any

from substrate.base import strictjson
from substrate.base.schema import Schema, objects_in, pointer
from substrate.base.strictjson import JsonObject
from substrate.model.toolschema import patterns
from substrate.model.toolschema.parts import Whole, referred_to

_ASSERTIONS = {
    *("type", "enum", "const", "required", "dependentRequired", "multipleOf", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "minContains", "maxContains", "minProperties", "maxProperties"),
}
_FOR_MEMBERS = ("items", "additionalProperties", "propertyNames")
_FOR_THE_REST = ("unevaluatedItems", "unevaluatedProperties")
_NEVER_ENFORCED = ("format", "contentEncoding", "contentMediaType")
_LONGEST_QUOTE = 80


def mended(schema: Any) -> tuple[Whole, list[str]]:
    """A schema that compiles, and words for each thing that it no longer checks."""
    whole = Whole({} if schema is None else schema)
    if not (whole.compiled.broken or any(_needs_mending(part, schema) for part in objects_in(schema))):
        return whole, []
    mender = _Mender(schema, references_lose=False)
    whole = mender.whole()
    if mender.slips:
        whole = _Mender(schema, references_lose=True).whole()
    if broken := whole.compiled.broken:
        return Whole({}), [f"all of it ({broken})"]
    return whole, list(mender.slips)


def _needs_mending(part: JsonObject, root: Any) -> bool:
    reference = part.get("$ref")
    is_elsewhere = isinstance(reference, str) and not reference.startswith("#") and referred_to(root, reference) is None
    return (
        is_elsewhere
        or _is_nullable(part)
        or _lists_nothing(part)
        or any(isinstance(part.get(key), str) for key in ("contentEncoding", "contentMediaType"))  # draft 7 checks them
        or any(_has_format(part[key], root) for key in ("oneOf", "not", "if") if key in part)
    )


def _is_nullable(part: JsonObject) -> bool:
    """As OpenAPI 3.0 says it, or Swagger."""
    return part.get("nullable") is True or part.get("x-nullable") is True


def _lists_nothing(part: JsonObject) -> bool:
    """Whether its `enum` has no value of its `type`, as when an integer's values are written as texts."""
    if not isinstance(values := part.get("enum"), list):
        return False
    typed = Schema({"type": part["type"]} if "type" in part else {})
    return not values or not (typed.broken or any(map(typed.fits, values)))


def _has_format(given: Any, root: Any) -> bool:
    """Whether it, or what it refers to, may tell values apart by something that is never enforced."""
    waiting, seen = [given], set()
    while waiting:
        for part in objects_in(waiting.pop()):
            if any(isinstance(part.get(key), str) for key in _NEVER_ENFORCED):
                return True
            if isinstance(reference := part.get("$ref"), str) and reference not in seen:
                seen.add(reference)
                waiting.append(referred_to(root, reference))
    return False


class _Mender:
    """Writes the schema anew in the latest draft, with all that is referred to in one `$defs`."""

    def __init__(self, root: Any, references_lose: bool) -> None:
        """`references_lose` says that what a reference leads to may check less than its author meant."""
        self.slips: dict[str, None] = {}
        self._root = root
        self._references_lose = references_lose
        self._is_old_draft = isinstance(root, dict) and "/draft-0" in str(root.get("$schema"))
        self._losses = 0
        self._spelling: dict[str, str] = {}
        self._names: dict[int, int] = {}
        self._referred: list[tuple[Any, str]] = []

    def whole(self) -> Whole:
        root = self._part(self._root, "")
        definitions = {str(name): self._part(*referred) for name, referred in enumerate(self._referred)}  # it grows
        return Whole(root | {"$defs": definitions} if isinstance(root, dict) else root, self._spelling)

    def _part(self, given: Any, at: str) -> Any:
        if isinstance(given, bool):
            return given
        if not isinstance(given, dict):
            self._slip(f"{_quoted(given)}, which is no schema,", at)
            return True
        if self._is_old_draft and "$ref" in given:
            given = {key: given[key] for key in ("$ref", "default", "nullable", "x-nullable") if key in given}
        given = _in_the_latest_draft(given)
        part = self._assertions(given, at)
        part |= {key: self._part(given[key], f"{at}/{key}") for key in _FOR_MEMBERS if key in given}
        part |= self._named(given, "properties", at) | self._listed(given, "prefixItems", at)
        part |= self._contains(given, part, at)
        before = self._losses
        self._add_pattern_properties(given, part, at)
        part |= self._in_place(given, at)
        if self._losses == before:  # or what a lost part has evaluated would now be left over
            part |= {key: self._part(given[key], f"{at}/{key}") for key in _FOR_THE_REST if key in given}
        return _or_null(part) if _is_nullable(given) else part

    def _assertions(self, given: JsonObject, at: str) -> JsonObject:
        part = {"default": given["default"]} if "default" in given else {}
        for key, value in given.items():
            if key == "enum" and _lists_nothing(given):
                self._slip(f"enum: {_quoted(value)}, which allows no value of the field's type,", at)
            elif key in _ASSERTIONS and not Schema({key: value}).broken:
                part[key] = value
            elif key == "pattern" and (pattern := self._pattern(value)) is not None:
                part[key] = pattern
            elif key in _ASSERTIONS or key in ("pattern", "$dynamicRef", "$recursiveRef"):
                self._slip(f"{key}: {_quoted(value)}", at)
        return part

    def _pattern(self, written: Any) -> str | None:
        if not isinstance(written, str):
            return None
        if patterns.is_readable(written):
            return written
        read = patterns.translated(written)
        self._spelling[read] = written
        return read if patterns.is_readable(read) else None

    def _add_pattern_properties(self, given: JsonObject, part: JsonObject, at: str) -> None:
        for written, member in self._named(given, "patternProperties", at).get("patternProperties", {}).items():
            if (pattern := self._pattern(written)) is None:
                self._slip(f"patternProperties: {_quoted(written)}", at)
                part.pop("additionalProperties", None)  # it cannot be told which keys are additional
            else:
                part.setdefault("patternProperties", {})[pattern] = member
        for key in ("properties", "patternProperties"):
            if not isinstance(given.get(key, {}), dict):
                part.pop("additionalProperties", None)

    def _contains(self, given: JsonObject, part: JsonObject, at: str) -> JsonObject:
        if "contains" not in given:
            return {}
        contained, is_exact = self._exactly(given["contains"], f"{at}/contains")
        if not is_exact:
            part.pop("maxContains", None)
        return {"contains": contained}

    def _in_place(self, given: JsonObject, at: str) -> JsonObject:
        """The keywords that apply other subschemas to the same value."""
        part = self._reference(given, at) | self._named(given, "dependentSchemas", at)
        part |= self._listed(given, "allOf", at) | self._listed(given, "anyOf", at)
        before = self._losses
        if one_of := self._listed(given, "oneOf", at):
            is_exact = self._losses == before and not _has_format(given["oneOf"], self._root)
            part = part | one_of if is_exact else _and(part, {"anyOf": one_of["oneOf"]})
        if "not" in given:
            negated, is_exact = self._exactly(given["not"], f"{at}/not")
            part |= {"not": negated} if is_exact else {}
        if "if" in given:
            condition, is_exact = self._exactly(given["if"], f"{at}/if")
            ways = {key: self._part(given.get(key, True), f"{at}/{key}") for key in ("then", "else")}
            part = part | {"if": condition} | ways if is_exact else _and(part, {"anyOf": [*ways.values()]})
        return part

    def _reference(self, given: JsonObject, at: str) -> JsonObject:
        if "$ref" not in given:
            return {}
        reference = given["$ref"]
        target = referred_to(self._root, reference) if isinstance(reference, str) else None
        if not isinstance(target, dict | bool):
            self._slip(f"$ref: {_quoted(reference)}, which leads nowhere in the schema,", at)
            return {}
        if id(target) not in self._names:
            self._names[id(target)] = len(self._referred)
            self._referred.append((target, reference.removeprefix("#")))
        self._losses += self._references_lose
        return {"$ref": f"#/$defs/{self._names[id(target)]}"}

    def _exactly(self, given: Any, at: str) -> tuple[Any, bool]:
        """The part, and whether it checks all that was written."""
        before = self._losses
        return self._part(given, at), self._losses == before and not _has_format(given, self._root)

    def _named(self, given: JsonObject, key: str, at: str) -> JsonObject:
        if isinstance(named := given.get(key), dict):
            return {key: {name: self._part(one, at + pointer([key, name])) for name, one in named.items()}}
        if key in given and named != []:  # which is how PHP writes an empty object
            self._slip(f"{key}: {_quoted(named)}", at)
        return {}

    def _listed(self, given: JsonObject, key: str, at: str) -> JsonObject:
        if isinstance(listed := given.get(key), list) and listed:
            return {key: [self._part(one, f"{at}/{key}/{index}") for index, one in enumerate(listed)]}
        if key in given and listed != []:
            self._slip(f"{key}: {_quoted(listed)}", at)
        return {}

    def _slip(self, what: str, at: str) -> None:
        self._losses += 1
        self.slips[f"{what} at {at or 'the top'}"] = None


def _in_the_latest_draft(given: JsonObject) -> JsonObject:
    part = dict(given)
    if isinstance(part.get("items"), list):
        part["prefixItems"], part["items"] = part["items"], part.get("additionalItems", True)
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)
    if isinstance(dependencies := part.get("dependencies"), dict):
        for key, are_names in (("dependentRequired", True), ("dependentSchemas", False)):
            its = {name: one for name, one in dependencies.items() if isinstance(one, list) == are_names}
            part.setdefault(key, its)
    for key in ("required", "type"):
        if isinstance(names := part.get(key), list) and all(isinstance(name, str) for name in names):
            part[key] = list(dict.fromkeys(names))
    if part.get("required", False) is False:
        part.pop("required", None)
    return part


def _or_null(part: JsonObject) -> JsonObject:
    """OpenAPI's `nullable`."""
    rest = {key: value for key, value in part.items() if key != "default"}
    return {"anyOf": [rest, {"type": "null"}]} | ({"default": part["default"]} if "default" in part else {})


def _and(part: JsonObject, other: JsonObject) -> JsonObject:
    return part | {"allOf": [*part.get("allOf", ()), other]}


def _quoted(value: Any) -> str:
    text = strictjson.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"
