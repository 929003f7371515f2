"""Both ways between messages and mailboxes.

A peer's message becomes its call of `substrate.send`, and what waits in its own mailbox
is sealed for it.
"""

from collections.abc import Sequence
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import traceparent_or_none
from substrate.features.mail.peers import PeerMail
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.model.call import Call, State
from substrate.model.envelope import Draft
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import Inbound, compose
from substrate_adapters.didcomm.mail.bounces import Bounces
from substrate_adapters.didcomm.mail.letters import LetterRecord, Threads, as_content, as_mail, forwarded, note_of
from substrate_adapters.didcomm.problems import REPORT, Problem, check_sent, malformed, value_of
from substrate_adapters.didcomm.tools.handler import Results
from substrate_adapters.didcomm.transport import Component, Transport

TO_AGENT, FROM_AGENT = "to_agent", "from_agent"
"""Headers that name the agents behind two brokers' addresses."""
TTL = "ttl"
"""The header with the seconds that mail had left when its broker sent it."""
META = "substrate/didcomm"

_NO_MAILBOX = (
    "The broker does not handle {type!r}, and has no mailbox of its own. Write to an agent's address, "
    f"or name the agent in the header `{TO_AGENT}`. From another broker, send to AGENT@PEER."
)


class IncomingMail(Component):
    """Turns a peer's message into mail for the agent that it names, or whose letter it answers."""

    def __init__(self, transport: Transport, bounces: Bounces, results: Results) -> None:
        super().__init__(transport)
        self._bounces = bounces
        self._results = results
        self._threads = Threads(self._store)

    async def take(self, inbound: Inbound) -> None:
        message, peer = inbound.message, inbound.caller.name
        named = inbound.address.agent or _header(inbound, TO_AGENT) or ""
        parent = await self._threads.parent_of(message, peer, named)
        problem = Problem.about(parent.message_id, message) if parent and parent.outbound else None
        # An error about a letter of ours makes it undeliverable, unless the peer may write it to the sender as mail.
        if parent and problem and not (named and self._roster.named(peer).rights.allows("substrate.send", named)):
            await self._bounces.order(peer, parent.call_id, note_of(problem))
            return
        agent = named or (parent.agent if parent else None)
        if agent is None:
            if message.is_a(REPORT):
                return
            raise Problem("e.m.msg.unsupported", _NO_MAILBOX.format(type=message.type[:200]), reason=Reason.NOT_FOUND)
        if "@" in agent:
            raise malformed("The broker passes no mail on to other brokers. Name one of its own agents.")
        arguments: JsonObject = {"to": agent, "body": as_mail(message)}
        if speaker := _header(inbound, FROM_AGENT):
            arguments["speaker"] = speaker
        if (ttl := message.headers.get(TTL)) is not None and FROM_AGENT in message.headers:
            arguments["ttl"] = ttl
        call = await self._send(inbound, arguments | ({"reply_to": parent.call_id} if parent else {}))
        if parent and call.error and call.error.reason == Reason.NOT_FOUND:  # what it answers has been pruned
            call = await self._send(inbound, arguments)
        check_sent(call)  # after a crash it may be handled again, when the thread stands elsewhere
        if call.state is State.HELD:
            await self._results.report_if_refused(inbound, call.id)
        if not call.error:
            await self._threads.note(LetterRecord(call.id, peer, agent, message.id, message.thread, outbound=0))

    async def _send(self, inbound: Inbound, arguments: JsonObject) -> Call:
        draft = Draft(
            "substrate.send",
            strictjson.dump(arguments),
            inbound.idempotency_key,
            detach=True,
            traceparent=traceparent_or_none(inbound.message.headers.get("traceparent")),
            meta={META: {"id": inbound.message.id, "thid": inbound.message.thread}},
        )
        return await self._host.gateway.call(inbound.caller, draft, Follow(wait=False))


def _header(inbound: Inbound, name: str) -> str | None:
    value = inbound.message.headers.get(name)
    if value is not None and not (isinstance(value, str) and value.isprintable() and len(value) <= 200):
        raise malformed(f"The header `{name}` must be an agent's name.")
    return value


class OutgoingMail(Component):
    """Reads a peer's mailbox on its behalf, and seals its letters, whether they are then pushed or picked up."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._threads = Threads(self._store)

    async def ask(self, peer: Caller | str, tool: str, **arguments: Any) -> Any:
        """Call one of the mail tools as the peer, and return its value."""
        draft = Draft(f"substrate.{tool}", strictjson.dump(arguments))
        return value_of(await self._host.gateway.call_within(peer, draft))

    async def seal(self, letter: JsonObject, peer: str, *, return_route: bool = False) -> bytes:
        """`letter` is as `substrate.receive` gives it. Sealed again, it has the same id. Raises `Undelivered`."""
        if unread := forwarded(letter, peer):
            return unread
        message = await self._message(letter, peer, {"return_route": "all"} if return_route else {})
        agent = letter["from"].rpartition("@")[2]
        await self._threads.note(LetterRecord(letter["id"], peer, agent, message.id, message.thread, outbound=1))
        return await self._transport.seal(message)

    async def _message(self, letter: JsonObject, peer: str, headers: JsonObject) -> Message:
        # Another broker knows this one, and none of its agents.
        beyond, _, _ = letter.get("to", "").rpartition("@")
        speaker, _, agent = letter["from"].rpartition("@")
        as_broker = bool(beyond) or await self._peers.is_broker(peer)
        if as_broker:
            headers |= {FROM_AGENT: letter["from"]} | ({TO_AGENT: beyond} if beyond else {})
            if expires_ms := await PeerMail(self._host).expires_ms(letter):
                headers[TTL] = max(expires_ms - self._store.now_ms(), 1) / 1000  # a span, as two clocks may differ
        elif speaker:
            headers |= {FROM_AGENT: speaker}
        headers |= {name: letter[name] for name in ("traceparent", "topic") if letter.get(name)}
        answered, thid = await self._answered(letter, peer) or (None, None)
        content = as_content(letter["body"], own_address=not as_broker)
        return compose(
            content.type,
            content.body,
            await (self._peers.known_as(peer) if as_broker else self._addresses.of(agent)),
            self._roster.named(peer).did,
            id=letter["id"],
            thid=thid,
            attachments=content.attachments,
            headers=headers | ({"ack": [answered]} if answered else {}),
        )

    async def _answered(self, letter: JsonObject, peer: str) -> Sequence[str] | None:
        """The id and the thread of the message that a letter answers."""
        if "reply_to" not in letter:
            return None
        if parent := await self._threads.of_call(letter["reply_to"]):
            return parent.message_id, parent.thid
        try:  # an agent can answer before the letter has been noted
            header = (await self.ask(peer, "call_get", id=letter["reply_to"]))["header"]
        except SubstrateError as error:
            if error.retryable:
                raise
            return None
        ids = (strictjson.load(header or "{}").get("meta") or {}).get(META)
        return (str(ids.get("id")), str(ids.get("thid"))) if isinstance(ids, dict) else None
