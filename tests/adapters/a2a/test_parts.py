"""A2A parts as MCP content, and back."""

import json
import re

import pytest
from a2a.types import Part
from google.protobuf import json_format
from google.protobuf.json_format import MessageToJson, Parse
from hypothesis import given
from hypothesis import strategies as st

from substrate_adapters.a2a import parts

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8)


def wired(part):
    return Parse(MessageToJson(part), Part())


@given(VALUES)
def test_any_json_value_crosses_the_wire_unaltered(value):
    assert parts.data_in([wired(parts.data_part(value))]) == [value]


def test_whole_numbers_come_back_as_integers():
    result = parts.to_result([wired(parts.data_part({"n": 42, "x": 0.5}))])
    assert json.dumps(result["structuredContent"]) == '{"n": 42, "x": 0.5}'
    assert result["content"] == [{"type": "text", "text": '{"n":42,"x":0.5}'}]


@pytest.mark.parametrize("value", [{"id": 2**53 + 1}, json.loads("[" * 60 + "]" * 60)])
def test_what_a_data_part_would_spoil_travels_as_json_text(value):
    part = wired(parts.data_part(value))
    assert (part.media_type, json.loads(part.text)) == ("application/json", value)
    assert not parts.may_be_rounded([part])


def test_a_number_that_may_have_been_rounded_does_not_pass_for_an_integer():
    part = Parse('{"data": {"id": 9007199254740993}}', Part())
    assert parts.may_be_rounded([part])
    assert isinstance(parts.data_in([part])[0]["id"], float)


@pytest.mark.parametrize(
    ("part", "kind"),
    [
        (Part(text="hello"), "text"),
        (Part(text="# Notes", media_type="text/markdown", filename="my notes.md"), "resource"),
        (Part(raw=b"\x89PNG", media_type="image/png", filename="a.png"), "image"),
        (Part(raw=b"RIFF", media_type="audio/wav"), "audio"),
        (Part(raw=b"%PDF", media_type="application/pdf", filename="a/b.pdf"), "resource"),
        (Part(url="https://example.com/a.pdf", media_type="application/pdf", filename="a.pdf"), "resource_link"),
        (Part(url="https://example.com/a"), "resource_link"),
    ],
)
def test_a_part_keeps_its_media_type_and_name_both_ways(part, kind):
    block = parts.to_block(part)
    assert block["type"] == kind
    assert parts.to_part(block) == part


def test_text_that_repeats_the_structured_content_is_sent_once():
    content = [{"type": "text", "text": "Done."}, {"type": "text", "text": '{"a": 1}'}]
    sent = parts.to_parts({"content": content, "structuredContent": {"a": 1}})
    assert (parts.text_in(sent), parts.data_in(sent)) == ("Done.", [{"a": 1}])


@pytest.mark.parametrize("block", [{"type": "new"}, {"type": "image", "data": "!", "mimeType": "image/png"}, 7])
def test_an_unknown_or_malformed_block_is_carried_as_data(block):
    assert parts.data_in([parts.to_part(block)]) == [block]


def test_protobufs_search_for_surrogates_is_replaced_and_finds_the_same():
    assert not isinstance(json_format._UNPAIRED_SURROGATE_PATTERN, re.Pattern)
    assert parts.from_json({"text": "é😀"}, Part()).text == "é😀"
    for text, fault in (("a\ud800", "Unpaired surrogate"), ("\udc00a", "Unpaired surrogate"), (1, "expected string")):
        with pytest.raises(json_format.ParseError, match=fault):
            parts.from_json({"text": text}, Part())
