"""Writes calls, and gives each outcome its receipt in the same transaction."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.base.money import final_cost
from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import traceparent_or_none
from substrate.kernel.calls import rows
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.rows import Opening
from substrate.kernel.gate.commission import CLAIM
from substrate.kernel.gate.request import Request
from substrate.kernel.ledger.ledger import Ledger
from substrate.model.call import Call
from substrate.model.envelope import Envelope, salted_hash
from substrate.model.receipt import error_hash
from substrate.store import Store, Transaction


@dataclass(frozen=True, slots=True)
class Refusal:
    """What is kept of a request that the gate refused. Of the envelope, that is never the body."""

    opening: Opening
    envelope: Envelope | None
    error: SubstrateError


class Recorder:
    def __init__(self, store: Store, ledger: Ledger, broker_did: str, node: str) -> None:
        self.store = store
        self.on_close: list[Callable[[Transaction, Call, JsonObject], Awaitable[None]]] = []
        """Each is run, with the receipt's claims, in the transaction that writes a call's outcome."""
        self.on_refusal: list[Callable[[Request, Refusal], Refusal]] = []
        """Each may take something out of a refusal before it is written."""
        self.open_span: Callable[[str | None], JsonObject] | None = None
        """If calls are traced: takes a call's parent, and gives the claims that place the call in its trace."""
        self.ledger = ledger
        self._broker_did = broker_did
        self.node = node

    def opening(self, request: Request) -> Opening:
        """Of a refused request it claims only what the gate had established."""
        caller, header = request.caller, getattr(request, "header", None)
        claims: JsonObject = {
            "id": request.id,
            "broker": self._broker_did,
            "agent": caller.name,
            "did": request.agent.did,
            "credential": caller.credential,
            "door": caller.door,
            "tool": header.tool if header else "",
            "started": rfc3339(request.now_ms),
            "config_hash": request.config.hash,
        }
        if caller.behind:
            claims["behind"] = caller.behind
        if header:
            claims |= {"assurance": request.assurance, "request_hash": request.hash, "body_hash": header.body_hash}
            if traceparent_or_none(header.traceparent):
                claims["traceparent"] = header.traceparent
            if header.cause:
                claims["cause"] = header.cause
        if self.open_span:
            claims |= self.open_span(claims.get("traceparent") or request.cause_span)
        if request.config.policy_from:
            claims["policy_from"] = request.config.policy_from
        if hasattr(request, "tool"):
            claims["tool_hash"] = request.tool.hash
            claims |= request.tool.claims or {}
            if request.tool.idempotent and CLAIM in request.claims:
                claims["idempotent"] = True  # whoever closes it after a crash may not know the tool yet
        salt = request.envelope.salt if hasattr(request, "arguments") else b""
        return Opening(claims["id"], caller.name, claims["tool"], request.now_ms, claims | request.claims, salt)

    async def admit(self, tx: Transaction, opening: Opening, request: Request, node: str | None = None) -> bool:
        """False if a duplicate got there first."""
        key = request.header.idempotency_key
        node = self.node if node is None else node
        if not await rows.insert(tx, opening, node, request.envelope, key, request.fingerprint):
            return False
        for work in request.on_record:
            await work(tx, opening)
        return True

    async def refuse(self, tx: Transaction, opening: Opening, request: Request, outcome: Outcome) -> Call | None:
        # Nothing was reserved for it after all, so its outcome must not refund anything.
        claims = {name: value for name, value in opening.claims.items() if name not in ("reserved", "budgets")}
        assert outcome.error
        kept = Refusal(
            replace(opening, claims=claims), request.envelope if hasattr(request, "header") else None, outcome.error
        )
        for edit in self.on_refusal:
            kept = edit(request, kept)
        await rows.insert(tx, kept.opening, self.node, kept.envelope, None, None)
        return await self.closing(kept.opening, replace(outcome, error=kept.error))(tx)

    def closing(
        self, opening: Opening, outcome: Outcome, node: str | None = None
    ) -> Callable[[Transaction], Awaitable[Call | None]]:
        """Sign now, and return the work that writes the outcome. That gives None if the call has one already."""
        ended_ms = now_ms()
        claims = opening.claims | {"state": outcome.state.value, "time": rfc3339(ended_ms)}
        if outcome.error:
            claims["reason"] = outcome.error.reason
        if outcome.error and opening.salt:  # it may quote the arguments, which an unsalted hash would let one guess
            claims["error_hash"] = error_hash(opening.salt, outcome.error)
        if "reserved" in claims:
            claims["cost"] = final_cost(claims, outcome.state)
        if outcome.result is not None:
            claims |= {"result_hash": salted_hash(opening.salt, outcome.result), **(outcome.claims or {})}
        receipt = self.ledger.sign_receipt(claims)
        call = Call(
            opening.id, opening.agent, opening.tool, outcome.state, outcome.result, outcome.error, receipt, opening.salt
        )

        async def write(tx: Transaction) -> Call | None:
            if not await rows.finish(tx, call, self.node if node is None else node, ended_ms):
                return None
            await self.ledger.add_receipt(tx, claims, receipt)
            for work in self.on_close:
                await work(tx, call, claims)
            return call

        return write

    async def load(self, call_id: str) -> Call | None:
        call = await rows.load(self.store, call_id)
        return replace(call, receipt=await self.ledger.receipt(call_id)) if call and call.state.final else call

    async def note_late_answer(self, opening: Opening, answer: Outcome) -> None:
        facts = {"call": opening.id, "agent": opening.agent, "tool": opening.tool, "state": answer.state.value}
        if answer.result is not None:
            facts |= {"result_hash": salted_hash(opening.salt, answer.result), **(answer.claims or {})}

        async def write(tx: Transaction) -> None:
            if await rows.keep_late_answer(tx, opening.id, answer.result):
                await self.ledger.add_note(tx, "late_answer", facts)

        await self.store.write(write)
