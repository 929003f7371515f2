"""A call by a client of A2A, for which the agent's updates and its task are carried as they are. See `passthrough`."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import sha256
from uuid import UUID

from a2a.types import CancelTaskRequest, Message, Part, Role, SendMessageRequest, StreamResponse, TaskState
from a2a.utils.errors import A2AError, InvalidParamsError, TaskNotFoundError
from google.protobuf.struct_pb2 import Struct, Value

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.feature import Host
from substrate.model.call import State
from substrate.model.pending import despite_outages
from substrate.model.provider import Invocation
from substrate.store import Transaction
from substrate_adapters.a2a import parts, passthrough, tasks
from substrate_adapters.a2a.agents.client import Fault, Kind
from substrate_adapters.a2a.agents.conversations import LONGEST_ID, NO_TASK, Conversations, TaskIds, topic_of
from substrate_adapters.a2a.agents.entry import Remote
from substrate_adapters.a2a.agents.requester import FirstRequest, Requester
from substrate_adapters.a2a.agents.task import RemoteTask

_PREFIXED = re.compile(r"[0-9a-f]{16}~")

_CALL_STATES = {shown: state for state, shown in reversed(tasks.STATES.items())}
_FAILURES = (TaskState.TASK_STATE_FAILED, TaskState.TASK_STATE_REJECTED, TaskState.TASK_STATE_CANCELED)


class Aliases:
    """The ids that a caller knows, and those that the agent knows in their place.

    The agent would show any task or context to whoever names it, so no caller's id of one reaches it as it is.
    """

    def __init__(self, *owner: str) -> None:
        """`owner` tells this caller from any other that the agent may have, at this broker or another."""
        self.remote_tasks: Mapping[str, str] = {}
        self._owner = owner
        self._prefix = f"{sha256(strictjson.dump(owner)).hexdigest()[:16]}~"

    def context_for(self, conversation: str) -> str:
        """For one that the caller has named itself, and that the agent has not heard of."""
        return str(UUID(bytes=sha256(strictjson.dump([*self._owner, conversation])).digest()[:16], version=4))

    def message_id(self, own: str, *, is_anothers: bool) -> str:
        """An agent may take a second message with one id for a repeat, and give it the answer to the first."""
        return self._prefix + own if is_anothers or _PREFIXED.match(own) else own

    def refer(self, message: Message) -> None:
        """A task that is not the caller's gets an id that the agent knows nothing by."""
        message.reference_task_ids[:] = [
            self.remote_tasks.get(own, self._prefix + own) for own in message.reference_task_ids
        ]

    def restore(self, update: StreamResponse, task_id: str, context_id: str) -> None:
        """Give an update from the agent the caller's ids."""
        tasks.set_ids(update, task_id, context_id)
        own: dict[str, str] | None = None
        for message in tasks.messages_in(update):
            message.message_id = message.message_id.removeprefix(self._prefix)
            message.task_id, message.context_id = message.task_id and task_id, message.context_id and context_id
            if referred := message.reference_task_ids:
                own = own or {remote: ours for ours, remote in self.remote_tasks.items()}
                referred[:] = [own.get(remote, remote.removeprefix(self._prefix)) for remote in referred]


class Turn(Requester):
    """One call in the series that makes up a client's task: a message, a cancel, or a watch on a task that waits."""

    def __init__(
        self, name: str, remote: Remote, invocation: Invocation, conversations: Conversations, host: Host
    ) -> None:
        super().__init__(name, remote, invocation, conversations)
        self._turns = conversations.turns_of(invocation)
        self._host = host
        self._aliases = Aliases(host.gateway.did, *self._turns.owner)
        self._sends = invocation.tool == passthrough.SEND
        self._carried: JsonObject = invocation.arguments[passthrough.ARGUMENT] if self._sends else invocation.arguments
        self._watches = not (self._sends or self._carried.get("cancel"))
        self._ids = TaskIds(invocation.id, invocation.arguments.get("conversation", invocation.id))
        self._emitted = 0
        self._is_spared = self._has_moved = self._is_announced = False
        self.extensions = self._carried.get("extensions", ())

    @property
    def is_a2a(self) -> bool:
        return True

    @property
    def has_touched_task(self) -> bool:
        """A turn that only watches has not, until it finds that the task has gone on."""
        if self._sends:
            return not self._is_spared
        state = self.task.status.state
        asks_the_same = state == TaskState.TASK_STATE_INPUT_REQUIRED and self.task.question == self._ids.question
        waits = self._watches and (asks_the_same or state == TaskState.TASK_STATE_AUTH_REQUIRED)
        return self._has_moved or (self.task.has_answered and not waits)

    @property
    def task_name(self) -> str:
        return self._ids.task_id

    @property
    def wants_stream(self) -> bool:
        """An agent may name the extensions that it has activated only where it does not stream."""
        return not (self.extensions and passthrough.is_unstreamed(self.invocation.meta))

    async def prepare(self) -> FirstRequest:
        store, call = self._host.store, self.invocation
        request = passthrough.request_of(call.arguments, call.meta) if self._sends else SendMessageRequest()
        message = request.message
        if (task_id := message.task_id or None if self._sends else self._carried["id"]) is not None:
            self._ids = await self._ids_of(task_id)
        elif self._carried.get("namesContext"):
            known = (await self._conversations.find(call, self._ids.conversation)).context_id
            self._ids = replace(self._ids, remote_context=known or self._aliases.context_for(self._ids.conversation))
        ids = self._ids
        self.task = RemoteTask(ids.remote_context, ids.remote_task, ids.question if self._sends else None)
        if ids.remote_context or message.reference_task_ids:
            named = message.reference_task_ids
            self._aliases.remote_tasks = await self._turns.remote_tasks(store, ids.conversation, named)
        message.message_id = await store.write(lambda tx: self._begin(tx, message.message_id or call.id))
        if self._watches:
            return None
        if not self._sends:
            metadata = self._carried.get("metadata")
            return CancelTaskRequest(id=ids.remote_task, metadata=metadata and parts.from_json(metadata, Struct()))
        message.task_id = ids.remote_task
        message.context_id = ids.remote_context if self._carried.get("namesContext") else ""
        self._aliases.refer(message)
        return request

    def handle(self) -> JsonObject:
        own = {"tie": [self._ids.task_id, self._ids.conversation], "activated": list(self.activated)}
        return super().handle() | own | {"touched": self.has_touched_task}

    def resume(self, handle: JsonObject) -> None:
        super().resume(handle)
        self._ids, self._has_moved = TaskIds(*handle["tie"]), handle["touched"]
        self.activated.extend(handle["activated"])

    async def recall(self) -> None:
        named = self._carried.get("message", {}).get("referenceTaskIds", ())
        find = partial(self._turns.remote_tasks, self._host.store, self._ids.conversation, named)
        self._aliases.remote_tasks = await despite_outages(find)

    async def keep(self, tx: Transaction) -> None:
        task = self.task
        remote_task = task.id or (task.reply.task_id if task.reply else "")
        if any(len(one) > LONGEST_ID or "\0" in one for one in (remote_task, task.context_id)):
            message = f"The agent {self.name} gave an id with a NUL, or with over {LONGEST_ID} characters."
            raise SubstrateError(Reason.PROVIDER_ERROR, message, {"ran": True})
        question = task.question if task.status.state in tasks.WAITING else None
        ids = replace(self._ids, remote_task=remote_task, remote_context=task.context_id, question=question)
        state = _CALL_STATES.get(task.status.state, State.RUNNING)
        untouched = task.reply is not None or not self.has_touched_task
        await self._turns.update(tx, self.invocation.id, ids, NO_TASK if untouched else state.value)

    def emit(self, update: StreamResponse | None) -> None:
        self.invocation.keep_alive()
        if update is not None:
            with suppress(ValueError):  # the result will say what is wrong with it
                event = {"number": self._emitted, "update": parts.to_json(self._shown(update))}
                event |= {"activated": self.activated} if self.activated and not self._emitted else {}
                self.invocation.emit(passthrough.EVENT, self.remote.secrets.screen(event))
        self._emitted += 1
        self._announce()

    def report(self, update: StreamResponse) -> None:
        """The one that ends the turn comes with the result, so that whoever hears of it can go on with the task."""
        self._has_moved = self.has_touched_task
        if not self._has_moved:
            self._announce()
        elif update is not self.task.closing:
            self.chunks.report(update)
        else:
            self.chunks.screen(update)

    async def answer(self) -> None:
        return None

    async def auth_timeout(self) -> None:
        """A watch lasts for as long as a person is given to answer, unless the caller goes on with the task."""
        if self.has_touched_task:
            return
        store, timeout = self._host.store, max(self._host.config().settings.timeouts.input, self.remote.entry.auth_wait)
        is_latest = partial(self._turns.is_latest, store, self.invocation.id)
        with store.signals.watch(topic_of(self._ids.task_id), timeout=timeout) as watch:
            while await despite_outages(is_latest) and await watch.again():
                pass

    def error(self, fault: Fault | None) -> SubstrateError | None:
        if not (fault and fault.error and fault.kind in (Kind.ANSWERED, Kind.FORGOTTEN)):
            return None
        self._is_spared = not self.task.has_answered
        return self._raised(fault.error)

    async def abort(self, error: BaseException) -> None:
        if self._is_spared:
            await despite_outages(lambda: self._host.store.write(self.keep))

    async def conclude(self) -> JsonObject:
        if not self.has_touched_task:
            return {"content": [{"type": "text", "text": "The task waits as it did."}]}
        self.check_known()
        if self._sends and self.task.status.state == TaskState.TASK_STATE_CANCELED:
            is_latest = partial(self._turns.is_latest, self._host.store, self.invocation.id)
            if not await despite_outages(is_latest):  # its caller asked for that, in a later turn
                self.invocation.confirm_cancelled()
        try:
            return self.result()
        except ValueError:
            message = f"The agent {self.name} answered with NaN or infinity, which JSON cannot hold."
            raise SubstrateError(Reason.PROVIDER_ERROR, message, {"ran": True}) from None

    def result(self) -> JsonObject:
        task = self.task
        response = StreamResponse(message=task.reply) if task.reply else StreamResponse(task=task.known)
        self.chunks.rejoin(response)
        closing = None
        if task.closing and task.closing.HasField("status_update"):
            closing = self._shown(StreamResponse(status_update=task.closing.status_update))
            closing.status_update.ClearField("status")
        answer = passthrough.Answer(
            self._shown(response), closing, self._emitted, task.stream_stays_open, self.activated
        )
        result: JsonObject = self.remote.secrets.screen(answer.to_result())
        if self._sends and task.status.state in _FAILURES:
            return result | {"isError": True} | ({"_meta": {"substrate/ran": True}} if task.only_result_lost else {})
        return result

    def _announce(self) -> None:
        """Tell the door that the agent has answered, by an event that no filter drops."""
        if not self._is_announced:
            self._is_announced = True
            self.invocation.progress(self.invocation.events_so_far + 1)

    async def _ids_of(self, task_id: str) -> TaskIds:
        if (ids := await self._turns.task(self._host.store, task_id)) is None:
            raise self._raised(TaskNotFoundError(f"The agent has no task of yours with the id {task_id[:64]!r}."))
        if self.invocation.arguments.get("conversation", ids.conversation) != ids.conversation:
            raise self._raised(InvalidParamsError("The task is in another context. Give its own, or none."))
        return ids

    async def _begin(self, tx: Transaction, message_id: str) -> str:
        """Returns the id that the message has for the agent."""
        is_anothers = message_id != self.invocation.id and await self._turns.is_anothers(tx, message_id)
        message_id = self._aliases.message_id(message_id, is_anothers=is_anothers)
        state = State.RUNNING.value if self._sends else NO_TASK
        await self._turns.begin(tx, self.invocation.id, self._ids, message_id, state, self._host.store.now_ms())
        return message_id

    def _shown(self, update: StreamResponse) -> StreamResponse:
        """It is changed in place. An agent's complaint may quote the request, with any of its headers."""
        context = self.invocation.meta.get(passthrough.CONTEXT)
        context = context if isinstance(context, str) else self._ids.conversation
        self._aliases.restore(update, self._ids.task_id, context)
        secrets, complains = self.remote.secrets, self.task.status.state in _FAILURES
        for message in tasks.messages_in(update):
            hide = secrets.hide_within if complains and message.role != Role.ROLE_USER else None
            for part in message.parts:
                _hide_in(part, hide, secrets.screen)
        for part in parts.parts_of(tasks.artifacts_in(update)):
            _hide_in(part, None, secrets.screen)
        return update

    def _raised(self, error: A2AError) -> SubstrateError:
        hide = self.remote.secrets.hide_within
        details = passthrough.details_of(type(error)(hide(str(error.message)), hide(error.data)))
        message = f"The agent {self.name} answered with an error: {details[passthrough.ARGUMENT]['message'][:1000]}"
        return SubstrateError(Reason.PROVIDER_ERROR, message, details)


def _hide_in(part: Part, hide: Callable[[object], object] | None, screen: Callable[[str], str]) -> None:
    """A file is searched if it holds text. Whatever is JSON is screened later, with the rest."""
    if part.HasField("raw"):
        with suppress(UnicodeDecodeError):
            part.raw = screen(part.raw.decode()).encode()
    elif hide and part.HasField("text"):
        part.text = str(hide(part.text))
    elif hide and part.HasField("data"):
        part.data.CopyFrom(parts.from_json(hide(parts.plain(part.data)), Value()))
