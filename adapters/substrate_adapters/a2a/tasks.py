"""A2A's tasks as values: what an update does to one, and which updates lead from one to another. No I/O."""

from collections.abc import Iterator

from a2a.types import Artifact, Message, StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent

from substrate.model.call import State

ENDED = (
    TaskState.TASK_STATE_COMPLETED,
    TaskState.TASK_STATE_FAILED,
    TaskState.TASK_STATE_REJECTED,
    TaskState.TASK_STATE_CANCELED,
)
WAITING = (TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED)
STOPPED = (*ENDED, *WAITING)

STATES = {
    State.HELD: TaskState.TASK_STATE_AUTH_REQUIRED,
    State.RUNNING: TaskState.TASK_STATE_WORKING,
    State.INPUT_REQUIRED: TaskState.TASK_STATE_INPUT_REQUIRED,
    State.SUCCEEDED: TaskState.TASK_STATE_COMPLETED,
    State.FAILED: TaskState.TASK_STATE_FAILED,
    State.REFUSED: TaskState.TASK_STATE_REJECTED,
    State.CANCELLED: TaskState.TASK_STATE_CANCELED,
    State.UNKNOWN: TaskState.TASK_STATE_FAILED,
}
"""How the state of a call shows as that of a task."""


def apply(task: Task, update: StreamResponse) -> None:
    """As a2a-sdk's server keeps a task. Where that would raise for a chunk without a beginning, it is the beginning."""
    match update.WhichOneof("payload"):
        case "task":
            task.CopyFrom(update.task)
        case "message":
            task.history.append(update.message)
        case "status_update":
            if task.status.HasField("message"):
                task.history.append(task.status.message)
            task.status.CopyFrom(update.status_update.status)
            if update.status_update.metadata:
                task.metadata.MergeFrom(update.status_update.metadata)
        case "artifact_update":
            new = update.artifact_update.artifact
            old = next((one for one in reversed(task.artifacts) if one.artifact_id == new.artifact_id), None)
            if old is None:
                task.artifacts.append(new)
            elif update.artifact_update.append:
                old.parts.extend(new.parts)
                if new.metadata:
                    old.metadata.MergeFrom(new.metadata)
            else:
                old.CopyFrom(new)


def artifacts_since(old: Task, new: Task) -> Iterator[StreamResponse]:
    """The updates that give a reader who has `old` the artifacts of `new`."""
    known = {artifact.artifact_id: artifact.parts for artifact in old.artifacts}
    for artifact in new.artifacts:
        had = known.get(artifact.artifact_id)
        goes_on = had is not None and artifact.parts[: len(had)] == had[:]
        if goes_on and len(artifact.parts) == len(had or ()):
            continue
        update = TaskArtifactUpdateEvent(task_id=new.id, context_id=new.context_id, artifact=artifact, append=goes_on)
        update.last_chunk = new.status.state in STOPPED
        del update.artifact.parts[: len(had or ()) if goes_on else 0]
        yield StreamResponse(artifact_update=update)


def updates_between(old: Task, new: Task) -> list[StreamResponse]:
    """The same, and then its status if that has moved."""
    moved = (new.status.state, new.status.message) != (old.status.state, old.status.message)
    return [*artifacts_since(old, new), *([status_of(new)] if moved else [])]


def status_of(task: Task) -> StreamResponse:
    return StreamResponse(
        status_update=TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)
    )


def messages_in(update: StreamResponse) -> list[Message]:
    """Oldest first. They are parts of the update, and not copies."""
    if update.HasField("message"):
        return [update.message]
    status = update.task.status if update.HasField("task") else update.status_update.status
    return [*update.task.history, *([status.message] if status.HasField("message") else [])]


def artifacts_in(update: StreamResponse) -> list[Artifact]:
    return [update.artifact_update.artifact] if update.HasField("artifact_update") else list(update.task.artifacts)


def set_ids(update: StreamResponse, task_id: str, context_id: str) -> None:
    """Those of the update itself, and not of its messages."""
    match update.WhichOneof("payload"):
        case "task":
            update.task.id, update.task.context_id = task_id, context_id
        case "status_update" | "artifact_update" as kind:
            event = getattr(update, kind)
            event.task_id, event.context_id = task_id, context_id
