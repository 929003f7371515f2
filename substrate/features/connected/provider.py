"""An agent as a provider: its instances on this node, and how calls are shared among them."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TypeAlias

from substrate.base.clock import new_id
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.features.connected.assignment import Assignment
from substrate.features.connected.offers import Offer
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.live import LiveCall
from substrate.model.provider import Invocation, NotDelivered, Provider, ProviderState, ProviderStatus, Tool
from substrate.v1 import broker_pb2 as pb

_Turn: TypeAlias = asyncio.Future[Assignment | None]
"""Comes to None if no instance is left that could serve the call."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What an instance offers."""

    stored: bytes
    hashes: Mapping[str, str]
    """Of each tool's definition, by its name."""
    concurrency: int


class Instance:
    """One `Connect` stream, with the calls that it has been sent and has not finished."""

    def __init__(self, caller: Caller, send: Callable[[pb.BrokerMessage], None]) -> None:
        self.id = new_id()
        """Names its row. It changes when an offer is ended, so that a late write cannot touch the next one's."""
        self.caller = caller
        self.send = send
        self.terms: Terms | None = None
        self.has_asked = False
        """It has tried to offer, so it may have a row."""
        self.closed = False
        self._assigned: dict[str, Assignment] = {}

    def serves(self, call: LiveCall) -> bool:
        """Whether it has a tool that says the same as the one that the call was checked against."""
        return self.terms is not None and self.terms.hashes.get(call.tool) == call.request.tool.wording

    @property
    def load(self) -> float:
        """1 is full. A call that the broker has given up counts until the agent says that it has ended."""
        return len(self._assigned) / self.terms.concurrency if self.terms else 1

    def has_room_for(self, call: LiveCall) -> bool:
        """A call that is retried keeps its id, so reports could not tell two attempts on one stream apart."""
        return self.load < 1 and call.id not in self._assigned

    def assign(self, call: LiveCall) -> Assignment:
        assignment = self._assigned[call.id] = Assignment(call, self.caller.name, self.send)
        return assignment

    def unassign(self, assignment: Assignment) -> bool:
        if held := self._assigned.get(assignment.call.id) is assignment:
            del self._assigned[assignment.call.id]
        return held

    def writing(self, batch: Iterable[pb.BrokerMessage]) -> list[pb.BrokerMessage]:
        """What is to be written of a batch: not a call that has been refused while it waited its turn."""
        return [message for message in batch if not message.HasField("invocation") or self._sent(message.invocation.id)]

    def take_report(self, report: pb.Report, did: str) -> bool:
        """True if that made room. A report of a call that is not this instance's is ignored."""
        assignment = self._assigned.get(report.id)
        return assignment is not None and assignment.take_report(report, did) and self.unassign(assignment)

    def lose_calls(self, how: str) -> None:
        lost, self._assigned = self._assigned, {}
        for assignment in lost.values():
            assignment.lose(how)

    def _sent(self, call_id: str) -> bool:
        assignment = self._assigned.get(call_id)
        if assignment is None or assignment.ended:
            self._assigned.pop(call_id, None)
            return False
        assignment.sent = True
        return True


@dataclass(frozen=True, slots=True)
class OnStream(Caller):
    """A caller on a `Connect` stream, by which `substrate.provide` knows where to send the calls."""

    instance: Instance = field(kw_only=True, compare=False, repr=False)

    @classmethod
    def of(cls, instance: Instance) -> OnStream:
        return cls(*(getattr(instance.caller, member.name) for member in fields(Caller)), instance=instance)


class Pool:
    """One agent's instances on this node, and the calls that wait for room in one."""

    def __init__(self, agent: str) -> None:
        self.instances: list[Instance] = []
        self._agent = agent
        self._waiting: dict[LiveCall, _Turn] = {}

    async def assign(self, call: LiveCall) -> Assignment:
        """To the instance with the most room. If all are full, calls wait in order, each as long as it may run."""
        turn: _Turn = asyncio.get_running_loop().create_future()
        if not self._settle(call, turn):
            with call.preparing():
                await self._wait(call, turn)
        assignment = turn.result()
        if assignment is None:
            advice = f"The instance of {self._agent} that offered {call.tool} has just left. Try again."
            raise NotDelivered(advice, retry_after=1)
        return assignment

    def give_back(self, assignment: Assignment) -> None:
        """For one that will not be run."""
        if any(instance.unassign(assignment) for instance in self.instances):
            self.advance()

    def advance(self) -> None:
        """Call this when there may be room, or an instance has changed or gone."""
        for call, turn in list(self._waiting.items()):
            if self._settle(call, turn):
                del self._waiting[call]

    def _settle(self, call: LiveCall, turn: _Turn) -> bool:
        """False if it has to wait."""
        able = [instance for instance in self.instances if instance.serves(call)]
        best = min((one for one in able if one.has_room_for(call)), key=lambda one: one.load, default=None)
        if best:
            turn.set_result(best.assign(call))
            self.instances.remove(best)
            self.instances.append(best)  # so that idle ones take turns
        elif not able:
            turn.set_result(None)
        return turn.done()

    async def _wait(self, call: LiveCall, turn: _Turn) -> None:
        self._waiting[call], timeout = turn, call.time_left
        try:
            await asyncio.wait_for(asyncio.shield(turn), timeout)
        except BaseException as error:
            self._waiting.pop(call, None)
            if turn.done() and (assignment := turn.result()):
                self.give_back(assignment)
            if isinstance(error, TimeoutError):
                busy = f"{self._agent} had no room for this call within {format_duration(round(timeout, 1))}."
                raise NotDelivered(f"{busy} Try again, or run more instances of it.", retry_after=1) from None
            raise


class AgentProvider(Provider):
    """Its tools are those of the newest offer."""

    def __init__(self, name: str, offers: Callable[[], Sequence[Offer]], pool: Pool) -> None:
        self._name = name
        self._offers = offers
        self._pool = pool
        self._running: set[Assignment] = set()
        self._stopped = False

    async def run(self) -> None:
        try:
            await asyncio.Future()
        finally:
            self._stopped = True
            for assignment in self._running:
                assignment.lose("was cut off by the broker")

    def status(self) -> ProviderStatus:
        if not (count := len(self._offers())):
            return ProviderStatus(ProviderState.OFFLINE)
        return ProviderStatus(ProviderState.READY, protocol=f"Connect, {count} instance{'s' * (count > 1)}")

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return offers[-1].tools if (offers := self._offers()) else {}

    def node_for(self, agent: str) -> str | None:
        """By lot, weighted by room, among the instances that could serve the call whichever tool it names."""
        offers = self._offers()
        able = [offer for offer in offers if _covers(offer.tools, offers[-1].tools)]
        return random.choices(able, [offer.concurrency for offer in able])[0].node if able else None

    async def call(self, invocation: Invocation) -> JsonObject:
        assert isinstance(invocation, LiveCall)
        assignment = await self._pool.assign(invocation)
        if self._stopped:
            self._pool.give_back(assignment)
            raise NotDelivered(f"{self._name} has just been stopped. Try again.")
        self._running.add(assignment)
        try:
            return await assignment.run()
        finally:
            self._running.discard(assignment)


def _covers(tools: Mapping[str, Tool], wanted: Mapping[str, Tool]) -> bool:
    return tools is wanted or all(name in tools and tools[name].wording == one.wording for name, one in wanted.items())
