"""Holds a result to the output schema that its tool declares."""

from collections.abc import Awaitable, Callable

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.threads import off_the_loop
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.call import State
from substrate.model.provider import Tool
from substrate.model.toolschema import output_schema
from substrate.policy.filters.settings import CHECKED_RESULTS, is_builtin
from substrate.policy.resilience.fallback import FALLBACK_FOR


class FitsOutputSchema:
    """A stage inside the filters: it is the provider that is held to the schema, and not what a filter leaves."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def __call__(self, live: LiveCall, proceed: Callable[[], Awaitable[Outcome]]) -> Awaitable[Outcome]:
        tools = self._held_to(live) if live.request.config[CHECKED_RESULTS] else None
        return self._checked(live, tools, proceed) if tools else proceed()

    def _held_to(self, live: LiveCall) -> list[Tool]:
        """The tools whose schemas its result must fit. A fallback also answers for the one that it stands in for."""
        checked, name = Rights(live.request.config[CHECKED_RESULTS]), live.record.tool
        tools: list[Tool | None] = []
        if (first := live.claims.get(FALLBACK_FOR)) and checked.names(first):
            tools = [live.request.tool, self._catalogue.known(first, live.agent)]
        elif checked.names(name) and not is_builtin(name):
            tools = [live.request.tool]
        return [tool for tool in tools if tool and tool.definition.get("outputSchema") is not None]

    async def _checked(self, live: LiveCall, tools: list[Tool], proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
        outcome = await proceed()
        if outcome.state is not State.SUCCEEDED or (result := outcome.result) is None:
            return outcome
        misfit: tuple[str, str] | None = None
        for tool in tools:
            misfit = misfit or await off_the_loop(len(result), self._misfit, tool, result)
        if misfit is None:
            return outcome
        field, fault = misfit
        message = f"{live.record.tool} did run, but its result is rejected{field and ' at ' + field}: {fault}."
        error = SubstrateError(Reason.PROVIDER_ERROR, f"{message} Tell an operator.", {"field": field, "ran": True})
        return Outcome(State.FAILED, error=error)

    def _misfit(self, tool: Tool, stored: bytes) -> tuple[str, str] | None:
        schema = output_schema(tool)
        try:
            result = strictjson.load(stored)
            if "structuredContent" not in result:
                return "", "it has no structuredContent, which its output schema promises"
            if schema.fits(result["structuredContent"]):
                return None
            misfit = schema.fault(result["structuredContent"])
            return misfit or ("", "it does not fit its output schema")
        except (ValueError, RecursionError):
            return "", "it cannot be held to its output schema"
