"""A call as its caller sees it, on either side of any door."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.questions import Questions
from substrate.model.receipt import Receipt, covers_error

# Marks a result whose structuredContent is {"result": x} only because x is not an object.
WRAPPED = "substrate/wrapped"


class State(StrEnum):
    HELD = "held"
    RUNNING = "running"
    INPUT_REQUIRED = "input_required"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    REFUSED = "refused"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"

    @property
    def final(self) -> bool:
        return self not in (State.HELD, State.RUNNING, State.INPUT_REQUIRED)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened while a call ran. `seq` counts from 1, so a watcher can resume after any."""

    seq: int
    kind: str
    data: JsonObject


@dataclass(frozen=True, slots=True)
class Call:
    """`id` is empty, and there is no receipt, for what is not recorded: listings, and refusals beyond their rate."""

    id: str
    agent: str
    tool: str
    state: State
    result_bytes: bytes | None = field(default=None, repr=False)
    """The MCP tool result exactly as stored, which is what the receipt's hash covers."""
    error: SubstrateError | None = None
    receipt: Receipt | None = field(default=None, repr=False)
    salt: bytes = field(default=b"", repr=False)
    secrets: JsonObject | None = field(default=None, repr=False)
    """Fields of the result that are returned this once and never stored."""
    questions: Questions | None = None
    """What it waits for, in the state `input_required`."""
    notice: str | None = None
    """Set if the request had no idempotency key and was taken for a retry of this call. It says when the call ran."""
    parsed: JsonObject | None = field(default=None, init=False, compare=False, repr=False)
    """Inside the broker, the result as its provider gave it, if that is at hand. It spares a door from parsing."""

    @property
    def result(self) -> JsonObject | None:
        """The MCP tool result, with any secrets put back."""
        if self.result_bytes is None:
            return None
        result: JsonObject = strictjson.load(self.result_bytes)
        if self.secrets:
            result["structuredContent"] |= self.secrets
            result["content"] = [{"type": "text", "text": strictjson.dumps(result["structuredContent"])}]
        return result

    @property
    def text(self) -> str:
        return text_of(self.result or {})

    @property
    def value(self) -> Any:
        """The result's structuredContent, or else its text. For a Python function, what it returned."""
        result = self.result or {}
        if "structuredContent" not in result:
            return text_of(result)
        meta = result.get("_meta")
        wrapped = isinstance(meta, dict) and meta.get(WRAPPED) is True
        return result["structuredContent"]["result"] if wrapped else result["structuredContent"]

    def verify(self, broker: str, *, handovers: Iterable[JsonObject] = ()) -> JsonObject:
        """Check offline that `broker` signed for this call, state, result and error. Returns the receipt's claims."""
        if self.receipt is None:
            raise SubstrateError(Reason.BAD_RECEIPT, "This call has no receipt: it has not ended, or is not recorded.")
        claims = self.receipt.verify(broker, salt=self.salt, result=self.result_bytes, handovers=handovers)
        if self.error and "result_hash" in claims and self.result_bytes is None and "pruned" in self.error.details:
            raise SubstrateError(Reason.PRUNED, "The result has been pruned. `receipt.verify` checks what is left.")
        ours = (self.id, self.agent, self.tool, self.state, self.result_bytes is not None)
        if ours != (claims["id"], claims["agent"], claims["tool"], claims["state"], "result_hash" in claims):
            raise SubstrateError(Reason.BAD_RECEIPT, "The receipt is genuine, but it was given for another outcome.")
        if self.error and not covers_error(claims, self.salt, self.error, pruned="pruned" in self.error.details):
            raise SubstrateError(Reason.BAD_RECEIPT, "The receipt is genuine, but it was given for another error.")
        return claims

    def to_json(self) -> JsonObject:
        asked = self.questions and {"round": self.questions.round, "requests": self.questions.requests}
        return {
            "id": self.id,
            "agent": self.agent,
            "tool": self.tool,
            "state": self.state.value,
            "result": self.result,
            "error": self.error and self.error.to_json(),
            "receipt": self.receipt and self.receipt.to_json(),
            "salt": b64encode(self.salt).decode(),
        } | {name: value for name, value in (("questions", asked), ("notice", self.notice)) if value}


class CallError(SubstrateError):
    """A call ended in any state but `succeeded`, or its result was pruned. `call` has all that is known of it."""

    def __init__(self, call: Call) -> None:
        cause = call.error or SubstrateError(Reason.INTERNAL, f"The call is {call.state}.")
        text = call.text if cause.reason == Reason.TOOL_ERROR else ""
        super().__init__(cause.reason, text or cause.message, cause.details)
        self.args = (call,)
        self.call = call


def text_of(result: JsonObject) -> str:
    content = result.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    return "\n".join(str(block.get("text", "")) for block in blocks if block.get("type") == "text")
