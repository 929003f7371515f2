"""A broker across gRPC. When the connection breaks, each open request is sent again and finds its call by its key."""

import asyncio
import json
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from substrate import wire
from substrate.call import Call, CallError
from substrate.client.connection import Connection
from substrate.client.link import Info, OnEvent, Progress
from substrate.client.target import Credential, Target
from substrate.clock import now_ms
from substrate.envelope import MAX_HEADER_BYTES, Draft, Envelope, body_too_large
from substrate.errors import Reason, SubstrateError
from substrate.strictjson import JsonObject
from substrate.v1 import broker_pb2 as pb

T = TypeVar("T")

_GONE = (Reason.BROKER_UNREACHABLE, Reason.SHUTTING_DOWN)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class RemoteLink:
    def __init__(
        self, target: Target, credential: Callable[[], Credential], agent: str | None, patience: float
    ) -> None:
        self._target = target
        self._choose_credential = credential
        self._credential: Credential | None = None
        self._agent = agent
        self._patience = patience
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[Connection] | None = None
        self._closed = False

    async def info(self) -> Info:
        async def attempt(connection: Connection) -> Info:
            return Info(connection.info.did, connection.info.version, connection.info.agent)

        return await self._persistently(attempt)

    async def tools(self) -> list[JsonObject]:
        return [json.loads(tool) for tool in await self._persistently(Connection.list_tools)]

    async def call(self, draft: Draft, wait: bool, on_event: OnEvent | None) -> Call:
        progress = Progress(on_event) if on_event else None
        sent = False

        async def attempt(connection: Connection) -> Call:
            nonlocal sent
            message = self._call_message(draft, wait, connection.info)
            if progress:
                message.events_after = progress.after
            earlier, sent = sent, True
            call = await connection.request(message, progress, len(draft.body))
            if call.error and call.error.reason == Reason.SHUTTING_DOWN:
                sent = earlier
                raise CallError(call)
            return call

        try:
            return await self._persistently(attempt)
        except SubstrateError as error:
            if not sent or error.reason not in (*_GONE, Reason.STORE_UNAVAILABLE):
                raise
            key = draft.idempotency_key
            advice = f" The call may have been made: send it again with the idempotency key {key} to find out."
            raise SubstrateError(
                error.reason, error.message + advice, {**error.details, "idempotency_key": key}
            ) from None

    async def watch(self, call_id: str, after: int, on_event: OnEvent | None) -> Call:
        progress = Progress(on_event, after)
        return await self._persistently(
            lambda connection: connection.request(
                pb.AgentMessage(watch=pb.WatchCallRequest(id=call_id, after=progress.after)), progress
            )
        )

    async def cancel(self, call_id: str) -> Call:
        return await self._persistently(
            lambda connection: connection.request(pb.AgentMessage(cancel=pb.CancelCallRequest(id=call_id)), None)
        )

    async def close(self) -> None:
        self._closed = True
        if self._connecting:
            await asyncio.wait([self._connecting])
        if self._connection:
            await self._connection.close()

    def _call_message(self, draft: Draft, wait: bool, info: pb.GetInfoResponse) -> pb.AgentMessage:
        if len(draft.body) + 2 * MAX_HEADER_BYTES > info.max_message_bytes:
            raise body_too_large(len(draft.body), info.max_body_bytes)
        key = self._credential and self._credential.key
        said = Envelope.seal(draft, key, agent=info.agent, broker=info.did, now_ms=now_ms()) if key else draft
        message = pb.AgentMessage()
        message.call.no_wait = not wait
        wire.request_to_wire(said, message.call)
        return message

    async def _persistently(self, attempt: Callable[[Connection], Awaitable[T]]) -> T:
        """A broker that was never reached fails at once. One that goes away is waited for."""
        deadline, pause = None, _FIRST_PAUSE
        while True:
            connection, began = self._connection, time.monotonic()
            try:
                if connection is None or connection.fault:
                    connection = None
                    connection = await self._connect()
                return await attempt(connection)
            except SubstrateError as error:
                now = time.monotonic()
                if deadline is None or (connection and now - began > _LONGEST_PAUSE):
                    deadline, pause = now + self._patience, _FIRST_PAUSE
                if error.reason not in _GONE or self._connection is None or now >= deadline:
                    raise
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _LONGEST_PAUSE)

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
        self._credential = self._choose_credential()
        connection = Connection(endpoint, self._credential)
        await connection.open()
        if self._agent not in (None, connection.info.agent):
            await connection.close()
            raise SubstrateError(
                Reason.BAD_USAGE, f"That credential is {connection.info.agent}'s, not {self._agent}'s."
            )
        broken, self._connection = self._connection, connection
        if broken:
            await broken.close()
        return connection
