"""A2A's operations on push notification configs. Whoever calls these has checked that the task is the caller's."""

from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

from a2a import types
from a2a.utils.errors import InvalidParamsError, PushNotificationNotSupportedError, TaskNotFoundError

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.following import Follow
from substrate.kernel.feature import Host
from substrate.model.call import State
from substrate.model.envelope import Draft
from substrate.model.pending import despite_outages
from substrate_adapters.a2a.door.messages import checked_id
from substrate_adapters.a2a.door.request import DoorRequest
from substrate_adapters.a2a.push.webhooks import MOST_FOR_A_TASK, WEBHOOK, Target, Webhook, Webhooks

_ID = "A push notification config's id"


@dataclass(frozen=True, slots=True)
class Checked:
    """A config that may be kept. That of a message is checked before there is a task to keep it for."""

    id: str
    target: Target


class Configs:
    """Those of one caller at one provider, for one request."""

    def __init__(self, host: Host, incoming: DoorRequest) -> None:
        self._host = host
        self._webhooks = Webhooks(host)
        self._caller = incoming.caller
        self._provider = incoming.provider
        self._legacy = incoming.version == "0.3"
        self._exact = incoming.exact

    async def take_from(self, request: types.SendMessageRequest) -> Checked | None:
        """The request is left without its config, which must reach neither the record nor the provider."""
        if not request.configuration.HasField("task_push_notification_config"):
            return None
        config, message = request.configuration.task_push_notification_config, request.message
        checked = await self.check(config, message.task_id, message.message_id)
        request.configuration.ClearField("task_push_notification_config")
        return checked

    async def check(self, config: types.TaskPushNotificationConfig, task_id: str, message_id: str = "") -> Checked:
        if not (most := self._host.config().settings.caps.webhooks):
            advice = "Use SubscribeToTask, or poll with GetTask."
            raise PushNotificationNotSupportedError(f"Push notifications are turned off here (caps.webhooks). {advice}")
        # A task may outlast a token, so only its revocation counts. A key that is replaced may have been stolen.
        caller = replace(self._caller, lasting=self._caller.token_id is not None).to_json()
        login = config.authentication
        target = Target(config.url, config.token, login.scheme, login.credentials, self._legacy, self._exact, caller)
        if fault := target.fault():
            raise _refusal(Reason.BAD_ARGUMENTS, fault)
        try:
            await self._host.guard.check(target.address)
        except SubstrateError as error:
            raise _refusal(error.reason, error.message) from None
        checked = Checked(checked_id(config.id, _ID), target)
        if await self._webhooks.count_active(self._caller.name) >= most and not await self._replaces(checked, task_id):
            advice = "Delete some, wait until they have been notified, or ask an operator to raise the cap."
            raise _refusal(Reason.TOO_MANY_CALLS, f"You have {most:,} webhooks waiting (caps.webhooks). {advice}")
        await self._ask_permission(target, {"task": task_id} if task_id else {"message": message_id})
        return checked

    async def keep(self, checked: Checked, task_id: str, mark: str = "") -> types.TaskPushNotificationConfig:
        """It is told of the task's updates after `mark`, and by default of all."""
        config_id = checked.id or task_id
        put = partial(self._webhooks.put, self._provider, task_id, config_id, checked.target, mark)
        if not await despite_outages(put):
            advice = "Delete one, or give the id of one to replace it."
            raise _refusal(Reason.TOO_LARGE, f"The task has {MOST_FOR_A_TASK} already, which is the most. {advice}")
        return _shown(task_id, config_id, checked.target)

    async def get(self, task_id: str, config_id: str) -> types.TaskPushNotificationConfig:
        webhook = (await self._of(task_id)).get(config_id)
        if webhook is None or (target := await self._webhooks.target_of(webhook)) is None:
            raise TaskNotFoundError(f"The task has no push notification config with the id {config_id[:64]!r}.")
        return _shown(task_id, config_id, target)

    async def page(
        self, request: types.ListTaskPushNotificationConfigsRequest
    ) -> types.ListTaskPushNotificationConfigsResponse:
        """A page's token is the id of its first config."""
        webhooks = await self._of(request.task_id)
        ids, token = list(webhooks), request.page_token
        if request.page_size < 0 or (token and token not in ids):
            raise InvalidParamsError("pageSize is negative, or pageToken is out of date. Leave both out to get all.")
        ids = ids[ids.index(token) :] if token else ids
        size = request.page_size or len(ids)
        page = types.ListTaskPushNotificationConfigsResponse(next_page_token=ids[size] if size < len(ids) else "")
        for config_id in ids[:size]:
            if target := await self._webhooks.target_of(webhooks[config_id]):
                page.configs.append(_shown(request.task_id, config_id, target))
        return page

    async def delete(self, task_id: str, config_id: str) -> None:
        """One that is gone already is no error."""
        if webhook := (await self._of(task_id)).get(config_id):
            await self._webhooks.delete(webhook)

    async def _ask_permission(self, target: Target, which: dict[str, str]) -> None:
        """By a call, so that rules judge the origin and the record has it. One that was held is found by its key."""
        body = strictjson.dump({"provider": self._provider, "origin": target.origin} | which)
        draft = Draft(WEBHOOK, body, idempotency_key=f"a2a-webhook:{sha256(body).hexdigest()[:32]}")
        call = await self._host.gateway.call(self._caller, draft, Follow(wait=False))
        if call.error:
            raise call.error if call.error.retryable else _refusal(call.error.reason, call.error.message)
        if call.state is not State.SUCCEEDED:
            raise _refusal(Reason.DENIED, f"It needs approval, as the call {call.id}. Then send the same again.")

    async def _of(self, task_id: str) -> dict[str, Webhook]:
        return await self._webhooks.of_task(self._host.store, task_id)

    async def _replaces(self, checked: Checked, task_id: str) -> bool:
        known = (await self._of(checked_id(task_id, "taskId"))).get(checked.id or task_id)
        return known is not None and (known.agent, known.state) == (self._caller.name, "active")


def _shown(task_id: str, config_id: str, target: Target) -> types.TaskPushNotificationConfig:
    config = types.TaskPushNotificationConfig(id=config_id, task_id=task_id, url=target.url, token=target.token)
    if target.scheme or target.credentials:
        config.authentication.CopyFrom(types.AuthenticationInfo(scheme=target.scheme, credentials=target.credentials))
    return config


def _refusal(reason: str, why: str) -> InvalidParamsError:
    return InvalidParamsError(f"{reason}: The push notification config is refused. {why}", {"reason": reason})
