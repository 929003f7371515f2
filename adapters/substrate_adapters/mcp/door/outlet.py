"""What the door's serving code needs of a transport."""

from abc import ABC, abstractmethod

from substrate.adapter import JsonObject
from substrate_adapters.mcp.door.streams import Trail


class Outlet(ABC):
    """The way to the client for what precedes one request's response, or for what belongs to no request."""

    def __init__(self) -> None:
        self.can_stream = True
        self.gone = False
        """Nothing more can reach the client: its connection broke, and it has no event id to come back with."""
        self.trail: Trail | None = None
        self.made: list[str] = []
        """The ids of the calls that the request has made. With one, no status may invite the client to repeat it."""

    @abstractmethod
    def push(self, message: JsonObject | None) -> None:
        """Send a message ahead of the answer, or with None, only a sign of life."""
