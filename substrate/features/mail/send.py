"""`substrate.send` and `substrate.publish`. Each commits its message together with its own record."""

import re
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.features.mail import letters
from substrate.features.mail.boxes import Posting
from substrate.features.mail.settings import MAIL
from substrate.features.mail.subscriptions import MailTools
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.request import Request
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.record import CallRecord
from substrate.model import mailboxes as names
from substrate.model.call import State
from substrate.store import Reader

YEAR = 365 * 86400

_Body = Annotated[Any, Field(description="The message: text, or any other JSON value.")]
_Delay = Annotated[float, Field(ge=0, le=YEAR, description="Seconds to hold it back.")]
_Ttl = Annotated[
    float | None,
    Field(gt=0, le=YEAR, description="Seconds from now after which it is no longer delivered. Default: no limit."),
]
_ID = re.compile(r"[0-9a-f]{32}")


class Sent(BaseModel):
    id: str
    to: str
    thread: str


class Published(BaseModel):
    id: str
    topic: str
    thread: str
    subscriptions: int


def _recipient(arguments: JsonObject) -> str | None:
    return names.owner_of(to) if isinstance(to := arguments.get("to"), str) else None


class SendTools(MailTools):
    @builtin("substrate.send", Kind.CHANGE, object=_recipient)
    async def send(
        self,
        call: BuiltinCall,
        to: Annotated[
            str, Field(max_length=200, description="An agent's name, or NAME@PEER for one at another broker.")
        ],
        body: _Body,
        reply_to: Annotated[
            str | None, Field(max_length=64, description="The `id` of the message that this one answers.")
        ] = None,
        delay: _Delay = 0,
        ttl: _Ttl = None,
        speaker: Annotated[
            Annotated[str, AfterValidator(names.check_speaker)] | None,
            Field(description="For another broker alone: which of its agents says this."),
        ] = None,
        label: Annotated[
            str | None, Field(max_length=64, description="For mail to yourself alone: what peek can find it by.")
        ] = None,
    ) -> Sent:
        """Send a message to another agent, online or not. It is kept until that agent has dealt with it.

        This does not wait for an answer. Any answer comes to your own mailbox, with this message's `id` as its
        `reply_to`: fetch it with the receive tool.
        """
        address, to = to, names.owner_of(to)
        self._check_recipient(call, to)
        self._check_beyond(to, address != to, "/to")
        self._check_beyond(call.agent, speaker is not None, "/speaker")
        if address != to and not names.is_address(address):
            raise SubstrateError(Reason.BAD_ARGUMENTS, "Write the recipient like bob@acme.", {"field": "/to"})
        if label and to != call.agent:
            raise SubstrateError(Reason.BAD_ARGUMENTS, "Only mail to yourself takes a label.", {"field": "/label"})
        thread = call.id if reply_to is None else await self._thread_of(call, reply_to, to)
        posting = self._posting(call, body, thread, delay, ttl)
        if address != to:
            await self._boxes.check_share(call.tx, address)
        await self._boxes.add(call.tx, to, replace(posting, label=label) if label else posting)
        return Sent(id=call.id, to=to, thread=thread)

    @builtin("substrate.publish", Kind.CHANGE, object="topic")
    async def publish(
        self,
        call: BuiltinCall,
        topic: Annotated[str, AfterValidator(names.check_topic), Field(description="Such as orders.eu.paid.")],
        body: _Body,
        delay: _Delay = 0,
        ttl: _Ttl = None,
    ) -> Published:
        """Publish a message on a topic. Each subscription that matches gets a copy, or if one is full, none does.

        `subscriptions` says how many got it. If that is 0, nobody will ever see it.
        """
        posting = self._posting(call, body, call.id, delay, ttl)
        copies = [await self._boxes.add(call.tx, box, posting) for box in self._subscriptions.collecting(topic)]
        return Published(id=call.id, topic=topic, thread=call.id, subscriptions=sum(copies))

    def _check_recipient(self, call: BuiltinCall, to: str) -> None:
        agents = self._host.registry.roster.agents
        if to not in agents:
            rights = self._host.registry.current(call.caller).rights
            known = (
                name for name in agents if agents[name].state == "active" and rights.allows("substrate.send", name)
            )
            hint = suggestion(to, known) or " Check the name, or ask an operator to add the agent."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no agent called {to!r}, so nothing was sent.{hint}")
        if (state := agents[to].state) != "active":
            raise SubstrateError(Reason.CONFLICT, f"The agent {to} was {state} and gets no mail. Write to another.")

    def _check_beyond(self, agent: str, has_others: bool, field: str) -> None:
        """Otherwise `x@bob` would be a way to bob that no rule on `args.to` expects."""
        if has_others and not self._host.registry.roster.agents[agent].outside:
            advice = f"{agent} is an agent of this broker, and nobody is behind it. Use its plain name."
            raise SubstrateError(Reason.BAD_ARGUMENTS, advice, {"field": field})

    async def _thread_of(self, call: BuiltinCall, parent: str, to: str) -> str:
        """Nobody names a thread. One joins it only by answering a message that passed between the same two agents."""
        sender, facts = await _message(call.tx, parent)
        if "topic" in facts:
            readable = self._subscriptions.readable(call.caller)
            other = sender if any(names.collects(mailbox, facts["topic"]) for mailbox in readable) else None
        else:
            other = {sender: facts.get("to"), facts.get("to"): sender}.get(call.agent)
        if other is None:
            raise SubstrateError(
                Reason.NOT_FOUND,
                f"You have sent or been sent no message {parent!r}, or it is too old to answer. Give a message's `id`, "
                "or leave reply_to out.",
            )
        if other != to:
            advice = f"Send it to {other}, or leave reply_to out."
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"That thread is with {other}. {advice}", {"field": "/to"})
        return str(facts["thread"])

    def _posting(self, call: BuiltinCall, body: Any, thread: str, delay: float, ttl: float | None) -> Posting:
        if ttl is not None and ttl <= delay:
            advice = "It would expire before its delay ends. Make ttl longer than delay."
            raise SubstrateError(Reason.BAD_ARGUMENTS, advice, {"field": "/ttl"})
        size = len(call.envelope.header) + len(call.envelope.body)
        weight, config, now = letters.weigh(body, size), self._host.config(), self._store.now_ms()
        if size > config[MAIL].bytes:
            raise _too_large("any mailbox", "mail.bytes", config[MAIL].bytes)
        if not letters.fits(weight, config.settings.caps.result):
            raise _too_large("the result that would deliver it", "caps.result", config.settings.caps.result)
        expires_ms = None if ttl is None else now + round(ttl * 1000)
        due_ms = now + round(delay * 1000) if delay else 0
        return Posting(call.id, size, weight, thread, due_ms, expires_ms, traceparent=call.traceparent)


async def find_answered(host: Host, request: Request) -> None:
    """A reply is caused by the message that it answers. Whether the agent may answer that is for `send` to decide."""
    parent, to = request.arguments.get("reply_to"), request.arguments.get("to")
    if request.header.cause is None and isinstance(parent, str) and _ID.fullmatch(parent) and isinstance(to, str):
        sender, facts = await _message(host.store, parent)
        if sender == names.owner_of(to) and facts.get("to") in (None, request.agent.name):
            receipt = await host.ledger.receipt(parent)
            request.likely_cause = CallRecord.from_claims(receipt.claims) if receipt else None


def speaks_as_itself(request: Request) -> None:
    """For an agent behind a peer."""
    caller = request.caller
    if request.arguments.get("speaker") not in (None, caller.behind):
        message = f"{caller.principal} may not write as another agent of {caller.name}. Leave `speaker` out."
        raise SubstrateError(Reason.NOT_ALLOWED, message)


async def _message(db: Reader, id: str) -> tuple[str | None, JsonObject]:
    """Its sender and the result of its sending, if it is still kept."""
    call = await calls.load(db, id)
    if call and call.tool in ("substrate.send", "substrate.publish") and call.state is State.SUCCEEDED and call.result:
        return call.agent, call.result["structuredContent"]
    return None, {}


def _too_large(place: str, limit: str, most: int) -> SubstrateError:
    message = f"The message is too large for {place}, which holds {format_size(most)} ({limit}). Send it in parts."
    return SubstrateError(Reason.TOO_LARGE, message, {"limit": limit, "maximum": most})
