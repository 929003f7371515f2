"""The protocols that can be opened: the config's, and the library's where the config has none of that name."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Document
from substrate.features.conversations.bounds import bounds_of
from substrate.features.conversations.leaks import leaks_in
from substrate.features.conversations.loading import from_library, library_names
from substrate.features.conversations.protocol import Protocol
from substrate.features.documents.shelf import Shelf
from substrate.kernel.providers.builtin import Kind, builtin


class ProtocolView(BaseModel):
    name: str
    version: str
    description: str | None
    roles: dict[str, str]
    input: JsonObject = Field(description="The schema of what the opener gives.")
    most_moves: int
    most_seconds: float


class ProtocolList(BaseModel):
    protocols: list[ProtocolView]


class WholeProtocol(ProtocolView):
    document: Any


class Protocols:
    def __init__(self, shelf: Shelf[Protocol]) -> None:
        self._shelf = shelf

    def named(self, name: str) -> tuple[Document, Protocol]:
        document = self._shelf.in_force.get(name)
        if document is None and name not in (known := self._names()):
            hint = suggestion(name, known) or f" There are: {', '.join(known)}."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no protocol {name!r}.{hint}", {"field": "/protocol"})
        document = document or from_library(name)
        return document, self._shelf.parsed(document)

    def to_open(self, name: str) -> tuple[Document, Protocol]:
        document, protocol = self.named(name)
        if leak := next(leaks_in(protocol), None):
            where = ".".join(map(str, leak.where))
            message = f"The protocol {name} is withheld until an operator mends it. At {where}, {leak.problem}"
            raise SubstrateError(Reason.BAD_CONFIG, message)
        return document, protocol

    @builtin("substrate.protocol_list", Kind.QUERY, personal=True)
    async def list_protocols(self) -> ProtocolList:
        """List the protocols under which conversations can be opened, with their roles and inputs."""
        every = map(self.named, self._names())
        return ProtocolList(protocols=[view_of(document, one) for document, one in every if not any(leaks_in(one))])

    @builtin("substrate.protocol_get", Kind.QUERY, personal=True)
    async def get_protocol(self, name: Annotated[str, Field(max_length=64)]) -> WholeProtocol:
        """Get one protocol whole, with its states and moves."""
        document, protocol = self.named(name)
        return WholeProtocol(**vars(view_of(document, protocol)), document=strictjson.load(document.content))

    def _names(self) -> list[str]:
        return sorted({*self._shelf.in_force, *library_names()})


def view_of(document: Document, protocol: Protocol) -> ProtocolView:
    bounds = bounds_of(protocol)
    inputs = {name: variable for name, variable in protocol.vars.items() if variable.input is not None}
    properties = {
        name: (variable.input or {})
        | ({"description": variable.description} if variable.description else {})
        | ({} if variable.required else {"default": variable.initial})
        for name, variable in inputs.items()
    }
    return ProtocolView(
        name=protocol.name,
        version=document.version,
        description=protocol.description,
        roles={
            role: f"{least}..{most}" if least < most else str(most) for role, (least, most) in protocol.roles.items()
        },
        input={"type": "object", "properties": properties, "required": [n for n in inputs if inputs[n].required]},
        most_moves=bounds.moves,
        most_seconds=bounds.seconds,
    )
