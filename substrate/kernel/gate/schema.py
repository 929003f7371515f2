"""The arguments fit the tool's input schema, or have one lossless reading that does.

The reading then takes their place, so that every later check, the record and the tool have the same arguments. Only an
MCP server whose arguments nobody here judges gets a near miss as it was sent, as it would over a direct connection.
"""

from collections.abc import Sequence

from substrate.base.errors import Reason, SubstrateError
from substrate.base.toolschema import input_schema
from substrate.kernel.agents.rights import Rights
from substrate.kernel.gate import Check
from substrate.kernel.gate.request import Request
from substrate.kernel.gate.rewriting import rewrite
from substrate.model.provider import Tool
from substrate.policy.filters.settings import FILTERS
from substrate.policy.limits.settings import LIMITS
from substrate.policy.resilience.fallback import StandingIn
from substrate.policy.rules.scope import Target
from substrate.policy.rules.settings import OPA_SERVER, RULES
from substrate_identity import Key

NEAR_MISS = "near_miss"
"""The claim that the arguments did not fit as sent. With `original` beside it, the tool got their reading."""


class FitsSchema:
    def __init__(self, key: Key, earlier: Sequence[Check]) -> None:
        """`earlier` are the checks that have seen the arguments, and must see them again if they change."""
        self._key = key
        self._earlier = earlier

    async def __call__(self, request: Request) -> None:
        schema = input_schema(request.tool)
        if schema.fits(request.arguments):
            return
        if _stands_in_for_a_judged_call(request):
            await fits_exactly(request)
            return
        reading = schema.reading(request.arguments)
        if reading is None:
            if not _is_unchecked(request):
                raise _refusal(request, schema.fault_in_arguments(request.arguments))
            return
        request.claims[NEAR_MISS] = True
        if not request.tool.judges_arguments or _is_judged(request, request.header.tool, request.tool):
            await rewrite(request, reading, request.header.meta, request.citation, [], self._key)
            for check in self._earlier:
                await check(request)


async def fits_exactly(request: Request) -> None:
    """For arguments that have been judged, which may not be given another meaning afterwards."""
    schema = input_schema(request.tool)
    if not (schema.fits(request.arguments) or _is_unchecked(request)):
        raise _refusal(request, schema.fault(request.arguments))


def _stands_in_for_a_judged_call(request: Request) -> bool:
    return isinstance(request.caller, StandingIn) and _is_judged(request, request.caller.tool, None)


def _is_judged(request: Request, name: str, tool: Tool | None) -> bool:
    """Whether a grant, a rule, an approver, a filter or a limit may go by the arguments of a call of this tool."""
    config, target = request.config, Target.of(name, tool, request.arguments)
    scopes = [rule.scope for rule in config[RULES]] + ([config[OPA_SERVER].scope] if config[OPA_SERVER] else [])
    scopes += [one.scope for one in config[FILTERS] if "arguments" in one.on]
    return (
        "grants" in request.claims
        or any(scope.reaches(target) for scope in scopes)
        or any(limit.repeats and limit.covers.names(name) for limit in config[LIMITS])
    )


def _is_unchecked(request: Request) -> bool:
    return Rights(request.config.settings.unchecked).allows(request.header.tool)


def _refusal(request: Request, misfit: tuple[str, str] | None) -> SubstrateError:
    name = request.header.tool
    if misfit is None:
        return SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments do not fit the input schema of {name}. Follow it.")
    field, fault = misfit
    return SubstrateError(
        Reason.BAD_ARGUMENTS,
        f"The arguments of {name} are wrong{field and ' at ' + field}: {fault}. Follow the tool's input schema.",
        {"field": field},
    )
