"""`admin.trace`: a call with all that caused it and all that it caused."""

import asyncio
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.lookup import ChainCall, chain_of
from substrate.kernel.feature import Feature
from substrate.kernel.ledger.kept import CallChecker, CallFinding
from substrate.kernel.ledger.records import RECEIPT, Record
from substrate.kernel.providers.builtin import Kind, builtin
from substrate.policy.resilience.feature import ATTEMPTS

_MOST_SPANS = 500
_LONGEST_ERROR = 1000
_COPIED = ("id", "agent", "tool", "state")


class Span(BaseModel):
    id: str
    cause: str | None
    agent: str
    door: str
    tool: str
    kind: str | None = Field(description="Of its provider, such as mcp or a2a.")
    state: str
    reason: str | None
    error: str | None = Field(description="Why it did not succeed, in the tool's words or the broker's.")
    started_ms: int
    ended_ms: int | None
    attempts: int
    cost: str | None
    verified: bool | None = Field(description="Whether its record, arguments, result and error are as was signed for.")
    fault: str | None = Field(description="What is not, if it does not verify.")
    uncovered: list[str] = Field(description="What its receipt cannot vouch for: `error` (the wording), `late_result`.")
    position: int | None = Field(description="Its place in the ledger, once it is sealed.")
    claims: dict[str, Any]


class Trace(BaseModel):
    root: str
    spans: list[Span] = Field(description="In the order in which they began.")
    more: bool


_CallId = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The call's id.")]


class Traces(Feature):
    @builtin("admin.trace", Kind.QUERY)
    async def trace(self, id: _CallId) -> Trace:
        """Get the whole chain of calls that one call belongs to, ended or not, each with its receipt checked."""
        chain = await chain_of(self.host.store, id, _MOST_SPANS)
        if chain is None:
            raise SubstrateError(Reason.NOT_FOUND, f"There is no call {id}, or its record has been pruned.")
        root, calls, more = chain
        checker = CallChecker(self.host.store, self.host.ledger.lineage)
        spans = [self._span(call, await _checked(call, checker)) for call in calls]
        spans.sort(key=lambda span: (span.started_ms, span.id))
        return Trace(root=root, spans=spans, more=more)

    def _span(self, call: ChainCall, finding: CallFinding | None) -> Span:
        claims, error = _object(call.payload or call.opening), _sentence(call)
        handle = self.host.catalogue.handle(call.tool.partition(".")[0])
        return Span(
            **{name: getattr(call, name) for name in (*_COPIED, "started_ms", "ended_ms", "position")},
            **{name: claims.get(name) for name in ("cause", "reason", "cost")},
            door=claims.get("door", ""),
            kind=handle and handle.kind,
            error=error and error[:_LONGEST_ERROR],
            attempts=claims.get(ATTEMPTS.name, 1),
            verified=finding and finding.fault is None,
            fault=finding and finding.fault,
            uncovered=finding.uncovered if finding else [],
            claims=claims,
        )


async def _checked(call: ChainCall, checker: CallChecker) -> CallFinding | None:
    """None for a call that has not ended."""
    if call.payload is None:
        return None if call.ended_ms is None else CallFinding("its receipt was removed")
    await asyncio.sleep(0)  # a body may be large, and there may be hundreds
    return await checker.check(call.id, Record.stored(RECEIPT, call.payload, call.signature, call.position))


def _sentence(call: ChainCall) -> str | None:
    """Where the tool itself reported the error, its words say more than the broker's."""
    error = _object(call.error)
    content = _object(call.result).get("content") if error.get("reason") == Reason.TOOL_ERROR else None
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    texts = [*(block.get("text") for block in blocks), error.get("message")]
    return next((text for text in texts if text and isinstance(text, str)), None)


def _object(stored: bytes | None) -> dict[str, Any]:
    """A damaged record is shown as far as it goes, since that is when a trace is most wanted."""
    try:
        value = strictjson.load(stored or b"{}")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
