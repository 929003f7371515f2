"""A conversation on the pure referee, with a clock that the test turns."""

from substrate.features.conversations import referee
from substrate.features.conversations.position import Elapsed, Moved, Opened


class Table:
    def __init__(self, protocol, roles, **more):
        self.protocol, self.now_ms = protocol, 0
        self.position = referee.begin(protocol, Opened(at_ms=0, by="opener", roles=roles, **more)).position

    def apply(self, event):
        self.position, self.now_ms = referee.step(self.protocol, self.position, event).position, event.at_ms

    def move(self, agent, move, body=None):
        self.apply(Moved(at_ms=self.now_ms, by=agent, move=move, body=body))

    def elapse(self):
        self.apply(Elapsed(at_ms=self.position.due_ms))

    @property
    def outcome(self):
        return self.position.outcome
