"""Refusals of known agents go into the ledger, at a rate that no agent can fill the disk with."""

import logging
import time
from dataclasses import dataclass

from substrate.base.errors import SubstrateError
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.gate.request import Request
from substrate.model.call import Call, State

log = logging.getLogger("substrate.calls")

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

    async def record(self, request: Request, error: SubstrateError) -> Call:
        """The refusal stands whether or not it could be recorded. The next one that is says how many were not."""
        opening = self._recorder.opening(request)
        allowance = self._allowances.setdefault(opening.agent, _Allowance())
        if allowance.take(time.monotonic()):
            log.info("Refused %s to %s: %s", opening.tool or "a request", opening.agent, error.reason)
            skipped, allowance.skipped = allowance.skipped, 0
            if skipped:
                opening.claims["refusals_skipped"] = skipped
            outcome = Outcome.refused(error)
            try:
                if call := await self._recorder.store.write(
                    lambda tx: self._recorder.refuse(tx, opening, request, outcome)
                ):
                    return call
            except SubstrateError:
                allowance.skipped += skipped + 1
        return Call("", opening.agent, opening.tool, State.REFUSED, error=error)
