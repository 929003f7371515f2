"""A stdio server on the official Python SDK, which asks its caller in whichever era it is spoken to."""

from typing import Annotated

from mcp.server.mcpserver import Elicit, ListRoots, MCPServer, Resolve, Sample
from mcp_types import CreateMessageResult, ListRootsResult, SamplingMessage, TextContent
from pydantic import BaseModel

server = MCPServer("curious")


class Person(BaseModel):
    name: str


def who() -> Elicit[Person]:
    return Elicit("Who are you?", Person)


def greeting(person: Annotated[Person, Resolve(who)]) -> Sample:
    return Sample([SamplingMessage(role="user", content=TextContent(text=f"Greet {person.name}"))], max_tokens=10)


def where() -> ListRoots:
    return ListRoots()


@server.tool()
def welcome(
    said: Annotated[CreateMessageResult, Resolve(greeting)], roots: Annotated[ListRootsResult, Resolve(where)]
) -> str:
    return f"{said.content.text} in {roots.roots[0].uri}"


if __name__ == "__main__":
    server.run()
