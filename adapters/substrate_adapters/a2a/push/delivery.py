"""The work on one webhook: each notification in turn, until no call of the task runs or an attempt fails.

In A2A 1.0 a webhook is sent each update of its task, and in 0.3 the whole task after each update.
"""

import asyncio
import logging
import random
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from weakref import WeakValueDictionary

from a2a.types import StreamResponse, Task, TaskState
from a2a.utils.errors import TaskNotFoundError
from a2a.utils.proto_utils import to_stream_response
from anyio.abc import TaskGroup
from google.protobuf.json_format import MessageToDict

from substrate.base import strictjson
from substrate.base.background import background
from substrate.base.backoff import pause
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.kernel.feature import Host
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.a2a import digits, tasks
from substrate_adapters.a2a.door import index, legacy
from substrate_adapters.a2a.door.reader import event_at, mark_of, turn_at
from substrate_adapters.a2a.door.request import EXACT, DoorRequest
from substrate_adapters.a2a.door.service import TaskService
from substrate_adapters.a2a.push.webhooks import Target, Webhook, Webhooks

log = logging.getLogger("substrate.a2a")


# The whole task for every update is quadratic work. Past this many, one may stand for all the progress before it.
_WHOLE_TASKS_ONE_BY_ONE = 100

_LONGEST_FAILURE_MS = 24 * 3_600_000
_FIRST_PAUSE_MS, _LONGEST_PAUSE_MS = 250, 300_000
_ATTEMPTS_BEFORE_SKIPPING = 8

_BUSY = frozenset({408, 425, 429, 502, 503, 504})
_ABOUT_THE_BODY = frozenset({400, 413, 415, 422})

_ANSWER_SECONDS = 15
# Requests under way. They are counted for each agent, so that webhooks which hang cost no other agent anything.
_AT_ONCE_FOR_AN_ORIGIN, _AT_ONCE_FOR_AN_AGENT = 64, 512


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


@dataclass(frozen=True, slots=True)
class Fault:
    """Why one attempt failed."""

    message: str
    """For operators. It holds no secret, and so no part of the URL beyond its origin."""
    status: int | None = None
    """The webhook's HTTP status, if it answered."""
    retry_after: str = ""
    """That header of its answer."""
    final: bool = False
    """The caller may no longer see the task."""
    mark: str = ""
    """That of the notification, if it came as far as one."""
    has_later: bool = False
    """Other notifications are waiting behind it."""


class Step(Enum):
    """What follows a failed attempt."""

    RETRY = auto()
    SKIP = auto()
    """Go on to the next notification."""
    GIVE_UP = auto()
    """Send this webhook nothing more."""


def next_step(fault: Fault, failures: int, failing_ms: int) -> Step:
    """`failures` have come in a row, this one included. This notification has been failing for `failing_ms`.

    A webhook that is down gets everything once it is back. One that is up, and chokes on some kind of update, must
    still get the later ones, as it would from an agent that never retries.
    """
    too_long = failing_ms >= _LONGEST_FAILURE_MS
    if fault.status is None or fault.status in _BUSY:
        return Step.GIVE_UP if fault.final or too_long else Step.RETRY
    in_the_way = fault.has_later and failures >= _ATTEMPTS_BEFORE_SKIPPING
    return Step.SKIP if fault.status in _ABOUT_THE_BODY or in_the_way or too_long else Step.RETRY


def pause_ms(fault: Fault, failures: int) -> int:
    """It doubles with each failure in a row. A webhook may ask for a longer one, in seconds."""
    asked = fault.retry_after
    asked_ms = 1000 * int(asked) if asked.isdecimal() and len(asked) < 10 else 0
    return min(max(round(pause(failures, _FIRST_PAUSE_MS, _LONGEST_PAUSE_MS)), asked_ms), _LONGEST_PAUSE_MS)


class _Superseded(Exception):
    """The webhook has been replaced, deleted or woken since the work began, or the lease on it lost."""


class Notifier:
    """Handles the queue's items, one for each webhook, and bounds the requests that are under way."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._webhooks = Webhooks(host)
        self._semaphores: WeakValueDictionary[tuple[str, str], asyncio.Semaphore] = WeakValueDictionary()

    async def deliver(self, item: Item) -> float | None:
        """Raises `SubstrateError` only if the store is away."""
        if (webhook := await self._webhooks.get(self._host.store, item.data["webhook"])) is None:
            return None
        target, fault = await self._webhooks.target_of(webhook), None
        try:
            if target is None:
                raise SubstrateError(Reason.REVOKED, f"The agent {webhook.agent} was revoked or removed.")
            async with background() as group:
                await self._notify_all(item, webhook, target, group)
            return None
        except _Superseded:
            pass
        except TaskNotFoundError:
            fault = Fault(f"{Reason.NOT_ALLOWED}: Its caller has lost the right to the task.", final=True)
        except SubstrateError as error:
            if error.reason == Reason.STORE_UNAVAILABLE:
                raise
            fault = Fault(str(error), final=error.reason != Reason.PAUSED)
        except Exception:
            log.exception("Notifying a webhook of the task %s failed", webhook.task_id)
            fault = Fault(internal_error().message)
        # One that has been replaced meanwhile may have a credential that still holds.
        if fault and await self._webhooks.target_of(webhook) == target:
            await self._failed(item, fault)
            return None
        return 0

    async def _notify_all(self, item: Item, webhook: Webhook, target: Target, group: TaskGroup) -> None:
        notifications, semaphores = Notifications(self._host, webhook, target, group), self._semaphores
        of_origin = semaphores.setdefault((webhook.agent, webhook.origin), asyncio.Semaphore(_AT_ONCE_FOR_AN_ORIGIN))
        of_agent = semaphores.setdefault((webhook.agent, ""), asyncio.Semaphore(_AT_ONCE_FOR_AN_AGENT))
        async for notification in notifications.due():
            async with of_origin, of_agent:
                await notifications.check_right(notification)
                if await self._webhooks.target_of(webhook) != target:
                    raise _Superseded
                if not self._host.config().settings.caps.webhooks:
                    raise SubstrateError(Reason.NOT_ALLOWED, "Push notifications have been turned off (caps.webhooks).")
                fault = await self._post(webhook, target, notification)
            if fault is None:
                await self._host.store.write(partial(self._advance, item, notification.mark))
                continue
            has_later = notification.is_followed or await notifications.any_after(notification.mark)
            if await self._failed(item, replace(fault, mark=notification.mark, has_later=has_later)) is not Step.SKIP:
                return
        await self._host.store.write(partial(self._finish, item, webhook.wakes))

    async def _post(self, webhook: Webhook, target: Target, notification: Notification) -> Fault | None:
        headers = target.headers | {"substrate-notification": f"{webhook.id}-{notification.mark}"}
        request = self._host.guard.stream(target.address, method="POST", headers=headers, body=notification.body)
        fault: Fault | None = Fault(f"{webhook.origin} did not answer within {format_duration(_ANSWER_SECONDS)}.")
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ANSWER_SECONDS), request as answer:
                    message = f"{webhook.origin} answered HTTP {answer.status}."
                    taken = 200 <= answer.status < 300
                    fault = None if taken else Fault(message, answer.status, answer.headers.get("retry-after", ""))
                    with suppress(SubstrateError):  # the status decides. The rest is read so as not to hang up on it.
                        async for _ in answer.chunks:
                            pass
        except SubstrateError as error:
            return Fault(str(error))
        return fault

    async def _failed(self, item: Item, fault: Fault) -> Step | None:
        """Record the fault, and say what follows from it. None if the webhook is no longer this node's."""
        with suppress(_Superseded):
            step, webhook = await self._host.store.write(partial(self._record, item, fault))
            if step is Step.GIVE_UP or webhook.failures == 1:
                outlook = "is given up" if step is Step.GIVE_UP else "is failing"
                log.warning("A webhook for the task %s %s: %s", webhook.task_id, outlook, fault.message)
            return step
        return None

    async def _record(self, item: Item, fault: Fault, tx: Transaction) -> tuple[Step, Webhook]:
        webhook, now = await self._locked(item, tx), self._host.store.now_ms()
        failures, since = webhook.failures + 1, webhook.failing_since_ms or now
        webhook = replace(webhook, failures=failures, failing_since_ms=since, fault=fault.message, fault_ms=now)
        step = next_step(fault, failures, now - since)
        if step is Step.SKIP:
            webhook = replace(webhook, mark=fault.mark, failing_since_ms=0, skipped=webhook.skipped + 1)
        elif step is Step.RETRY:  # spread out, so that the webhooks of one host do not all return together
            delay_ms = round(pause_ms(fault, failures) * random.uniform(1, 1.2))
            await self._host.queue.give_back(tx, item.id, item.lease, delay_ms)
        else:
            webhook = replace(webhook, state="given_up")
            await self._host.queue.finish(tx, item.id, item.lease)
        await self._webhooks.update(tx, webhook)
        return step, webhook

    async def _advance(self, item: Item, mark: str, tx: Transaction) -> None:
        webhook = await self._locked(item, tx)
        await self._webhooks.update(tx, replace(webhook, mark=mark, failures=0, failing_since_ms=0))

    async def _finish(self, item: Item, wakes: int, tx: Transaction) -> None:
        if (webhook := await self._locked(item, tx)).wakes != wakes:
            raise _Superseded
        await self._webhooks.update(tx, replace(webhook, state="idle", failing_since_ms=0))
        await self._host.queue.finish(tx, item.id, item.lease)

    async def _locked(self, item: Item, tx: Transaction) -> Webhook:
        held = await self._host.queue.held(tx, [item.id], item.lease)
        if not held or (webhook := await self._webhooks.get(tx, item.data["webhook"])) is None:
            raise _Superseded
        return webhook
