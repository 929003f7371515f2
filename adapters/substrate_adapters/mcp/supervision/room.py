"""The cap on children, which all servers share."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from substrate_adapters.mcp.upstream.failures import Unsent

PATIENCE = 5.0


class Occupant(Protocol):
    @property
    def idle_since(self) -> float | None:
        """None while it starts, works or leaves."""

    @property
    def ended(self) -> bool:
        """Whether it is on its way out."""

    def retire(self) -> None: ...


class NoRoom(Unsent):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"All {limit} server processes that the broker may run (caps.children) are busy. "
            "Try again shortly, or raise the limit."
        )


class Room:
    """A place is held until the process is really gone, so the cap is never exceeded even for a moment."""

    def __init__(self, limit: Callable[[], int]) -> None:
        self._limit = limit
        self._occupants: set[Occupant] = set()
        self._waiting = 0
        self._changed = asyncio.Event()

    async def enter(self, occupant: Occupant) -> None:
        self._waiting += 1
        try:
            async with asyncio.timeout(PATIENCE):
                while len(self._occupants) >= self._limit():
                    self._make_room()
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise NoRoom(self._limit()) from None
        finally:
            self._waiting -= 1
        self._occupants.add(occupant)

    def leave(self, occupant: Occupant) -> None:
        self._occupants.discard(occupant)
        self.notice()

    def notice(self) -> None:
        """An occupant has become idle, or has left."""
        if self._waiting:
            self._changed.set()

    def _make_room(self) -> None:
        staying = [occupant for occupant in self._occupants if not occupant.ended]
        idle = {occupant: since for occupant in staying if (since := occupant.idle_since) is not None}
        excess = max(len(staying) + self._waiting - self._limit(), 0)
        for occupant in sorted(idle, key=idle.__getitem__)[:excess]:
            occupant.retire()
