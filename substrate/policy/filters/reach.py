"""Which filters hold for a call, and which part of it they see."""

from collections.abc import Sequence
from dataclasses import replace

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Agent
from substrate.kernel.calls.request import Request
from substrate.kernel.providers import methods
from substrate.policy.filters.settings import CONTENT, FILTERS, Filter, Side, is_builtin
from substrate.policy.resilience.fallback import FALLBACK_FOR
from substrate.policy.rules.scope import Target

_READ = "substrate.memory_get"
_OTHER_READS = ("substrate.memory_history", "substrate.memory_watch")


def filters_for(request: Request, side: Side, issuers: Sequence[Agent], asker: str | None = None) -> list[Filter]:
    """`asker` is the tool whose questions the request answers."""
    parties, filters = [request.agent, *issuers], request.config[FILTERS]
    held = [one for one in filters if side in one.on and any(map(one.holds_for, parties))]
    if any(one.judge and request.agent.name in (one.judge.agent, one.judge.tool.partition(".")[0]) for one in filters):
        held = [one for one in held if not one.judge]  # or a judge's own calls would come back to it without end
    first = request.claims.get(FALLBACK_FOR) if side == "results" else None
    return [
        one
        for one in held
        if _reaches(one, request)
        or (asker and one.covers.names(asker))
        or (first and _reaches_first(one, first, request.arguments))
    ]


def _reaches_first(one: Filter, name: str, arguments: JsonObject) -> bool:
    """Whether it holds for the tool that a fallback stands in for."""
    return one.scope.reaches(Target.of(name, None, arguments)) if methods.is_method(name) else one.covers.names(name)


def _reaches(one: Filter, request: Request) -> bool:
    """Where the object is not known, a filter on any object holds."""
    name = request.header.tool
    if not request.route.found:
        return one.covers.names(name)
    target = replace(Target.of(name, request.tool, request.arguments), personal=False, housekeeping=False)
    if name in _OTHER_READS:
        if request.arguments.get("prefix"):
            return one.covers.names(name) or one.covers.names(_READ)
        target = replace(target, right=_READ)
    return one.scope.reaches(target)


def content_of(tool: str, side: Side, whole: JsonObject) -> JsonObject:
    if not is_builtin(tool):
        return whole
    return {name: whole[name] for name in CONTENT[side].get(tool, ()) if whole.get(name) is not None}


def with_content(tool: str, side: Side, whole: JsonObject, content: JsonObject) -> JsonObject:
    """Of a built-in tool, nothing but the content can be changed, whatever a judge has answered."""
    if not is_builtin(tool):
        return content
    return whole | {name: content.get(name) for name in content_of(tool, side, whole)}
