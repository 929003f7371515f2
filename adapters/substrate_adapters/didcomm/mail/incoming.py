"""A peer's message becomes its call of `substrate.send`."""

from substrate.adapter import Call, Draft, Host, JsonObject, Reason, State
from substrate.base import strictjson
from substrate.base.tracecontext import traceparent_or_none
from substrate.kernel.calls.following import Follow
from substrate_adapters.didcomm.inbound import Inbound, is_type
from substrate_adapters.didcomm.mail import forms
from substrate_adapters.didcomm.mail.bounces import Bounces
from substrate_adapters.didcomm.mail.threads import Crossing, Threads
from substrate_adapters.didcomm.problems import REPORT, Problem, malformed
from substrate_adapters.didcomm.tools.later import Results

TO_AGENT, FROM_AGENT = "to_agent", "from_agent"
"""Headers that name the agents behind two brokers' addresses."""
TTL = "ttl"
"""The header with the seconds that mail had left when its broker sent it."""
META = "substrate/didcomm"

_NO_MAILBOX = (
    "The broker does not handle {type!r}, and has no mailbox of its own. Write to an agent's address, "
    f"or name the agent in the header `{TO_AGENT}`. From another broker, send to AGENT@PEER."
)


class Incoming:
    def __init__(self, host: Host, threads: Threads, bounces: Bounces, results: Results) -> None:
        self._agents = host.agents
        self._bounces = bounces
        self._results = results
        self._gateway = host.gateway
        self._threads = threads

    async def __call__(self, inbound: Inbound) -> None:
        message, peer = inbound.message, inbound.caller.name
        named = inbound.address.agent or _header(inbound, TO_AGENT) or ""
        parent = await self._threads.parent_of(message, peer, named)
        if parent and (problem := self._refusal_of(parent, inbound, named)):
            await self._bounces.order(peer, parent.call_id, forms.note_of(problem))
            return
        agent = named or (parent.agent if parent else None)
        if agent is None:
            if is_type(message, REPORT):
                return
            raise Problem("e.m.msg.unsupported", _NO_MAILBOX.format(type=message.type[:200]), reason=Reason.NOT_FOUND)
        if "@" in agent:
            raise malformed("The broker passes no mail on to other brokers. Name one of its own agents.")
        arguments: JsonObject = {"to": agent, "body": forms.as_mail(message)}
        if speaker := _header(inbound, FROM_AGENT):
            arguments["speaker"] = speaker
        if (ttl := message.headers.get(TTL)) is not None and FROM_AGENT in message.headers:
            arguments["ttl"] = ttl
        call = await self._send(inbound, arguments | ({"reply_to": parent.call_id} if parent else {}))
        if parent and call.error and call.error.reason == Reason.NOT_FOUND:  # what it answers has been pruned
            call = await self._send(inbound, arguments)
        # A conflict is this very message, handled before a crash, when the thread stood elsewhere.
        if call.error and call.error.reason != Reason.IDEMPOTENCY_CONFLICT:
            raise call.error
        if call.state is State.HELD:
            await self._results.report_if_refused(inbound, call.id)
        if not call.error:
            await self._threads.note(Crossing(call.id, peer, agent, message.id, message.thread, outbound=0))

    def _refusal_of(self, letter: Crossing, inbound: Inbound, named: str) -> Problem | None:
        """An error about that very letter of ours. One that the peer may write to the letter's sender is plain mail."""
        report, ack = inbound.message, inbound.message.headers.get("ack")
        about = report.pthid, *(ack if isinstance(ack, list) else ())
        if not (letter.outbound and is_type(report, REPORT) and letter.message_id in about):
            return None
        if named and self._agents.roster.named(inbound.caller.name).rights.allows("substrate.send", named):
            return None
        problem = Problem.reported(report)
        return None if problem.code.startswith("w.") else problem

    async def _send(self, inbound: Inbound, arguments: JsonObject) -> Call:
        draft = Draft(
            "substrate.send",
            strictjson.dump(arguments),
            inbound.idempotency_key,
            detach=True,
            traceparent=traceparent_or_none(inbound.message.headers.get("traceparent")),
            meta={META: {"id": inbound.message.id, "thid": inbound.message.thread}},
        )
        return await self._gateway.call(inbound.caller, draft, Follow(wait=False))


def _header(inbound: Inbound, name: str) -> str | None:
    value = inbound.message.headers.get(name)
    if value is not None and not (isinstance(value, str) and value.isprintable() and len(value) <= 200):
        raise malformed(f"The header `{name}` must be an agent's name.")
    return value
