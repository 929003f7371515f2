"""Reads JSON-RPC from servers that are not always careful."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from substrate.adapter import JsonObject, SubstrateError
from substrate.base import strictjson
from substrate_adapters.mcp.protocol import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FINITE, PARSE_ERROR


class Fault(Exception):
    """Answered as a JSON-RPC error. `status` is set where HTTP has to say so too."""

    def __init__(self, code: int, message: str, data: Any = None, *, status: int | None = None) -> None:
        self.error: JsonObject = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self.status = status

    def response(self, request_id: str | int | None) -> JsonObject:
        return {"jsonrpc": "2.0", "id": request_id, "error": self.error}


@dataclass(frozen=True, slots=True)
class Message:
    """A request, or with no id a notification, or with no method a response."""

    id: str | int | None
    method: str | None
    params: JsonObject
    meta: JsonObject
    whole: JsonObject

    @classmethod
    def of(cls, value: Any) -> Message:
        if not isinstance(value, dict) or value.get("jsonrpc") != "2.0":
            raise _invalid('A message must be a JSON object with "jsonrpc": "2.0".')
        request_id, method, params = value.get("id"), value.get("method"), value.get("params")
        if not (isinstance(method, str) or (method is None and ("result" in value or "error" in value))):
            raise _invalid("A message needs a method, a result or an error.")
        if method and "id" in value and type(request_id) not in (str, int):
            raise _invalid("A request's id must be a string or an integer.")
        params = {} if params is None else params
        meta = params.get("_meta") if isinstance(params, dict) else None
        if not isinstance(params, dict) or not isinstance(meta, dict | None):
            raise _invalid("params and its _meta must be objects.")
        return cls(request_id if type(request_id) in (str, int) else None, method, params, meta or {}, value)

    def text(self, name: str) -> str:
        value = self.params.get(name)
        if not isinstance(value, str):
            raise Fault(INVALID_PARAMS, f"{self.method} needs `{name}`, a string.")
        return value

    def members(self, name: str) -> JsonObject:
        value = self.params.get(name)
        if not isinstance(value, dict | None):
            raise Fault(INVALID_PARAMS, f"The `{name}` of {self.method} must be an object.")
        return value or {}

    def answered(self, result: JsonObject) -> JsonObject:
        return {"jsonrpc": "2.0", "id": self.id, "result": result}


def parse(body: bytes) -> Any:
    try:
        # The gate has the real limit, and its refusal reaches the model.
        return strictjson.parse(body, max_depth=strictjson.DEEPEST + 3)
    except ValueError as error:
        raise Fault(PARSE_ERROR, f"The request is not valid JSON: {error}.", status=400) from None
    except SubstrateError:
        raise _invalid("The request is nested deeper than caps.json_depth allows. Flatten it.") from None


def notification(method: str, params: JsonObject | None = None) -> JsonObject:
    return {"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {})


def no_such_method(method: str | None) -> Fault:
    return Fault(METHOD_NOT_FOUND, f"Method not found: {str(method)[:100]}")


def _invalid(message: str) -> Fault:
    return Fault(INVALID_REQUEST, message, status=400)


_VERSION = rb'\s*"jsonrpc"\s*:\s*"2\.0"\s*'
_ID = rb'\s*"id"\s*:\s*([0-9]{1,18})\s*'
_ANSWER = rb'\s*"(?:result|error)"'
_ID_FIRST = re.compile(rb"\s*\{(?:%b,)?%b,(?:%b,)?%b" % (_VERSION, _ID, _VERSION, _ANSWER))
_ANSWER_FIRST = re.compile(rb"\s*\{(?:%b,)?%b" % (_VERSION, _ANSWER))
_ID_LAST = re.compile(rb",%b(?:,%b)?\}\s*\Z" % (_ID, _VERSION))


def read_all(data: bytes) -> list[JsonObject]:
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
