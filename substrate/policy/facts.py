"""What the condition of a rule or a grant may read of a call.

An answer to a tool's question is a call of its own, but is judged as part of the call that asked.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from substrate.base import strictjson
from substrate.base.expressions import Expression
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls import rows
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Route
from substrate.kernel.feature import Host
from substrate.kernel.record import CallRecord
from substrate.model.provider import Tool
from substrate.policy.defaults import readings_of
from substrate.policy.scope import APPROVE, DECISIONS, Target

ANSWER = "substrate.call_answer"
NAMES: dict[str, tuple[str, ...]] = {
    "agent": ("name", "groups"),
    "call": ("tool", "signed", "attested", "door", "involved"),
    "args": (),
    "now": (),
}


def may_have_issuers(route: Route) -> bool:
    """Whether others than its own agent may answer for a call on this route."""
    return route.delegated or route.name == ANSWER


def facts_of(
    record: CallRecord,
    agent: Agent,
    now_ms: int,
    name: str,
    tool: Tool | None,
    arguments: JsonObject,
    names: Container[str] = NAMES,
) -> list[JsonObject]:
    """The variables among `names`, for each reading of a call of the tool `name`. With no `tool` there is one."""
    facts: JsonObject = {"args": arguments}
    if "agent" in names:
        facts["agent"] = {"name": agent.name, "groups": list(agent.groups)}
    if "call" in names:
        signed, door, involved = record.assurance == "signed", record.door, list(record.involved)
        facts["call"] = {"tool": name, "signed": signed, "attested": not signed, "door": door, "involved": involved}
    if "now" in names:
        facts["now"] = datetime.fromtimestamp(now_ms / 1000, UTC)
    if tool is None or "args" not in names:
        return [facts]
    return [facts | {"args": reading} for reading in readings_of(tool, arguments)]


@dataclass(frozen=True, slots=True)
class Answer:
    asked: CallRecord
    """The call whose question it answers."""
    tool: Tool | None
    arguments: JsonObject
    """That call's, with the answer among them."""
    names: frozenset[str]
    """Which of them are the answer. None are, unless the tool takes answers as arguments."""

    def is_read_by(self, condition: Expression | None) -> bool:
        paths = condition.paths if condition and self.names else ()
        return any(name == "args" and (not fields or fields[0] in self.names) for name, *fields in paths)


async def answer_in(request: Request, host: Host) -> Answer | None:
    """For a call of `ANSWER` that fits its schema. None unless it answers an unfinished call of its caller's."""
    call_id = request.arguments["id"]
    waiting = await rows.unfinished(host.store, call_id) if "\0" not in call_id else None
    if waiting is None or waiting[0].agent != request.caller.name:
        return None
    asked, envelope = waiting
    tool = host.catalogue.known(asked.tool, asked.agent, request.caller.session)
    given = tool.answer_as(request.arguments.get("responses") or {}) if tool and tool.answer_as else None
    arguments = strictjson.load(envelope.body or b"{}") | given if given else {}
    return Answer(asked, tool, arguments, frozenset(given or ()))


async def tool_of_call(host: Host, call_id: str) -> str | None:
    """Of the call that an answer or a decision is about."""
    call = await rows.outline(host.store, call_id) if "\0" not in call_id else None
    return call.tool if call else None


async def target_of(host: Host, name: str, tool: Tool | None, arguments: JsonObject) -> Target:
    """The object of a decision is the tool of the call that it decides, and one right covers both kinds."""
    target = Target.of(name, tool, arguments)
    if name in DECISIONS:
        return replace(target, right=APPROVE, object=await tool_of_call(host, arguments["id"]))
    return target
