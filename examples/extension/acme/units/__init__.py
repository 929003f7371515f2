"""A provider: each entry under the config's `units` offers the tool `NAME.convert`."""

from functools import partial

from pydantic import PositiveFloat

from substrate.adapter import Adapter, Config, Invocation, JsonObject, Provider, ProviderPlan, Setting, Tool, result_of

Sizes = dict[str, PositiveFloat]

UNITS = Setting[dict[str, Sizes]]("units", dict[str, Sizes], {}, "For each quantity, the size of each of its units.")


class Converter(Provider):
    def __init__(self, sizes: Sizes, name: str) -> None:
        self._sizes = sizes
        unit = {"enum": list(sizes)}
        properties = {"amount": {"type": "number"}, "from": unit, "to": unit}
        definition = {
            "name": "convert",
            "description": f"Convert an amount of {name} to another unit.",
            "inputSchema": {"type": "object", "properties": properties, "required": list(properties)},
        }
        self._tools = {"convert": Tool(definition, idempotent=True)}

    def tools(self, agent: str) -> dict[str, Tool]:
        return self._tools

    async def call(self, invocation: Invocation) -> JsonObject:
        """The broker has already checked the caller's rights, and the arguments against the schema."""
        asked = invocation.arguments
        return result_of({"amount": asked["amount"] * self._sizes[asked["from"]] / self._sizes[asked["to"]]})


class Units(Adapter):
    kind = "units"
    settings = (UNITS,)

    def plan(self, config: Config) -> list[ProviderPlan]:
        return [
            ProviderPlan(name, ("units", name), fingerprint=sizes, build=partial(Converter, sizes))
            for name, sizes in config[UNITS].items()
        ]
