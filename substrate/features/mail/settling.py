"""Ack, nack and extend. Each is fenced: it does nothing to a message whose lease has passed to another receiver."""

import re
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from substrate.features.mail.boxes import Boxes
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Transaction
from substrate.store.cluster.queue import Item

DAY = 86400
MOST_AT_ONCE = 1000
LONGEST_NOTE = 500

_TOKEN = re.compile(r"[1-9][0-9]{0,17}-[0-9a-f]{16}")


def holder(agent: str) -> str:
    """A lease begins with this, and a token leaves it out. So a token is of no use to any other agent."""
    return f"{agent}:"


def token(item: Item) -> str:
    return f"{item.id}-{item.lease.partition(':')[2]}"


def _checked_token(text: str) -> str:
    if not _TOKEN.fullmatch(text):
        raise ValueError("give the `delivery` of a message that you received, not its `id`")
    return text


_Deliveries = Annotated[
    list[Annotated[str, AfterValidator(_checked_token)]],
    Field(min_length=1, max_length=MOST_AT_ONCE, description="The `delivery` of each message, as you received it."),
]


class Settled(BaseModel):
    done: int
    lost: list[str] = Field(description="Deliveries that were settled before, or whose lease has passed to another.")


class SettlingTools:
    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._queue = boxes.queue

    @builtin("substrate.ack", Kind.SIGNAL, personal=True)
    async def ack(self, call: BuiltinCall, deliveries: _Deliveries) -> Settled:
        """Say that you have dealt with messages that you received, so that they are not delivered again.

        Those in `lost` were no longer yours: you had settled them, or took so long that they were delivered anew.
        """
        return await self._settle(call, deliveries, self._boxes.remove)

    @builtin("substrate.nack", Kind.SIGNAL, personal=True)
    async def nack(
        self,
        call: BuiltinCall,
        deliveries: _Deliveries,
        delay: Annotated[
            float | None, Field(ge=0, le=DAY, description="Seconds until the next attempt. Default: a growing pause.")
        ] = None,
        dead: Annotated[bool, Field(description="Trying again is useless: make them dead letters now.")] = False,
        note: Annotated[
            str | None, Field(max_length=LONGEST_NOTE, description="What went wrong. A dead letter keeps it.")
        ] = None,
        unread: Annotated[
            bool, Field(description="You never looked at them: they return to their places, and no attempt counts.")
        ] = False,
    ) -> Settled:
        """Give back messages that you cannot deal with now. After too many attempts they become dead letters."""

        async def give_back(tx: Transaction, items: list[Item]) -> None:
            for item in items:
                if fate := "rejected" if dead else self._boxes.fate(item):
                    await self._boxes.bury(tx, item, fate, note)
                else:
                    pause = self._boxes.settings().pause_after(item.attempts) if delay is None else delay
                    await self._queue.give_back(tx, item.id, item.lease, round(pause * 1000))

        return await self._settle(call, deliveries, self._queue.put_back if unread and not dead else give_back)

    @builtin("substrate.extend", Kind.SIGNAL, personal=True)
    async def extend(
        self,
        call: BuiltinCall,
        deliveries: _Deliveries,
        lease: Annotated[float | None, Field(gt=0, le=DAY, description="Seconds from now.")] = None,
    ) -> Settled:
        """Ask for more time to deal with messages that you received, before they are delivered again."""
        lease_ms = round((lease or self._boxes.settings().lease) * 1000)
        return await self._settle(call, deliveries, lambda tx, items: self._queue.prolong(tx, items, lease_ms))

    async def _settle(
        self, call: BuiltinCall, deliveries: list[str], act: Callable[[Transaction, list[Item]], Awaitable[None]]
    ) -> Settled:
        by_lease: defaultdict[str, list[int]] = defaultdict(list)
        for delivery in deliveries:
            id, _, lease = delivery.partition("-")
            by_lease[holder(call.agent) + lease].append(int(id))

        async def write(tx: Transaction) -> set[str]:
            items = [item for lease, ids in sorted(by_lease.items()) for item in await self._queue.held(tx, ids, lease)]
            await act(tx, items)
            return set(map(token, items))

        done = await self._boxes.store.write(write)
        return Settled(done=len(done), lost=[delivery for delivery in deliveries if delivery not in done])
