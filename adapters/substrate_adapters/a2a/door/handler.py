"""A2A's operations, and its errors."""

import logging
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import partial

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import A2AError, InternalError, InvalidParamsError, TaskNotFoundError
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size
from google.protobuf.message import Message as Proto

from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.kernel.feature import Host
from substrate.model.pending import outcome_pending
from substrate_adapters.a2a import tasks
from substrate_adapters.a2a.door import card, index
from substrate_adapters.a2a.door.messages import checked_id
from substrate_adapters.a2a.door.reader import TaskRef
from substrate_adapters.a2a.door.request import REQUEST, DoorRequest
from substrate_adapters.a2a.door.service import TaskService
from substrate_adapters.a2a.door.views import Update
from substrate_adapters.a2a.push.configs import Configs

log = logging.getLogger("substrate.a2a")


_PAGE_TOKEN = re.compile(r"([0-9]{1,15})-([0-9a-f]{32})")
_PAGE_BYTES = 8 * 2**20


class Handler(RequestHandler):
    """What a2a-sdk calls for each operation, whatever the binding and the version."""

    def __init__(self, host: Host) -> None:
        self._host = host

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task | types.Message:
        with self._service(params, context) as service:
            found = await self._accept(service, params, context)
            reply = await service.of(found).reply(found, at_once=params.configuration.return_immediately)
            return apply_history_length(reply, params.configuration) if isinstance(reply, types.Task) else reply

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._service(params, context, streams=True) as service:
            found = await self._accept(service, params, context)
            async for update in service.of(found).stream(found):
                yield apply_history_length(update, params.configuration) if isinstance(update, types.Task) else update

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Update]:
        with self._service(params, context) as service:
            found = await service.find(params.id)
            async for update in service.of(found).subscribe(found):
                yield update

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        with self._service(params, context) as service:
            validate_history_length(params)
            found = await service.find(params.id)
            return apply_history_length(await service.of(found).get(found), params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        with self._service(params, context) as service:
            found = await service.find(params.id)
            return await service.of(found).cancel(found, params)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with self._service(params, context) as service:
            size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            validate_page_size(size)
            validate_history_length(params)
            search, store = _search(params, context.state[REQUEST]), self._host.store
            rows = await index.page(store, search, _position(params.page_token), size + 1)
            page, filled = types.ListTasksResponse(page_size=size, total_size=await index.count(store, search)), 0
            for number, (changed_ms, task_id) in enumerate(rows[:size], 1):
                with suppress(TaskNotFoundError):  # the right to it has gone
                    found = await service.find(task_id)
                    task = await service.of(found).show(found, artifacts=params.include_artifacts)
                    page.tasks.append(apply_history_length(task, params))
                    filled += page.tasks[-1].ByteSize()
                if number < len(rows) and (number == size or filled > _PAGE_BYTES):
                    page.next_page_token = f"{changed_ms}-{task_id}"
                    break
            return page

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> types.AgentCard:
        incoming: DoorRequest = context.state[REQUEST]
        with _as_a2a_errors():
            return await card.signed(self._host, incoming.provider, incoming.caller)

    async def on_create_task_push_notification_config(
        self, params: types.TaskPushNotificationConfig, context: ServerCallContext
    ) -> types.TaskPushNotificationConfig:
        with self._service(params, context) as service:
            configs, mark = self._configs(context), await service.mark(params.task_id)
            return await configs.keep(await configs.check(params, params.task_id), params.task_id, mark)

    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> types.TaskPushNotificationConfig:
        with self._service(params, context) as service:
            await service.find(params.task_id)
            return await self._configs(context).get(params.task_id, params.id)

    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> types.ListTaskPushNotificationConfigsResponse:
        with self._service(params, context) as service:
            await service.find(params.task_id)
            return await self._configs(context).page(params)

    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        with self._service(params, context) as service:
            await service.find(params.task_id)
            await self._configs(context).delete(params.task_id, params.id)

    async def _accept(
        self, service: TaskService, request: types.SendMessageRequest, context: ServerCallContext
    ) -> TaskRef:
        validate_history_length(request.configuration)
        configs, task_id = self._configs(context), request.message.task_id
        if (config := await configs.take_from(request)) is None:
            return await service.accept(request)
        if not task_id:
            return await service.accept(request, partial(configs.keep, config))
        await configs.keep(config, task_id, await service.mark(task_id))
        return await service.accept(request)

    def _configs(self, context: ServerCallContext) -> Configs:
        return Configs(self._host, context.state[REQUEST])

    @contextmanager
    def _service(self, params: Proto, context: ServerCallContext, *, streams: bool = False) -> Iterator[TaskService]:
        incoming: DoorRequest = context.state[REQUEST]
        incoming.extensions, incoming.streams = context.requested_extensions, streams
        with _as_a2a_errors(incoming.made):
            validate_proto_required_fields(_without_data(params))
            yield TaskService(self._host, incoming)


@contextmanager
def _as_a2a_errors(made: Sequence[str] = ()) -> Iterator[None]:
    """The SDK would show a caller the text of any other exception."""
    try:
        yield
    except A2AError:
        raise
    except SubstrateError as cause:
        error = outcome_pending(made[-1], cause) if made else cause
        ours = made or error.retryable or error.reason in (Reason.INTERNAL, Reason.INTERRUPTED)
        raise (InternalError if ours else InvalidParamsError)(str(error), {"reason": error.reason}) from None
    except Exception:
        log.exception("A request at the A2A door failed")
        raise InternalError(internal_error().message) from None


def _without_data(params: Proto) -> Proto:
    """The SDK looks for required fields in every JSON value too, which is most of the work for a large request."""
    if not isinstance(params, types.SendMessageRequest):
        return params
    bare = deepcopy(params)
    bare.ClearField("metadata")
    bare.message.ClearField("metadata")
    for part in bare.message.parts:
        part.ClearField("metadata")
        if part.HasField("data"):
            part.data.Clear()
    return bare


def _search(params: types.ListTasksRequest, incoming: DoorRequest) -> index.Search:
    states = [state.value for state, shown in tasks.STATES.items() if shown == params.status]
    context_id, since_ms = checked_id(params.context_id, "contextId"), params.status_timestamp_after.ToMilliseconds()
    return index.Search(
        incoming.caller.name, incoming.provider, context_id, states if params.status else None, since_ms
    )


def _position(token: str) -> tuple[int, str] | None:
    if token and not (match := _PAGE_TOKEN.fullmatch(token)):
        raise InvalidParamsError("pageToken is not one that this agent gave. Leave it out to start again.")
    return (int(match[1]), match[2]) if token and match else None
