"""Reads JSON-RPC from servers that are not always careful."""

import re
from typing import Any

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate_adapters.mcp.protocol import NOT_FINITE

_VERSION = rb'\s*"jsonrpc"\s*:\s*"2\.0"\s*'
_ID = rb'\s*"id"\s*:\s*([0-9]{1,18})\s*'
_ANSWER = rb'\s*"(?:result|error)"'
_ID_FIRST = re.compile(rb"\s*\{(?:%b,)?%b,(?:%b,)?%b" % (_VERSION, _ID, _VERSION, _ANSWER))
_ANSWER_FIRST = re.compile(rb"\s*\{(?:%b,)?%b" % (_VERSION, _ANSWER))
_ID_LAST = re.compile(rb",%b(?:,%b)?\}\s*\Z" % (_ID, _VERSION))


def parse(data: bytes) -> list[JsonObject]:
    """The messages in a line or a body: one, a batch, or none if it is something else."""
    text = data.decode(errors="replace")
    value = _json(text)
    if value is None and (start := text.find('{"')) > 0:
        # A banner printed without a line break ends up in front of the next message.
        value = _json(text[start:])
    if isinstance(value, dict):
        return [value] if _is_message(value) else []
    return [item for item in value if isinstance(item, dict) and _is_message(item)] if isinstance(value, list) else []


def answered_id(head: bytes, tail: bytes) -> int | None:
    """Which request a message answers, judging by its two ends alone."""
    found = _ID_FIRST.match(head) or (_ANSWER_FIRST.match(head) and _ID_LAST.search(tail))
    return int(found[1]) if found else None


def _json(text: str) -> Any:
    try:
        value = strictjson.load_finite(text)
        if "NaN" in text or "Infinity" in text:
            _mark_if_changed(value, strictjson.load(text))
    except (ValueError, RecursionError):
        return None
    return value


def _mark_if_changed(finite: Any, written: Any) -> None:
    """Of two readings of one message. A tool's result is its `result`, or that of the task which it describes."""
    if isinstance(finite, dict) and "params" in finite:
        finite, written = finite["params"], written["params"]
    while isinstance(finite, dict) and isinstance(finite.get("result"), dict):
        finite, written = finite["result"], written["result"]
        if finite.get("structuredContent") != written.get("structuredContent"):
            meta = finite.get("_meta")
            finite["_meta"] = (meta if isinstance(meta, dict) else {}) | {NOT_FINITE: True}


def _is_message(value: JsonObject) -> bool:
    """Servers that log JSON to their output have `method`, `id` and `error` fields too."""
    return "jsonrpc" in value or ("id" in value and "result" in value)
