"""What an agent reports of a call, checked before anything else sees it. No I/O."""

from base64 import b64encode
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.call import WRAPPED, Event
from substrate.model.envelope import salted_hash
from substrate.model.provider import NoAnswer, NotDelivered, Verbatim
from substrate.model.receipt import verify_result
from substrate.v1 import broker_pb2 as pb
from substrate_identity import IdentityError

_LONGEST_MESSAGE = 2000
_LARGEST_DETAILS = 64 * 2**10
_LONGEST_RETRY = 86400
# An agent must not pass its own word off as the broker's, such as that the caller was revoked.
_REASONS = (Reason.BAD_ARGUMENTS, Reason.TOO_LARGE, Reason.UNANSWERED, Reason.STATE_LOST)


def result_of(result: pb.ToolResult, did: str, broker: str, call_id: str, salt: bytes) -> Verbatim:
    """Raises `ValueError` with a phrase that names the fault."""
    data = result.json
    claims = {"provider_did": did, "result_assurance": "signed" if result.signature else "attested"}
    if result.signature:
        try:
            verify_result(did, result.signature, broker, call_id, salted_hash(salt, data))
        except IdentityError:
            raise ValueError("its signature does not verify (see docs/reference/envelope.md)") from None
        claims["result_signature"] = b64encode(result.signature).decode()
    return Verbatim(tool_result_in(data), data, claims)


def tool_result_in(data: bytes) -> JsonObject:
    """Raises `ValueError` with a phrase that names the fault."""
    parsed = object_in(data)
    if not isinstance(parsed.get("content", []), list) or not parsed.keys() & {"content", "structuredContent"}:
        raise ValueError("it is not an MCP tool result, which has a list `content`")
    meta, structured = parsed.get("_meta"), parsed.get("structuredContent")
    if isinstance(meta, dict) and meta.get(WRAPPED) and not (isinstance(structured, dict) and "result" in structured):
        raise ValueError(f"it is marked {WRAPPED}, but has no structuredContent.result")
    return parsed


def error_of(error: pb.Error, agent: str) -> SubstrateError:
    message = error.message[:_LONGEST_MESSAGE] or f"{agent} reported an error, and did not say which."
    details = _details(error.details)
    if error.reason == Reason.PROVIDER_UNAVAILABLE:
        return NotDelivered(message, retry_after=details.get("retry_after"))
    if error.reason == Reason.PROVIDER_LOST:
        return NoAnswer(message)
    return SubstrateError(error.reason if error.reason in _REASONS else Reason.PROVIDER_ERROR, message, details)


def event_of(event: pb.Event) -> Event:
    """Raises `ValueError`."""
    data = object_in(event.data)
    if not 0 < len(event.kind) <= 64 or not event.kind.isidentifier() or event.kind == "input_required":
        raise ValueError(f"{event.kind[:80]!r} is not a kind of event that a tool can send")
    if event.kind == "progress" and type(data.get("progress")) not in (int, float):
        raise ValueError("progress needs the number `progress`")
    return Event(0, event.kind, data)


def requests_of(questions: pb.Questions) -> dict[str, JsonObject]:
    """Raises `ValueError`."""
    requests = object_in(questions.requests)
    if not requests or not all(isinstance(request, dict) for request in requests.values()):
        raise ValueError("it is not an object of MCP requests")
    return requests


def object_in(data: bytes) -> JsonObject:
    try:
        parsed = strictjson.parse(data, max_depth=strictjson.DEEPEST)
    except SubstrateError:
        raise ValueError(f"it is nested more than {strictjson.DEEPEST} deep") from None
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise ValueError("it is not a JSON object")
    return parsed


def _details(data: bytes) -> JsonObject:
    """Those that the doors act on, and only in the forms that they expect."""
    try:
        given = object_in(data) if len(data) <= _LARGEST_DETAILS else {}
    except ValueError:
        return {}
    return {name: value for name, value in given.items() if _is_detail(name, value)}


def _is_detail(name: str, value: Any) -> bool:
    match name, value:
        case ("field", str()) | ("ran", True):
            return True
        case "retry_after", int() | float():
            return bool(0 < value <= _LONGEST_RETRY)
        case "jsonrpc", {"code": int(), "message": str()}:
            return True
    return False
