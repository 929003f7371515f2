"""What a run is told of one of its calls that has ended. No I/O."""

from contextlib import suppress
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.workflows.machine import LONGEST_MESSAGE, cut
from substrate.model.call import Call

_ODD_RESULT = (ValueError, LookupError, TypeError, AttributeError, RecursionError, SubstrateError)


def answer_in(call: Call, largest: int) -> JsonObject:
    """As fields of the event `Ended`."""
    if (error := call.error) is None:
        return _value_of(call, largest)
    pause = error.details.get("retry_after")
    return {
        "reason": error.reason,
        "message": _message_of(call, error),
        "retryable": error.retryable,
        "retry_after": pause if isinstance(pause, int | float) else 0,
        "ran": error.details.get("ran") is True or _says_it_ran(call),
    }


def _value_of(call: Call, largest: int) -> JsonObject:
    try:
        data = strictjson.dump(_whole(call))
        return {"value": strictjson.parse(data)} if len(data) <= largest else {"too_large": True}
    except _ODD_RESULT:  # too deep, or no JSON that we pass on
        return {"too_large": True}


def _whole(call: Call) -> Any:
    """A result's text would leave out an image or a resource, so one that has such a block gives all its blocks."""
    result = call.result or {}
    blocks = None if "structuredContent" in result else result.get("content")
    if isinstance(blocks, list) and any(isinstance(one, dict) and one.get("type") != "text" for one in blocks):
        return blocks
    return call.value


def _message_of(call: Call, error: SubstrateError) -> str:
    message = error.message
    with suppress(*_ODD_RESULT):
        message = (error.reason == Reason.TOOL_ERROR and call.text) or message
    return cut(message, LONGEST_MESSAGE).encode(errors="replace").decode()


def _says_it_ran(call: Call) -> bool:
    with suppress(*_ODD_RESULT):
        return (call.result or {})["_meta"]["substrate/ran"] is True
    return False
