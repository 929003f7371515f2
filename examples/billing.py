"""Tools written as plain functions. The orders live in memory, so a restart resets them."""

import threading
from typing import Annotated

from pydantic import BaseModel, Field

import substrate

_paid = {"A-1001": 120, "A-1002": 75, "A-1003": 310}
_lock = threading.Lock()  # each call to a blocking function runs in a thread of its own


class Refund(BaseModel):
    order: str
    refunded: int
    left: int
    by: str


@substrate.tool
def refund(order: str, amount: Annotated[int, Field(gt=0)], call: substrate.Invocation) -> Refund:
    """Pay back part of an order."""
    with _lock:
        if order not in _paid:
            raise substrate.ToolError(f"There is no order {order}.")
        if amount > _paid[order]:
            raise substrate.ToolError(f"Only {_paid[order]} is left of {order}.")
        _paid[order] -= amount
        return Refund(order=order, refunded=amount, left=_paid[order], by=call.agent)


@substrate.tool(annotations={"readOnlyHint": True})
async def balances(call: substrate.Invocation) -> dict[str, int]:
    """Tell what is left of each order."""
    found = {}
    for order, left in _paid.items():
        found[order] = left
        call.progress(len(found), len(_paid), order)
    return found


@substrate.tool(annotations={"destructiveHint": True})
def write_off(order: str) -> None:
    """Give up what is left of an order."""
    with _lock:
        if order in _paid:
            _paid[order] = 0
