"""The cap on children, which all servers share: who gets a place, and who has to give one up."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from enum import IntEnum, auto
from typing import Protocol

import anyio

from substrate.model.principal import agent_of
from substrate_adapters.mcp.supervision.states import ClientStates
from substrate_adapters.mcp.upstream.failures import Unsent

LONGEST_WAIT = 5.0
# Where no call's end would free a place, only a client that has just left can, and the news may be on its way.
_BRIEF_WAIT = 0.5
_EVICTED = "its place was needed while you were away (caps.children)"


class Standing(IntEnum):
    """What would be lost with a process, from the least to the most."""

    LEFT = auto()
    """No client is using it. The last may have been a one-off call from the command line."""
    STATELESS = auto()
    """It has clients, and by its protocol it keeps nothing for them."""
    DETACHED = auto()
    """Its clients have been silent for its `idle` time. One that comes back is told of the loss."""
    BUSY = auto()
    """It is starting or has a call, and may be one of the above after that."""
    ATTACHED = auto()


class Holder(Protocol):
    name: str
    """Its server's."""
    agent: str | None
    last_used: float

    @property
    def local(self) -> bool:
        """Whether it runs for a client on this machine that would otherwise have run it itself."""

    @property
    def standing(self) -> Standing: ...

    @property
    def claimed(self) -> bool:
        """Whether its agent has a call running in it, or state that it may come back to."""

    @property
    def ended(self) -> bool:
        """Whether it is on its way out."""

    def retire(self, why: str) -> None: ...


class LimitReached(Unsent):
    """The text holds no secret, so agents are told it."""


def share_of(limit: int) -> int:
    """The most places that one agent may hold."""
    return max(limit - max(limit // 8, 1), 1)


class ProcessLimit:
    """Owns the places for the child processes of all servers, and decides who gets one and who gives one up.

    A place is held until the process is really gone, so the cap is never exceeded even for a moment.
    """

    def __init__(
        self,
        limit: Callable[[], int],
        counts_local: Callable[[], bool] = lambda: True,
        setting: str | None = "caps.children",
    ) -> None:
        """`setting` is what raises the limit, if anything does."""
        self._cap = f"the broker may run ({setting})" if setting else "this provider may run"
        self._or_raise = ", or raise the limit" if setting else ""
        self.clients = ClientStates()
        self._limit = limit
        self._counts_local = counts_local
        self._holders: set[Holder] = set()
        self._waiting: list[Holder] = []
        self._changed = asyncio.Event()

    def may_claim(self, holder: Holder) -> bool:
        """Whether its agent may put it to use. If not, it has to `enter` again, although it has a place."""
        if len(self._holders) <= share_of(self._limit()) or holder not in self._holders:
            return True
        return not self._is_over_share(holder)

    async def enter(self, holder: Holder) -> None:
        """Return once it has a place. Raises `LimitReached`."""
        if holder not in self._holders:
            await self._clear_the_way(holder)
        loop = asyncio.get_running_loop()
        began = loop.time()
        self._waiting.append(holder)
        try:
            while refusal := self._make_room(holder):
                others = (one for one in self._counted() if one is not holder)
                hopeful = any(one.ended or one.standing is Standing.BUSY for one in others)
                left = began + (LONGEST_WAIT if hopeful else _BRIEF_WAIT) - loop.time()
                if left <= 0:
                    raise refusal
                await self._until_changed(left)
        finally:
            self._waiting.remove(holder)
        self._holders.add(holder)

    def leave(self, holder: Holder) -> None:
        self._holders.discard(holder)
        self.notice()

    def notice(self) -> None:
        """A holder's standing has fallen, or it has left."""
        self._changed.set()

    async def _clear_the_way(self, newcomer: Holder) -> None:
        """Some servers allow only one instance, so those that nobody uses go first, and with them their locks."""
        unused = [one for one in self._holders if one.name == newcomer.name and one.standing is Standing.LEFT]
        for one in unused:
            one.retire("another client needed the server")
        while not self._holders.isdisjoint(unused):
            await self._until_changed(None)

    async def _until_changed(self, most: float | None) -> None:
        self._changed.clear()
        with anyio.move_on_after(most):
            await self._changed.wait()

    def _refusal(self, holder: Holder) -> LimitReached | None:
        limit = self._limit()
        if self._is_over_share(holder):
            return LimitReached(
                f"You are using {share_of(limit)} server processes, which is as many as one agent may have of the "
                f"{limit} that {self._cap}. Close a client{self._or_raise}."
            )
        if self._needs_a_place(holder) and len(self._counted()) >= limit:
            return LimitReached(
                f"All {limit} server processes that {self._cap} are in use. "
                f"Try again when a client has left{self._or_raise}."
            )
        return None

    def _make_room(self, holder: Holder) -> LimitReached | None:
        """Evict whoever has to go and may. Returns what still keeps this one out."""
        if self._is_over_share(holder):
            _evict(self._claimed_beside(holder), 1)
        staying = [one for one in self._counted() if not one.ended]
        coming = [one for one in self._waiting if self._needs_a_place(one) and not self._is_over_share(one)]
        _evict(staying, len(staying) + len(coming) - self._limit())
        return self._refusal(holder)

    def _counts(self, holder: Holder) -> bool:
        return not holder.local or self._counts_local()

    def _counted(self) -> list[Holder]:
        return list(filter(self._counts, self._holders))

    def _needs_a_place(self, holder: Holder) -> bool:
        return self._counts(holder) and holder not in self._holders

    def _is_over_share(self, holder: Holder) -> bool:
        return self._counts(holder) and len(self._claimed_beside(holder)) >= share_of(self._limit())

    def _claimed_beside(self, holder: Holder) -> list[Holder]:
        """By its agent. A peer is one agent, however many it says are behind it."""
        agent = holder.agent and agent_of(holder.agent)
        others = (one for one in self._counted() if one is not holder and one.claimed and not one.ended)
        return [one for one in others if one.agent and agent_of(one.agent) == agent]


def _evict(holders: Iterable[Holder], most: int) -> None:
    """Those with the least to lose go first, and among equals the longest unused."""
    spare = [one for one in holders if one.standing <= Standing.DETACHED]
    spare.sort(key=lambda one: (one.standing, one.last_used))
    for one in spare[: max(most, 0)]:
        one.retire(_EVICTED)
