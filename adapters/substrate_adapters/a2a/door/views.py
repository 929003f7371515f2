"""How a call looks as a task, and how a turn of a wrapped agent's task looks to its reader. No I/O."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from a2a import types
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError
from google.protobuf.struct_pb2 import Struct, Value

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model.call import Call, Event, State
from substrate_adapters.a2a import parts, passthrough, tasks
from substrate_adapters.a2a.door.index import TaskFacts
from substrate_adapters.a2a.door.messages import question_parts
from substrate_adapters.a2a.tasks import STATES

HAS_ENDED = "The task has ended. Fetch it with GetTask."

Update = types.Task | types.Message | types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent

_HELD = "HELD: This needs a person's approval, and has not run yet. The task goes on by itself once that is given."

_OURS = "substrate/"


def task_of(call: Call, facts: TaskFacts, *, exact: bool = False, artifacts: bool = True) -> types.Task:
    result = call.result or {}
    status = _status(
        facts, STATES[call.state], _status_parts(call, result, facts.latest), _step(call, facts), facts.changed_ms
    )
    task = types.Task(id=facts.id, context_id=facts.context_id, status=status)
    task.metadata.CopyFrom(record_of(call, exact=exact and artifacts))
    if artifacts and call.state is State.SUCCEEDED and (content := parts.to_parts(result)):
        meta = result.get("_meta")
        metadata = _struct(meta) if isinstance(meta, dict) else None
        task.artifacts.append(types.Artifact(artifact_id="result", name="result", parts=content, metadata=metadata))
    return task


def updates_to(task: types.Task) -> Iterator[types.TaskArtifactUpdateEvent | types.TaskStatusUpdateEvent]:
    """What brings a stream's reader up to this."""
    for artifact in task.artifacts:
        yield types.TaskArtifactUpdateEvent(
            task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True
        )
    yield types.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.context_id, status=task.status, metadata=task.metadata
    )


def update_of(event: Event, facts: TaskFacts) -> types.TaskStatusUpdateEvent:
    status = _status(facts, types.TaskState.TASK_STATE_WORKING, _words(event.data.get("message")), event.seq, now_ms())
    metadata = _struct({"substrate/event": {"seq": event.seq, "kind": event.kind, "data": event.data}})
    return types.TaskStatusUpdateEvent(task_id=facts.id, context_id=facts.context_id, status=status, metadata=metadata)


def payload(response: types.StreamResponse) -> Update:
    update: Update = getattr(response, response.WhichOneof("payload") or "task")
    return update


def text_for(value: object) -> str:
    """A provider's words as protobuf can hold them, which is without halves of surrogate pairs."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""


def _status_parts(call: Call, result: JsonObject, latest: Event | None) -> list[types.Part]:
    if call.state is State.FAILED and (own := parts.to_parts(result)):
        return own
    if call.error:
        return _words(str(call.error))
    if call.questions:
        return question_parts(call.questions)
    if call.state is State.HELD:
        return _words(f"{_HELD} {latest.data.get('message', '') if latest else ''}".strip())
    if call.state is State.RUNNING and latest and latest.kind == "progress":
        return _words(latest.data.get("message"))
    return []


def _step(call: Call, facts: TaskFacts) -> object:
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


def _status(
    facts: TaskFacts, state: types.TaskState, news: Sequence[types.Part], step: object, time_ms: int
) -> types.TaskStatus:
    status = types.TaskStatus(state=state)
    status.timestamp.FromMilliseconds(time_ms)
    if news:
        message = types.Message(task_id=facts.id, context_id=facts.context_id, role=types.Role.ROLE_AGENT, parts=news)
        message.message_id = f"{facts.id}-{step}"
        status.message.CopyFrom(message)
    return status


def _words(text: object) -> list[types.Part]:
    return [types.Part(text=words)] if (words := text_for(text)) else []


def _struct(members: Mapping[str, Any]) -> Struct:
    """A member that protobuf would alter is given as JSON text."""
    carried = {text_for(key): parts.data_part(value) for key, value in members.items()}
    return Struct(
        fields={key: one.data if one.HasField("data") else Value(string_value=one.text) for key, one in carried.items()}
    )


class TurnView:
    """It is given the call's events and then its end, and returns the updates that each makes.

    Events can be missing: a filter drops or withholds some, and a call keeps only so many, of a limited size. From the
    first gap on no chunk is passed on, and the end gives the reader what it lacks.
    """

    def __init__(
        self, call: Call, facts: TaskFacts, before: types.Task | None, *, begun: bool, exact: bool = False
    ) -> None:
        """`before` is the task as earlier turns left it. `begun` says that the reader has been shown that."""
        self._call = replace(call, state=State.RUNNING, result_bytes=None, error=None, receipt=None)
        self._facts = replace(facts, latest=None)
        self.task = task_of(self._call, self._facts)
        if before is not None:
            self.task.CopyFrom(before)
        self.reply: types.Message | None = None
        """The message that the agent gave in place of a task."""
        self.has_answered = False
        """Whether the agent is known to have taken the turn."""
        self.goes_on = False
        """The task waits for authorisation, and its stream is to stay open."""
        self.counted = False
        """The turn has ended, and had an effect on the task."""
        self.activated: list[str] = []
        self.seq = 0
        self.begun = begun
        self._sends = call.tool.endswith(f".{passthrough.SEND}")
        self._before = before
        self._exact = exact
        self._held = False
        self._next, self._has_gap = 0, False

    def take(self, event: Event) -> list[types.StreamResponse]:
        self.seq = event.seq
        if event.kind == "held":
            self._held = True
            return self._move(replace(self._call, state=State.HELD), replace(self._facts, latest=event))
        if event.kind == "progress":
            self.has_answered = True
            return self._move(self._call, self._facts) if self._sends and not self._next else []
        if event.kind != passthrough.EVENT:
            return []
        number, update = event.data.get("number"), passthrough.update_in(event.data.get("update"))
        self.activated = passthrough.activated_in(event.data) or self.activated
        # A call that was resumed counts from 0 again, and begins with the whole task.
        self._has_gap = update is None or (number != 0 and (self._has_gap or number != self._next))
        self._next = number + 1 if isinstance(number, int) else -1
        if update is None or (self._has_gap and update.HasField("artifact_update")):
            return []
        self._held = False
        self._adopt(update)
        if update.HasField("task"):
            return self._become(update.task)
        tasks.apply(self.task, update)
        self.begun = True
        return [update]

    def stands_at(self, call: Call) -> None:
        """For a reader who asks while the call runs."""
        if self._held and call.state is State.RUNNING:
            self._move(self._call, self._facts)
        self._stamp(self.task.metadata, call)

    def end(self, call: Call, facts: TaskFacts) -> list[types.StreamResponse]:
        if (answer := passthrough.Answer.of(call.result)) is None:
            return self._move(call, facts)
        self.activated, self.goes_on = list(answer.activated), answer.goes_on
        self._adopt(answer.response)
        if answer.response.HasField("message"):
            return self._end_with(answer.response.message, call, facts)
        whole, closing = answer.response.task, answer.closing
        self._stamp(whole.metadata, call)
        if closing is None and not self.begun:
            return self._become(whole)
        lacks = closing is None or not self._sends or self._has_gap or self._next != answer.updates
        lacking = list(tasks.artifacts_since(self.task, whole)) if lacks else []
        last, self.task = tasks.status_of(whole), whole
        if closing is not None:
            self._adopt(closing)
        last.status_update.metadata.MergeFrom(closing.status_update.metadata if closing else whole.metadata)
        if not answer.goes_on:  # the broker's metadata tells a stream's last update
            self._stamp(last.status_update.metadata, call)
        return [*lacking, last]

    def undo(self) -> list[types.StreamResponse]:
        """For a turn that has ended without touching the task, though its reader may have seen it held."""
        if not (self._held and self._before):
            return []
        self.task.CopyFrom(self._before)
        return [tasks.status_of(self.task)]

    def _end_with(self, message: types.Message, call: Call, facts: TaskFacts) -> list[types.StreamResponse]:
        self.reply = message
        self._stamp(message.metadata, call)
        if self._before is not None:
            return [*self.undo(), types.StreamResponse(message=message)]
        self.task = task_of(replace(call, result_bytes=None), facts)
        self._stamp(self.task.metadata, call)
        self.task.status.message.CopyFrom(message)
        if not self.begun:
            return [types.StreamResponse(message=message)]
        last = tasks.status_of(self.task)  # it was held, and so its sender has a task
        self._stamp(last.status_update.metadata, call)
        return [last]

    def _become(self, task: types.Task) -> list[types.StreamResponse]:
        old, self.task = self.task, types.Task()
        self.task.CopyFrom(task)
        self.task.artifacts.extend(() if task.artifacts else old.artifacts)
        if not self.begun:
            self.begun = True
            if "substrate/call" not in task.metadata:
                self._stamp(task.metadata, self._call)
            return [types.StreamResponse(task=task)]
        return tasks.updates_between(old, task)

    def _move(self, call: Call, facts: TaskFacts) -> list[types.StreamResponse]:
        """Show the state of the call, where the agent has not said what that of its task is."""
        shown = task_of(call, facts, exact=self._exact)
        updates = [*tasks.artifacts_since(self.task, shown), tasks.status_of(shown)]
        for update in updates:
            tasks.apply(self.task, update)
        self._stamp(self.task.metadata, call)
        if call.state.final:
            self._stamp(updates[-1].status_update.metadata, call)
        if self.begun:
            return updates
        self.begun = True
        return [types.StreamResponse(task=self.task)]

    def _adopt(self, update: types.StreamResponse) -> None:
        """Ids that a filter or a cache has changed are put right, and no agent speaks for this broker."""
        tasks.set_ids(update, self._facts.id, self._facts.context_id)
        metadata = getattr(update, update.WhichOneof("payload") or "task").metadata
        theirs = Struct()
        for key in [key for key in metadata.fields if key.startswith(_OURS)]:
            theirs.fields[key].CopyFrom(metadata.fields[key])
            del metadata.fields[key]
        if theirs.fields:
            metadata.fields[f"{_OURS}agent"].struct_value.CopyFrom(theirs)

    def _stamp(self, metadata: Struct, call: Call) -> None:
        for key in [key for key in metadata.fields if key.startswith(_OURS) and key != f"{_OURS}agent"]:
            del metadata.fields[key]
        metadata.MergeFrom(record_of(call, exact=self._exact))


def is_ended(task: types.Task) -> bool:
    return task.status.state in tasks.ENDED


def needs_authorisation(call: Call) -> bool:
    """Whether the turn has ended with a task that waits for that."""
    return bool(passthrough.Answer.state_in(call.result) == "TASK_STATE_AUTH_REQUIRED")


def needs_input(call: Call) -> bool:
    return bool(passthrough.Answer.state_in(call.result) == "TASK_STATE_INPUT_REQUIRED")


def refusal(call_id: str, error: SubstrateError) -> A2AError:
    """For a turn that leaves the task as it was: the agent's own error, or else the broker's."""
    ours = error.retryable or error.reason in (Reason.INTERNAL, Reason.PROVIDER_LOST, Reason.TIMEOUT)
    kind = InternalError if ours else InvalidParamsError
    return passthrough.error_in(error) or kind(str(error), {"reason": error.reason, "call": call_id})
