"""A call that stands in for another."""

from dataclasses import dataclass, replace

from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import HELD_BY, Request, StandingIn
from substrate.kernel.providers import methods
from substrate.kernel.providers.handle import ProviderHandle
from substrate.kernel.providers.plan import UnusableProvider
from substrate.kernel.record import Note
from substrate.model.provider import Invocation, NotDelivered, Tool
from substrate.policy.resilience.settings import RESILIENCE, settings_for

FALLBACK_FOR = Note[str]("fallback_for")
"""The tool that a call stands in for."""


@dataclass(slots=True)
class Relayed(Outcome):
    """A fallback's outcome, as that of the call which it stood in for."""

    receipt: JsonObject | None = None
    """The claims of the fallback's own."""


def arguments_for(fallback: Tool, first: Tool, arguments: JsonObject) -> JsonObject:
    """Less the first tool's unlisted arguments that the fallback does not name, if the others say all that is asked."""
    schema = fallback.definition.get("inputSchema")
    properties = schema.get("properties") if isinstance(schema, dict) else None
    named = {*(properties if isinstance(properties, dict) else ()), *(fallback.unlisted_arguments or ())}
    unknown = (arguments.keys() & (first.unlisted_arguments or {}).keys()) - named
    if not unknown or (first.readings and list(first.readings(arguments)) != [arguments]):
        return arguments
    return {name: value for name, value in arguments.items() if name not in unknown}


class Absent(UnusableProvider):
    """Lets a call reach its fallback although its own provider cannot say what its tools are.

    The call passes the checks and is recorded under this. It is never given to the real provider, even if that comes
    up meanwhile, as nothing has checked it against the tool's definition.
    """

    def __init__(self, name: str, trouble: NotDelivered) -> None:
        super().__init__(name, trouble.message)
        self._trouble = trouble

    async def call(self, invocation: Invocation) -> JsonObject:
        raise self._trouble

    def refuse_if_held(self, request: Request) -> None:
        """An approval is for a tool as it is defined, and this one's definition is not known."""
        if request.holds:
            raise self._trouble


def stand_in_for(request: Request, handle: ProviderHandle, trouble: NotDelivered) -> tuple[ProviderHandle, Tool] | None:
    """A placeholder for an absent provider and its tool, if the call is new and has a fallback."""
    own_name = request.header.tool.partition(".")[2]
    is_listing = own_name in methods.TOOLS and not methods.TOOLS[own_name].recorded
    stated = settings_for(request.header.tool, request.config[RESILIENCE])
    if stated and "fallback" in stated.model_fields_set:
        fallback = stated.fallback
    else:
        fallback = handle.plan.fallback and f"{handle.plan.fallback}.{own_name}"
    if not fallback or is_listing or HELD_BY.on(request) or isinstance(request.caller, StandingIn):
        return None
    placeholder = ProviderHandle(handle.name, handle.kind, replace(handle.plan, pinned=False))
    placeholder.provider = Absent(handle.name, trouble)
    return placeholder, Tool({"name": own_name, "inputSchema": {"type": "object"}}, listed=False, fallback=fallback)
