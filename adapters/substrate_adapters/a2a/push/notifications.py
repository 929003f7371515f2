"""What a webhook is sent: in A2A 1.0 each update of its task, and in 0.3 the whole task after each update."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from a2a.types import StreamResponse, Task, TaskState
from a2a.utils.proto_utils import to_stream_response
from anyio.abc import TaskGroup
from google.protobuf.json_format import MessageToDict

from substrate.adapter import Host, JsonObject
from substrate.base import strictjson
from substrate_adapters.a2a import digits, tasks
from substrate_adapters.a2a.door import index, legacy
from substrate_adapters.a2a.door.reader import event_at, mark_of, turn_at
from substrate_adapters.a2a.door.request import EXACT, DoorRequest
from substrate_adapters.a2a.door.service import TaskService
from substrate_adapters.a2a.push.webhooks import Target, Webhook

# The whole task for every update is quadratic work. Past this many, one may stand for all the progress before it.
_WHOLE_TASKS_ONE_BY_ONE = 100


@dataclass(frozen=True, slots=True, repr=False)
class Notification:
    mark: str
    body: bytes
    is_followed: bool
    """Another comes straight after it."""


class Notifications:
    """Those of one webhook. They are read as its caller, so it is sent nothing that a stream would not have."""

    def __init__(self, host: Host, webhook: Webhook, target: Target, group: TaskGroup) -> None:
        self._host = host
        self._caller = host.agents.recall(target.caller)
        incoming = DoorRequest(webhook.provider, self._caller, group, None, extensions=[EXACT] if target.exact else [])
        self._service = TaskService(host, incoming)
        self._webhook = webhook
        self._legacy = target.legacy
        self._latest = ""
        self._calls: dict[int, str] = {}

    async def due(self) -> AsyncGenerator[Notification]:
        """All after the webhook's mark, as they come, until no call of the task runs."""
        start, task, count = self._webhook.mark, Task(), 0
        async for payload, mark in self._service.follow(self._webhook.task_id, "" if self._legacy else start):
            update = to_stream_response(payload)
            # The status that ends a call is still to come, and has the same event.
            is_followed = update.HasField("artifact_update") and _ends_call(mark)
            if not self._legacy:
                yield Notification(mark, _json(MessageToDict(update)), is_followed)
                continue
            tasks.apply(task, update)
            count += 1
            may_wait = count > _WHOLE_TASKS_ONE_BY_ONE and _is_progress(update)
            if mark <= start or (may_wait and await self.any_after(mark)):
                continue
            if _ends_call(mark) and not is_followed:
                task = await self._at_rest(mark) or task
            yield Notification(mark, _json(legacy.task_json(task)), is_followed)

    async def check_right(self, notification: Notification) -> None:
        """To the call that it comes from. Hours may have passed since that was read."""
        task_id, turn = self._webhook.task_id, turn_at(notification.mark)
        if turn > 1 and turn not in self._calls:
            self._calls = {one.number: one.call_id for one in await index.turns(self._host.store, task_id)}
        await self._host.gateway.check_own(self._caller, self._calls.get(turn, task_id))

    async def any_after(self, mark: str) -> bool:
        """Whether the task has had a later event."""
        if self._latest <= event_at(mark):
            self._latest = event_at(await self._service.mark(self._webhook.task_id))
        return self._latest > event_at(mark)

    async def _at_rest(self, mark: str) -> Task | None:
        """As GetTask has it, unless it has gone on since. No update tells of the caller's own messages."""
        found = await self._service.find(self._webhook.task_id)
        return await self._service.of(found).show(found) if found.turn == turn_at(mark) else None


def _json(value: JsonObject) -> bytes:
    return digits.unprotected(strictjson.dump(value))


def _ends_call(mark: str) -> bool:
    return event_at(mark) == event_at(mark_of(turn_at(mark), None))


def _is_progress(update: StreamResponse) -> bool:
    """Whether the task goes on by itself after it."""
    return update.HasField("artifact_update") or update.status_update.status.state == TaskState.TASK_STATE_WORKING
