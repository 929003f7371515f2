"""Functions for a config to misname."""

from pydantic import BaseModel

import substrate


class Card(BaseModel):
    number: str
    country: str = "DE"


@substrate.tool
def pay(amount: int, card: Card | None = None, recursive: bool = False) -> str:
    return "paid"


@substrate.tool
def refund(amount: int) -> str:
    return "refunded"
