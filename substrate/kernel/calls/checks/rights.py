"""The agent's rights name this tool and, where they are that narrow, this object."""

from collections.abc import Awaitable, Iterable
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.calls.hooks import CallHooks
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Route
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.clientsession import ClientSession
from substrate.model.provider import Tool


@dataclass(frozen=True, slots=True)
class Entitled(Caller):
    """A caller in whose name the broker calls one tool, which needs no right. Only the broker can make one."""

    tool: str = ""


def has_right(catalogue: Catalogue, request: Request) -> Awaitable[None] | None:
    agent, name = request.agent, request.header.tool
    if agent.rights.allows(name) or (isinstance(request.caller, Entitled) and name == request.caller.tool):
        return None
    known = catalogue.known(name, agent.name, request.caller.session)
    if known and known.within and agent.rights.names(known.within):
        if not permits(agent, name, known, request.arguments):
            raise _not_allowed(known.within, known.object_of and known.object_of(request.arguments))
    elif methods.is_method(name):
        if not methods.permits(agent.rights, name, request.arguments):
            raise _not_allowed(*methods.needed(name, request.arguments))
    elif agent.rights.names(name) or catalogue.is_personal(name):
        return _has_right_to_object(catalogue, request)
    else:
        raise no_such_tool(name, agent, catalogue, request.caller.session)
    return None


async def _has_right_to_object(catalogue: Catalogue, request: Request) -> None:
    agent, name = request.agent, request.header.tool
    _, tool = await catalogue.find(name, agent.name, request.timeout, request.caller)
    if tool is None:
        raise no_such_tool(name, agent, catalogue, request.caller.session)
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


def is_served_behind_peer(route: Route, features: Iterable[CallHooks]) -> bool:
    for feature in features:
        if (is_served := feature.serves_behind_peer(route)) is not None:
            return is_served
    return not route.tool.personal or route.tool.behind_peers


def refuse_behind_peer(request: Request) -> None:
    """An agent behind a peer does not reach what belongs to the peer as a whole, and so to all its agents."""
    caller, tool = request.caller, request.header.tool
    raise SubstrateError(
        Reason.NOT_ALLOWED,
        f"{tool} acts on what belongs to {caller.name} as a whole, so {caller.principal} may not call it. "
        "Use your own broker's, or ask to be enrolled at this one.",
    )
