"""The protocol's messages, and what a peer's answers mean here. No I/O."""

from base64 import b64encode
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.connected.reports import tool_result_in
from substrate.model import questions
from substrate.model.call import Call, Event, State
from substrate.model.definitions import MOST_TOOLS, fault_of, tidied
from substrate.model.pending import only_result_lost
from substrate.model.provider import RENEWED_TIMEOUT, NoAnswer, NotDelivered, Verbatim
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.problems import Problem

PROTOCOL = "urn:substrate:didcomm/tools/1.0"
LIST, TOOLS, CHANGED = (f"{PROTOCOL}/{name}" for name in ("list", "tools", "changed"))
CALL, RESULT, GET, ANSWER, CANCEL = (f"{PROTOCOL}/{name}" for name in ("call", "result", "get", "answer", "cancel"))
BUILT_IN = ("substrate.", "admin.")
"""How the names of a broker's own tools begin."""
NO_SUCH_CALL = "e.m.req.not-found"
HELD = "substrate/held"
"""In progress that one broker reports to another: whether the call now waits for approval at a third."""

_MCP_SESSION = "io.modelcontextprotocol/"
_LOG_LEVEL = f"{_MCP_SESSION}logLevel"
_CARRIED = ("progress", "log", "elicitation_complete")
_EVENT_BYTES = 2**20
# The message, its body, the list of events and the event itself.
_EVENT_DEPTH = 4
_LONGEST_MESSAGE = 2000
_TOO_SLOW = (Reason.TIMEOUT, Reason.UNANSWERED)


class GetBody(BaseModel):
    wait: float = Field(25, ge=0, le=300)
    parsed: bool = True
    after: int | None = Field(None, ge=0, lt=2**31)
    """How far the caller has followed the call's events. Without it, it is sent none and is asked nothing."""
    round: int = Field(0, ge=0, lt=2**31)
    """The last round of questions that the caller has seen."""


class AnswerBody(GetBody):
    round: int = Field(ge=1, lt=2**31)
    responses: dict[str, dict[str, Any]] | None = None
    error: dict[str, Any] | None = None
    meta: dict[str, Any] = {}


class CallBody(GetBody):
    tool: str = Field(min_length=1, max_length=256)
    arguments: dict[str, Any] = {}
    idempotency_key: str | None = Field(None, min_length=1, max_length=256)
    timeout_ms: int | None = Field(None, gt=0, lt=2**53)
    renews: bool = False
    """The timeout is a default one, which starts again at each sign of life."""
    meta: dict[str, Any] = {}
    traceparent: str | None = Field(None, min_length=1, max_length=128)
    grants: str | None = None


class Fault(BaseModel):
    # As a count in the pattern, the length would take 80 ms of every start to compile.
    reason: str = Field(Reason.PROVIDER_ERROR, max_length=200, pattern=r"^[\w.-]+$")
    message: str = "It did not say why."
    details: Any = None


class Round(BaseModel):
    round: int = Field(ge=1, lt=2**31)
    requests: dict[str, dict[str, Any]]


class Outcome(BaseModel):
    """The body of a `result`. A peer that is no broker needs only `result`, or `error`."""

    id: str = ""
    state: State | None = None
    result: dict[str, Any] | None = None
    result_json: str | None = None
    error: Fault | None = None
    receipt: dict[str, Any] | None = None
    salt: str = Field("", max_length=64)
    handovers: list[dict[str, Any]] = Field([], max_length=1000)
    events: Any = None
    after: int = Field(0, ge=0, lt=2**31)
    questions: Round | None = None
    renews: bool = False
    """The peer ends the call itself if its tool is silent for too long."""

    def events_to_pass_on(self) -> list[tuple[str, JsonObject]]:
        """Each with its kind. One that is malformed must not cost the call."""
        listed = [one for one in self.events if isinstance(one, dict)] if isinstance(self.events, list) else []
        return [(one["kind"], one["data"]) for one in listed if _is_carried(one.get("kind"), one.get("data"))]

    @property
    def pending(self) -> bool:
        return self.state is not None and not self.state.final

    @property
    def data(self) -> bytes | None:
        if self.result_json is not None:
            return self.result_json.encode(errors="replace")
        return None if self.result is None else strictjson.dump(self.result)


def result_body(call: Call, handovers: list[JsonObject], *, parsed: bool) -> JsonObject:
    members = {
        "id": call.id,
        "state": call.state.value,
        "result": call.result if parsed else None,
        "result_json": call.result_bytes and call.result_bytes.decode(),
        "error": call.error and call.error.to_json(),
        "receipt": call.receipt and call.receipt.to_json(),
        "salt": call.receipt and b64encode(call.salt).decode(),
        "handovers": call.receipt and handovers,
    }
    return {name: value for name, value in members.items() if value}


def with_events(body: JsonObject, call: Call, events: Sequence[Event], after: int) -> JsonObject:
    """A result for a caller that follows its call. If the events need several answers, the outcome goes in the last."""
    carried: list[JsonObject] = []
    size = 0
    for event in events:
        if _is_carried(event.kind, event.data) and _fits_a_message(text := strictjson.dump(event.data)):
            size += len(text)
            if carried and size > _EVENT_BYTES:
                body = {"id": call.id, "state": State.RUNNING.value} if call.state.final else body
                break
            carried.append({"kind": event.kind, "data": event.data})
        after = event.seq
    asked = call.questions and {"questions": {"round": call.questions.round, "requests": call.questions.requests}}
    return body | {"events": carried, "after": after, "renews": True} | (asked or {})


def is_query(definition: JsonObject) -> bool:
    """Of a broker's tool. It vouches for the hint of a built-in, but not for that of a tool which it passes on."""
    hints = definition.get("annotations") or {}
    return definition["name"].startswith(BUILT_IN) and hints.get("readOnlyHint") is True


def portable(meta: JsonObject, *, followed: bool) -> JsonObject:
    """Without what belongs to an MCP session. A caller that follows its call can still be asked and told."""
    ours = (questions.ANY_METHOD, RENEWED_TIMEOUT)
    kept = {name: value for name, value in meta.items() if not (name.startswith(_MCP_SESSION) or name in ours)}
    if not followed:
        return kept
    declared = meta.get(questions.CAPABILITIES)
    if isinstance(declared, dict):
        kept[questions.CAPABILITIES] = {name: declared[name] for name in questions.METHODS if name in declared}
    return kept | {name: meta[name] for name in (questions.ANY_METHOD, _LOG_LEVEL) if name in meta}


def outcome_in(answer: Message, peer: str) -> Outcome:
    if problem := Problem.reported(answer):
        given = f"{peer} reported {problem.code}: {problem.comment}"
        raise Refused(given, problem.code) if problem.turned_down else NoAnswer(given)
    try:
        if answer.is_a(RESULT):
            return Outcome.model_validate(answer.body)
        fault = "its type is not `result`"
    except ValidationError as error:
        fault = "{loc[0]}: {msg}".format_map(error.errors()[0])
    raise unreadable(peer, fault)


def result_of(outcome: Outcome, peer: str) -> Verbatim:
    """Raises what the call is to end with, if that is not a result."""
    data = outcome.data
    if data is not None and outcome.state in (None, State.SUCCEEDED, State.FAILED):
        try:
            result = tool_result_in(data)
        except ValueError as error:
            raise unreadable(peer, f"its result is unusable, as {error}") from None
        if result.get("isError") is True or not (outcome.error or outcome.state is State.FAILED):
            return Verbatim(result, data, {})
    if outcome.error is None and outcome.state in (None, State.SUCCEEDED):
        raise unreadable(peer, "it has neither `result` nor `error`")
    raise _error_of(outcome.state or State.FAILED, outcome.error or Fault(), peer)


def definitions_in(answer: Message) -> tuple[list[JsonObject], list[str]]:
    """The tools that can be offered, and why the others cannot. Raises `ValueError` if it is no listing."""
    if problem := Problem.reported(answer):
        raise ValueError(f"It reported {problem.code}: {problem.comment}")
    listed = answer.body.get("tools")
    if not (answer.is_a(TOOLS) and isinstance(listed, list)):
        raise ValueError("Its answer is not a message `tools` with a list `tools`.")
    usable: dict[str, JsonObject] = {}
    faults = [f"It lists more than {MOST_TOOLS} tools."] * (len(listed) > MOST_TOOLS)
    for number, given in enumerate(listed[:MOST_TOOLS], 1):
        definition = tidied(given) if isinstance(given, dict) else {}
        if fault := fault_of(definition) or (definition["name"] in usable and "another has the same name"):
            faults.append(f"Its tool number {number} is left out: {fault}.")
        else:
            usable[definition["name"]] = definition
    return list(usable.values()), faults


class Refused(NotDelivered):
    """The peer turned the call down, and would again."""

    def __init__(self, message: str, remote_reason: str) -> None:
        SubstrateError.__init__(self, Reason.PROVIDER_ERROR, message, {"remote_reason": remote_reason})


def unreadable(peer: str, fault: str) -> NoAnswer:
    message = f"{peer} answered, but not as the protocol says: {fault}. The tool may or may not have run."
    return NoAnswer(message, reason=Reason.PROVIDER_ERROR)


def _is_carried(kind: object, data: object) -> bool:
    if not (kind in _CARRIED and isinstance(data, dict)):
        return False
    return kind != "progress" or isinstance(data.get("progress"), int | float)


def _fits_a_message(data: bytes) -> bool:
    """One event that is nested too deeply would make the whole answer unreadable."""
    try:
        strictjson.parse(data, max_depth=strictjson.MAX_DEPTH - _EVENT_DEPTH)
    except (SubstrateError, ValueError):
        return False
    return True


def _error_of(state: State, fault: Fault, peer: str) -> SubstrateError:
    """Few of a peer's reasons become ours: its REVOKED would read as if our caller had been revoked."""
    what = "refused the call" if state is State.REFUSED else f"says that the call's state is {state}"
    message = f"{peer} {what}. {fault.reason}: {fault.message[:_LONGEST_MESSAGE]}"
    if state is State.UNKNOWN:
        reason = fault.reason if fault.reason in _TOO_SLOW else Reason.PROVIDER_LOST
        error: SubstrateError = NoAnswer(message, reason=reason)
    elif state is not State.REFUSED:
        error = SubstrateError(Reason.PROVIDER_ERROR, message)
    elif fault.reason == Reason.BAD_ARGUMENTS:
        error = SubstrateError(fault.reason, message)
    else:
        error = NotDelivered(message) if SubstrateError(fault.reason, "").retryable else Refused(message, fault.reason)
    ran = state is State.FAILED and only_result_lost(fault.reason, fault.details)
    error.details = {"remote_reason": fault.reason} | ({"ran": True} if ran else {})
    return error
