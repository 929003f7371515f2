"""The agent's rights name this tool and, where they are that narrow, this object."""

from substrate.agents.agent import Agent
from substrate.errors import Reason, SubstrateError
from substrate.gate.request import Request
from substrate.names import suggestion
from substrate.providers.catalogue import Catalogue


class HasRight:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    async def __call__(self, request: Request) -> None:
        agent, name = request.agent, request.header.tool
        if agent.rights.allows(name):
            return
        if not agent.rights.names(name):
            if not self._catalogue.is_personal(name):
                raise no_such_tool(name, agent, self._catalogue)
            return
        _, tool = await self._catalogue.find(name, agent.name, request.timeout)
        if tool is None:
            raise no_such_tool(name, agent, self._catalogue)
        thing = tool.object_of and tool.object_of(request.arguments)
        if not (tool.personal or agent.rights.allows(name, thing)):
            what = f"on {thing[:200]!r}" if thing else "like this"
            raise SubstrateError(Reason.NOT_ALLOWED, f"You may not call {name} {what}. Ask an operator for the right.")


def no_such_tool(name: str, agent: Agent, catalogue: Catalogue) -> SubstrateError:
    """The same for a hidden tool as for a missing one, so that a refusal tells nothing of what exists."""
    provider = name.partition(".")[0]
    hint = suggestion(name, (known for known, _ in catalogue.visible(agent, provider)))
    return SubstrateError(
        Reason.NOT_ALLOWED,
        f"There is no tool {name} that {agent.name} may call.{hint or ' List your tools, or ask an operator.'}",
    )
