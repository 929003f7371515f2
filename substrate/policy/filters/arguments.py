"""No filter blocks the arguments. If one changes them, they travel on in an envelope that the broker signs."""

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls import rows
from substrate.kernel.calls.checks.schema import rewrite
from substrate.kernel.calls.gate import check_changed
from substrate.kernel.calls.request import Request, StandingIn
from substrate.policy.filters.judge import Judges, Judging
from substrate.policy.filters.pipeline import Blocked, Pipeline, changers
from substrate.policy.filters.reach import content_of, filters_for, with_content
from substrate.policy.filters.settings import FILTERS, Filter
from substrate.policy.filters.traces import discreet_citation
from substrate.policy.resilience.fallback import FALLBACK_FOR
from substrate.store import Reader
from substrate_identity import Key


class PassesFilters:
    def __init__(self, key: Key, store: Reader, judges: Judges) -> None:
        self._key = key
        self._store = store
        self._judges = judges

    async def __call__(self, request: Request) -> None:
        if isinstance(request.caller, StandingIn):
            # Its arguments are what that tool's filters left. All that it answers is still to pass them.
            request.claims[FALLBACK_FOR] = request.caller.tool
        if isinstance(request.caller, Judging):
            request.leave_no_record()
        elif request.config[FILTERS] and (filters := await self._filters(request)):
            arguments, meta = await self._filtered(request, filters)
            if arguments is not request.arguments or meta is not request.header.meta:
                await self._change(request, arguments, meta)

    async def again(self, request: Request) -> None:
        """For a held call, which runs as it was reviewed or not at all. No judge is asked twice."""
        done = changers(request.claims)
        filters = [one for one in await self._filters(request) if not one.judge and one.name not in done]
        await self._filtered(request, filters)
        if new := [name for name in changers(request.claims) if name not in done]:
            raise SubstrateError(Reason.CONFLICT, f"The filter {new[0]} came in while the call was held. Ask again.")

    async def _filters(self, request: Request) -> list[Filter]:
        asked = None
        if request.header.tool == "substrate.call_answer" and "\0" not in request.arguments["id"]:
            asked = await rows.load(self._store, request.arguments["id"])
        return filters_for(request, "arguments", request.issuers, asked.tool if asked else None)

    async def _filtered(self, request: Request, filters: list[Filter]) -> tuple[JsonObject, JsonObject | None]:
        pipeline, tool = Pipeline(filters, request, request.claims, self._judges), request.header.tool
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
        filters = changers(request.claims)
        try:
            await rewrite(request, arguments, meta, cited, filters, self._key)
            await check_changed(request, "filters")
        except SubstrateError as error:
            cause = f"The filter {' and '.join(filters)} changed the arguments, and they no longer pass."
            raise SubstrateError(error.reason, f"{cause} {error.message}", error.details) from None
