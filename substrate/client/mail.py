"""The part of `AsyncClient` for mail and topics, which calls the built-in tools."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.client.calls import AsyncCalls
from substrate.client.inbox import AsyncInbox
from substrate.client.message import AsyncMessage, Delivered, broker_named, verified
from substrate.client.transport import log
from substrate.model.call import Call
from substrate.model.lineage import Lineage

_MOST_AT_ONCE = 1000
_LONGEST_NOTE = 500
_LONGEST_WAIT = 3600


class AsyncMail(AsyncCalls):
    """Times are in seconds."""

    async def send(
        self,
        to: str,
        body: Any,
        *,
        reply_to: str | None = None,
        delay: float | None = None,
        ttl: float | None = None,
        idempotency_key: str | None = None,
    ) -> Call:
        """Returns once the message is on disk. The call's `id` is the message's.

        body: any JSON value.
        reply_to: the id of a message between these two agents, whose thread this one joins.
        delay: holds it back.
        ttl: if it has not been delivered by then, it becomes a dead letter.
        """
        arguments = {"to": to, "body": body, **_given(reply_to=reply_to, delay=delay, ttl=ttl)}
        return await self.call("substrate.send", arguments, idempotency_key=idempotency_key)

    async def publish(
        self,
        topic: str,
        body: Any,
        *,
        delay: float | None = None,
        ttl: float | None = None,
        idempotency_key: str | None = None,
    ) -> Call:
        """Like `send`, to each subscription that matches. `call.value["subscriptions"]` says how many did."""
        arguments = {"topic": topic, "body": body, **_given(delay=delay, ttl=ttl)}
        return await self.call("substrate.publish", arguments, idempotency_key=idempotency_key)

    async def subscribe(self, topic: str, *, group: str | None = None) -> str:
        """`topic` may have `*` in it. Returns the subscription's name, which `receive` takes as `mailbox`."""
        return str((await self._ask("subscribe", topic=topic, group=group))["mailbox"])

    async def unsubscribe(self, topic: str, *, group: str | None = None, discard: bool = False) -> None:
        """The last member of a subscription that still holds messages must say `discard`."""
        await self._ask("unsubscribe", topic=topic, group=group, discard=discard)

    async def receive(
        self, max: int = 10, *, wait: float | None = 0, lease: float | None = None, mailbox: str | None = None
    ) -> list[AsyncMessage]:
        """Messages from this agent's mailbox and subscriptions. Each comes again unless it is acknowledged in time.

        wait: how long to wait for the first. None is for ever.
        lease: how long they are this receiver's. Default: the broker's `mail.lease`.
        mailbox: only that subscription, or this agent's name for only what was sent to it.
        """
        return (await self._fetch(lease, mailbox, max, math.inf if wait is None else wait))[0]

    def messages(
        self,
        *,
        credit: int = 32,
        wait: float | None = None,
        lease: float | None = None,
        mailbox: str | None = None,
        ack: bool = True,
    ) -> AsyncInbox[AsyncMessage]:
        """Enter `client.messages()` in a `with` or `async with`, and loop over what that gives.

        A message is acknowledged when the loop asks for the next or ends, and given back if an exception leaves the
        block. Those that were fetched ahead and never read return to their places.

        credit: the most messages to hold at once.
        wait: the loop ends when none has come for so long. Default: never.
        ack: False leaves all acknowledging to the reader.
        """
        return AsyncInbox(self, partial(self._fetch, lease, mailbox), credit, wait, ack)

    async def ack(self, *messages: Delivered) -> None:
        """Raises LEASE_LOST for any that has passed to another receiver. The rest are acknowledged all the same."""
        await self._settle("ack", messages)

    async def nack(
        self,
        *messages: Delivered,
        delay: float | None = None,
        dead: bool = False,
        note: str | None = None,
        unread: bool = False,
    ) -> None:
        """Give messages back.

        delay: until the next attempt. Default: a pause that doubles each time.
        dead: makes them dead letters at once.
        note: what went wrong, which a dead letter keeps.
        unread: they return to their places, and no attempt counts.
        """
        note = note and note.encode(errors="backslashreplace").decode()[:_LONGEST_NOTE]
        await self._settle("nack", messages, delay=delay, dead=dead, note=note, unread=unread)

    async def extend(self, *messages: Delivered, lease: float | None = None) -> None:
        """Keep messages for `lease` from now."""
        await self._settle("extend", messages, lease=lease)

    async def _ask(self, tool: str, **arguments: Any) -> Any:
        return (await self.call(f"substrate.{tool}", _given(**arguments))).value

    async def _fetch(
        self, lease: float | None, mailbox: str | None, most: int, wait: float
    ) -> tuple[list[AsyncMessage], float]:
        me, loop = await self.info(), asyncio.get_running_loop()
        deadline = loop.time() + wait
        while True:
            options = {"max": most, "wait": min(wait, _LONGEST_WAIT), "lease": lease, "mailbox": mailbox}
            answer, messages = await self._ask("receive", sealed=True, **options), []
            named = [broker_named(given) for given in answer["messages"]]
            # Mail outlasts a rotation of the broker's key, and so may this wait.
            dids = Lineage.of(me.broker, await self.handovers()).dids if set(named) - {me.broker} else ()
            for given, did in zip(answer["messages"], named, strict=True):
                try:
                    recipient = replace(me, broker=did) if did in dids else me
                    messages.append(AsyncMessage(**verified(given, recipient), _mail=self))
                except SubstrateError as fault:
                    log.error("The message %s does not verify, and is now a dead letter. %s", given["id"], fault)
                    await self._ask("nack", deliveries=[given["delivery"]], dead=True, note=str(fault))
            wait = max(deadline - loop.time(), 0)
            if messages or not (wait or answer["messages"]):
                return messages, answer["lease"]

    async def _settle(self, how: str, messages: Sequence[Delivered], **options: Any) -> None:
        if not all(isinstance(message, Delivered) for message in messages):
            raise SubstrateError(Reason.BAD_USAGE, f"Give messages that you received, as in {how}(*messages).")
        for message in messages:  # beforehand, so that an inbox never acknowledges one whose nack failed
            message.settled |= how != "extend"
        lost: list[str] = []
        for start in range(0, len(messages), _MOST_AT_ONCE):
            batch = {message.delivery: message for message in messages[start : start + _MOST_AT_ONCE]}
            answer = await self._ask(how, deliveries=list(batch), **options)
            lost += [batch[delivery].id for delivery in answer["lost"]]
        if lost:
            which = f"The message {lost[0]}" + (f", like {len(lost) - 1} others," if len(lost) > 1 else "")
            raise SubstrateError(
                Reason.LEASE_LOST,
                f"{which} is no longer yours: it was settled before, or its lease ran out and it was delivered anew. "
                "For slow work, ask for a longer lease or extend it.",
                {"ids": lost},
            )


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}
