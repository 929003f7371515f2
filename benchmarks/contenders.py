"""Something that stands in front of its own copy of the echo server, and one way to call it."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from benchmarks.load import Caller, Operation, echoing


@dataclass(frozen=True)
class Contender:
    name: str
    pid: int
    connect: Callable[[str], AbstractAsyncContextManager[Caller]]
    """Takes an agent's name, which means nothing to a proxy."""
    multiplexes: bool = False
    """Whether one agent's callers share a connection."""

    @asynccontextmanager
    async def workers(self, agents: Sequence[str]) -> AsyncIterator[list[Operation]]:
        """One for each name. An agent that is named several times has as many."""
        async with AsyncExitStack() as stack:
            callers: dict[str, Caller] = {}
            workers = []
            for agent in agents:
                if not (self.multiplexes and agent in callers):
                    callers[agent] = await stack.enter_async_context(self.connect(agent))
                workers.append(echoing(callers[agent]))
            yield workers
