"""The agent's rights name this tool and, where they are that narrow, this object."""

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.gate.request import Request
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.clientsession import ClientSession
from substrate.model.provider import Tool


class Bouncing(Caller):
    """A peer, in whose name the broker tells a sender that its mail was undeliverable. Only the broker can make one."""


class HasRight:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    async def __call__(self, request: Request) -> None:
        agent, name = request.agent, request.header.tool
        if agent.rights.allows(name) or (isinstance(request.caller, Bouncing) and name == "substrate.send"):
            return
        known = self._catalogue.known(name, agent.name, request.caller.session)
        if known and known.within and agent.rights.names(known.within):
            if not permits(agent, name, known, request.arguments):
                raise _not_allowed(known.within, known.object_of and known.object_of(request.arguments))
            return
        if methods.is_method(name):
            if not methods.permits(agent.rights, name, request.arguments):
                raise _not_allowed(*methods.needed(name, request.arguments))
            return
        if not (agent.rights.names(name) or self._catalogue.is_personal(name)):
            raise no_such_tool(name, agent, self._catalogue, request.caller.session)
        _, tool = await self._catalogue.find(name, agent.name, request.timeout, request.caller)
        if tool is None:
            raise no_such_tool(name, agent, self._catalogue, request.caller.session)
        if not permits(agent, name, tool, request.arguments):
            raise _not_allowed(name, tool.object_of and tool.object_of(request.arguments))


def permits(agent: Agent, name: str, tool: Tool | None, arguments: JsonObject) -> bool:
    """The same decision for a call whose tool has been looked up, such as one that is running."""
    if agent.rights.allows(name) or _is_own_affair(tool, arguments) or _is_within(agent, tool, arguments):
        return True
    if methods.is_method(name):
        return methods.permits(agent.rights, name, arguments)
    return bool(tool and tool.object_of and agent.rights.allows(name, tool.object_of(arguments)))


def _is_own_affair(tool: Tool | None, arguments: JsonObject) -> bool:
    return bool(tool and tool.personal and (tool.object_of is None or tool.object_of(arguments) is None))


def _is_within(agent: Agent, tool: Tool | None, arguments: JsonObject) -> bool:
    if not (tool and tool.within):
        return False
    if tool.object_of:
        return agent.rights.allows(tool.within, tool.object_of(arguments))
    return agent.rights.names(tool.within)


def no_longer_allowed(name: str) -> SubstrateError:
    return SubstrateError(Reason.NOT_ALLOWED, f"You no longer have the right to {name}. Ask an operator.")


def _not_allowed(name: str, thing: str | None) -> SubstrateError:
    what = f"on {thing[:200]!r}" if thing else "like this"
    return SubstrateError(Reason.NOT_ALLOWED, f"You may not call {name} {what}. Ask an operator for the right.")


def no_such_tool(name: str, agent: Agent, catalogue: Catalogue, session: ClientSession | None = None) -> SubstrateError:
    """The same for a hidden tool as for a missing one, so that a refusal tells nothing of what exists."""
    provider = name.partition(".")[0]
    hint = suggestion(name, (known for known, _ in catalogue.visible(agent, provider, session)))
    return SubstrateError(
        Reason.NOT_ALLOWED,
        f"There is no tool {name} that {agent.name} may call.{hint or ' List your tools, or ask an operator.'}",
        {"tool": name},
    )
