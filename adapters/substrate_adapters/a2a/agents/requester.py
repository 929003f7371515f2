"""Whom a remote call is made for: a caller of the tool, which is here, or a client of A2A, which is in `turn`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from a2a.types import CancelTaskRequest, Message, Part, SendMessageRequest, StreamResponse, TaskState, TaskStatus

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.model import questions
from substrate.model.pending import despite_outages
from substrate.model.provider import Invocation, NoAnswer, NotDelivered
from substrate.store import Transaction
from substrate_adapters.a2a import parts
from substrate_adapters.a2a.agents import tool
from substrate_adapters.a2a.agents.chunks import ChunkScreen, joined
from substrate_adapters.a2a.agents.client import Fault
from substrate_adapters.a2a.agents.conversations import Conversation, Conversations
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.task import RemoteTask

FirstRequest = SendMessageRequest | CancelTaskRequest | None
"""What a remote call begins with. None only follows the task."""

META = "org.a2a-protocol/task"

_FAILURES = {
    TaskState.TASK_STATE_FAILED: "The agent's task failed.",
    TaskState.TASK_STATE_REJECTED: "The agent rejected the task.",
    TaskState.TASK_STATE_CANCELED: "The task was cancelled at the agent's end.",
}
_TOLD_OTHERWISE = (*_FAILURES, TaskState.TASK_STATE_COMPLETED, TaskState.TASK_STATE_INPUT_REQUIRED)
_LONGEST_PROGRESS = 1000
_MOST_CHUNKED = 32


class Requester(ABC):
    """It gives the remote call its messages, is told what becomes of the task, and makes the call's result."""

    def __init__(self, name: str, remote: Remote, invocation: Invocation, conversations: Conversations) -> None:
        self._conversations = conversations
        self.task = RemoteTask()
        self.extensions: Sequence[str] = ()
        """Those that every request asks for."""
        self.activated: list[str] = []
        self.name = name
        self.remote = remote
        self.invocation = invocation
        self.chunks = ChunkScreen(remote.secrets, invocation, self.emit)

    @property
    def is_a2a(self) -> bool:
        """Whether it is given the task itself, which is then fetched once more at the end for its history."""
        return False

    @property
    def task_name(self) -> str:
        """The same in all calls about one caller's task. The agent's own id may be another caller's too."""
        return self.invocation.id

    @property
    def wants_stream(self) -> bool:
        """Whether its messages are sent for a stream of answers, where the agent can give one."""
        return True

    @property
    def has_touched_task(self) -> bool:
        """False for as long as the task is not this call's to cancel."""
        return True

    @abstractmethod
    async def prepare(self) -> FirstRequest:
        """Find the caller's context and task, and set `task`. Nothing has been sent yet."""

    def handle(self) -> JsonObject:
        """What `resume` needs, on any node and after a restart. It is stored whenever it changes."""
        task, address = self.task, self._conversations.address
        return {"address": address, "task": task.id, "context": task.context_id, "answered": task.answered}

    def resume(self, handle: JsonObject) -> None:
        """In place of `prepare`, for a call that is resumed."""
        if handle["address"] != self._conversations.address:
            raise NoAnswer(f"{self.name} has another `url` now, so its task may or may not have been done.")
        self.task = RemoteTask(handle["context"], handle["task"], handle["answered"])

    async def recall(self) -> None:  # noqa: B027
        """After `resume`: read whatever else it needs from the store."""

    async def keep(self, tx: Transaction) -> None:  # noqa: B027
        """Store what is known of the task. It is called before the first update is told, and at the end."""

    def report(self, update: StreamResponse) -> None:
        """An update of the task, which has been applied to it."""
        self.chunks.report(update)

    @abstractmethod
    def emit(self, update: StreamResponse | None) -> None:
        """What was told, once it is safe to pass on. None stands for an update that never will be."""

    @abstractmethod
    async def answer(self) -> SendMessageRequest | None:
        """The reply to the task's request for input, or None if that ends this call. May raise `Unanswered`."""

    @abstractmethod
    async def auth_timeout(self) -> None:
        """Return when the call is to wait no longer for the task to be authorised."""

    @abstractmethod
    async def conclude(self) -> JsonObject:
        """The result of a call whose task has ended, or waits."""

    @abstractmethod
    def result(self) -> JsonObject:
        """Of a task that has ended."""

    def error(self, fault: Fault | None) -> SubstrateError | None:
        """The call's error, where this requester has its own for a remote call that has ended so."""
        return None

    async def abort(self, error: BaseException) -> None:  # noqa: B027
        """The call ends without a result."""

    def check_known(self) -> None:
        if self.task.in_doubt:
            raise NoAnswer(f"The agent {self.name} does not know whether the work was done. {self.last_words()}")

    def last_words(self) -> str:
        return self.remote.secrets.hide(parts.text_in(self.task.status.message.parts))[:1000]


class ToolCall(Requester):
    """A call of `send` as a tool: updates are progress, questions are elicitations, and the task is an MCP result."""

    def __init__(self, name: str, remote: Remote, invocation: Invocation, conversations: Conversations) -> None:
        super().__init__(name, remote, invocation, conversations)
        self._conversation: str | None = invocation.arguments.get("conversation")
        self._sent, self._reported = 0, invocation.events_so_far
        self._status = TaskStatus()
        self._chunked: list[str] = []

    async def prepare(self) -> SendMessageRequest:
        message = tool.message_of(self.invocation.arguments)
        if self._conversation:
            place = await self._conversations.find(self.invocation, self._conversation)
            self.task = RemoteTask(place.context_id, place.task_id, place.question)
        return self._addressed(message)

    def handle(self) -> JsonObject:
        chunked = self.task.chunked
        if len(chunked) <= _MOST_CHUNKED:  # or each further artifact would cost a write of them all
            self._chunked = sorted(chunked)
        return super().handle() | {"sent": self._sent, "chunked": self._chunked}

    def resume(self, handle: JsonObject) -> None:
        super().resume(handle)
        self._sent, self.task.chunked = handle["sent"], set(handle["chunked"])

    def emit(self, update: StreamResponse | None) -> None:
        if update is None:
            self.invocation.keep_alive()
        elif progress := self._progress_in(update):
            self._reported += 1
            self.invocation.progress(self._reported, message=self.remote.secrets.hide(progress)[:_LONGEST_PROGRESS])

    async def answer(self) -> SendMessageRequest | None:
        question = self.task.status.message
        requests = self.remote.secrets.screen(tool.requests_of(question))
        if any(questions.lacking(self.invocation.meta, request) for request in requests.values()):
            return None
        return self._addressed(tool.reply_of(question, await self.invocation.ask(requests)))

    async def auth_timeout(self) -> None:
        await asyncio.sleep(self.remote.entry.auth_wait)

    def error(self, fault: Fault | None) -> SubstrateError | None:
        if fault or self.task.status.state != TaskState.TASK_STATE_AUTH_REQUIRED:
            return None
        waited = format_duration(self.remote.entry.auth_wait)
        message = f"The agent {self.name} needs authorisation, and had none within {waited} (auth_wait)."
        return SubstrateError(Reason.LOGIN_REQUIRED, f"{message} {self.last_words()}".strip())

    async def abort(self, error: BaseException) -> None:
        if self._conversation and not isinstance(error, NotDelivered):
            with suppress(SubstrateError):  # it must not take the place of what became of the call
                await self._conversations.keep(self.invocation, self._conversation, Conversation(self.task.context_id))

    async def conclude(self) -> JsonObject:
        task = self.task
        if not task.ended:  # the caller takes no questions during a call, so it answers this one with another
            name = self._conversation or self.invocation.id
            await self._remember(name, Conversation(task.context_id, task.id, task.question))
            headline = f'The agent needs more input. Answer it with another call that has "conversation": "{name}".'
            return self._unfinished(headline, list(task.status.message.parts), conversation=name)
        if self._conversation:
            await self._remember(self._conversation, Conversation(task.context_id))
        self.check_known()
        return self.result()

    def result(self) -> JsonObject:
        task = self.task
        self.chunks.rejoin_artifacts(task.known)
        produced = [
            part
            for artifact in task.known.artifacts
            for part in (joined(artifact.parts) if artifact.artifact_id in task.chunked else artifact.parts)
        ]
        if failure := _FAILURES.get(task.status.state):
            failed = self._unfinished(failure, [*task.status.message.parts, *produced])
            failed["_meta"] |= {"substrate/ran": True} if task.only_result_lost else {}
            return failed
        text = parts.text_in(task.status.message.parts) if produced else ""
        about = self._about() | ({"message": text} if text else {})
        result: JsonObject = self.remote.secrets.screen(
            parts.to_result(produced or task.last_parts) | {"_meta": {META: about}}
        )
        return result

    def _addressed(self, message: Message) -> SendMessageRequest:
        message.message_id = f"{self.invocation.id}-{self._sent}" if self._sent else self.invocation.id
        message.context_id, message.task_id = self.task.context_id, self.task.id
        self._sent += 1
        return SendMessageRequest(message=message)

    def _progress_in(self, update: StreamResponse) -> str | None:
        if update.HasField("artifact_update"):
            artifact = update.artifact_update.artifact
            pieces = list(joined(artifact.parts) if update.artifact_update.append else artifact.parts)
            words = parts.text_in(pieces) or f"produced {artifact.name or 'an artifact'}"
            return None if self.task.ended else words
        if update.HasField("message"):
            return None if self.task.ended else parts.text_in(update.message.parts)
        old, self._status = self._status, (update.task if update.HasField("task") else update.status_update).status
        is_same = (self._status.state, self._status.message) == (old.state, old.message)
        if is_same or self._status.state in _TOLD_OTHERWISE:
            return None
        return parts.text_in(self._status.message.parts) or _name(self._status)

    async def _remember(self, name: str, place: Conversation) -> None:
        try:
            await despite_outages(lambda: self._conversations.keep(self.invocation, name, place))
        except SubstrateError as error:
            message = f"The agent {self.name} has answered, but the conversation cannot go on. {error.message}"
            raise SubstrateError(error.reason, message, {"ran": True}) from None

    def _unfinished(self, headline: str, content: list[Part], **about: str) -> JsonObject:
        """An agent's complaint may quote the request. A block's `type` is ours, whatever a header happens to hold."""
        hide, shown = self.remote.secrets.hide_within, parts.to_result([Part(text=headline), *content])
        shown |= {"isError": True, "_meta": {META: self._about() | about}}
        result: JsonObject = self.remote.secrets.screen(shown)
        result["content"] = [hide(block) | {"type": block["type"]} for block in result["content"]]
        if "structuredContent" in result:
            result["structuredContent"] = hide(result["structuredContent"])
        return result

    def _about(self) -> JsonObject:
        about = {"state": _name(self.task.status), "taskId": self.task.id, "contextId": self.task.context_id}
        return {key: value for key, value in about.items() if value}


def _name(status: TaskStatus) -> str:
    known = status.state in TaskState.values() and status.state
    return TaskState.Name(status.state).removeprefix("TASK_STATE_").lower().replace("_", "-") if known else "unknown"
