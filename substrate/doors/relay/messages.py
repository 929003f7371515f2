"""A message as it was written, beside enough of its meaning to route it."""

from __future__ import annotations

import json
from collections.abc import Callable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Id = str | int

PARSE_ERROR, INVALID_REQUEST, INTERNAL_ERROR = -32700, -32600, -32603
CANCELLED = "notifications/cancelled"
LISTEN = "subscriptions/listen"

_SPACE = " \t\r"


class Relayed:
    """One JSON-RPC message. `line` is what travels, and `whole` is for looking at: its numbers may be rounded."""

    def __init__(self, line: bytes, whole: object) -> None:
        self.line = line
        self.whole = members(whole)
        self.id = as_id(self.whole.get("id"))
        method = self.whole.get("method")
        self.method = method if isinstance(method, str) else None
        self.params = members(self.whole.get("params"))
        self.result = members(self.whole.get("result"))
        self.error = members(self.whole.get("error"))

    @classmethod
    def read(cls, line: bytes) -> Relayed:
        """Lenient, so that the door's complaint about a message can be given its id. Raises `ValueError`."""
        return cls(line, _parse(line.decode(errors="surrogateescape")))

    @classmethod
    def of(cls, **given: object) -> Relayed:
        whole = {"jsonrpc": "2.0", **given}
        return cls(json.dumps(whole, separators=(",", ":")).encode(), whole)

    @classmethod
    def fault(cls, request_id: Id | None, code: int, text: str) -> Relayed:
        return cls.of(id=request_id, error={"code": code, "message": text})

    @classmethod
    def failure(cls, request_id: Id | None, reason: str, text: str) -> Relayed:
        return cls.of(id=request_id, error={"code": INTERNAL_ERROR, "message": text, "data": {"reason": reason}})

    @property
    def is_response(self) -> bool:
        return self.method is None and ("result" in self.whole or "error" in self.whole)

    @property
    def meta(self) -> dict[str, Any]:
        return members(self.params.get("_meta"))

    @property
    def is_modern(self) -> bool:
        return "io.modelcontextprotocol/protocolVersion" in self.meta

    def but(self, **changes: object) -> Relayed:
        """Written anew, so it is not for a message that has a tool's values in it."""
        return self.of(**(self.whole | changes))


Send = Callable[[Relayed], None]


def read(line: bytes) -> Relayed | list[Relayed]:
    """A client's line, which may be a batch. Raises `ValueError`."""
    value = _parse(text := line.decode(errors="surrogateescape"))
    return _batch(text, len(value)) if isinstance(value, list) and value else Relayed(line, value)


def members(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_id(value: Any) -> Id | None:
    return value if type(value) in (str, int) else None


def _parse(text: str) -> object:
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _batch(text: str, count: int) -> list[Relayed]:
    """Each is cut out of the text, which is known to be a valid array."""
    messages, end = [], 0
    for mark in ("[", *"," * (count - 1)):
        begin = text.index(mark, end) + 1
        while text[begin] in _SPACE:
            begin += 1
        value, end = _DECODER.raw_decode(text, begin)
        messages.append(Relayed(text[begin:end].encode(errors="surrogateescape"), value))
    return messages


def _integer(digits: str) -> int | None:
    try:
        return int(digits)
    except ValueError:  # too long for the door as well
        return None


_DECODER = json.JSONDecoder(parse_int=_integer, strict=False)
