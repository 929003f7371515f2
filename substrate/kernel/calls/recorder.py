"""Writes calls, and gives each outcome its receipt in the same transaction."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.kernel.calls.hooks import AllHooks, Refusal
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.request import Request
from substrate.kernel.ledger.ledger import Ledger
from substrate.model.call import Call
from substrate.model.envelope import salted_hash
from substrate.model.receipt import error_hash
from substrate.store import Store, Transaction


class Recorder:
    def __init__(self, store: Store, ledger: Ledger, hooks: AllHooks, node: str) -> None:
        self.store = store
        self.on_close: list[Callable[[Transaction, Call, JsonObject], Awaitable[None]]] = []
        """Each is run, with the receipt's claims, in the transaction that writes a call's outcome."""
        self.open_span: Callable[[str | None], JsonObject] | None = None
        """If calls are traced: takes a call's parent, and gives the claims that place the call in its trace."""
        self.ledger = ledger
        self.hooks = hooks
        self.node = node

    def trace(self, record: CallRecord, cause_span: str | None) -> None:
        if tracer := self.hooks.tracer:
            tracer(record, record.traceparent or cause_span)
        elif self.open_span:
            record.notes |= self.open_span(record.traceparent or cause_span)
            record.span = record.notes.pop("span")

    async def admit(self, tx: Transaction, record: CallRecord, request: Request, node: str | None = None) -> bool:
        """False if a duplicate got there first."""
        key = request.header.idempotency_key
        node = self.node if node is None else node
        if not await rows.insert(tx, record, node, request.envelope, key, request.fingerprint):
            return False
        if request.charge:
            (refusal,) = await request.charge.take(tx, [request.charge.amounts])
            if refusal:
                raise refusal
        for work in request.on_record:
            await work(tx, record)
        return True

    async def refuse(
        self, tx: Transaction, record: CallRecord, request: Request | None, error: SubstrateError
    ) -> Call | None:
        # Nothing was reserved for it after all, so its outcome must not refund anything.
        kept = Refusal(replace(record.copy(), reserved=None), request.envelope if request else None, error)
        for feature in self.hooks.features if request else ():
            assert request
            kept = feature.edit_refusal(request, kept)
        await rows.insert(tx, kept.record, self.node, kept.envelope, None, None)
        return await self.closing(kept.record, Outcome.refused(kept.error))(tx)

    def closing(
        self, record: CallRecord, outcome: Outcome, node: str | None = None
    ) -> Callable[[Transaction], Awaitable[Call | None]]:
        """Sign now, and return the work that writes the outcome. That gives None if the call has one already."""
        ended_ms = now_ms()
        if record.reserved is not None:
            record = record.settled(outcome.state)
        claims = record.to_claims() | {"state": outcome.state.value, "time": rfc3339(ended_ms)}
        if outcome.error:
            claims["reason"] = outcome.error.reason
        if outcome.error and record.salt:  # it may quote the arguments, which an unsalted hash would let one guess
            claims["error_hash"] = error_hash(record.salt, outcome.error)
        if outcome.result is not None:
            claims |= {"result_hash": salted_hash(record.salt, outcome.result), **(outcome.claims or {})}
        receipt = self.ledger.sign_receipt(claims)
        call = Call(
            record.id, record.agent, record.tool, outcome.state, outcome.result, outcome.error, receipt, record.salt
        )

        async def write(tx: Transaction) -> Call | None:
            if not await rows.finish(tx, call, self.node if node is None else node, ended_ms):
                return None
            await self.ledger.add_receipt(tx, claims, receipt)
            for work in self.on_close:
                await work(tx, call, claims)
            for notes, hook in self.hooks.outcome_hooks:
                noted = not notes.isdisjoint(record.notes) or (hook.costs and record.cost is not None)
                if noted or not (notes or hook.costs):
                    await hook.run(tx, call, record)
            for listener in self.hooks.on_call_ended:
                tx.after_commit(partial(listener, call, record, ended_ms))
            return call

        return write

    async def load(self, call_id: str) -> Call | None:
        call = await rows.load(self.store, call_id)
        return replace(call, receipt=await self.ledger.receipt(call_id)) if call and call.state.final else call

    async def note_late_answer(self, record: CallRecord, answer: Outcome) -> None:
        facts = {"call": record.id, "agent": record.agent, "tool": record.tool, "state": answer.state.value}
        if answer.result is not None:
            facts |= {"result_hash": salted_hash(record.salt, answer.result), **(answer.claims or {})}

        async def write(tx: Transaction) -> None:
            if await rows.keep_late_answer(tx, record.id, answer.result):
                await self.ledger.add_note(tx, "late_answer", facts)

        await self.store.write(write)
