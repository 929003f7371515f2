"""Between the protobuf messages and the values that the rest of the code uses."""

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Draft, Envelope
from substrate.model.questions import Questions
from substrate.model.receipt import Receipt
from substrate.v1 import broker_pb2 as pb

ERROR_DOMAIN = "substrate"
CLIENT_ID = "substrate-client"
"""Metadata of `Connect`, the same on each of one client's connections."""
PROVIDERS_USED = "substrate-used"
"""Metadata of `Connect`: the providers that the client has called so far, with commas between them."""

_WIRE_STATES = {state: getattr(pb, f"CALL_STATE_{state.name}") for state in State}
_STATES = {number: state for state, number in _WIRE_STATES.items()}


def request_to_wire(request: Envelope | Draft, wait: bool) -> pb.CallRequest:
    if isinstance(request, Envelope):
        envelope = pb.Envelope(header=request.header, signature=request.signature, body=request.body, salt=request.salt)
        return pb.CallRequest(envelope=envelope, no_wait=not wait)
    members = {name: getattr(request, name) for name in pb.Draft.DESCRIPTOR.fields_by_name}
    members["meta"] = strictjson.dump(request.meta) if request.meta else None
    return pb.CallRequest(draft=members, no_wait=not wait)


def request_from_wire(request: pb.CallRequest) -> Envelope | Draft:
    if request.HasField("envelope"):
        envelope = request.envelope
        return Envelope(envelope.header, envelope.signature, envelope.body, envelope.salt)
    if not request.HasField("draft"):
        raise SubstrateError(Reason.BAD_ENVELOPE, "The request is empty. Send an envelope or a draft.")
    draft = request.draft
    return Draft(
        draft.tool,
        draft.body or b"{}",
        idempotency_key=draft.idempotency_key or None,
        timeout_ms=draft.timeout_ms or None,
        detach=draft.detach,
        cause=draft.cause or None,
        traceparent=draft.traceparent or None,
        meta=_meta(draft.meta) if draft.meta else None,
        grants=draft.grants or None,
    )


def _meta(data: bytes) -> JsonObject:
    try:
        meta = strictjson.parse(data)
    except ValueError:
        meta = None
    if not isinstance(meta, dict):
        raise SubstrateError(Reason.BAD_ENVELOPE, "The draft's meta must be a JSON object, or empty.")
    return meta


def call_to_wire(call: Call) -> pb.CallRecord:
    record = pb.CallRecord(
        id=call.id,
        agent=call.agent,
        tool=call.tool,
        state=_WIRE_STATES[call.state],
        result=call.result_bytes,
        salt=call.salt,
        notice=call.notice,
    )
    if call.receipt:
        record.receipt.payload, record.receipt.signature = call.receipt.payload, call.receipt.signature
    if call.error:
        record.error.CopyFrom(error_to_wire(call.error))
    if call.secrets:
        record.secrets = strictjson.dump(call.secrets)
    if call.questions:
        record.questions.round = call.questions.round
        record.questions.requests = strictjson.dump(call.questions.requests)
    return record


def call_from_wire(record: pb.CallRecord) -> Call:
    return Call(
        record.id,
        record.agent,
        record.tool,
        _STATES.get(record.state, State.UNKNOWN),
        record.result or None,
        error_from_wire(record.error) if record.HasField("error") else None,
        Receipt(record.receipt.payload, record.receipt.signature) if record.HasField("receipt") else None,
        record.salt,
        strictjson.load(record.secrets) if record.secrets else None,
        Questions(record.questions.round, strictjson.load(record.questions.requests))
        if record.questions.round
        else None,
        record.notice or None,
    )


def error_to_wire(error: SubstrateError) -> pb.Error:
    return pb.Error(
        reason=error.reason,
        message=error.message.encode(errors="backslashreplace").decode(),
        details=strictjson.dump(dict(error.details)) if error.details else None,
    )


def error_from_wire(error: pb.Error) -> SubstrateError:
    return SubstrateError(error.reason, error.message, strictjson.load(error.details) if error.details else None)


def event_to_wire(event: Event) -> pb.Event:
    return pb.Event(seq=event.seq, kind=event.kind, data=strictjson.dump(event.data))


def event_from_wire(event: pb.Event) -> Event:
    return Event(event.seq, event.kind, strictjson.load(event.data))
