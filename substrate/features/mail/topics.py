"""Tools that begin and end subscriptions."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import check_name, suggestion
from substrate.features.mail.boxes import Boxes
from substrate.features.mail.subscriptions import Subscriptions, join, leave
from substrate.kernel.agents.registry import Registry
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model import mailboxes as names

_Pattern = Annotated[
    str,
    AfterValidator(names.check_pattern),
    Field(description="A topic, in which * stands for any text, dots included: orders.* matches orders.eu.paid."),
]
_Group = Annotated[
    Annotated[str, AfterValidator(check_name)] | None,
    Field(description="Agents that give the same topic and group share the work: each message goes to one of them."),
]
_Discard = Annotated[bool, Field(description="Throw away the messages that it still holds.")]


class Subscribed(BaseModel):
    mailbox: str
    members: list[str]


class Ended(BaseModel):
    mailbox: str
    deleted: bool
    discarded: int


class TopicTools:
    def __init__(self, registry: Registry, boxes: Boxes, subscriptions: Subscriptions) -> None:
        self._registry = registry
        self._boxes = boxes
        self._subscriptions = subscriptions

    @builtin("substrate.subscribe", Kind.CHANGE, object="topic")
    async def subscribe(self, call: BuiltinCall, topic: _Pattern, group: _Group = None) -> Subscribed:
        """From now on, have what is published on matching topics kept for you. Fetch it with the receive tool.

        It lasts until you unsubscribe, even while you are offline. Subscribing again changes nothing.
        """
        mailbox, most = names.subscription(call.agent, topic, group), self._boxes.settings().subscriptions
        if objection := self._subscriptions.objection(self._registry.current(call.caller), mailbox):
            raise objection
        async with self._subscriptions.changing(call.tx) as table:
            if len(table.of(call.agent)) >= most and mailbox not in table.of(call.agent):
                raise SubstrateError(
                    Reason.CONFLICT,
                    f"You have {most} subscriptions, the limit (mail.subscriptions). End one, or use a wildcard.",
                    {"limit": "mail.subscriptions", "maximum": most},
                )
            await self._boxes.create(call.tx, mailbox)
            await join(call.tx, mailbox, call.agent)
        return Subscribed(mailbox=mailbox, members=sorted({call.agent, *table.members.get(mailbox, ())}))

    @builtin("substrate.unsubscribe", Kind.CHANGE, personal=True)
    async def unsubscribe(
        self, call: BuiltinCall, topic: _Pattern, group: _Group = None, discard: _Discard = False
    ) -> Ended:
        """End a subscription, given as you made it. A group's is deleted when its last member leaves."""
        mailbox = names.subscription(call.agent, topic, group)
        async with self._subscriptions.changing(call.tx) as table:
            if mailbox not in (own := table.of(call.agent)):
                hint = f"Yours are: {', '.join(own[:20])}." if own else "You have none at all."
                raise SubstrateError(Reason.NOT_FOUND, f"You have no subscription {mailbox}. {hint}")
            last = self._subscriptions.active(table.members[mailbox]) == [call.agent]
            await leave(call.tx, mailbox, table.members[mailbox] if last else [call.agent])
            discarded = await self._boxes.delete(call.tx, mailbox, discard=discard) if last else 0
        return Ended(mailbox=mailbox, deleted=last, discarded=discarded)

    @builtin("admin.mailbox_delete", Kind.CHANGE, object="mailbox")
    async def delete(
        self, call: BuiltinCall, mailbox: Annotated[str, Field(max_length=256)], discard: _Discard = False
    ) -> Ended:
        """Delete a subscription for all its members, or empty an agent's own mailbox."""
        async with self._subscriptions.changing(call.tx) as table:
            if mailbox not in (known := [*table.members, *self._registry.roster.agents]):
                raise no_such_mailbox(mailbox, known)
            await leave(call.tx, mailbox, table.members.get(mailbox, ()))
            discarded = await self._boxes.delete(call.tx, mailbox, discard=discard)
        return Ended(mailbox=mailbox, deleted=mailbox in table.members, discarded=discarded)


def no_such_mailbox(mailbox: str, known: list[str]) -> SubstrateError:
    hint = suggestion(mailbox, known) or " `substrate mail list` shows them."
    return SubstrateError(Reason.NOT_FOUND, f"There is no mailbox or subscription called {mailbox!r}.{hint}")
