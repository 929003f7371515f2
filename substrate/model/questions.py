"""A tool's requests for input: a form to fill in, a model to sample, the caller's roots. They are MCP's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
"""The key of a call's `meta` under which the caller says what it can answer."""

METHODS = {"elicitation": "elicitation/create", "sampling": "sampling/createMessage", "roots": "roots/list"}
"""By the capability that a caller declares for each."""

ANY_METHOD = "substrate/anyMethod"
"""True in the `meta` of a caller that can be put a request of any method, and declines one that it does not know."""


@dataclass(frozen=True, slots=True)
class Questions:
    """What a call in the state `input_required` waits for."""

    round: int
    """Counts from 1 within the call."""
    requests: Mapping[str, JsonObject]
    """Each has a `method` and `params`. The answers go under the same keys."""


class Unanswered(SubstrateError):
    """The caller cannot or will not answer. `details["jsonrpc"]` says so as an MCP error."""

    def __init__(self, message: str, jsonrpc: JsonObject | None = None) -> None:
        super().__init__(Reason.UNANSWERED, message, {"jsonrpc": jsonrpc or {"code": -32603, "message": message}})


def lacking(meta: Mapping[str, Any], request: JsonObject) -> JsonObject | None:
    """The capability that a request needs and the caller has not declared, if there is one."""
    name = next((name for name, method in METHODS.items() if method == request.get("method")), None)
    if name is None:
        return None if meta.get(ANY_METHOD) is True else {str(request.get("method")): {}}
    declared = _object(meta.get(CAPABILITIES)).get(name)
    if not isinstance(declared, dict):
        return {name: {}}
    params = _object(request.get("params"))
    if name == "elicitation":
        mode = str(params.get("mode", "form"))
        # Clients from before there were modes name none, and can show forms.
        return None if mode in declared or (mode == "form" and "url" not in declared) else {name: {mode: {}}}
    return {name: {"tools": {}}} if params.get("tools") and "tools" not in declared else None


def check_answerable(meta: Mapping[str, Any], requests: Mapping[str, JsonObject]) -> None:
    missing: JsonObject = {}
    for request in requests.values():
        if not isinstance(request, dict) or not isinstance(request.get("params"), dict | None):
            raise Unanswered("The tool's request for input is not an object with a `method` and `params`.")
        missing |= lacking(meta, request) or {}
    if missing:
        message = f"The tool needs {' and '.join(missing)} from its caller. Call it from a client that offers that."
        raise Unanswered(message, {"code": -32021, "message": message, "data": {"requiredCapabilities": missing}})


def _object(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}
