"""The shop's money, as Python functions."""

from pydantic import BaseModel, PositiveInt

import substrate

_paid = {"A-1001": 120, "A-1002": 2400, "A-1003": 900}
_tried: set[str] = set()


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


@substrate.tool
def charge(order: str, amount: PositiveInt) -> int:
    """Take payment for an order. The demo's bank turns down each order's first try."""
    if order not in _tried:
        _tried.add(order)
        raise substrate.ToolError("The bank is busy. Try again.")
    _paid[order] = _paid.get(order, 0) + amount
    return _paid[order]


@substrate.tool(annotations={"readOnlyHint": True})
def balance(order: str) -> int:
    """Say how much has been paid for an order."""
    if order not in _paid:
        raise substrate.ToolError(f"There is no order {order}.")
    return _paid[order]
