"""How every built-in pages a listing: it takes `cursor`, and gives `next`, which is null on the last page."""

from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

from pydantic import Field

T = TypeVar("T")
C = TypeVar("C")

CURSOR = Field(description="For a later page: the `next` of the one before.")
IdCursor = Annotated[Annotated[str, Field(pattern="^[0-9a-z]{0,32}$")] | None, CURSOR]


def page_of(found: Sequence[T], limit: int, cursor_of: Callable[[T], C]) -> tuple[list[T], C | None]:
    """A page and its `next`. `found` was fetched with room for one more than `limit`, to tell if it is the last."""
    return list(found[:limit]), cursor_of(found[limit - 1]) if len(found) > limit else None
