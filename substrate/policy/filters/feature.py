"""No filter blocks the arguments. If one changes them, they travel on in an envelope that the broker signs."""

import logging
from collections.abc import Awaitable, Iterator
from functools import partial

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.checks.schema import rewrite
from substrate.kernel.calls.gate import check_changed
from substrate.kernel.calls.hooks import Refusal
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Route, Stage
from substrate.kernel.feature import Feature, Host
from substrate.model.provider import Tool
from substrate.policy.facts import ANSWER, tool_of_call
from substrate.policy.filters.judge import Judging
from substrate.policy.filters.pipeline import (
    Blocked,
    Pipeline,
    changers,
    content_of,
    filters_for,
    may_filter,
    with_content,
)
from substrate.policy.filters.results import check_output, filter_results
from substrate.policy.filters.settings import CHECKED_RESULTS, CONTENT, FILTERS, Filter, is_builtin
from substrate.policy.filters.traces import REPORTING, LogFilter, discreet_citation, discreetly, mask_reports
from substrate.policy.scope import Target


class Filters(Feature):
    """Adds the filters to the routes that they can reach, and masks the broker's log while it runs."""

    settings = (FILTERS, CHECKED_RESULTS)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._log_filter = LogFilter(host.config)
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
        if route.config[FILTERS] and route.name in REPORTING:
            yield Stage("filters", mask_reports)
        elif may_filter(route, "results") and (route.name in CONTENT["results"] or not is_builtin(route.name)):
            yield Stage("filters", partial(filter_results, self.host))
        checked = Rights(route.config[CHECKED_RESULTS])
        if checked.patterns and (route.within or checked.names(route.name)):
            yield Stage("output", partial(check_output, self.host.catalogue, checked))

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        target = Target.of(name, tool, request.arguments)
        return any("arguments" in one.on and one.scope.reaches(target) for one in request.config[FILTERS])

    def edit_refusal(self, request: Request, refusal: Refusal) -> Refusal:
        return discreetly(request, refusal)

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
        cited = request.citation if meta is request.header.meta else discreet_citation(request)
        filters = changers(request)
        try:
            await rewrite(request, arguments, meta, cited, filters, self.host.key)
            await check_changed(request, "filters")
        except SubstrateError as error:
            cause = f"The filter {' and '.join(filters)} changed the arguments, and they no longer pass."
            raise SubstrateError(error.reason, f"{cause} {error.message}", error.details) from None
