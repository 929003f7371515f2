"""The operator's tool for what is wrong with tools' schemas."""

import asyncio
from typing import Literal

from pydantic import BaseModel

from substrate.base.toolschema import input_schema, output_schema
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue


class SlipsView(BaseModel):
    tool: str
    side: Literal["input", "output"]
    slips: list[str]


class Slips(BaseModel):
    schemas: list[SlipsView]


class SchemaTools:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    @builtin("admin.schema_slips", Kind.QUERY)
    async def slips(self) -> Slips:
        """List the parts of tools' schemas that cannot be read. They are not enforced, and so are left to the tool."""
        found = []
        for slot in self._catalogue.configured():
            for name, tool in list(slot.tools("").items()):
                await asyncio.sleep(0)  # there may be thousands, and each is compiled at its first use
                if slips := input_schema(tool).slips:
                    found.append(SlipsView(tool=f"{slot.name}.{name}", side="input", slips=slips))
                if slips := output_schema(tool).slips:
                    found.append(SlipsView(tool=f"{slot.name}.{name}", side="output", slips=slips))
        return Slips(schemas=found)
