"""What is known of a remote task. No I/O."""

from hashlib import sha256

from a2a.types import Message, Part, Role, StreamResponse, Task, TaskState, TaskStatus

from substrate.base.strictjson import JsonObject
from substrate.model.call import State
from substrate.model.pending import only_result_lost
from substrate_adapters.a2a import parts, tasks


class RemoteTask:
    """An agent that replies with a message starts no task. Here that is a task that is completed at once."""

    def __init__(self, context_id: str = "", task_id: str = "", question: str | None = None) -> None:
        """`question` is that of a task that an earlier call left waiting."""
        self.context_id = context_id
        self.id = task_id
        self.known = Task()
        self.reply: Message | None = None
        """The message that came in place of a task."""
        self.last_parts: list[Part] = []
        """The agent's last message."""
        self.chunked: set[str] = set()
        """The artifacts that were streamed in chunks."""
        self.has_answered = False
        self.is_whole = False
        """Whether `known` is as the agent keeps it, and not put together from updates."""
        self.closing: StreamResponse | None = None
        """The update with which it ended, or began to wait."""
        self.stream_stays_open = False
        """The agent has kept its stream open, though the task waits for authorisation."""
        self.answered = question
        """The question that has been answered, for as long as the task has not been seen to go on."""
        self.may_be_replaced = False
        """A message is on its way. Some agents begin a new task for each, even for one that names another."""

    @property
    def status(self) -> TaskStatus:
        return self.known.status

    @property
    def ended(self) -> bool:
        return self.status.state in tasks.ENDED

    @property
    def working(self) -> bool:
        return self.status.state not in tasks.STOPPED

    @property
    def is_bare(self) -> bool:
        """Whether it has ended with no artifact, and without a word."""
        return self.ended and not (self.known.artifacts or self.status.message.parts)

    @property
    def question(self) -> str:
        """Tells one request for input from the next."""
        return f"{_time(self.status)} {_digest(self.status.message)}"

    @property
    def in_doubt(self) -> bool:
        """The agent is a broker, and fails the task because it does not know what its tool did."""
        return self.ended and self._brokers("call").get("state") == State.UNKNOWN

    @property
    def only_result_lost(self) -> bool:
        """The agent is a broker, and fails the task though its tool did the work."""
        lost = only_result_lost(self._brokers("error").get("reason"), self._brokers("errorDetails"))
        return lost and self._brokers("call").get("state") == State.FAILED

    def stops_at(self, task: Task) -> bool:
        """Whether the task, as the agent has it now, has ended or waits anew."""
        return task.status.state in tasks.STOPPED and not self._is_stale(task.status)

    def has_new_words_in(self, task: Task) -> bool:
        """Whether it is at work, with a status message that has not been heard."""
        message = task.status.message
        is_new = bool(message.parts) and message != self.status.message and message not in self.known.history
        return self.has_answered and is_new and task.status.state not in tasks.STOPPED

    def answer(self) -> None:
        self.answered, self.last_parts, self.closing = self.question, [], None
        self.known.ClearField("status")

    def take(self, event: StreamResponse) -> list[StreamResponse]:
        """Take in an event of a stream, and return the updates that it amounts to."""
        if self.may_be_replaced and event.task.id not in ("", self.id):
            self.id, self.answered = event.task.id, None
        self.may_be_replaced = False
        match event.WhichOneof("payload"):
            case "task":
                return self.see(event.task)
            case "status_update":
                self._identify(event.status_update.task_id, event.status_update.context_id)
                self.answered = None
            case "artifact_update":
                self._identify(event.artifact_update.task_id, event.artifact_update.context_id)
                if event.artifact_update.append:
                    self.chunked.add(event.artifact_update.artifact.artifact_id)
            case "message":
                self._identify("", event.message.context_id)
                if not self.status.state:
                    self.reply, self.status.state = event.message, TaskState.TASK_STATE_COMPLETED
            case _:
                return []
        tasks.apply(self.known, event)
        self.is_whole = False
        for message in tasks.messages_in(event):
            self.last_parts = list(message.parts) or self.last_parts
        return self._noted([event])

    def see(self, task: Task) -> list[StreamResponse]:
        """The same for the whole task. After the first time, the updates say how it differs from what was known."""
        self._identify(task.id, task.context_id)
        old, self.known, stale = self.known, Task(), self._is_stale(task.status)
        self.known.CopyFrom(task)
        self.known.artifacts.extend(() if task.artifacts else old.artifacts)
        self.is_whole = True
        if stale:
            self.known.ClearField("status")
        else:
            self.answered = None
            if task.history and task.history[-1].role == Role.ROLE_AGENT and self.ended:
                self.last_parts = list(task.history[-1].parts)
            self.last_parts = list(task.status.message.parts) or self.last_parts
        if not self.has_answered:
            return self._noted([StreamResponse(task=task)])
        return self._noted(list(tasks.artifacts_since(old, task)) if stale else tasks.updates_between(old, task))

    def complete_from(self, task: Task) -> None:
        """Take the agent's own record of a task that has stopped, unless that lags behind its stream or is ahead."""
        if task.status.state == self.status.state:
            known, self.known, self.is_whole = self.known, task, True
            task.artifacts.extend(() if task.artifacts else known.artifacts)
            if not known.status.message.parts and task.history and task.history[-1].role == Role.ROLE_AGENT:
                self.last_parts = list(task.history[-1].parts)
            self.last_parts = list(task.status.message.parts) or self.last_parts
            if not task.status.HasField("message"):
                task.status.CopyFrom(known.status)

    def _noted(self, updates: list[StreamResponse]) -> list[StreamResponse]:
        self.has_answered = True
        if self.working:
            self.closing = None
        elif updates and not updates[-1].HasField("artifact_update"):
            self.closing = updates[-1]
        return updates

    def _brokers(self, name: str) -> JsonObject:
        """What another broker's door says of the call behind the task."""
        record = parts.plain(self.known.metadata).get(f"substrate/{name}")
        return record if isinstance(record, dict) else {}

    def _identify(self, task_id: str, context_id: str) -> None:
        self.id, self.context_id = self.id or task_id, context_id or self.context_id

    def _is_stale(self, status: TaskStatus) -> bool:
        """Until the agent has read an answer, its task still shows the question, with or without the words."""
        if self.answered is None or status.state not in tasks.WAITING:
            return False
        time, _, words = self.answered.partition(" ")
        if not status.message.parts:
            return _time(status) == time
        return _digest(status.message) == words and (_time(status) == time or "0" in (_time(status), time))


def _time(status: TaskStatus) -> str:
    return str(status.timestamp.ToMilliseconds())


def _digest(message: Message) -> str:
    return sha256(f"{message.message_id} {parts.text_in(message.parts)}".encode()).hexdigest()[:32]
