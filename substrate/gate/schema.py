"""The arguments fit the tool's input schema."""

from weakref import WeakKeyDictionary

from substrate.agents.rights import Rights
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Request
from substrate.providers.base import Tool
from substrate.schema import Schema


class Schemas:
    """The schemas that tools have under one key of their definitions, each compiled once."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._compiled: WeakKeyDictionary[Tool, Schema] = WeakKeyDictionary()

    def of(self, tool: Tool) -> Schema:
        schema = self._compiled.get(tool)
        if schema is None:
            schema = self._compiled[tool] = Schema(tool.definition.get(self._key, {}))
        return schema


class FitsSchema:
    def __init__(self) -> None:
        self._schemas = Schemas("inputSchema")

    async def __call__(self, request: Request) -> None:
        name, schema = request.header.tool, self._schemas.of(request.tool)
        if schema.fits(request.arguments) or Rights(request.config.settings.unchecked).allows(name):
            return
        if broken := schema.broken:
            raise SubstrateError(
                Reason.PROVIDER_ERROR,
                f"The input schema of {name} is broken ({broken}), so no arguments can be checked. "
                "An operator can list the tool under `unchecked` in the config.",
            )
        if not (misfit := schema.explain(request.arguments, len(request.envelope.body))):
            message = f"The arguments do not fit the input schema of {name}. Follow it."
            raise SubstrateError(Reason.BAD_ARGUMENTS, message)
        field, fault = misfit
        raise SubstrateError(
            Reason.BAD_ARGUMENTS,
            f"The arguments of {name} are wrong{field and ' at ' + field}: {fault}. Follow the tool's input schema.",
            {"field": field},
        )
