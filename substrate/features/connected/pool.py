"""One agent's instances on this node, and the calls that wait for room in one."""

import asyncio
from dataclasses import dataclass, field

from substrate.base.units import format_duration
from substrate.features.connected.assignment import Assignment
from substrate.features.connected.instance import Instance
from substrate.kernel.calls.live import LiveCall
from substrate.model.provider import NotDelivered


@dataclass(slots=True)
class _Turn:
    come: asyncio.Event = field(default_factory=asyncio.Event)
    given: Assignment | None = None


class Pool:
    def __init__(self, agent: str) -> None:
        self.instances: list[Instance] = []
        self._agent = agent
        self._waiting: dict[LiveCall, _Turn] = {}

    async def assign(self, call: LiveCall) -> Assignment:
        """To the instance with the most room. If all are full, calls wait in order, each as long as it may run."""
        turn = _Turn()
        if not self._settle(call, turn):
            with call.preparing():
                await self._wait(call, turn)
        if turn.given is None:
            advice = f"The instance of {self._agent} that offered {call.tool} has just left. Try again."
            raise NotDelivered(advice, retry_after=1)
        return turn.given

    def give_back(self, assignment: Assignment) -> None:
        """For one that will not be run."""
        if any(instance.unassign(assignment) for instance in self.instances):
            self.advance()

    def advance(self) -> None:
        """Call this when there may be room, or an instance has changed or gone."""
        for call, turn in list(self._waiting.items()):
            if self._settle(call, turn):
                del self._waiting[call]
                turn.come.set()

    def _settle(self, call: LiveCall, turn: _Turn) -> bool:
        """False if it has to wait."""
        able = [instance for instance in self.instances if instance.serves(call)]
        best = min((one for one in able if one.has_room_for(call)), key=lambda one: one.load, default=None)
        if best:
            turn.given = best.assign(call)
            self.instances.remove(best)
            self.instances.append(best)  # so that idle ones take turns
        return best is not None or not able

    async def _wait(self, call: LiveCall, turn: _Turn) -> None:
        self._waiting[call], patience = turn, call.time_left
        try:
            await asyncio.wait_for(turn.come.wait(), patience)
        except BaseException as error:
            self._waiting.pop(call, None)
            if turn.given:
                self.give_back(turn.given)
            if isinstance(error, TimeoutError):
                busy = f"{self._agent} had no room for this call within {format_duration(round(patience, 1))}."
                raise NotDelivered(f"{busy} Try again, or run more instances of it.", retry_after=1) from None
            raise
