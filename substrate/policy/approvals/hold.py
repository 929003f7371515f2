"""A request that a rule holds is recorded for its approvers."""

from functools import partial

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.request import Hold, LostRace, Request
from substrate.kernel.calls.retries import JOINABLE_MS, with_notice
from substrate.kernel.calls.route import Join, Verdict
from substrate.kernel.ledger.ledger import Ledger
from substrate.model.call import State
from substrate.policy.approvals import rows
from substrate.policy.approvals.settings import APPROVALS
from substrate.policy.approvals.tools import TOOL
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.resilience.settings import IS_FALLBACK
from substrate.policy.rules.scope import Target
from substrate.policy.rules.settings import OPA_SERVER, RULES
from substrate.store import Reader, Store, Transaction
from substrate.store.cluster.queue import Queue


async def asks_for_approval(request: Request) -> None:
    if request.header.tool != TOOL:
        return
    # What an operator has loaded may ask on anyone's behalf. To take up people's time at will is a right.
    if request.caller.door != WITHIN and not request.agent.rights.allows(TOOL):
        raise SubstrateError(Reason.NOT_ALLOWED, f"You may not call {TOOL}. Ask an operator for the right.")
    terms = request.arguments
    request.holds += (Hold("asked", terms.get("approvers", ()), int(terms.get("approvals", 1)), terms.get("expires")),)
    request.record.involve(*terms.get("excluded", ()))


class NotRetryOfHeld:
    def __init__(self, store: Reader) -> None:
        self._store = store

    async def __call__(self, request: Request) -> Verdict:
        if request.header.idempotency_key or not _may_have_been_held(request):
            return None
        earlier = await rows.asked_before(self._store, likeness(request))
        if earlier and (earlier.ended_ms is None or earlier.ended_ms > request.now_ms - JOINABLE_MS):
            return Join(earlier.id, with_notice)
        return None


def likeness(request: Request) -> str:
    """The same words in another project's folder are another request."""
    tool = f"{request.header.tool} in {request.handle.project!a}" if request.handle.project else request.header.tool
    return rows.likeness(request.caller.principal, tool, request.arguments, request.header.grants)


def _may_have_been_held(request: Request) -> bool:
    opa, tool = request.config[OPA_SERVER], request.header.tool
    if not request.tool.recorded or (request.header.meta or {}).get(IS_FALLBACK):
        return False
    scopes = [rule.scope for rule in request.config[RULES] if rule.then == "hold"] + ([opa.scope] if opa else [])
    return tool == TOOL or any(scope.reaches(Target.of(tool, request.tool, request.arguments)) for scope in scopes)


class HoldForApproval:
    def __init__(self, store: Store, queue: Queue, ledger: Ledger, webhook: Webhook) -> None:
        self._store = store
        self._queue = queue
        self._ledger = ledger
        self._webhook = webhook

    async def __call__(self, request: Request) -> None:
        if not request.holds:
            return
        tool = request.header.tool
        request.claims["held_by"] = rules = [hold.rule for hold in request.holds]
        request.claims["tool_terms"] = request.tool.terms
        if not request.tool.recorded:
            message = (
                f"The rule {rules[0]} holds {tool}, which leaves no record and so cannot be held. Ask an operator."
            )
            raise SubstrateError(Reason.NOT_ALLOWED, message)
        if (request.header.meta or {}).get(IS_FALLBACK):
            message = f"The rule {rules[0]} holds {tool}, and a fallback does not wait for approval. Call it yourself."
            raise SubstrateError(Reason.NOT_ALLOWED, message)
        if session := request.handle.session:
            request.claims["session"] = {"id": session.id, "required": bool(session.hello or session.workspace)}
        asked = request.id if request.header.idempotency_key else likeness(request)
        earlier = await rows.asked_before(self._store, asked)
        if earlier and earlier.ended_ms and earlier.state not in (State.REFUSED, State.CANCELLED):
            request.claims["repeats"] = {"call": earlier.id, "state": earlier.state, "time": rfc3339(earlier.ended_ms)}
        request.on_record += (partial(self._record, request, asked),)

    async def _record(self, request: Request, asked: str, tx: Transaction, call: CallRecord) -> None:
        config = request.config
        await tx.lock(f"held:{call.agent}")
        lasts = min(hold.expires or config[APPROVALS].expires for hold in request.holds)
        expires_ms = self._store.now_ms() + round(lasts * 1000)
        await rows.give_way(tx, asked, request.now_ms - JOINABLE_MS)
        if not await rows.insert(tx, call.id, call.agent, asked, expires_ms, request.holds, request.caller.to_json()):
            raise LostRace
        if await rows.count_held(tx, call.agent) > (most := config.settings.caps.held):
            message = (
                f"You have {most} calls waiting for approval, which is the limit (caps.held). Cancel one, or wait."
            )
            raise SubstrateError(Reason.TOO_MANY_CALLS, message, {"limit": "caps.held", "maximum": most})
        held = {"rules": call.notes["held_by"], "expires": rfc3339(expires_ms)}
        facts = {"call": call.id, "agent": call.agent, "tool": call.tool} | held
        await rows.announce(tx, call.id, held | ({"message": told} if (told := _message_for(request)) else {}))
        await self._queue.put(tx, rows.QUEUE, {"do": "expire"}, call_id=call.id, due_ms=expires_ms)
        await self._ledger.add_note(tx, "call_held", facts)
        text = f"{call.agent} wants to call {call.tool}. To let it: substrate approve {call.id}"
        await self._webhook.tell(tx, "call_held", text, facts)


def _message_for(request: Request) -> str:
    said = list(dict.fromkeys(hold.message for hold in request.holds if hold.message))
    if earlier := request.claims.get("repeats"):
        said.append(
            f"This is a second call: your earlier one with the same arguments ({earlier['call']}) ended at "
            f"{earlier['time']} in the state {earlier['state']}. If you meant only that one, have this denied."
        )
    return " ".join(said)
