"""JSON-RPC messages. A client's are read strictly, since checks judge them, and a server's leniently."""

import re
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate_adapters.mcp.protocol import INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FINITE, PARSE_ERROR

_VERSION = rb'\s*"jsonrpc"\s*:\s*"2\.0"\s*'
_ID = rb'\s*"id"\s*:\s*([0-9]{1,18})\s*'
_ANSWER = rb'\s*"(?:result|error)"'
_ID_FIRST = re.compile(rb"\s*\{(?:%b,)?%b,(?:%b,)?%b" % (_VERSION, _ID, _VERSION, _ANSWER))
_ANSWER_FIRST = re.compile(rb"\s*\{(?:%b,)?%b" % (_VERSION, _ANSWER))
_ID_LAST = re.compile(rb",%b(?:,%b)?\}\s*\Z" % (_ID, _VERSION))


class Fault(Exception):
    """Answered as a JSON-RPC error. `status` is set where HTTP has to say so too."""

    def __init__(self, code: int, message: str, data: Any = None, *, status: int | None = None) -> None:
        self.error: JsonObject = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self.status = status

    def response(self, request_id: str | int | None) -> JsonObject:
        return {"jsonrpc": "2.0", "id": request_id, "error": self.error}


class Message:
    """A request, or with no id a notification, or with no method a response. A malformed part counts as absent."""

    __slots__ = ("id", "meta", "method", "params", "whole")

    def __init__(self, whole: Any, *, strict: bool = False) -> None:
        """With `strict`, a malformed part raises a `Fault`."""
        if strict and not (isinstance(whole, dict) and whole.get("jsonrpc") == "2.0"):
            raise _invalid('A message must be a JSON object with "jsonrpc": "2.0".')
        request_id, method, params = whole.get("id"), whole.get("method"), whole.get("params")
        self.whole: JsonObject = whole
        self.id: str | int | None = request_id if type(request_id) in (str, int) else None
        self.method: str | None = method if isinstance(method, str) else None
        self.params: JsonObject = params if isinstance(params, dict) else {}
        meta = self.params.get("_meta")
        self.meta: JsonObject = meta if isinstance(meta, dict) else {}
        if not strict:
            return
        if self.method is None and (method is not None or not ("result" in whole or "error" in whole)):
            raise _invalid("A message needs a method, a result or an error.")
        if method and self.id is None and "id" in whole:
            raise _invalid("A request's id must be a string or an integer.")
        if (params is not None and params is not self.params) or (meta is not None and meta is not self.meta):
            raise _invalid("params and its _meta must be objects.")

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
    """What a client sent: a message, or a batch."""
    try:
        # The gate has the real limit, and its refusal reaches the model.
        return strictjson.parse(body, max_depth=strictjson.DEEPEST + 3)
    except ValueError as error:
        raise Fault(PARSE_ERROR, f"The request is not valid JSON: {error}.", status=400) from None
    except SubstrateError:
        raise _invalid("The request is nested deeper than caps.json_depth allows. Flatten it.") from None


def read_all(data: bytes) -> list[JsonObject]:
    """The messages in a server's line or body: one, a batch, or none if it is something else."""
    text = data.decode(errors="replace")
    try:
        value = strictjson.load_finite(text)
        if "NaN" in text or "Infinity" in text:
            _mark_if_changed(value, strictjson.load(text))
    except (ValueError, RecursionError):
        # A banner printed without a line break ends up in front of the next message.
        start = data.find(b'{"')
        return read_all(data[start:]) if start > 0 else []
    messages = []
    for one in value if isinstance(value, list) else (value,):
        # Servers that log JSON to their output have `method`, `id` and `error` fields too.
        if isinstance(one, dict) and ("jsonrpc" in one or ("id" in one and "result" in one)):
            messages.append(one)
    return messages


def answered_id(head: bytes, tail: bytes) -> int | None:
    """Which request a message answers, judging by its two ends alone."""
    found = _ID_FIRST.match(head) or (_ANSWER_FIRST.match(head) and _ID_LAST.search(tail))
    return int(found[1]) if found else None


def notification(method: str, params: JsonObject | None = None) -> JsonObject:
    return {"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {})


def no_such_method(method: str | None) -> Fault:
    return Fault(METHOD_NOT_FOUND, f"Method not found: {str(method)[:100]}")


def _invalid(message: str) -> Fault:
    return Fault(INVALID_REQUEST, message, status=400)


def _mark_if_changed(finite: Any, written: Any) -> None:
    """Of two readings of one message. A tool's result is its `result`, or that of the task which it describes."""
    if isinstance(finite, dict) and "params" in finite:
        finite, written = finite["params"], written["params"]
    while isinstance(finite, dict) and isinstance(finite.get("result"), dict):
        finite, written = finite["result"], written["result"]
        if finite.get("structuredContent") != written.get("structuredContent"):
            meta = finite.get("_meta")
            finite["_meta"] = (meta if isinstance(meta, dict) else {}) | {NOT_FINITE: True}
