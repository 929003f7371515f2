"""Keeps what filters look for out of the records that no filter's verdict precedes: refusals, reports, the log."""

import logging
from collections.abc import Callable
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.calls.hooks import Refusal
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Dispatch
from substrate.model.call import State
from substrate.model.typed import result_of
from substrate.policy.facts import ANSWER
from substrate.policy.filters.judge import Judging
from substrate.policy.filters.pipeline import filters_for, masked
from substrate.policy.filters.settings import FILTERS

REPORTING = ("admin.status", "admin.provider_restart", "admin.provider_enable")


def discreetly(request: Request, refusal: Refusal) -> Refusal:
    """No refusal keeps its body. But its error may quote that, and with the salt a card number can be guessed."""
    if not request.config[FILTERS]:
        return refusal
    record, error = replace(refusal.record, salt=b""), refusal.error
    if isinstance(request.caller, Judging):
        brief = SubstrateError(error.reason, "A filter's call to its judge was refused.")
        return replace(refusal, record=record, error=brief)
    filters = filters_for(request, "arguments", request.issuers)
    if request.header.tool == ANSWER:  # it falls under the filters of whichever tool asked
        filters = list(request.config[FILTERS])
    if not filters:
        return refusal
    error = SubstrateError(error.reason, masked(filters, error.message), masked(filters, dict(error.details)))
    if masked(filters, request.header.meta) == request.header.meta:
        return replace(refusal, record=record, error=error)
    # With its hashes, an audit would look for the header.
    return Refusal(replace(record, original=discreet_citation(request), request_hash=None, body_hash=None), None, error)


def discreet_citation(request: Request) -> JsonObject:
    """For a header with a secret in `meta`. Without its salted `body_hash`, no guess can be tested against its hash."""
    return {name: value for name, value in request.citation.items() if name != "body_hash"}


async def mask_reports(live: LiveCall, proceed: Dispatch) -> Outcome:
    """For a tool that shows what providers have printed or why they failed. As in the log, all patterns apply."""
    filters, outcome = live.request.config[FILTERS], await proceed()
    if outcome.state is not State.SUCCEEDED or outcome.result is None:
        return outcome
    value = strictjson.load(outcome.result)["structuredContent"]
    for report in value.get("providers", [value]):
        report["cause"] = masked(filters, report["cause"])
        report["stderr"] = masked(filters, "\n".join(report["stderr"])).splitlines()
    return replace(outcome, result=strictjson.dump(result_of(value)))


class LogFilter(logging.Filter):
    """A server's last words can hold anything. Whose they are is not known, so all apply."""

    def __init__(self, config: Callable[[], Config]) -> None:
        super().__init__()
        self._config = config

    def filter(self, record: logging.LogRecord) -> bool:
        if not (record.name.startswith("substrate") and (filters := self._config()[FILTERS])):
            return True
        record.msg, record.args = masked(filters, record.getMessage()), None
        return True
