"""Cancels that a broken connection kept from the broker."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.tasks import Tasks
from substrate.client.connection import STOP_SECONDS
from substrate.client.link import log
from substrate.model.envelope import Draft


class LateCancels:
    """Sending a request again would find its call, but might also start it. So the call is looked up instead."""

    def __init__(self, ask: Callable[[str, JsonObject], Awaitable[Any]]) -> None:
        self._ask = ask
        self._tasks = Tasks()

    async def deliver(self, draft: Draft) -> None:
        """Waits a moment, for the sake of a program that is about to exit, and then goes on in the background."""
        delivering = self._tasks.spawn(self._cancel(draft))
        try:
            await asyncio.wait([delivering], timeout=STOP_SECONDS)
        finally:
            if not delivering.done() or delivering.cancelled():
                _warn(draft, "It is sent if this client connects again.")

    async def close(self) -> None:
        await self._tasks.close()

    async def _cancel(self, draft: Draft) -> None:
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
        return json.loads(call["header"] or "{}").get("idempotency_key")


def _warn(draft: Draft, outlook: str) -> None:
    log.warning(
        "The cancel of %s (idempotency key %s) has not reached the broker, so the call may run on. %s",
        draft.tool,
        draft.idempotency_key,
        outlook,
    )
