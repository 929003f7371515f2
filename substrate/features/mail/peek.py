"""Reading mail without a lease, for a reader that cannot say when it will be back. No attempt is counted."""

import hashlib
import math
from typing import Annotated, Any

import anyio
from pydantic import Field
from typing_extensions import TypedDict

from substrate.features.mail import letters
from substrate.features.mail.boxes import live
from substrate.features.mail.letters import Letter
from substrate.features.mail.receive import DAY, MOST_AT_ONCE
from substrate.features.mail.subscriptions import CHANGED, MailTools
from substrate.features.mail.upkeep import Handled
from substrate.kernel.calls import lookup
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model import mailboxes as names
from substrate.store import Transaction
from substrate.store.cluster.queue import Item, topic_of

HORIZON = 10_000
"""How many of the oldest messages one look takes in."""


_Id = Annotated[str, Field(max_length=64, pattern="^[!-~]+$")]


class PeekedIds(TypedDict):
    ids: list[str]
    version: str


class Peeked(TypedDict):
    messages: list[Letter]
    count: int


class PeekTools(MailTools):
    @builtin("substrate.peek", Kind.SIGNAL, personal=True)
    async def peek(
        self,
        call: BuiltinCall,
        max: Annotated[int, Field(ge=0, le=MOST_AT_ONCE, description="The most messages to return.")] = 10,
        label: Annotated[
            str | None, Field(max_length=64, description="Only those with this label, or if it is empty, with none.")
        ] = None,
        ids: Annotated[
            list[_Id] | None, Field(max_length=MOST_AT_ONCE, description="Only those that have one of these as `id`.")
        ] = None,
    ) -> Peeked:
        """Look at your oldest messages and count them, but leave them where they are. ack_peeked removes them."""
        largest, wanted = self._largest_result, set(ids or ())
        found = [
            item
            for item in await self._oldest(call)
            if label in (None, item.data.get("label", ""))
            and (ids is None or item.call_id in wanted)
            and letters.fits(item.data["weight"], largest)
            and not self._boxes.has_expired(item)
        ]
        chosen = letters.batch(found[:max], largest)
        stored = await lookup.sent(self._store, [item.call_id for item in chosen])
        messages: list[Any] = []
        for item in chosen:
            if (kept := stored.get(item.call_id)) and kept.envelope:
                messages.append(letters.describe(item, kept) | letters.opened(kept.envelope))
            else:
                await self._bury_damaged(item)
        return Peeked(messages=messages, count=len(found) - len(chosen) + len(messages))

    @builtin("substrate.peek_ids", Kind.SIGNAL, personal=True, timeout=math.inf)
    async def peek_ids(
        self,
        call: BuiltinCall,
        unlike: Annotated[str | None, Field(max_length=64, description="The `version` that you have seen.")] = None,
        wait: Annotated[float, Field(ge=0, le=DAY, description="Seconds to wait for mail while it is the same.")] = 0,
    ) -> PeekedIds:
        """List the ids of your oldest messages, or wait for new ones, but leave them where they are."""
        deadline = anyio.current_time() + wait
        while True:  # a new watch each time, since the caller's mailboxes may have changed
            queues, left = [live(name) for name in self._own(call)], deadline - anyio.current_time()
            with self._store.signals.watch(CHANGED, *map(topic_of, queues), timeout=left) as watch:
                due = [ms for name in queues if wait and (ms := await self._queue.next_arrival_ms(self._store, name))]
                ids = list(dict.fromkeys(str(item.call_id) for item in await self._oldest(call)))
                version = hashlib.sha256(" ".join(ids).encode()).hexdigest()[:32]
                if version != unlike or not await watch.again(min(due, default=math.inf) - self._store.now_ms()):
                    return PeekedIds(ids=ids, version=version)

    @builtin("substrate.ack_peeked", Kind.SIGNAL, personal=True)
    async def ack_peeked(
        self,
        call: BuiltinCall,
        ids: Annotated[
            list[_Id], Field(min_length=1, max_length=MOST_AT_ONCE, description="The `id` of each message.")
        ],
    ) -> Handled:
        """Say that you have dealt with messages that you peeked at. Those that are gone already are not counted."""
        mailboxes = self._own(call)

        async def write(tx: Transaction) -> int:
            items = [item for name in mailboxes for item in await self._queue.about(tx, live(name), ids)]
            await self._boxes.remove(tx, items)
            return len(items)

        return Handled(count=await self._store.write(write))

    async def _oldest(self, call: BuiltinCall) -> list[Item]:
        items: list[Item] = []
        for name in self._own(call):
            items += await self._queue.arrived(self._store, live(name), HORIZON - len(items))
        return sorted(items, key=lambda item: item.id)

    async def _bury_damaged(self, item: Item) -> None:
        """Left in its place, it would stand before all the others for ever."""

        async def write(tx: Transaction) -> None:
            for locked in await self._queue.about(tx, item.name, [str(item.call_id)]):
                await self._boxes.bury(tx, locked, "damaged")

        await self._store.write(write)

    def _own(self, call: BuiltinCall) -> list[str]:
        """A shared subscription is left out, since only a lease keeps two workers off one message."""
        return sorted(name for name in self._subscriptions.readable(call.caller, None) if not names.group_of(name))
