"""How calls, results and refusals look to an MCP client of either era."""

import logging
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from substrate.adapter import Call, Event, JsonObject, Reason, SubstrateError, Tool
from substrate.base import strictjson
from substrate.base.units import format_size
from substrate.kernel.providers import methods
from substrate.model import questions
from substrate.model.pending import outcome_pending
from substrate.model.toolschema import output_schema
from substrate_adapters.mcp import protocol
from substrate_adapters.mcp.jsonrpc import Fault, notification
from substrate_adapters.mcp.protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LOG_LEVELS,
    NOT_FINITE,
    RECEIPT,
    RESOURCE_NOT_FOUND,
    SERVER_INFO,
)

log = logging.getLogger("substrate.mcp")

STRANGER = (Reason.UNAUTHENTICATED, Reason.CREDENTIAL_EXPIRED, Reason.REVOKED)
WRAPPING = 64 * 1024
"""What a request may have beside its arguments. The gate holds those to the limit exactly."""


def fault_for(error: Exception, made: list[str]) -> Fault:
    """`made` has the ids of the calls that the request has made. With one, no status may invite a repetition."""
    if isinstance(error, Fault):
        return error
    if not isinstance(error, SubstrateError):
        log.error("A request at the MCP door failed", exc_info=error)
        return Fault(INTERNAL_ERROR, "The broker hit an error of its own. Its log has the cause.", status=500)
    if made:
        return fault_of(outcome_pending(made[-1], error))
    if error.reason in STRANGER:
        return Fault(INVALID_REQUEST, error.message, {"reason": error.reason}, status=401)
    fault = fault_of(error)
    fault.status = 503 if error.retryable else None
    return fault


def refused_for_shutdown(response: JsonObject) -> bool:
    """Whether a broker that is stopping turned the call away, so that the next one can be given it."""
    match response:
        case {"result": {"_meta": {"substrate/call": {"state": "refused", "error": {"reason": reason}}}}}:
            return bool(reason == Reason.SHUTTING_DOWN)
    return False


def too_large(limit: int) -> Fault:
    message = f"The request is over the limit of {format_size(limit)} (caps.body). Send less at a time."
    return Fault(INVALID_REQUEST, message, {"reason": Reason.TOO_LARGE, "limit": "caps.body"}, status=413)


_CALL = "substrate/call"
_ONLY_MODERN = ("resultType", "ttlMs", "cacheScope")
_CACHEABLE = {"server/discover", "tools/list", methods.READ, *methods.LISTINGS}
_CALLERS_FAULT = (Reason.NOT_ALLOWED, Reason.BAD_ARGUMENTS, Reason.NOT_FOUND, Reason.TOO_DEEP, Reason.BAD_ENVELOPE)
_AS_TEXT = (
    "The tool ran, and calling it again will not help. Its result holds NaN or infinity, which JSON cannot carry, so "
    "it comes only as text. Here each is null: {}"
)


def tool_result(call: Call, tool_called: Callable[[str], Tool | None], with_receipt: bool) -> JsonObject:
    """Whatever the broker has to say goes to the model as a tool error. A server's protocol error stays one."""
    result = call.parsed or call.result
    if result is None:
        assert call.error
        original = call.error.details.get("jsonrpc")
        if original and call.error.reason == Reason.PROVIDER_ERROR:
            raise _fault_with_notice(call.error, call.notice)
        result = tool_error(call.error)
    if "_meta" in result and _meta(result).get(NOT_FINITE) and (tool := tool_called(call.tool)):
        result = _past_validation(result, tool)
    if call.notice:
        result = _with_text(result, call.notice)
    return _with_record(result, call, with_receipt)


def tool_error(error: SubstrateError) -> JsonObject:
    return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def demanded_visits(error: SubstrateError) -> dict[str, JsonObject]:
    """The URLs that a legacy server's error says must be visited first, as a modern server would ask for that."""
    original = error.details.get("jsonrpc", {})
    data = original.get("data") if original.get("code") == protocol.URL_REQUIRED else None
    visits = data.get("elicitations") if isinstance(data, dict) else None
    return {
        f"visit-{number}": {"method": questions.METHODS["elicitation"], "params": _without(visit, "elicitationId")}
        for number, visit in enumerate(visits if isinstance(visits, list) else (), 1)
        if isinstance(visit, dict)
    }


def held_result(call: Call, events: list[Event]) -> JsonObject:
    messages = [event.data["message"] for event in events if event.kind == "held" and "message" in event.data]
    text = " ".join([_held(call), *messages])
    return {"content": [{"type": "text", "text": text}], "isError": True, "_meta": _record(call, False)}


def method_result(call: Call, with_receipt: bool = False) -> JsonObject:
    if not call.state.final:
        raise Fault(INTERNAL_ERROR, _held(call), {"reason": "HELD", "id": call.id})
    if call.error:
        raise _fault_with_notice(call.error, call.notice)
    return _with_record((call.result or {})["structuredContent"], call, with_receipt)


def fault_of(error: SubstrateError) -> Fault:
    original = error.details.get("jsonrpc")
    if original and type(original.get("code")) is int:
        return Fault(original["code"], str(original.get("message", "")), original.get("data"))
    code = INVALID_PARAMS if error.reason in _CALLERS_FAULT else INTERNAL_ERROR
    return Fault(code, error.message, {"reason": error.reason, **error.details})


def announcement(event: Event, log_level: str | None) -> JsonObject | None:
    """The notification for an event, unless the client has no use for it."""
    if event.kind == "extension":
        return notification(event.data["method"], event.data.get("params")) if "method" in event.data else None
    method = protocol.NOTIFICATIONS.get(event.kind)
    if method is None or (event.kind == "log" and _severity(event.data.get("level")) < _severity(log_level, 99)):
        return None
    return notification(method, None if event.kind.endswith("_changed") else event.data)


def for_modern(method: str | None, result: JsonObject, server_info: JsonObject) -> JsonObject:
    """What an agent may see is its own affair, so nothing that the door says may be cached for others."""
    result = {"resultType": "complete"} | result | {"_meta": _meta(result) | {SERVER_INFO: server_info}}
    if method in _CACHEABLE and result["resultType"] == "complete":
        return {"ttlMs": 0} | result | {"cacheScope": "private"}
    return result | {"cacheScope": "private"} if "cacheScope" in result else result


def for_legacy(method: str | None, result: JsonObject) -> JsonObject:
    """Legacy clients reject a whole answer over structured output that is not an object."""
    result = dict(result) if result.keys().isdisjoint(_ONLY_MODERN) else _without(result, *_ONLY_MODERN)
    # A modern server says this with every result, and this client has been told once.
    if isinstance(result.get("_meta"), dict) and SERVER_INFO in result["_meta"]:
        meta = _without(result.pop("_meta"), SERVER_INFO)
        result |= {"_meta": meta} if meta else {}
    if method == "tools/list":
        result["tools"] = [
            _without(tool, "outputSchema") if _gives_no_object(tool) else tool for tool in result["tools"]
        ]
    elif not isinstance(result.get("structuredContent", {}), dict):
        text = strictjson.dumps(result.pop("structuredContent"), ensure_ascii=False)
        result["content"] = result.get("content") or [{"type": "text", "text": text}]
    return result


def error_for_modern(fault: Fault) -> Fault:
    if fault.error["code"] == RESOURCE_NOT_FOUND:
        fault.error["code"] = INVALID_PARAMS
    return fault


def _past_validation(result: JsonObject, tool: Tool) -> JsonObject:
    """Clients throw away a result, text and all, if null breaks its schema. Only an error may lack the structure."""
    structured = result.get("structuredContent")
    if "outputSchema" not in tool.definition or output_schema(tool).fits(structured):
        return result
    text = strictjson.dumps(structured, ensure_ascii=False)
    text = text if result.get("isError") else _AS_TEXT.format(text)
    return _with_text(_without(result, "structuredContent"), text) | {"isError": True}


def _with_text(result: JsonObject, text: str) -> JsonObject:
    content = result.get("content")
    return result | {"content": [*(content if isinstance(content, list) else []), {"type": "text", "text": text}]}


def _fault_with_notice(error: SubstrateError, notice: str | None) -> Fault:
    fault = fault_of(error)
    if notice:
        fault.error["message"] += f" {notice}"
    return fault


def _held(call: Call) -> str:
    return (
        f"HELD: This needs a person's approval, and has not run yet (call {call.id}). Make the very same request "
        "again every minute or so: that fetches the outcome and does not ask twice, until 5 minutes after the call "
        "has ended."
    )


def _record(call: Call, with_receipt: bool) -> JsonObject:
    """Some clients put `_meta` into their model's prompt, so beside a tool's own result the id is all that is said."""
    record: JsonObject = {"id": call.id} | ({"notice": call.notice} if call.notice else {})
    if with_receipt or call.result_bytes is None:
        record |= {"state": call.state.value} | ({"error": call.error.to_json()} if call.error else {})
    if with_receipt and call.receipt:
        return {RECEIPT: call.receipt.to_json(), _CALL: record | {"salt": b64encode(call.salt).decode()}}
    return {_CALL: record}


def _with_record(result: JsonObject, call: Call, with_receipt: bool) -> JsonObject:
    # Nobody else may speak for the broker.
    meta = _without(_meta(result), RECEIPT, _CALL, NOT_FINITE) if "_meta" in result else {}
    if call.receipt or call.error:
        meta |= _record(call, with_receipt)
    return result | {"_meta": meta} if meta or "_meta" in result else result


def _meta(result: JsonObject) -> JsonObject:
    meta = result.get("_meta")
    return meta if isinstance(meta, dict) else {}


def _without(members: JsonObject, *keys: str) -> JsonObject:
    return {key: value for key, value in members.items() if key not in keys}


def _gives_no_object(tool: JsonObject) -> bool:
    schema = tool.get("outputSchema")
    return isinstance(schema, dict) and schema.get("type") != "object"


def _severity(level: Any, unknown: int = len(LOG_LEVELS)) -> int:
    return LOG_LEVELS.index(level) if level in LOG_LEVELS else unknown
