"""What is stored of a call whose work goes on elsewhere, so that any node can follow that work to its end.

A provider makes its call resumable by noting a handle. If the call's node stops or dies, another node, or the next
start, adopts the call and gives the handle to `Provider.resume`. The request is never dispatched a second time.
"""

import math
from dataclasses import asdict, dataclass

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.model.provider import Tool
from substrate.model.questions import Questions


@dataclass(frozen=True, slots=True)
class Resumption:
    handle: JsonObject
    """The provider's own. The broker does not read it."""
    caller: JsonObject
    timeout: float
    firm: bool
    """Whether the timeout holds whatever signs of life the tool gives."""
    left: float
    """Seconds of the timeout that were left when this was stored."""
    running_since_ms: int | None
    """When that was. None if the timeout was resting, as it does while the call waits for input."""
    tool: JsonObject
    """From `facts_of`. The provider may be unable to list its tools when the call is resumed."""

    def stand_in(self, name: str) -> Tool:
        """A tool that rights and filters treat, for this call, as they did the real one."""
        facts = self.tool
        return Tool(
            {"name": name},
            timeout=math.inf if facts["endless"] else None,
            within=facts["within"],
            object_of=(lambda _: facts["object"]) if "object" in facts else None,
            reads=(lambda _: facts["reads"]) if "reads" in facts else None,
        )

    def time_left(self, now_ms: int) -> float:
        if not self.firm:
            return self.timeout
        return max(self.left - (now_ms - (self.running_since_ms or now_ms)) / 1000, 0)

    def to_bytes(self) -> bytes:
        return strictjson.dump(asdict(self))

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Resumption":
        return cls(**strictjson.load(stored))


@dataclass(frozen=True, slots=True)
class Resumed:
    """Where an adopted call had got to."""

    resumption: Resumption
    events: int
    questions: Questions | None
    """The last round that it put to its caller."""
    waiting: bool
    """Whether that round is still open."""


def facts_of(tool: Tool, arguments: JsonObject) -> JsonObject:
    found = {name: find(arguments) for name, find in (("object", tool.object_of), ("reads", tool.reads)) if find}
    return {"endless": tool.timeout == math.inf, "within": tool.within, **found}
