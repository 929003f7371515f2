"""A call that stands in for another."""

from dataclasses import dataclass, fields

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.outcome import Outcome
from substrate.model.provider import Tool

FALLBACK_FOR = "fallback_for"
"""The claim that names the tool which a call stands in for."""


@dataclass(frozen=True, slots=True)
class StandingIn(Caller):
    """The caller of a fallback. Only the broker can make one, which is not so of a mark in `meta`."""

    tool: str = ""
    """The one that did not answer."""

    @classmethod
    def of(cls, caller: Caller, tool: str) -> "StandingIn":
        return cls(**{field.name: getattr(caller, field.name) for field in fields(Caller)}, tool=tool)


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
