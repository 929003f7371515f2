"""The demo's own tool."""

from pydantic import BaseModel, PositiveInt

import substrate

_paid = {"A-1001": 120}


class Refund(BaseModel):
    refunded: int
    left: int


@substrate.tool
def refund(order: str, amount: PositiveInt) -> Refund:
    """Pay back part of an order."""
    if amount > _paid.get(order, 0):
        raise substrate.ToolError(f"Less than {amount} was paid for {order}.")
    _paid[order] -= amount
    return Refund(refunded=amount, left=_paid[order])
