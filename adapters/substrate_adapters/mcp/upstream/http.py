"""What the two HTTP transports share: each message is a POST of its own, made by a task of its own."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

import anyio
from anyio import TaskHandle

from substrate.adapter import JsonObject
from substrate.base import strictjson
from substrate.base.background import background, spawn
from substrate_adapters.mcp.servers.server import Endpoint
from substrate_adapters.mcp.upstream.failures import Failure, Lost, SessionGone, Unsent
from substrate_adapters.mcp.upstream.frames import ServerEvent
from substrate_adapters.mcp.upstream.peer import Peer, Transport
from substrate_adapters.mcp.upstream.web import Web

log = logging.getLogger("substrate.mcp")

_NOTIFICATION_TIMEOUT = 10.0
_MOST_NOTIFICATIONS = 1024
_CLOSE_TIMEOUT = 1.0


class PostingTransport(Transport):
    """Owns one HTTP client, and a task for each message that is on its way."""

    def __init__(self, endpoint: Endpoint, limit: Callable[[], int]) -> None:
        self._web = Web(endpoint, limit)
        self._lifetime = AsyncExitStack()
        self._lifetime.push_async_callback(self._web.close)
        self._closed = False
        self._requests: dict[int, TaskHandle[None]] = {}
        self._notifications: dict[object, TaskHandle[None]] = {}

    async def open(self, peer: Peer) -> None:
        self._peer = peer
        self._group = await self._lifetime.enter_async_context(background())

    def send(self, message: JsonObject, headers: Mapping[str, str] | None = None) -> None:
        body = strictjson.dump(message)
        if self._closed:
            raise Unsent("Its session is closed.")
        if "method" in message and "id" in message:
            self._requests[message["id"]] = spawn(self._group, self._request(message["id"], body, headers or {}))
        elif len(self._notifications) < _MOST_NOTIFICATIONS:
            key = object()
            self._notifications[key] = spawn(self._group, self._notify(key, body, headers or {}))
        else:
            raise Unsent("It is not accepting notifications.")

    async def deliver(self, message: JsonObject) -> None:
        await self._post(None, strictjson.dump(message), {})

    def release(self, request_id: int) -> None:
        if task := self._requests.get(request_id):
            task.cancel()

    async def close(self) -> None:
        try:
            with anyio.move_on_after(_CLOSE_TIMEOUT):
                while self._notifications:  # A cancellation that is still on its way should arrive.
                    await next(iter(self._notifications.values())).wait()
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await self._say_farewell()
        except (Failure, TimeoutError) as error:
            log.debug("An MCP session was left without a farewell: %s", type(error).__name__)
        finally:
            self._closed = True
            await self._lifetime.aclose()

    @abstractmethod
    async def _post(self, request_id: int | None, body: bytes, headers: Mapping[str, str]) -> None:
        """Send one message and deal with the response to it, or raise a `Failure`."""

    async def _say_farewell(self) -> None:
        """Tell the server that the session is over, where hanging up does not."""

    def _session_gone(self) -> SessionGone:
        """Other requests under way are left to get their own refusals, so that they too can safely be sent again."""
        gone = SessionGone("It no longer knows the session.")
        self._peer.retire(gone)
        return gone

    def _take(self, event: ServerEvent, parent: int = 0) -> None:
        if event.kind == b"message":
            self._peer.receive(event.data, parent)

    async def _request(self, request_id: int, body: bytes, headers: Mapping[str, str]) -> None:
        try:
            await self._post(request_id, body, headers)
        except Failure as failure:
            self._peer.fail(request_id, failure)
        except Exception:
            self._peer.fail(request_id, Lost("The broker hit an error of its own. Its log has the cause."))
            raise
        finally:
            del self._requests[request_id]

    async def _notify(self, key: object, body: bytes, headers: Mapping[str, str]) -> None:
        try:
            async with asyncio.timeout(_NOTIFICATION_TIMEOUT):
                await self._post(None, body, headers)
        except (Failure, TimeoutError) as error:
            log.debug("A notification did not reach its MCP server: %s", type(error).__name__)
        finally:
            del self._notifications[key]
