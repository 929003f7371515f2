"""No filter blocks the arguments. If one changes them, they travel on in an envelope that the broker signs.

What filters look for is also kept out of the records that no filter's verdict precedes: refusals, reports, the log.
"""

import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.checks.schema import rewrite
from substrate.kernel.calls.gate import check_changed
from substrate.kernel.calls.hooks import Refusal
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Dispatch, Route, Stage
from substrate.kernel.feature import Feature, Host
from substrate.model.call import State
from substrate.model.provider import Tool
from substrate.model.typed import result_of
from substrate.policy.facts import ANSWER, tool_of_call
from substrate.policy.filters.pipeline import (
    Blocked,
    Judging,
    Pipeline,
    changers,
    content_of,
    filters_for,
    masked,
    may_filter,
    with_content,
)
from substrate.policy.filters.results import check_output, filter_results
from substrate.policy.filters.settings import CHECKED_RESULTS, CONTENT, FILTERS, Filter, is_builtin
from substrate.policy.scope import Target

_REPORTING = ("admin.status", "admin.provider_restart", "admin.provider_enable")


class Filters(Feature):
    """Adds the filters to the routes that they can reach, and masks the broker's log while it runs."""

    settings = (FILTERS, CHECKED_RESULTS)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._log_filter = _LogFilter(host.config)
        self._handlers = [*logging.getLogger().handlers, *filter(None, [logging.lastResort])]

    async def start(self) -> None:
        for handler in self._handlers:
            handler.addFilter(self._log_filter)

    async def close(self) -> None:
        for handler in self._handlers:
            handler.removeFilter(self._log_filter)

    def checks(self, route: Route) -> Iterator[Check]:
        if may_filter(route, "arguments") or route.within:  # a judge's call leaves no record under any config
            yield Check("filters", self._check, again=self._check_again)

    def stages(self, route: Route) -> Iterator[Stage]:
        if route.config[FILTERS] and route.name in _REPORTING:
            yield Stage("filters", _mask_reports)
        elif may_filter(route, "results") and (route.name in CONTENT["results"] or not is_builtin(route.name)):
            yield Stage("filters", partial(filter_results, self.host))
        checked = Rights(route.config[CHECKED_RESULTS])
        if checked.patterns and (route.within or checked.names(route.name)):
            yield Stage("output", partial(check_output, self.host.catalogue, checked))

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        target = Target.of(name, tool, request.arguments)
        return any("arguments" in one.on and one.scope.reaches(target) for one in request.config[FILTERS])

    def edit_refusal(self, request: Request, refusal: Refusal) -> Refusal:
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
        return Refusal(
            replace(record, original=_discreet_citation(request), request_hash=None, body_hash=None), None, error
        )

    def _check(self, request: Request) -> Awaitable[None] | None:
        if isinstance(request.caller, Judging):
            request.leave_no_record()
            return None
        return self._filter(request) if request.config[FILTERS] else None

    async def _filter(self, request: Request) -> None:
        if filters := await self._filters(request):
            arguments, meta = await self._filtered(request, filters)
            if arguments is not request.arguments or meta is not request.header.meta:
                await self._change(request, arguments, meta)

    async def _check_again(self, request: Request) -> None:
        """For a held call, which runs as it was reviewed or not at all. No judge is asked twice."""
        done = changers(request)
        filters = [one for one in await self._filters(request) if not one.judge and one.name not in done]
        await self._filtered(request, filters)
        if new := [name for name in changers(request) if name not in done]:
            raise SubstrateError(Reason.CONFLICT, f"The filter {new[0]} came in while the call was held. Ask again.")

    async def _filters(self, request: Request) -> list[Filter]:
        asker = await tool_of_call(self.host, request.arguments["id"]) if request.header.tool == ANSWER else None
        return filters_for(request, "arguments", request.issuers, asker)

    async def _filtered(self, request: Request, filters: list[Filter]) -> tuple[JsonObject, JsonObject | None]:
        pipeline, tool = Pipeline(filters, request, self.host), request.header.tool
        arguments, meta = request.arguments, request.header.meta
        content = content_of(tool, "arguments", arguments)
        try:
            if meta:
                meta = await pipeline.apply("meta", meta, len(request.envelope.header), judged=False)
            if content or content is arguments:
                filtered = await pipeline.apply("arguments", content, len(request.envelope.body))
                arguments = arguments if filtered is content else with_content(tool, "arguments", arguments, filtered)
        except Blocked as blocked:
            raise blocked.error("this call", "The tool did not run.") from None
        return arguments, meta

    async def _change(self, request: Request, arguments: JsonObject, meta: JsonObject | None) -> None:
        cited = request.citation if meta is request.header.meta else _discreet_citation(request)
        filters = changers(request)
        try:
            await rewrite(request, arguments, meta, cited, filters, self.host.key)
            await check_changed(request, "filters")
        except SubstrateError as error:
            cause = f"The filter {' and '.join(filters)} changed the arguments, and they no longer pass."
            raise SubstrateError(error.reason, f"{cause} {error.message}", error.details) from None


def _discreet_citation(request: Request) -> JsonObject:
    """For a header with a secret in `meta`. Without its salted `body_hash`, no guess can be tested against its hash."""
    return {name: value for name, value in request.citation.items() if name != "body_hash"}


async def _mask_reports(live: LiveCall, proceed: Dispatch) -> Outcome:
    """For a tool that shows what providers have printed or why they failed. As in the log, all patterns apply."""
    filters, outcome = live.request.config[FILTERS], await proceed()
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
