"""Reading mail without a lease, for a reader that cannot say when it will be back. No attempt is counted."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field
from typing_extensions import TypedDict

from substrate.cluster.queue import Item
from substrate.config.model import Config
from substrate.mail import letters, names
from substrate.mail.boxes import Boxes, live
from substrate.mail.letters import Letter
from substrate.mail.settling import MOST_AT_ONCE
from substrate.mail.subscriptions import Subscriptions
from substrate.mail.upkeep import Handled
from substrate.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Transaction

HORIZON = 10_000
"""How many of the oldest messages one look takes in."""


class Peeked(TypedDict):
    messages: list[Letter]
    count: int


class PeekingTools:
    def __init__(self, config: Callable[[], Config], boxes: Boxes, subscriptions: Subscriptions) -> None:
        self._config = config
        self._boxes = boxes
        self._subscriptions = subscriptions

    @builtin("substrate.peek", Kind.SIGNAL, personal=True)
    async def peek(
        self,
        call: BuiltinCall,
        max: Annotated[int, Field(ge=0, le=MOST_AT_ONCE, description="The most messages to return.")] = 10,
        label: Annotated[
            str | None, Field(max_length=64, description="Only those with this label, or if it is empty, with none.")
        ] = None,
    ) -> Peeked:
        """Look at your oldest messages and count them, but leave them where they are. ack_peeked removes them."""
        largest = self._config().settings.caps.result
        found = [
            item
            for item in await self._oldest(call)
            if label in (None, item.data.get("label", ""))
            and letters.fits(item.data["weight"], largest)
            and not self._boxes.has_expired(item)
        ]
        chosen = letters.batch(found[:max], largest)
        stored = await letters.load(self._boxes.store, chosen)
        messages: list[Any] = []
        for item in chosen:
            if (kept := stored.get(item.call_id)) and kept.envelope:
                messages.append(letters.describe(item, kept) | letters.opened(kept.envelope))
            else:
                await self._bury_damaged(item)
        return Peeked(messages=messages, count=len(found) - len(chosen) + len(messages))

    @builtin("substrate.ack_peeked", Kind.SIGNAL, personal=True)
    async def ack_peeked(
        self,
        call: BuiltinCall,
        ids: Annotated[
            list[Annotated[str, Field(max_length=64, pattern="^[!-~]+$")]],
            Field(min_length=1, max_length=MOST_AT_ONCE, description="The `id` of each message."),
        ],
    ) -> Handled:
        """Say that you have dealt with messages that you peeked at. Those that are gone already are not counted."""
        mailboxes = self._own(call)

        async def write(tx: Transaction) -> int:
            items = [item for name in mailboxes for item in await self._boxes.queue.about(tx, live(name), ids)]
            await self._boxes.remove(tx, items)
            return len(items)

        return Handled(count=await self._boxes.store.write(write))

    async def _oldest(self, call: BuiltinCall) -> list[Item]:
        items: list[Item] = []
        for name in self._own(call):
            items += await self._boxes.queue.arrived(self._boxes.store, live(name), HORIZON - len(items))
        return sorted(items, key=lambda item: item.id)

    async def _bury_damaged(self, item: Item) -> None:
        """Left in its place, it would stand before all the others for ever."""

        async def write(tx: Transaction) -> None:
            for locked in await self._boxes.queue.about(tx, item.name, [str(item.call_id)]):
                await self._boxes.bury(tx, locked, "damaged")

        await self._boxes.store.write(write)

    def _own(self, call: BuiltinCall) -> list[str]:
        """A shared subscription is left out, since only a lease keeps two workers off one message."""
        return sorted(name for name in self._subscriptions.readable(call.caller, None) if not names.group_of(name))
