"""Refusals of known agents go into the ledger, at a rate that no agent can fill the disk with."""

import logging
import time
from dataclasses import dataclass

from substrate.base.errors import SubstrateError
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import Request
from substrate.kernel.record import CallRecord, Note
from substrate.model.call import Call, State

log = logging.getLogger("substrate.calls")

SKIPPED = Note[int]("refusals_skipped")

BURST = 100
PER_SECOND = 10


@dataclass(slots=True)
class _Allowance:
    left: float = BURST
    at: float = 0
    skipped: int = 0

    def take(self, now: float) -> bool:
        self.left, self.at = min(BURST, self.left + (now - self.at) * PER_SECOND), now
        if self.left < 1:
            self.skipped += 1
            return False
        self.left -= 1
        return True


class Refusals:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._allowances: dict[str, _Allowance] = {}

    async def record(self, record: CallRecord, request: Request | None, error: SubstrateError) -> Call:
        """The refusal stands whether or not it could be recorded. The next one that is says how many were not."""
        if tracer := self._recorder.hooks.tracer:
            tracer(record, record.traceparent or (request.cause_span if request else None))
        allowance = self._allowances.setdefault(record.agent, _Allowance())
        if allowance.take(time.monotonic()):
            log.info("Refused %s to %s: %s", record.tool or "a request", record.agent, error.reason)
            skipped, allowance.skipped = allowance.skipped, 0
            if skipped:
                SKIPPED.set(record, skipped)
            try:
                if call := await self._recorder.store.write(
                    lambda tx: self._recorder.refuse(tx, record, request, error)
                ):
                    return call
            except SubstrateError:
                allowance.skipped += skipped + 1
        return Call("", record.agent, record.tool, State.REFUSED, error=error)
