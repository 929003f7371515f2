"""A right to manage only some agents or groups must not be a way to get more than its holder has."""

from collections.abc import Iterable

from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate.kernel.providers.builtin import BuiltinCall


def check_grant(
    call: BuiltinCall, roster: Roster, patterns: Iterable[str], groups: Iterable[str] = (), *, tool: str | None = None
) -> None:
    """`tool` is the right under which the call is made, where that is not its own name."""
    tool = tool or f"admin.{call.tool}"
    if lacking := _beyond(roster.agents[call.agent], tool, patterns, groups):
        raise _refusal(tool, f"you can give only what you hold yourself, and you lack {lacking}")


def check_credential(call: BuiltinCall, roster: Roster, agent: Agent) -> None:
    """Whoever makes an agent's token or chooses its key can act as that agent."""
    if _beyond(roster.agents[call.agent], tool := f"admin.{call.tool}", agent.allow, agent.groups):
        raise _refusal(tool, f"you cannot make a credential for {agent.name}, who has rights or groups that you lack")


def _beyond(caller: Agent, tool: str, patterns: Iterable[str], groups: Iterable[str]) -> str | None:
    if caller.rights.allows(tool):
        return None
    lacking = [f"the right {pattern}" for pattern in patterns if not caller.rights.includes(pattern)]
    lacking += [f"the group {group}" for group in groups if group not in caller.groups]
    return lacking[0] if lacking else None


def _refusal(tool: str, consequence: str) -> SubstrateError:
    return SubstrateError(
        Reason.NOT_ALLOWED, f"Your right to {tool} names an object, so {consequence}. Ask an operator."
    )
