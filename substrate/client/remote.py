"""A broker across gRPC. When the connection breaks, each open request is sent again and finds its call by its key."""

import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from substrate.base import strictjson
from substrate.base.backoff import pause
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.client.connection import STOP_SECONDS, Connection
from substrate.client.loop import finish, spawn
from substrate.client.target import Credential, Target
from substrate.client.transport import Info, OnEvent, Progress, log
from substrate.model.call import Call, CallError
from substrate.model.envelope import Draft
from substrate.v1 import broker_pb2 as pb

T = TypeVar("T")

_GONE = (Reason.BROKER_UNREACHABLE, Reason.SHUTTING_DOWN)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
# A rotation replaces the key file only after the broker has retired the old key.
_ROTATION_SECONDS = 1.0
_MOST_NAMED = 500  # providers, whose names must fit in the metadata of a connection


class GrpcTransport:
    """Owns a client's current connection, and replaces it when it breaks."""

    def __init__(self, target: Target, credential: Callable[[], Credential], agent: str | None, timeout: float) -> None:
        self._target = target
        self._choose_credential = credential
        self._agent = agent
        self._timeout = timeout
        self._id = os.urandom(12).hex()
        self._used: set[str] = set()
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[Connection] | None = None
        self._cancels: set[asyncio.Task[None]] = set()
        self._service: asyncio.Task[None] | None = None
        self._closed = False

    async def info(self) -> Info:
        return await self.retrying(Connection.describe)

    async def tools(self) -> list[JsonObject]:
        return await self.retrying(Connection.list_tools)

    async def call(self, draft: Draft, wait: bool, on_event: OnEvent | None) -> Call:
        progress = Progress(on_event) if on_event else None
        unanswered = 0  # sends that may have started the call, for all that we know

        def answered() -> None:
            nonlocal unanswered
            unanswered -= 1

        async def attempt(connection: Connection) -> Call:
            nonlocal unanswered
            message = connection.call_message(draft, wait)
            if progress:
                message.events_after = progress.after
            unanswered += 1
            call = await connection.request(message, progress, len(draft.body), answered)
            answered()
            # A refusal speaks for this send alone, and an earlier one may have been admitted.
            if call.error and (call.error.reason == Reason.SHUTTING_DOWN or (unanswered and call.state == "refused")):
                raise CallError(call)
            if call.state != "refused":
                self._used.add(call.tool.partition(".")[0])
            return call

        try:
            return await self.retrying(attempt)
        except SubstrateError as error:
            if unanswered:
                raise _in_doubt(error, draft) from None
            raise
        except asyncio.CancelledError:
            if unanswered and not self._closed:
                await self._cancel_late(draft)
            raise

    async def watch(self, call_id: str, after: int, on_event: OnEvent | None) -> Call:
        progress = Progress(on_event, after)
        return await self.retrying(
            lambda connection: connection.request(
                pb.AgentMessage(watch={"id": call_id, "after": progress.after}), progress
            )
        )

    async def cancel(self, call_id: str) -> Call:
        return await self.retrying(lambda connection: connection.request(pb.AgentMessage(cancel={"id": call_id})))

    async def serve(self, service: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run what serves this agent's tools. Closing the client stops it as a cancel would, and makes this return."""
        if self._service and not self._service.done():
            raise SubstrateError(Reason.BAD_USAGE, "This client is providing already. Give each offer a client.")
        self._service, task = asyncio.create_task(service()), asyncio.current_task()
        try:
            await self._service
        except asyncio.CancelledError:
            if task is None or task.cancelling():
                raise

    async def close(self) -> None:
        if self._service and not self._service.done():
            if not self._service.cancelling():
                self._service.cancel()
            await asyncio.wait([self._service])
        self._closed = True
        await finish(self._cancels, 0)
        if self._connecting:
            await asyncio.wait([self._connecting])
        if self._connection:
            await self._connection.close()

    async def _cancel_late(self, draft: Draft) -> None:
        """For a cancel that a broken connection kept from the broker.

        It waits a moment, for the sake of a program that is about to exit, and then goes on in the background.
        """
        delivering = spawn(self._cancels, self._find_and_cancel(draft))
        try:
            await asyncio.wait([delivering], timeout=STOP_SECONDS)
        finally:
            if not delivering.done() or delivering.cancelled():
                _warn(draft, "It is sent if this client connects again.")

    async def _find_and_cancel(self, draft: Draft) -> None:
        """Sending the request again would find its call, but might also start it."""
        try:
            for running in (await self._ask("substrate.call_list", {}))["calls"]:
                if running["tool"] == draft.tool and await self._key_of(running["id"]) == draft.idempotency_key:
                    await self._ask("substrate.call_cancel", {"id": running["id"]})
                    return
        except SubstrateError as error:
            _warn(draft, error.message)

    async def _key_of(self, call_id: str) -> object:
        try:
            call = await self._ask("substrate.call_get", {"id": call_id})
        except SubstrateError as error:
            if error.reason != Reason.NOT_FOUND:  # it was turned down just after it was listed
                raise
            return None
        return strictjson.load(call["header"] or "{}").get("idempotency_key")

    async def _ask(self, tool: str, arguments: JsonObject) -> Any:
        """For built-ins that do no harm if they run twice."""
        return (await self.retrying(lambda connection: connection.ask(tool, arguments))).value

    async def retrying(self, attempt: Callable[[Connection], Awaitable[T]]) -> T:
        """A broker that was never reached fails at once. One that goes away is waited for."""
        deadline, failures, rekeyed = None, 0, False
        while True:
            connection, began = self._connection, time.monotonic()
            try:
                if connection is None or connection.fault:
                    connection = None
                    connection = await self._connect()
                return await attempt(connection)
            except SubstrateError as error:
                if error.reason == Reason.REVOKED and connection and not rekeyed and await self._rotated(connection):
                    rekeyed = True
                    connection.fail(error)
                    continue
                now = time.monotonic()
                if deadline is None or (connection and now - began > _LONGEST_PAUSE):
                    deadline, failures = now + self._timeout, 0
                if error.reason not in _GONE or self._connection is None or now >= deadline:
                    raise
            failures += 1
            await asyncio.sleep(pause(failures, _FIRST_PAUSE, _LONGEST_PAUSE) * random.uniform(0.5, 1))

    async def _rotated(self, connection: Connection) -> bool:
        """Whether the file of this connection's key holds another, now or in a moment."""
        old, deadline = connection.credential.key, time.monotonic() + _ROTATION_SECONDS
        while old and connection.credential.from_file and time.monotonic() < deadline:
            with suppress(SubstrateError):  # the file may be half written
                if (new := self._choose_credential().key) and new.did != old.did:
                    return True
            await asyncio.sleep(_FIRST_PAUSE)
        return False

    async def _connect(self) -> Connection:
        """Requests that need a connection at the same time share one attempt."""
        if self._closed:
            raise SubstrateError(Reason.BAD_USAGE, "The client is closed.")
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._dial())
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._connecting)

    async def _dial(self) -> Connection:
        endpoint = self._target.endpoint()
        connection = Connection(endpoint, self._choose_credential(), self._id, islice(self._used, _MOST_NAMED))
        await connection.open()
        if self._agent not in (None, connection.info.agent):
            await connection.close()
            raise SubstrateError(
                Reason.BAD_USAGE, f"That credential is {connection.info.agent}'s, not {self._agent}'s."
            )
        # Idempotency keys belong to an agent, so a request sent again as another would run again.
        self._agent = connection.info.agent
        broken, self._connection = self._connection, connection
        if broken:
            await broken.close()
        return connection


def _in_doubt(error: SubstrateError, draft: Draft) -> SubstrateError:
    key = draft.idempotency_key
    advice = f" The call may have been made: send it again with the idempotency key {key} to find out."
    message = error.message if error.reason == Reason.OUTCOME_PENDING else error.message + advice
    return SubstrateError(error.reason, message, {**error.details, "idempotency_key": key})


def _warn(draft: Draft, outlook: str) -> None:
    log.warning(
        "The cancel of %s (idempotency key %s) has not reached the broker, so the call may run on. %s",
        draft.tool,
        draft.idempotency_key,
        outlook,
    )
