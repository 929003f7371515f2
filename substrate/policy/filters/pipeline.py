"""Which filters hold for a call, which part of it they see, and what they make of that."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.threads import off_the_loop
from substrate.kernel.agents.agent import WITHIN, Agent, Caller
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Route
from substrate.kernel.feature import Host
from substrate.kernel.providers import methods
from substrate.kernel.record import Note
from substrate.model.envelope import Draft
from substrate.model.provider import Tool
from substrate.policy.facts import ANSWER
from substrate.policy.filters.scan import Scan, TooSlow, strings_in
from substrate.policy.filters.settings import CONTENT, FILTERS, Filter, Judge, Side, is_builtin
from substrate.policy.resilience.fallback import FALLBACK_FOR
from substrate.policy.scope import Target

FILTERED = Note[list[JsonObject]]("filters")
"""What each filter did, and to which part of the call."""

_READ = "substrate.memory_get"
_OTHER_READS = ("substrate.memory_history", "substrate.memory_watch")
_SECONDS, _SECONDS_ON_THE_LOOP = 30.0, 0.1
_SECONDS_TO_START = 20
_LONGEST_REASON, _MOST_MASKED = 200, 4096
_SHORTEST_QUOTE = 16


@dataclass(frozen=True, slots=True)
class Judging(Caller):
    """The caller of a judge. Its call passes the gate but no filter, and is not recorded: it holds the content."""


class Verdict(BaseModel):
    verdict: Literal["pass", "block", "replace"]
    reason: str | None = None
    content: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.verdict == "replace" and self.content is None:
            raise ValueError("`replace` needs `content`")
        return self


class NoVerdict(Exception):
    """It says why in the broker's own words, since the judge's could quote the content."""


async def ask(host: Host, judge: Judge, case: JsonObject) -> Verdict:
    """Raises `NoVerdict`."""
    try:
        async with asyncio.timeout(judge.timeout + _SECONDS_TO_START):
            caller = Judging(judge.agent, WITHIN, did=host.registry.roster.active(judge.agent).did)
            _, tool = await host.catalogue.find(judge.tool, judge.agent, judge.timeout)
            body = await asyncio.to_thread(_arguments_for, tool, case)
            draft = Draft(judge.tool, body, timeout_ms=max(round(judge.timeout * 1000), 1))
            call = await host.gateway.call_within(caller, draft)
    except TimeoutError:
        raise NoVerdict(f"the call ended with {Reason.TIMEOUT}") from None
    except SubstrateError as error:
        raise NoVerdict(f"the call could not be made as {judge.agent} ({error.reason})") from None
    if call.error:
        raise NoVerdict(f"the call ended with {call.error.reason}")
    try:
        answer = call.value
        return Verdict.model_validate(strictjson.parse(answer.encode()) if isinstance(answer, str) else answer)
    except (ValueError, TypeError, KeyError, SubstrateError):
        raise NoVerdict("its answer does not follow the verdict schema") from None


def _arguments_for(tool: Tool | None, case: JsonObject) -> bytes:
    """A judge is given what its input schema names. If that is neither `content` nor `text`, it would judge blind."""
    schema = tool.definition.get("inputSchema") if tool else None
    named = schema.get("properties") if isinstance(schema, dict) else None
    if not (isinstance(named, dict) and ("content" in named or "text" in named)):
        return strictjson.dump(case)
    text = {"text": "\n".join(dict.fromkeys(strings_in(case["content"])))} if "text" in named else {}
    return strictjson.dump({name: value for name, value in case.items() if name in named} | text)


def without_quotes(reason: str, content: JsonObject) -> str:
    """A reason is stored and shown to the caller, so it must not carry the content there."""
    reason, text = reason[:_LONGEST_REASON], "\n".join(strings_in(content))
    quoted = {
        place
        for start in range(len(reason) - _SHORTEST_QUOTE + 1)
        if reason[start : start + _SHORTEST_QUOTE] in text
        for place in range(start, start + _SHORTEST_QUOTE)
    }
    kept = (sign if place not in quoted else "" if place - 1 in quoted else "…" for place, sign in enumerate(reason))
    return "".join(kept)


def may_filter(route: Route, side: Side) -> bool:
    """Whether a filter could hold for a call on this route. A fallback and an answer are under another tool's too."""
    filters = [one for one in route.config[FILTERS] if side in one.on]
    if route.within or route.recalled or route.name in (ANSWER, *_OTHER_READS):
        return bool(filters)
    held = (one for one in filters if route.delegated or one.holds_for(route.agent))
    return any(one.scope.may_reach(route.name, route.tool) for one in held)


def filters_for(request: Request, side: Side, issuers: Sequence[Agent], asker: str | None = None) -> list[Filter]:
    """`asker` is the tool whose questions the request answers."""
    parties, filters = [request.agent, *issuers], request.config[FILTERS]
    held = [one for one in filters if side in one.on and any(map(one.holds_for, parties))]
    if any(one.judge and request.agent.name in (one.judge.agent, one.judge.tool.partition(".")[0]) for one in filters):
        held = [one for one in held if not one.judge]  # or a judge's own calls would come back to it without end
    first = FALLBACK_FOR.get(request) if side == "results" else None
    return [
        one
        for one in held
        if _reaches(one, request)
        or (asker and one.scope.rights.names(asker))
        or (first and _reaches_first(one, first, request.arguments))
    ]


def _reaches_first(one: Filter, name: str, arguments: JsonObject) -> bool:
    """Whether it holds for the tool that a fallback stands in for."""
    return (
        one.scope.reaches(Target.of(name, None, arguments)) if methods.is_method(name) else one.scope.rights.names(name)
    )


def _reaches(one: Filter, request: Request) -> bool:
    """Where the object is not known, a filter on any object holds."""
    name = request.header.tool
    if not request.route.found:
        return one.scope.rights.names(name)
    target = replace(Target.of(name, request.tool, request.arguments), personal=False, housekeeping=False)
    if name in _OTHER_READS:
        if request.arguments.get("prefix"):
            return one.scope.rights.names(name) or one.scope.rights.names(_READ)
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


class Blocked(Exception):
    def __init__(self, name: str, why: str) -> None:
        self.name = name
        self.why = why

    def error(self, what: str, advice: str = "") -> SubstrateError:
        message = f"The filter {self.name} blocked {what}: {self.why.rstrip('.')}. {advice}".strip()
        return SubstrateError(Reason.BLOCKED, message, {"filter": self.name})


class Pipeline:
    """Runs one call's filters in order, each on what the last one left, and notes for the receipt what they did.

    Content that nothing changed is returned itself. `on` says what it is, such as `arguments` or `result`.
    """

    def __init__(self, filters: Sequence[Filter], request: Request, host: Host) -> None:
        self.filters = filters
        self._request = request
        self._host = host

    async def apply(self, on: str, content: JsonObject, size: int, *, judged: bool = True) -> JsonObject:
        """Raises `Blocked`."""
        for one in self.filters:
            if one.judge is None:
                content = self._noted(one, on, *await off_the_loop(size, _scan, one, content, _SECONDS))
            elif judged:
                content = await self._judged(one, one.judge, on, content, size)
        return content

    def apply_now(self, on: str, content: JsonObject) -> JsonObject:
        """By the patterns alone, for what is small and cannot wait."""
        for one in self.filters:
            if one.judge is None:
                content = self._noted(one, on, *_scan(one, content, _SECONDS_ON_THE_LOOP))
        return content

    def adopt_notes(self, claims: JsonObject) -> None:
        """Of what filters did to the answer of another call, which becomes this one's."""
        notes = [note for note in claims.get(FILTERED.name, ()) if note["on"] in ("result", "error")]
        if notes:
            FILTERED.set(self._request, [*FILTERED.get(self._request, ()), *notes])

    def _noted(self, one: Filter, on: str, content: JsonObject | None, found: set[str]) -> JsonObject:
        if content is None:
            self._note(one, on, "blocked")
            raise Blocked(one.name, "it is too deep or too intricate to be searched in time")
        if found:
            self._note(one, on, "blocked" if one.then == "block" else "redacted", found)
        if found and one.then == "block":
            raise Blocked(one.name, f"it found {', '.join(sorted(found))}")
        return content

    async def _judged(self, one: Filter, judge: Judge, on: str, content: JsonObject, size: int) -> JsonObject:
        request = self._request
        if request.dry:
            self._note(one, on, "not asked")
            return content
        case = {"filter": one.name, "on": on, "agent": request.agent.name, "tool": request.header.tool}
        try:
            answer = await ask(self._host, judge, case | {"content": content})
        except NoVerdict as why:
            self._note(one, on, "undecided")
            raise Blocked(one.name, f"its judge {judge.tool} gave no verdict, as {why}") from None
        if answer.verdict == "block":
            self._note(one, on, "blocked")
            reason = masked(self.filters, (answer.reason or "its judge gave no reason")[:_MOST_MASKED])
            raise Blocked(one.name, await off_the_loop(size, without_quotes, reason, content))
        replaced = answer.verdict == "replace" and answer.content != content
        self._note(one, on, "replaced" if replaced else "passed")
        return answer.content or {} if replaced else content

    def _note(self, one: Filter, on: str, did: str, found: set[str] | None = None) -> None:
        entry: JsonObject = {"name": one.name, "on": on, "did": did}
        notes = FILTERED.get(self._request) or []
        same = next((note for note in notes if entry.items() <= note.items()), {})
        if found:
            entry["found"] = sorted({*found, *same.get("found", ())})
        FILTERED.set(self._request, [entry if note is same else note for note in notes] if same else [*notes, entry])


def changers(request: Request) -> list[str]:
    """The filters that have changed something."""
    notes = FILTERED.get(request, ())
    return list(dict.fromkeys(note["name"] for note in notes if note["did"] in ("redacted", "replaced")))


def masked(filters: Sequence[Filter], value: Any) -> Any:
    """A message or its details, without whatever these filters would redact or block."""
    for one in filters:
        if one.judge is None:
            new, _ = _scan(one, {"": value}, _SECONDS_ON_THE_LOOP)
            value = (
                new[""] if new else {} if isinstance(value, dict) else "[withheld, as it is too long to be filtered]"
            )
    return value


def _scan(one: Filter, content: JsonObject, seconds: float) -> tuple[JsonObject | None, set[str]]:
    scan = Scan(one.finder, seconds)
    try:
        return scan.redacted(content), scan.found
    except (TooSlow, RecursionError, UnicodeError):
        return None, scan.found
