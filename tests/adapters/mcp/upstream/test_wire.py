"""The pure parts: framing, headers, secrets and the shape of an entry."""

import mcp_types
import mcp_types.version
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from substrate.config import secrets
from substrate_adapters.mcp import protocol
from substrate_adapters.mcp.headers import mirrors_of, request_headers
from substrate_adapters.mcp.jsonrpc import answered_id
from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.upstream.frames import Clipped, Cursor, Events, Lines


def fed(parser, data, size):
    return [item for start in range(0, len(data), size) for item in parser.feed(data[start : start + size])]


def mirrored(name="Region", kind="string"):
    return {"type": kind, "x-mcp-header": name}


@given(st.lists(st.binary(max_size=30).filter(lambda line: b"\n" not in line)), st.integers(1, 40))
def test_lines_are_the_same_however_the_stream_is_cut(lines, size):
    found = fed(Lines(lambda: 10), b"".join(line + b"\n" for line in lines), size)
    assert [isinstance(line, Clipped) for line in found] == [len(line) > 10 for line in lines]
    assert [line.tail if isinstance(line, Clipped) else line for line in found] == lines


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 40))
def test_events_are_the_same_whatever_the_line_ending_and_the_cut(ending, size):
    stream = b": hello\n\nevent: endpoint\ndata:/post\n\nid: 7\nretry: 250\ndata: [1,\ndata: 2]\n\nid: 8\ndata: half"
    cursor = Cursor()
    events = fed(Events(lambda: 100, cursor), stream.replace(b"\n", ending), size)
    assert [(event.kind, event.data) for event in events] == [(b"endpoint", b"/post"), (b"message", b"[1, 2]")]
    assert cursor == Cursor(b"7", 0.25)


def test_an_event_is_bounded_also_when_it_comes_in_many_short_lines():
    [event] = Events(lambda: 20, Cursor()).feed(b"data: 0123456789\n" * 3 + b"\n")
    assert isinstance(event.data, Clipped)


@pytest.mark.parametrize(
    ("head", "tail", "expected"),
    [
        (b'{"jsonrpc":"2.0","id":12,"result":{"a', b'a"}}', 12),
        (b'{"result":{"id":5,"a', b'a"},"jsonrpc":"2.0","id":12}', 12),
        (b'{"jsonrpc":"2.0","result":{"a', b'a","id":5}}', None),
        (b'{"jsonrpc":"2.0","id":12,"method":"sampling', b'a"}}', None),
    ],
)
def test_only_an_answers_own_id_is_read_from_its_ends(head, tail, expected):
    assert answered_id(head, tail) == expected


def test_nested_arguments_are_mirrored_and_absent_ones_are_not():
    inner = {"properties": {"dry": mirrored("Dry", "boolean"), "size": mirrored("Size", "integer")}}
    mirrors = mirrors_of({"properties": {"region": mirrored(), "options": inner}})
    params = {"name": "run", "arguments": {"region": None, "options": {"dry": False, "size": 42.0}}}
    assert request_headers("tools/call", params, mirrors) == {
        "mcp-protocol-version": "2026-07-28",
        "mcp-method": "tools/call",
        "mcp-name": "run",
        "mcp-param-dry": "false",
        "mcp-param-size": "42",
    }


@pytest.mark.parametrize(
    "properties",
    [
        {"a": mirrored("")},
        {"a": mirrored("Two\r\nLines")},
        {"a": mirrored(kind="number")},
        {"a": mirrored("Same"), "b": mirrored("same")},
        {"a": {"items": mirrored()}},
        {"a": {"anyOf": [{"properties": {"b": mirrored()}}]}},
    ],
)
def test_a_header_annotation_that_the_specification_forbids_is_rejected(properties):
    with pytest.raises(ValueError, match="x-mcp-header"):
        mirrors_of({"properties": properties})


def test_credentials_in_a_url_a_header_or_a_flag_are_hidden_in_their_usual_spellings():
    found = [
        *secrets.in_request("https://me:p%40ss@host/s/0123456789abcdef/mcp?key=k3y-1", {"X": "Bearer t0ken"}),
        *secrets.in_command(["--api-key", "fl4g", "--token=fl5g", "db://u:pa55@h", "plain"], {"KEY": "line-1\nline-2"}),
    ]
    hidden = secrets.Secrets(found).hide("p@ss 0123456789abcdef k3y-1 t0ken fl4g fl5g pa55 line-2 plain")
    assert hidden == "[hidden] " * 8 + "plain"


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ({}, "either `command` or `url`"),
        ({"command": "x", "url": "y"}, "not both"),
        ({"command": "x", "type": "sse"}, "`type: sse` needs `url`"),
        ({"url": "y", "user": "me"}, "`user` applies to a server with `command`"),
    ],
)
def test_an_entry_of_two_minds_is_rejected_with_advice(entry, advice):
    with pytest.raises(ValidationError, match=advice):
        Entry.model_validate(entry)


def test_the_protocols_constants_are_the_sdks():
    same = ["PARSE_ERROR", "INVALID_REQUEST", "METHOD_NOT_FOUND", "INVALID_PARAMS", "INTERNAL_ERROR", "HEADER_MISMATCH"]
    names = {name: name for name in same} | {
        "MISSING_CAPABILITY": "MISSING_REQUIRED_CLIENT_CAPABILITY",
        "UNSUPPORTED_VERSION": "UNSUPPORTED_PROTOCOL_VERSION",
        "URL_REQUIRED": "URL_ELICITATION_REQUIRED",
        "MODERN": "LATEST_PROTOCOL_VERSION",
        "VERSION": "PROTOCOL_VERSION_META_KEY",
        "CAPABILITIES": "CLIENT_CAPABILITIES_META_KEY",
        **{name: f"{name}_META_KEY" for name in ("CLIENT_INFO", "SERVER_INFO", "LOG_LEVEL")},
    }
    assert [getattr(protocol, ours) for ours in names] == [getattr(mcp_types, theirs) for theirs in names.values()]
    assert protocol.LEGACY[:-1] == mcp_types.version.HANDSHAKE_PROTOCOL_VERSIONS[::-1]  # the last was a draft
