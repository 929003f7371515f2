"""A call that stands in for another."""

from dataclasses import dataclass, replace

from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request, StandingIn
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.handle import ProviderHandle
from substrate.kernel.providers.plan import UnusableProvider
from substrate.model.provider import Invocation, NotDelivered, Tool
from substrate.policy.resilience.settings import RESILIENCE, settings_for

FALLBACK_FOR = "fallback_for"
"""The claim that names the tool which a call stands in for."""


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


class _Absent(UnusableProvider):
    def __init__(self, name: str, trouble: NotDelivered) -> None:
        super().__init__(name, trouble.message)
        self.trouble = trouble

    async def call(self, invocation: Invocation) -> JsonObject:
        raise self.trouble


def stand_in_for_absent(request: Request, catalogue: Catalogue, trouble: NotDelivered) -> tuple[ProviderHandle, Tool]:
    """Raises `trouble` unless the call is new and has a fallback."""
    provider, _, own_name = request.header.tool.partition(".")
    handle = catalogue.handle(provider)
    if handle is None or "held_by" in request.claims or isinstance(request.caller, StandingIn):
        raise trouble
    if own_name in methods.TOOLS and not methods.TOOLS[own_name].recorded:
        raise trouble  # a listing has no fallback
    stated = settings_for(request.header.tool, request.config[RESILIENCE])
    if stated and "fallback" in stated.model_fields_set:
        fallback = stated.fallback
    else:
        fallback = handle.plan.fallback and f"{handle.plan.fallback}.{own_name}"
    if not fallback:
        raise trouble
    placeholder = ProviderHandle(handle.name, handle.kind, replace(handle.plan, pinned=False))
    placeholder.provider = _Absent(handle.name, trouble)
    return placeholder, Tool({"name": own_name, "inputSchema": {"type": "object"}}, listed=False, fallback=fallback)


def is_absent(request: Request) -> bool:
    return isinstance(request.handle.provider, _Absent)


async def absent_is_not_held(request: Request) -> None:
    """A check of the gate. An approval is for a tool as it is defined, and this one's definition is not known."""
    if request.holds and isinstance(request.handle.provider, _Absent):
        raise request.handle.provider.trouble
