"""`admin.trace`: a call with all that caused it and all that it caused."""

import json
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.errors import Reason, SubstrateError
from substrate.ledger.book import Ledger
from substrate.providers.builtin import Kind, builtin
from substrate.providers.catalogue import Catalogue
from substrate.receipt import Receipt
from substrate.store import Row, Store

_MOST_SPANS = 500
_LARGEST_HASHED = 2**18

_COLUMNS = f"""
SELECT calls.state, claims, payload, ledger.signature, position, salt,
       CASE WHEN length(result) <= {_LARGEST_HASHED} THEN result END
FROM calls LEFT JOIN ledger ON ledger.id = calls.id
"""
_ONE = f"{_COLUMNS} WHERE calls.id = $1"
_CAUSED = f"{_COLUMNS} WHERE root = $1 ORDER BY calls.id LIMIT {_MOST_SPANS}"


class Span(BaseModel):
    id: str
    cause: str | None
    agent: str
    door: str
    tool: str
    kind: str | None = Field(description="Of its provider, such as mcp or a2a.")
    state: str
    reason: str | None
    started_ms: int
    ended_ms: int | None
    attempts: int
    cost: str | None
    verified: bool | None = Field(description="Whether its receipt verifies, with its result unless that is large.")
    position: int | None = Field(description="Its place in the ledger, once it is sealed.")
    claims: dict[str, Any]


class Trace(BaseModel):
    root: str
    spans: list[Span] = Field(description="In the order in which they began.")
    more: bool


class TraceTools:
    def __init__(self, store: Store, ledger: Ledger, catalogue: Catalogue) -> None:
        self._store = store
        self._ledger = ledger
        self._catalogue = catalogue

    @builtin("admin.trace", Kind.QUERY)
    async def trace(self, id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]) -> Trace:
        """Get the whole chain of calls that one call belongs to, ended or not, each with its receipt checked."""
        asked = await self._store.fetch_one(_ONE, id)
        if asked is None:
            raise SubstrateError(Reason.NOT_FOUND, f"There is no call {id}, or its record has been pruned.")
        root = self._span(asked).claims.get("root", id)
        caused = await self._store.fetch(_CAUSED, root)
        spans = {span.id: span for span in map(self._span, [*await self._store.fetch(_ONE, root), *caused, asked])}
        in_order = sorted(spans.values(), key=lambda span: (span.started_ms, span.id))
        return Trace(root=root, spans=in_order, more=len(caused) == _MOST_SPANS)

    def _span(self, row: Row) -> Span:
        state, opening, payload, signature, position, salt, result = row
        claims = json.loads(payload or opening)
        slot = self._catalogue.slot(claims["tool"].partition(".")[0])
        return Span(
            **{name: claims.get(name) for name in ("id", "cause", "agent", "door", "tool", "reason", "cost")},
            kind=slot and slot.kind,
            state=state,
            started_ms=milliseconds(claims["started"]),
            ended_ms=milliseconds(claims["time"]) if payload else None,
            attempts=claims.get("attempts", 1),
            verified=self._verifies(Receipt(payload, signature), salt, result) if payload else None,
            position=position,
            claims=claims,
        )

    def _verifies(self, receipt: Receipt, salt: bytes | None, result: bytes | None) -> bool:
        lineage = self._ledger.lineage
        try:
            receipt.verify(lineage.current, salt=salt or b"", result=result, handovers=lineage.to_json())
        except SubstrateError:
            return False
        return True


def milliseconds(time: str) -> int:
    return round(datetime.fromisoformat(time).timestamp() * 1000)
