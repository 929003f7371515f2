"""All that a provider says in a call passes its filters: the result or error, events, questions and a late answer."""

import logging
from collections.abc import Awaitable, Mapping
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.base.strictjson import JsonObject
from substrate.base.threads import off_the_loop
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.live import LiveCall, Screen
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Dispatch
from substrate.kernel.feature import Host
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.call import State
from substrate.model.provider import Tool
from substrate.model.questions import Unanswered
from substrate.model.toolschema import output_schema
from substrate.policy.filters.pipeline import Blocked, Judging, Pipeline, content_of, filters_for, masked, with_content
from substrate.policy.filters.settings import is_builtin
from substrate.policy.grants.chain import issuers_of
from substrate.policy.resilience.fallback import FALLBACK_FOR, Relayed

log = logging.getLogger("substrate.filters")

# No provider words these, so a judge has nothing to see in them.
_OUR_OWN = (Reason.TIMEOUT, Reason.CANCELLED, Reason.INTERRUPTED, Reason.SHUTTING_DOWN, Reason.LOGIN_REQUIRED)


def filter_results(host: Host, live: LiveCall, proceed: Dispatch) -> Awaitable[Outcome]:
    # From its record, as a call that was held or came from another node has nothing else to say who delegated it.
    issuers = [host.registry.roster.agents[name] for name in issuers_of(live)]
    if isinstance(live.caller, Judging) or not (filters := filters_for(live.request, "results", issuers)):
        return proceed()
    live.screen = screen = _Screen(Pipeline(filters, live.request, host), live.request)
    return screen.around(proceed)


class _Screen(Screen):
    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self.judged = any(one.judge for one in pipeline.filters)
        self._pipeline = pipeline
        self._tool = request.header.tool
        self._config_hash = request.config.hash
        self._largest = request.config.settings.caps.result

    async def around(self, proceed: Dispatch) -> Outcome:
        outcome = await proceed()
        # A fallback was under these filters itself, and a judge that replaces must not do so twice.
        if isinstance(outcome, Relayed) and outcome.receipt and _passed(outcome.receipt, self._config_hash):
            self._pipeline.adopt_notes(outcome.receipt)
            return outcome
        return await self.outcome(outcome)

    async def outcome(self, outcome: Outcome) -> Outcome:
        try:
            if outcome.result is not None:
                return await self._result(outcome, outcome.result)
            return replace(outcome, error=await self._error(outcome.error)) if outcome.error else outcome
        except Blocked as blocked:
            advice = f"{self._tool} did run, so do not call it again for its effect."
            return Outcome(State.FAILED, error=blocked.error("the result", advice))
        except Exception:  # the call must still get an outcome
            log.exception("The result of %s could not be filtered", self._tool)
            return Outcome.interrupted(internal_error(), dispatched=True)

    def event(self, kind: str, data: JsonObject) -> JsonObject | None:
        if kind == "task":  # that there is a task must get through, whatever becomes of what its server says of it
            numbers = {
                key: data[key] for key in ("created", "updated", "ttl", "poll") if _is_plain(kind, data.get(key))
            }
            return numbers | (self.event("task_status", {"said": data.get("said")}) or {})
        if self.judged and not is_builtin(self._tool):
            # They come too fast for a judge, and their text would be a way around it.
            if kind not in ("progress", "listening", "resource_updated"):
                return None
            data = {key: data[key] for key in ("progress", "total", "uri") if _is_plain(kind, data.get(key))}
        try:
            filtered = self._pipeline.apply_now("event", {"kind": kind, "data": data})
        except Blocked:
            return None
        return filtered.get("data") if filtered.get("kind") == kind else None

    def masked(self, text: str) -> str:
        return str(masked(self._pipeline.filters, text))

    async def questions(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        try:
            asked = strictjson.dump(dict(requests))
            return await self._pipeline.apply("questions", strictjson.load(asked), len(asked))
        except (TypeError, ValueError, RecursionError):
            raise Unanswered("The tool's request for input is not JSON.") from None
        except Blocked as blocked:
            raise Unanswered(blocked.error("the tool's request for input").message) from None

    async def _result(self, outcome: Outcome, stored: bytes) -> Outcome:
        size, builtin = len(stored), is_builtin(self._tool)
        result: JsonObject = await off_the_loop(size, strictjson.load, stored)
        whole = result["structuredContent"] if builtin else result
        content = content_of(self._tool, "results", whole)
        if not content or (filtered := await self._pipeline.apply("result", content, size)) is content:
            return outcome
        result = with_content(self._tool, "results", whole, filtered)
        if builtin:
            text = strictjson.dumps(result, ensure_ascii=False)
            result = {"content": [{"type": "text", "text": text}], "structuredContent": result}
        if outcome.state in (State.FAILED, State.CANCELLED):
            result["isError"] = True
        # A new outcome has no claims, and so none that the provider signed this.
        new = await off_the_loop(size, Outcome.answered, {"content": []} | result, self._largest)
        return new.as_cancelled() if outcome.state is State.CANCELLED else new

    async def _error(self, error: SubstrateError) -> SubstrateError:
        """Its reason stays, as the state and a retry depend on that."""
        response = {"message": error.message, "details": dict(error.details)}
        judged = error.reason not in _OUR_OWN and not is_builtin(self._tool)
        try:
            filtered = await self._pipeline.apply("error", response, len(strictjson.dump(response)), judged=judged)
        except Blocked as blocked:
            instead = blocked.error(f"the error of {self._tool}")
            return SubstrateError(error.reason, instead.message, instead.details)
        message, details = str(filtered.get("message", "")), filtered.get("details")
        return SubstrateError(error.reason, message, details if isinstance(details, dict) else None)


def _passed(receipt: JsonObject, config_hash: str) -> bool:
    """Of a built-in tool they saw only a part, and after a reload they may have been others."""
    return receipt["config_hash"] == config_hash and not is_builtin(receipt["tool"])


def _is_plain(kind: str, value: object) -> bool:
    return isinstance(value, int | float) or (kind == "resource_updated" and isinstance(value, str))


async def check_output(catalogue: Catalogue, checked: Rights, live: LiveCall, proceed: Dispatch) -> Outcome:
    """A stage inside the filters: it is the provider that is held to its output schema, not what a filter leaves."""
    name, tools = live.record.tool, list[Tool | None]()
    if (first := FALLBACK_FOR.get(live)) and checked.names(first):  # a fallback also answers for the first tool
        tools = [live.request.tool, catalogue.known(first, live.agent)]
    elif checked.names(name) and not is_builtin(name):
        tools = [live.request.tool]
    outcome = await proceed()
    if outcome.state is not State.SUCCEEDED or (result := outcome.result) is None:
        return outcome
    for tool in (tool for tool in tools if tool and tool.definition.get("outputSchema") is not None):
        if misfit := await off_the_loop(len(result), _misfit, tool, result):
            field, fault = misfit
            message = f"{name} did run, but its result is rejected{field and ' at ' + field}: {fault}."
            error = SubstrateError(Reason.PROVIDER_ERROR, f"{message} Tell an operator.", {"field": field, "ran": True})
            return Outcome(State.FAILED, error=error)
    return outcome


def _misfit(tool: Tool, stored: bytes) -> tuple[str, str] | None:
    schema = output_schema(tool)
    try:
        result = strictjson.load(stored)
        if "structuredContent" not in result:
            return "", "it has no structuredContent, which its output schema promises"
        if schema.fits(result["structuredContent"]):
            return None
        return schema.fault(result["structuredContent"]) or ("", "it does not fit its output schema")
    except (ValueError, RecursionError):
        return "", "it cannot be held to its output schema"
