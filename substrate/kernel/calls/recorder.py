"""What is written of calls, within a transaction: their records, and their outcomes together with their receipts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.kernel.calls import rows
from substrate.kernel.calls.hooks import AllHooks, OutcomeHook, Refusal
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.states import LEGAL, NOWHERE
from substrate.kernel.ledger.ledger import Ledger
from substrate.kernel.record import CallRecord
from substrate.model.call import Call, State
from substrate.model.envelope import salted_hash
from substrate.model.receipt import error_hash
from substrate.store import Row, Store, Transaction


@dataclass(slots=True)
class Ending:
    """An outcome whose receipt is signed, and which has yet to be written."""

    call: Call
    record: CallRecord
    node: str
    """The one that must have the call."""
    at_ms: int
    entry: Row
    """For the ledger."""
    hooks: Sequence[OutcomeHook]


class Recorder:
    """Signs receipts and writes calls. The transaction is always the caller's, so that more can commit with it."""

    def __init__(self, store: Store, ledger: Ledger, hooks: AllHooks, node: str) -> None:
        self.store = store
        self.ledger = ledger
        self.hooks = hooks
        self.node = node

    async def admit(self, tx: Transaction, requests: Sequence[Request], node: str) -> list[bool]:
        """Record and charge them, all but those for which a duplicate got there first. Raises to refuse them all."""
        recorded = await rows.insert(tx, requests, node)
        amounts: defaultdict[Any, list[Any]] = defaultdict(list)
        for request in compress(requests, recorded):
            if request.charge:
                amounts[request.charge.take].append(request.charge.amounts)
        for take, together in amounts.items():
            await take(tx, together)
        for request in compress(requests, recorded):
            for work in request.on_record:
                await work(tx, request.record)
        return recorded

    async def refuse(
        self, tx: Transaction, record: CallRecord, request: Request | None, error: SubstrateError
    ) -> Call | None:
        # Nothing was reserved for it after all, so its outcome must not refund anything.
        kept = Refusal(replace(record.copy(), reserved=None), request.envelope if request else None, error)
        if request:
            for feature in self.hooks.features:
                kept = feature.edit_refusal(request, kept)
        await rows.insert_unadmitted(tx, kept.record, self.node, kept.envelope)
        return await self.finish(tx, kept.record, Outcome.refused(kept.error))

    async def finish(
        self, tx: Transaction, record: CallRecord, outcome: Outcome, node: str | None = None
    ) -> Call | None:
        """Write one outcome. None if the call has one already, or is not that node's, by default this one's."""
        ending = self.sign(record, outcome, self.node if node is None else node)
        return ending.call if all(await self.write(tx, [ending])) else None

    def sign(self, record: CallRecord, outcome: Outcome, node: str) -> Ending:
        """The one place where a receipt's claims are put together."""
        state, result, error, salt, at_ms = outcome.state, outcome.result, outcome.error, record.salt, now_ms()
        if (State.HELD if node == NOWHERE else State.RUNNING, state) not in LEGAL:
            raise ValueError(f"The call {record.id} cannot end as {state}")
        if record.reserved is not None:
            record = record.settled(state)
        claims = record.to_claims()
        claims["state"], claims["time"] = str(state), rfc3339(at_ms)
        if error:
            claims["reason"] = error.reason
        if error and salt:  # it may quote the arguments, which an unsalted hash would let one guess
            claims["error_hash"] = error_hash(salt, error)
        if result is not None:
            claims["result_hash"] = salted_hash(salt, result)
            claims |= outcome.claims or {}
        receipt, entry = self.ledger.sign_receipt(claims)
        call = Call(record.id, record.agent, record.tool, state, result, error, receipt, salt)
        if outcome.parsed and outcome.parsed[0] is result:
            object.__setattr__(call, "parsed", outcome.parsed[1])
        hooks = self.hooks.for_outcome(record) if record.notes or record.cost is not None else self.hooks.for_all
        # A tool that outlives its call may yet report a higher cost, but the hooks must settle what was signed for.
        return Ending(call, record.copy() if hooks else record, node, at_ms, entry, hooks)

    async def write(self, tx: Transaction, endings: Sequence[Ending]) -> list[bool]:
        """False for each call that has an outcome already, or is no longer that node's."""
        written = await rows.finish(tx, [(ending.call, ending.node, ending.at_ms) for ending in endings])
        ended = list(compress(endings, written))
        await self.ledger.append(tx, [ending.entry for ending in ended])
        for ending in ended:
            for hook in ending.hooks:
                await hook.run(tx, ending.call, ending.record)
        tx.after_commit(partial(self._announce, ended))
        return written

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

    def _announce(self, endings: Sequence[Ending]) -> None:
        for listener in self.hooks.on_call_ended:
            for ending in endings:
                listener(ending.call, ending.record, ending.at_ms)
