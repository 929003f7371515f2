"""The checks that record a request for its approvers, and that know the retry of one which is held already."""

import hashlib
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from functools import partial

from substrate.base import strictjson
from substrate.base.clock import milliseconds, rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.request import HELD_BY, SESSION, Hold, LostRace, Request
from substrate.kernel.calls.route import Join, Verdict
from substrate.kernel.feature import Host
from substrate.kernel.record import CallRecord, Note
from substrate.model.call import Call, Event, State
from substrate.policy.approvals import rows
from substrate.policy.approvals.quorum import Held
from substrate.policy.approvals.settings import APPROVALS
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.resilience.settings import IS_FALLBACK
from substrate.policy.scope import Scope, Target
from substrate.store import Reader, Transaction

TOOL = "substrate.approval"
"""A call of it does nothing but wait for a person's yes."""
TOOL_TERMS = Note[str]("tool_terms")
"""What the tool's definition meant when the call was held."""
REPEATS = Note[dict[str, str]]("repeats")
"""The `call`, `state` and `time` of the same request, if that was let run within the last day."""

JOINABLE_MS = 5 * 60 * 1000
"""For so long after its end, a call that was held still answers its retries."""


def asks_for_approval(request: Request) -> None:
    # What an operator has loaded may ask on anyone's behalf. To take up people's time at will is a right.
    if request.caller.door != WITHIN and not request.agent.rights.allows(TOOL):
        raise SubstrateError(Reason.NOT_ALLOWED, f"You may not call {TOOL}. Ask an operator for the right.")
    terms = request.arguments
    request.holds += (Hold("asked", terms.get("approvers", ()), int(terms.get("approvals", 1)), terms.get("expires")),)
    request.record.involve(*terms.get("excluded", ()))


async def join_if_retry(db: Reader, scopes: Sequence[Scope], request: Request) -> Verdict:
    """`scopes` are those of all that can hold a call.

    It comes before the limits, which the first call may have used up. It does not ask whether a rule holds this request
    too: one that goes by the time may have ceased to, and the retry would then run beside the call that still waits.
    """
    header = request.header
    if header.idempotency_key or not request.tool.recorded or (header.meta or {}).get(IS_FALLBACK):
        return None
    target = Target.of(header.tool, request.tool, request.arguments)
    if header.tool != TOOL and not any(scope.reaches(target) for scope in scopes):
        return None
    earlier = await rows.asked_before(db, _likeness(request))
    return Join(earlier.id, _with_notice) if earlier and _is_joinable(earlier, request) else None


class Holder:
    """Records the calls that are held, and tells their callers and approvers of them."""

    def __init__(self, host: Host, webhook: Webhook) -> None:
        self._host = host
        self._webhook = webhook

    def check(self, request: Request) -> Awaitable[None] | None:
        if not request.holds:
            return None
        HELD_BY.set(request, [hold.rule for hold in request.holds])
        TOOL_TERMS.set(request, request.tool.terms)
        held = f"The rule {request.holds[0].rule} holds {request.header.tool}"
        if not request.tool.recorded:
            message = f"{held}, which leaves no record and so cannot be held. Ask an operator."
            raise SubstrateError(Reason.NOT_ALLOWED, message)
        if (request.header.meta or {}).get(IS_FALLBACK):
            message = f"{held}, and a fallback does not wait for approval. Call it yourself."
            raise SubstrateError(Reason.NOT_ALLOWED, message)
        if session := request.handle.session:
            SESSION.set(request, {"id": session.id, "required": bool(session.hello or session.workspace)})
        return self._hold(request)

    async def announce(self, tx: Transaction, held: Held, message: str, text: str) -> JsonObject:
        """Tell `message` to those who follow the call, and `text` to the approvers. Returns the facts of the notice."""
        call_id, waits = held.record.id, {"rules": HELD_BY.get(held.record), "expires": rfc3339(held.expires_ms)}
        data = {"id": call_id} | waits | ({"message": message} if message else {})
        event = Event(await calls.count_events(tx, call_id) + 1, "held", data)
        await calls.add_events(tx, call_id, [(event, strictjson.dump(data))])
        await self._webhook.tell(tx, "call_held", f"{text}: substrate approve {call_id}", held.summary | waits)
        return held.summary | waits

    async def _hold(self, request: Request) -> None:
        asked = request.id if request.header.idempotency_key else _likeness(request)
        earlier = await rows.asked_before(self._host.store, asked)
        if earlier and earlier.ended_ms and earlier.state not in (State.REFUSED, State.CANCELLED):
            REPEATS.set(request, {"call": earlier.id, "state": earlier.state, "time": rfc3339(earlier.ended_ms)})
        request.on_record += (partial(self._record, request, asked),)

    async def _record(self, request: Request, asked: str, tx: Transaction, call: CallRecord) -> None:
        host, config = self._host, request.config
        await tx.lock(f"held:{call.agent}")
        lasts = min(hold.expires or config[APPROVALS].expires for hold in request.holds)
        held = Held(call, host.store.now_ms() + round(lasts * 1000), request.holds, request.caller.to_json(), ())
        earlier = await rows.asked_before(tx, asked)
        if not (earlier and _is_joinable(earlier, request)):
            await rows.give_way(tx, asked)
        if not await rows.insert(tx, held, asked):
            raise LostRace
        if await lookup.count_held(tx, call.agent) > (most := config.settings.caps.held):
            message = f"You have {most} calls waiting for approval, which is the limit (caps.held)."
            details = {"limit": "caps.held", "maximum": most}
            raise SubstrateError(Reason.TOO_MANY_CALLS, f"{message} Cancel one, or wait.", details)
        text = f"{call.agent} wants to call {call.tool}. To let it"
        facts = await self.announce(tx, held, _message_for(request), text)
        await host.queue.put(tx, rows.QUEUE, {"do": "expire"}, call_id=call.id, due_ms=held.expires_ms)
        await host.ledger.add_note(tx, "call_held", facts)


def _likeness(request: Request) -> str:
    """What a request has in common with its retries. The same words in another project's folder are another request."""
    tool = f"{request.header.tool} in {request.handle.project!a}" if request.handle.project else request.header.tool
    asked = [request.caller.principal, tool, request.arguments, *filter(None, [request.header.grants])]
    return hashlib.sha256(strictjson.canonical(asked)).hexdigest()


def _is_joinable(earlier: lookup.Progress, request: Request) -> bool:
    return earlier.ended_ms is None or earlier.ended_ms > request.now_ms - JOINABLE_MS


def _with_notice(call: Call) -> Call:
    """The answer to a retry, which must not pass for that of a call that was made just now."""
    if call.receipt is None or call.state in (State.REFUSED, State.CANCELLED):
        return call
    ended = call.receipt.claims["time"]
    ran = f"ended at {ended} and may have run" if call.state is State.UNKNOWN else f"ran at {ended}"
    notice = (
        f"This is the outcome of your earlier request with the same arguments (call {call.id}), which {ran}. "
        f"It was not run again. If you mean a second call, ask after {rfc3339(milliseconds(ended) + JOINABLE_MS)}, "
        "or give an idempotency key."
    )
    return replace(call, notice=notice)


def _message_for(request: Request) -> str:
    sentences = list(dict.fromkeys(hold.message for hold in request.holds if hold.message))
    if earlier := REPEATS.get(request):
        sentences.append(
            f"This is a second call: your earlier one with the same arguments ({earlier['call']}) ended at "
            f"{earlier['time']} in the state {earlier['state']}. If you meant only that one, have this denied."
        )
    return " ".join(sentences)
