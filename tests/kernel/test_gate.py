import asyncio
import tracemalloc
from types import SimpleNamespace

import pytest

from substrate import SubstrateError
from substrate.kernel.calls.checks.schema import fits_exactly
from substrate.kernel.calls.gate import run_checks
from substrate.kernel.calls.route import Check
from substrate.model.provider import Tool

pytestmark = pytest.mark.anyio


async def crashes(request):
    raise KeyError("hunter2")


async def hangs(request):
    await asyncio.Future()


@pytest.mark.parametrize("check", [crashes, hangs, lambda request: False])
async def test_a_check_that_gives_no_verdict_refuses(check):
    with pytest.raises(SubstrateError) as caught:
        await run_checks(None, [Check("broken", check)], timeout=0.01)
    assert caught.value.reason == "INTERNAL"
    assert "hunter2" not in caught.value.message


async def verdict(schema, arguments, unchecked=()):
    request = SimpleNamespace(
        tool=Tool({"name": "t", "inputSchema": schema}),
        header=SimpleNamespace(tool="p.t"),
        config=SimpleNamespace(settings=SimpleNamespace(unchecked=unchecked)),
        arguments=arguments,
    )
    try:
        fits_exactly(request)
    except SubstrateError as error:
        return error.details.get("field", error.reason)
    return "fits"


TREE = {
    "$ref": "#/$defs/node",
    "$defs": {"node": {"properties": {"n": {"type": "integer"}, "kids": {"items": {"$ref": "#/$defs/node"}}}}},
}
REMOTE = {"properties": {"a": {"$ref": "urn:example:a#/x"}, "$ref": {"type": "string"}}}


@pytest.mark.parametrize(
    ("schema", "arguments", "expected"),
    [
        ({}, {"a": 1}, "fits"),
        (TREE, {"kids": [{"kids": [{"n": 2**80}]}]}, "fits"),
        (TREE, {"kids": [{"kids": [{"n": "x"}]}]}, "/kids/0/kids/0/n"),
        ({"required": ["a/b"]}, {}, "/a~1b"),
        ({"properties": {"a": {}}, "additionalProperties": False}, {"b": 1}, "/b"),
        (REMOTE, {"a": 1}, "fits"),
        (REMOTE, {"$ref": 1}, "/$ref"),
        ({"$schema": "urn:example:meta", "required": ["a"]}, {}, "/a"),
        ({"properties": {"a": {"items": [{"type": "string"}]}}}, {"a": [1]}, "/a/0"),
        ({"properties": {"a": {"format": "email"}}}, {"a": "anything"}, "fits"),
        ({"properties": {"a": {"type": "strnig"}}}, {}, "fits"),
    ],
)
async def test_arguments_are_judged_by_the_schemas_that_servers_really_have(schema, arguments, expected):
    assert await verdict(schema, arguments) == expected


async def test_an_operator_can_waive_a_schema():
    assert await verdict({"required": ["a"]}, {}, unchecked=["p.*"]) == "fits"


TEXTS = {"type": "array", "items": {"type": "string"}}


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        (TEXTS, "/a/0"),
        ({"anyOf": [TEXTS, {"type": "null"}]}, "/a/0"),
        ({"oneOf": [TEXTS, {"type": "null"}]}, "/a/0"),
        ({"anyOf": [TEXTS], "$ref": "#/properties/a/anyOf/0"}, "/a/0"),
    ],
)
async def test_of_many_wrong_items_only_the_first_is_described(member, expected):
    schema, arguments = {"properties": {"a": member}}, {"a": [1] * 50_000}
    tracemalloc.start()
    try:
        assert await verdict(schema, arguments) == expected
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2**23
