"""Keeps what filters look for out of the records that no filter's verdict precedes: refusals, reports, the log."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.calls.hooks import Refusal
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.model.call import State
from substrate.model.typed import result_of
from substrate.policy.filters.judge import Judging
from substrate.policy.filters.pipeline import masked
from substrate.policy.filters.reach import filters_for
from substrate.policy.filters.settings import FILTERS, Filter

REPORTING = ("admin.status", "admin.provider_restart", "admin.provider_enable")


def discreetly(request: Request, refusal: Refusal) -> Refusal:
    """No refusal keeps its body. But its error may quote that, and with the salt a card number can be guessed."""
    if not (request.config[FILTERS]):
        return refusal
    opening, error = replace(refusal.record, salt=b""), refusal.error
    if isinstance(request.caller, Judging):
        brief = SubstrateError(error.reason, "A filter's call to its judge was refused.")
        return replace(refusal, record=opening, error=brief)
    filters = filters_for(request, "arguments", request.issuers)
    if request.header.tool == "substrate.call_answer":  # it falls under the filters of whichever tool asked
        filters = list(request.config[FILTERS])
    if not filters:
        return refusal
    error = SubstrateError(error.reason, masked(filters, error.message), masked(filters, dict(error.details)))
    if masked(filters, request.header.meta) == request.header.meta:
        return replace(refusal, record=opening, error=error)
    # With its hashes, an audit would look for the header.
    return Refusal(
        replace(opening, original=discreet_citation(request), request_hash=None, body_hash=None), None, error
    )


def discreet_citation(request: Request) -> JsonObject:
    """For a header with a secret in `meta`. Without its salted `body_hash`, no guess can be tested against its hash."""
    return {name: value for name, value in request.citation.items() if name != "body_hash"}


async def with_masked_reports(filters: Sequence[Filter], proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
    """For a tool that shows what providers have printed or why they failed. As in the log, all patterns apply."""
    outcome = await proceed()
    if outcome.state is not State.SUCCEEDED or outcome.result is None:
        return outcome
    value = strictjson.load(outcome.result)["structuredContent"]
    for report in value.get("providers", [value]):
        report["cause"] = masked(filters, report["cause"])
        report["stderr"] = masked(filters, "\n".join(report["stderr"])).splitlines()
    return replace(outcome, result=strictjson.dump(result_of(value)))


class _LogFilter(logging.Filter):
    """A server's last words can hold anything. Whose they are is not known, so all apply."""

    def __init__(self, config: Callable[[], Config]) -> None:
        super().__init__()
        self._config = config

    def filter(self, record: logging.LogRecord) -> bool:
        if not (record.name.startswith("substrate") and (filters := self._config()[FILTERS])):
            return True
        record.msg, record.args = masked(filters, record.getMessage()), None
        return True


@contextmanager
def filtered_log(config: Callable[[], Config]) -> Iterator[None]:
    log_filter = _LogFilter(config)
    handlers = [*logging.getLogger().handlers, *filter(None, [logging.lastResort])]
    for handler in handlers:
        handler.addFilter(log_filter)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(log_filter)
