"""Asks a tool for its verdict on some content."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import WITHIN, Caller
from substrate.kernel.feature import Host
from substrate.model.envelope import Draft
from substrate.model.provider import Tool
from substrate.policy.filters.scan import strings_in
from substrate.policy.filters.settings import Judge

_SECONDS_TO_START = 20
_LONGEST_REASON = 200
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
