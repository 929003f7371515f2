"""One `Connect` stream, as something that may serve calls."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields

from substrate.base.clock import new_id
from substrate.features.connected.assignment import Assignment
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.live import LiveCall
from substrate.v1 import broker_pb2 as pb


@dataclass(frozen=True, slots=True)
class Terms:
    """What an instance offers."""

    stored: bytes
    hashes: Mapping[str, str]
    """Of each tool's definition, by its name."""
    concurrency: int


class Instance:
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

    def hear(self, report: pb.Report, did: str) -> bool:
        """True if that made room. A report of a call that is not this instance's is ignored."""
        assignment = self._assigned.get(report.id)
        return assignment is not None and assignment.hear(report, did) and self.unassign(assignment)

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
