"""What the condition of a rule or a grant may read of a call.

An answer to a tool's question is a call of its own, but is judged as part of the call that asked.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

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
from substrate.model.toolschema import input_schema
from substrate.model.toolschema.parts import Part, applying
from substrate.policy.scope import APPROVE, DECISIONS, Target

ANSWER = "substrate.call_answer"
NAMES: dict[str, tuple[str, ...]] = {
    "agent": ("name", "groups"),
    "call": ("tool", "signed", "attested", "door", "involved"),
    "args": (),
    "now": (),
}
_NESTED = (dict, list)
_MAY_HAVE_DEFAULTS = attrgetter("may_have_defaults")


def with_defaults(tool: Tool | None, arguments: JsonObject) -> JsonObject:
    """The arguments as their tool will read them. They are left as they are, and may share parts with the result.

    A near miss has its reading, what is omitted has its default, and a null that the schema forbids counts as omitted.
    """
    if tool is None:
        return arguments
    schema = input_schema(tool)
    reading = schema.reading(arguments)
    if reading is not None and not schema.has_defaults:
        return reading
    value = arguments if reading is None else reading
    read: JsonObject = _read(value, [schema.as_it_judges(value).root], reading is not None, ())
    return read


def readings_of(tool: Tool | None, arguments: JsonObject) -> Sequence[JsonObject]:
    """All that a rule must allow. For nearly every tool that is one thing: the arguments, with their defaults."""
    read = with_defaults(tool, arguments)
    return tool.readings(read) if tool and tool.readings else [read]


def filled_in(sent: Any, read: Any, where: str = "") -> Iterator[tuple[str, Any]]:
    """Each default that `with_defaults` has added, with a path such as `items[0].quantity`."""
    if sent is None and read is not None:
        yield where, read
    elif isinstance(read, dict) and read is not sent:
        for name, value in read.items():
            yield from filled_in(sent.get(name), value, f"{where}.{name}" if where else name)
    elif isinstance(read, list) and read is not sent:
        for index, value in enumerate(read):
            yield from filled_in(sent[index], value, f"{where}[{index}]")


class _Fields(dict[str, Any]):
    """A field whose default is null reads as null but is not there, so that `has` still tells if it has a value."""

    unset: Sequence[str] = ()

    def __missing__(self, name: str) -> None:
        if name not in self.unset:
            raise KeyError(name)


def _read(value: Any, parts: list[Part], fits: bool, within: tuple[Part, ...]) -> Any:
    """`within` state the defaults that the value is part of. If the call `fits`, it has no forbidden null."""
    if not isinstance(value, _NESTED) or (fits and not any(map(_MAY_HAVE_DEFAULTS, parts))):
        return value
    parts = applying(parts, value)
    if isinstance(value, list):
        items = [part.items for part in parts]
        leading = [
            [one for first, rest in items for one in first[index : index + 1] or rest]
            for index in range(max(len(first) for first, _ in items) if items else 0)
        ]
        schemas = chain(leading, repeat([one for _, rest in items for one in rest]))
        return [_read(item, its, fits, within) for item, its in zip(value, schemas, strict=False)]
    fields, unset = _Fields(value), []
    for name, item in value.items():
        if isinstance(item, _NESTED):
            fields[name] = _read(item, _of_field(parts, name), fits, within)
        elif item is None and not fits and not all(one.fits(None) for one in _of_field(parts, name)):
            del fields[name]
    for part in parts:
        for name, (stating, default) in part.defaults.items():
            if default is None:
                unset.append(name)
            elif name not in fields:
                is_nested = isinstance(default, _NESTED) and stating not in within
                fields[name] = (
                    _read(default, _of_field(parts, name), fits, (*within, stating)) if is_nested else default
                )
    fields.unset = unset
    return fields


def _of_field(parts: list[Part], name: str) -> list[Part]:
    return [one for part in parts for one in part.of_field(name)]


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
