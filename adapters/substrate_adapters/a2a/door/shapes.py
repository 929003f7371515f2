"""How a call looks as a task. No I/O."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from google.protobuf.struct_pb2 import Struct, Value

from substrate.adapter import Call, Event, JsonObject, State
from substrate.base.clock import now_ms
from substrate_adapters.a2a import parts
from substrate_adapters.a2a.door.answers import asking
from substrate_adapters.a2a.door.index import Facts
from substrate_adapters.a2a.tasks import STATES

EXACT = "urn:substrate:a2a:exact:1"
"""The extension by which a client asks for a result's very bytes."""

HAS_ENDED = "The task has ended. Fetch it with GetTask."

Update = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent

_HELD = "HELD: This needs a person's approval, and has not run yet. The task goes on by itself once that is given."


def task_of(call: Call, facts: Facts, *, exact: bool = False, artifacts: bool = True) -> Task:
    result = call.result or {}
    task = Task(
        id=facts.id,
        context_id=facts.context_id,
        status=_status(
            facts, STATES[call.state], _news(call, result, facts.latest), _step(call, facts), facts.changed_ms
        ),
        metadata=record_of(call, exact=exact and artifacts),
    )
    if artifacts and call.state is State.SUCCEEDED and (content := parts.to_parts(result)):
        meta = result.get("_meta")
        metadata = _struct(meta) if isinstance(meta, dict) else None
        task.artifacts.append(Artifact(artifact_id="result", name="result", parts=content, metadata=metadata))
    return task


def updates_to(task: Task) -> Iterator[TaskArtifactUpdateEvent | TaskStatusUpdateEvent]:
    """What brings a stream's reader up to this."""
    for artifact in task.artifacts:
        yield TaskArtifactUpdateEvent(task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True)
    yield TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status, metadata=task.metadata)


def update_of(event: Event, facts: Facts) -> TaskStatusUpdateEvent:
    status = _status(facts, TaskState.TASK_STATE_WORKING, _words(event.data.get("message")), event.seq, now_ms())
    metadata = _struct({"substrate/event": {"seq": event.seq, "kind": event.kind, "data": event.data}})
    return TaskStatusUpdateEvent(task_id=facts.id, context_id=facts.context_id, status=status, metadata=metadata)


def payload(response: StreamResponse) -> Update:
    update: Update = getattr(response, response.WhichOneof("payload") or "task")
    return update


def text_for(value: object) -> str:
    """A provider's words as protobuf can hold them, which is without halves of surrogate pairs."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def _news(call: Call, result: JsonObject, latest: Event | None) -> list[Part]:
    if call.state is State.FAILED and (own := parts.to_parts(result)):
        return own
    if call.error:
        return _words(str(call.error))
    if call.questions:
        return asking(call.questions)
    if call.state is State.HELD:
        return _words(f"{_HELD} {latest.data.get('message', '') if latest else ''}".strip())
    if call.state is State.RUNNING and latest and latest.kind == "progress":
        return _words(latest.data.get("message"))
    return []


def _step(call: Call, facts: Facts) -> object:
    """Tells one status message of a task from the others."""
    if call.questions:
        return f"round-{call.questions.round}"
    return facts.latest.seq if call.state is State.RUNNING and facts.latest else call.state


def record_of(call: Call, *, exact: bool) -> Struct:
    """What the broker says of a call, as metadata."""
    about = {"id": call.id, "tool": call.tool, "state": call.state.value, "salt": b64encode(call.salt).decode()}
    record: JsonObject = {"substrate/call": about}
    if call.error:
        record["substrate/error"] = {"reason": call.error.reason, "message": text_for(call.error.message)}
        if call.error.details:
            record["substrate/errorDetails"] = dict(call.error.details)
    if call.receipt:
        record["substrate/receipt"] = call.receipt.to_json()
    if exact and call.result_bytes is not None:
        record["substrate/result"] = call.result_bytes.decode()
    return _struct(record)


def _status(facts: Facts, state: TaskState, news: Sequence[Part], step: object, time_ms: int) -> TaskStatus:
    status = TaskStatus(state=state)
    status.timestamp.FromMilliseconds(time_ms)
    if news:
        message = Message(task_id=facts.id, context_id=facts.context_id, role=Role.ROLE_AGENT, parts=news)
        message.message_id = f"{facts.id}-{step}"
        status.message.CopyFrom(message)
    return status


def _words(text: object) -> list[Part]:
    return [Part(text=words)] if (words := text_for(text)) else []


def _struct(members: Mapping[str, Any]) -> Struct:
    """A member that protobuf would alter is given as JSON text."""
    carried = {text_for(key): parts.data_part(value) for key, value in members.items()}
    return Struct(
        fields={key: one.data if one.HasField("data") else Value(string_value=one.text) for key, one in carried.items()}
    )
