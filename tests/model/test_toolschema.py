import copy
import json
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate.base import strictjson
from substrate.model.toolschema import ToolSchema

INTEGER, NUMBER, BOOLEAN, TEXT, NULL = ({"type": kind} for kind in ("integer", "number", "boolean", "string", "null"))
TEXTS, INTEGERS = ({"type": "array", "items": item} for item in (TEXT, INTEGER))
NOWHERE = {"$ref": "#/$defs/Missing"}
REFUSED = object()


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def read(field, value):
    reading = ToolSchema(fields("a", a=field)).reading({"a": value})
    return REFUSED if reading is None else reading["a"]


@pytest.mark.parametrize(
    ("field", "sent", "meant"),
    [
        (INTEGER, "5", "5"),
        (INTEGER, "-5", "-5"),
        (INTEGER, "5.0", "5"),
        (INTEGER, "9007199254740993", "9007199254740993"),
        (INTEGER, "9007199254740993.0", "9007199254740993"),
        (NUMBER, "5", "5"),
        (NUMBER, "0.1", "0.1"),
        (NUMBER, "1.123456789012345678901", "1.123456789012345678901"),
        (BOOLEAN, "true", "true"),
        (BOOLEAN, "False", "false"),
        (BOOLEAN, "TRUE", "true"),
        (NUMBER, "-.5", "-0.5"),
        (TEXTS, '["a"]', '["a"]'),
        (TEXTS, '["5"]', '["5"]'),
        (INTEGERS, '["5", 6]', "[5,6]"),
        (fields(n=INTEGER, m=INTEGER), '{"n": "5", "m": null}', '{"n":5}'),
        ({"enum": [1, 2]}, "2", "2"),
        ({"anyOf": [INTEGER, NULL]}, "5", "5"),
        ({"anyOf": [INTEGER, NULL]}, "null", "null"),
        ({"anyOf": [INTEGER, TEXT]}, "5", '"5"'),
        ({"anyOf": [INTEGER, {"const": "auto"}]}, "5", "5"),
        ({"anyOf": [INTEGERS, NULL]}, ["5"], "[5]"),
        (
            {"oneOf": [fields(k={"const": "x"}, n=INTEGER), fields(k={"const": "y"})]},
            {"k": "x", "n": "1"},
            '{"k":"x","n":1}',
        ),
        (
            {"allOf": [{"properties": {"n": INTEGER}}, {"properties": {"b": BOOLEAN}}]},
            {"n": "1", "b": "true"},
            '{"n":1,"b":true}',
        ),
        ({"prefixItems": [TEXT, INTEGER]}, ["1", "1"], '["1",1]'),
        ({"additionalProperties": INTEGER}, {"x": "1"}, '{"x":1}'),
        ({"if": {"required": ["n"]}, "then": {"properties": {"n": INTEGER}}}, {"n": "1"}, '{"n":1}'),
        (INTEGER | {"nullable": True}, None, "null"),
        (INTEGER | {"nullable": True}, "5", "5"),
        (fields(n=INTEGER | {"nullable": True}), {"n": None}, '{"n":null}'),
    ],
)
def test_a_near_miss_has_its_one_reading(field, sent, meant):
    before = copy.deepcopy(sent)
    assert strictjson.dump(read(field, sent)).decode() == meant
    assert sent == before


@pytest.mark.parametrize(
    ("field", "sent"),
    [
        *(
            (INTEGER, text)
            for text in ("five", "", "5.5", "007", "0x10", "1_000", "5 apples", "true", '"5"', "\u0665", True)
        ),
        (INTEGER, "9007199254740993.5"),
        *((NUMBER, text) for text in ("NaN", "Infinity", "1e999", "1,5")),
        *((BOOLEAN, sent) for sent in ("yes", "1", 1, "")),
        (INTEGER | {"maximum": 4}, "5"),
        (INTEGER, None),
        (TEXT, 5),
        (TEXTS, "a"),
        (TEXTS, "['a']"),
        (TEXTS, ["a", None]),
        (TEXTS, "[" * 5000),
        ({"maxLength": 2}, "12345"),
        ({"not": {"const": "5"}}, "5"),
        (fields(n=INTEGER), '{"n": 1, "n": 2}'),
        (fields(n=INTEGER), {"other": None}),
        (fields(n=False), {"n": None}),
        (fields(n=INTEGER), {"wait_for_previous": True}),
        ({"additionalProperties": TEXT}, {"PATH": None}),
        ({"anyOf": [fields(x=INTEGER, y=TEXT), fields(x=TEXT, y=INTEGER)]}, {"x": "1", "y": "2"}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_has_no_one_lossless_reading_is_refused(field, sent):
    assert read(field, sent) is REFUSED


def test_only_the_keys_that_clients_add_are_set_aside():
    closed = ToolSchema(fields(n=INTEGER))
    for key in ("wait_for_previous", "task_progress", "toolCallId", "random_string"):
        assert closed.reading({"n": "5", key: True}) == {"n": 5}
    assert ToolSchema(fields()).reading({"wait_for_previous": False}) == {}
    assert closed.reading({"n": 5, "admin": True}) is None
    assert closed.reading({"n": 5, "admin": True, "wait_for_previous": True}) is None
    assert ToolSchema(fields(toolCallId=INTEGER)).reading({"toolCallId": "x"}) is None
    assert ToolSchema({"properties": {"n": INTEGER}}).reading({"n": "5", "toolCallId": "x"}) == {
        "n": 5,
        "toolCallId": "x",
    }
    assert ToolSchema({"oneOf": [fields("n", n=INTEGER), fields("m", m=TEXT)]}).reading(
        {"m": "", "toolCallId": ""}
    ) == {"m": ""}


LEAVES = st.sampled_from([INTEGER, NUMBER, BOOLEAN, TEXT, NULL, {"enum": [1, "1", "x"]}, INTEGER | {"minimum": 2}])
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        inner.map(lambda item: {"type": "array", "items": item}),
        st.tuples(inner, inner).map(lambda two: fields("x", x=two[0], y=two[1])),
        st.tuples(st.sampled_from(["anyOf", "oneOf"]), inner, inner).map(lambda it: {it[0]: list(it[1:])}),
    ),
    max_leaves=4,
)
VALUES = st.recursive(
    st.sampled_from([1, 2, 1.5, True, None, "1", "2", "1.5", "true", "null", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xy"), inner) | inner.map(json.dumps),
    max_leaves=3,
)


def says_the_same(sent, meant):
    if isinstance(sent, str) and not isinstance(meant, str):
        sent = json.loads(sent)
    if isinstance(sent, dict):
        kept = all(says_the_same(sent[key], value) for key, value in meant.items())
        return kept and all(sent[key] is None for key in sent.keys() - meant.keys())
    if isinstance(sent, list):
        return len(sent) == len(meant) and all(map(says_the_same, sent, meant))
    return sent == meant and isinstance(sent, bool) == isinstance(meant, bool)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(SCHEMAS, st.lists(VALUES, min_size=4, max_size=4))
def test_by_another_validator_a_reading_fits_and_what_fits_is_its_own_reading(field, values):
    schema = fields(a=field)
    ours, theirs = ToolSchema(schema), jsonschema.Draft202012Validator(schema)
    mended = ToolSchema(schema | {"minimum": "slip"})
    for sent in ({"a": value} for value in values):
        reading = ours.reading(sent)
        assert (reading is sent) == theirs.is_valid(sent) == mended.fits(sent)
        assert ours.fault_in_arguments(sent) if reading is None else theirs.is_valid(reading)
        assert reading is None or says_the_same(sent, reading)


def test_a_near_miss_is_read_beside_a_large_value():
    sent = {"text": "x" * 2**22, "numbers": ["1"] * 5000, "wait_for_previous": True}
    reading = ToolSchema(fields(text=TEXT, numbers=INTEGERS)).reading(sent)
    assert reading == {"text": sent["text"], "numbers": [1] * 5000}


def test_choices_within_choices_are_given_up_on():
    node = {"$ref": "#/$defs/node"}
    branches = [{"type": "array", "items": node, "minItems": 1}, {"type": "array", "prefixItems": [node]}, INTEGER]
    value = "x"
    for _ in range(16):
        value = [value]
    schema = ToolSchema(fields(a=node) | {"$defs": {"node": {"anyOf": branches}}})
    assert schema.reading({"a": value}) is None
    assert schema.fault({"a": value})[0].startswith("/a")


@pytest.mark.parametrize(
    ("field", "good", "bad", "slip"),
    [
        (TEXT | {"required": True}, "x", 5, "required: true at /properties/a"),
        (TEXT | {"required": False}, "x", 5, None),
        (TEXT | {"description": None, "examples": "x"}, "x", 5, None),
        (TEXT | {"nullable": True, "enum": ["x"]}, None, "y", None),
        (TEXT | {"x-nullable": True}, None, 5, None),
        (TEXT | {"enum": []}, "x", 5, "enum: [], which allows no value"),
        (INTEGER | {"enum": ["1", "2"]}, 1, "x", 'enum: ["1", "2"]'),
        (TEXTS | {"enum": ["x"]}, ["x"], [1], 'enum: ["x"]'),
        ({"oneOf": [TEXT | {"format": "date"}, TEXT | {"format": "date-time"}]}, "2026-01-01", 5, None),
        ({"oneOf": [{"$ref": "#/properties/a/x"}, TEXT], "x": TEXT | {"format": "uri"}}, "x", 5, None),
        (TEXT | {"not": {"format": "email"}}, "x", 5, None),
        ({"if": {"format": "uuid"}, "then": {"minLength": 36}, "else": {"maxLength": 2}}, "x", "xyz", None),
        ({"nullable": True, "allOf": [fields()]}, None, 5, None),
        (
            fields(used=INTEGER, unused=NOWHERE),
            {"unused": [1]},
            {"used": "x"},
            '"#/$defs/Missing", which leads nowhere',
        ),
        (TEXT | {"$ref": "https://example.com/a.json"}, "x", 5, "https://example.com/a.json"),
        ({"type": "int", "minimum": 1}, 1, 0, 'type: "int"'),
        (INTEGER | {"minimum": "1"}, 0, "x", 'minimum: "1"'),
        (fields(n="string", m=TEXT), {"n": 1}, {"m": 1}, '"string", which is no schema, at /properties/a/properties/n'),
        ({"type": "object", "properties": []}, {}, 5, None),
        (fields("n", "n", n=TEXT), {"n": ""}, {}, None),
        ({"items": [TEXT], "additionalItems": False, "required": False}, ["x"], ["x", "y"], None),
        ({"minimum": 1, "exclusiveMinimum": True, "required": False}, 2, 1, None),
        ({"dependencies": {"x": ["y"]}, "required": False}, {"x": 1, "y": 1}, {"x": 1}, None),
        ({"$ref": "#/properties/a/$defs/List<T>", "$defs": {"List<T>": TEXTS}}, ["x"], [1], None),
        (TEXT | {"oneOf": [NOWHERE, TEXT]}, "x", 5, "at /properties/a/oneOf/0"),
        (TEXT | {"not": NOWHERE}, "x", 5, "at /properties/a/not"),
        (TEXT | {"not": {"$ref": "#/properties/a/x"}, "x": {"type": "str"}}, "x", 5, "at /properties/a/x"),
        ({"if": NOWHERE, "then": TEXT, "else": INTEGER}, 5, [], "at /properties/a/if"),
        ({"type": "object", "allOf": [NOWHERE], "unevaluatedProperties": False}, {"x": 1}, 5, "Missing"),
        (fields() | {"patternProperties": {"(": TEXT}}, {"x": ""}, 5, 'patternProperties: "("'),
        (TEXT | {"pattern": "(unclosed"}, "x", 5, 'pattern: "(unclosed"'),
    ],
)
def test_a_schema_with_a_slip_is_enforced_as_far_as_it_can_be_read(field, good, bad, slip):
    schema = ToolSchema(fields(a=field))
    assert (schema.fits({"a": good}), schema.fits({"a": bad}), schema.fits({"b": 1})) == (True, False, False)
    assert [slip in found for found in schema.slips] == ([True] if slip else [])
    assert schema.fault({"a": bad})[0].startswith("/a")


def test_an_encoding_is_left_to_the_tool_in_every_draft():
    schema = fields(a=TEXT | {"contentEncoding": "base64"}) | {"$schema": "http://json-schema.org/draft-07/schema#"}
    assert [ToolSchema(schema).fits({"a": value}) for value in ("YQ==\n", "-_8", 5)] == [True, True, False]


@pytest.mark.parametrize("schema", ["object", 5, [], {"type": {}}, {"properties": 5}, {"$ref": 5}, {"$id": "my tool"}])
def test_a_schema_of_which_nothing_can_be_read_leaves_all_to_the_tool(schema):
    assert ToolSchema(schema).fits({"a": 1})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[\w-.]+$", "Zoë-1", "a b"),
        (r"^[.-\d]+$", "1-.", "/"),
        (r"^\w+$", "Zoë", "Zoë!"),
        (r"^\w+$", "Zoe\u0308", "a\n"),
        (r"^\w{1,255}$", "山田", "😀"),
        (r"^\W+$", "é", "e"),
        (r"^[^\W\d_]+$", "Zoë", "Zoë-"),
        (r"^\d+$", "٣", "x"),
        (r"^\bé\b$", "é", "e"),
        (r"^\\w$", r"\w", "é"),
        (r"\Aa+\Z", "aa", "ab"),
        (r"^(?P<x>.)(?P=x)$", "aa", "ab"),
        (r"^a{,2}$", "aa", "aaa"),
        (r"^{\w+}$", "{a}", "a"),
        (r"^[^]$", "\n", "ab"),
        (r"^[[:alpha:]]+$", "ab", "a1"),
        (r"^\Qa.\E$", "a.", "ab"),
        (r"^\<a\>$", "<a>", "b"),
        (r"/^[a-z]+$/i", "Ab", "a1"),
    ],
)
def test_a_pattern_is_read_in_the_dialect_of_its_server(pattern, good, bad):
    schema = ToolSchema(fields(a={"pattern": pattern}, n=INTEGER))
    assert schema.reading({"a": good, "n": "1"}) == {"a": good, "n": 1}
    assert (schema.reading({"a": bad}), schema.slips) == (None, [])
    assert schema.fault({"a": bad}) == ("/a", f'the value does not match "{pattern}"')


CAT = fields("kind", "lives", kind={"const": "cat"}, lives=INTEGER)
DOG = fields("kind", "tricks", kind={"const": "dog"}, tricks=TEXTS)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
@pytest.mark.parametrize(
    ("branches", "sent", "field", "words"),
    [
        ([INTEGER, NULL], "five", "/a", 'is not of type "integer" or "null"'),
        ([INTEGER | {"maximum": 4}, NULL], "5", "/a", "maximum of 4"),
        ([NULL, TEXTS], ["x", 5], "/a/1", '"string"'),
        ([NULL, TEXTS], ["x"] * 2000 + [5], "/a/2000", '"string"'),
        ([CAT, DOG], {"kind": "dog", "tricks": [1]}, "/a/tricks/0", '"string"'),
        ([CAT, DOG], {"kind": "dog", "lives": 9}, "/a/(tricks|lives)", ""),
        ([CAT, DOG], {"kind": "cat"}, "/a/lives", "required"),
        ([CAT, DOG], {"kind": "cow"}, "/a/kind", 'is not "cat" or "dog"'),
        ([{"const": "x"}, {"enum": ["y", "z"]}], "w", "/a", 'is not "x" or "y" or "z"'),
        ([fields("path", path=TEXT), fields("url", url=TEXT)], {"url": 5}, "/a/url", '"string"'),
        ([NULL, {"anyOf": [CAT, {"$ref": "#/$defs/dog"}]}], {"kind": "dog"}, "/a/tricks", "required"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_choice_is_explained_by_its_nearest_branch(keyword, branches, sent, field, words):
    found, fault = ToolSchema(fields(a={keyword: branches}) | {"$defs": {"dog": DOG}}).fault_in_arguments({"a": sent})
    assert re.fullmatch(field, found) and words in fault


def test_a_refusal_blames_neither_a_near_miss_nor_quotes_a_value():
    schema = ToolSchema(fields(a=INTEGER, b=INTEGER, c={"oneOf": [INTEGER, NUMBER]}))
    field, fault = schema.fault_in_arguments({"a": "5", "b": "hunter2", "wait_for_previous": True})
    assert (field, fault) == ("/b", 'the value is not of type "integer"')
    assert "more than one" in schema.fault({"c": 1})[1]
