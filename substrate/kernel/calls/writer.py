"""Writes the records and outcomes of many calls in one transaction."""

import asyncio
from itertools import groupby
from typing import TypeAlias

from anyio.abc import TaskGroup

from substrate.base.background import background
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.recorder import Ending, Recorder
from substrate.kernel.calls.request import Request
from substrate.store import Transaction

_Admissions: TypeAlias = list[tuple[Request, asyncio.Future[bool]]]
_Endings: TypeAlias = list[tuple[Ending, asyncio.Future[bool]]]

_LARGEST_TURN = 512
# Under load, a stream of small commits takes the time that the calls need. So a small turn waits a moment for more.
_AMPLE_TURN, _GATHER_SECONDS = 8, 0.001
_SLOW_SECONDS = 0.02
"""On a shared store, the next turn does not wait longer than this for the last."""


class Writer:
    """One task, which works in turns. Each takes all that is waiting, and answers it once that is on disk.

    It is for calls that run on this node and bring no work of their own for the transaction, as most do.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._loop = asyncio.get_running_loop()
        self._admissions: _Admissions = []
        self._endings: _Endings = []
        self._idle: asyncio.Future[None] | None = None

    def admit(self, request: Request) -> asyncio.Future[bool]:
        """Its answer, or its error, is what `Recorder.admit` would give for this request alone."""
        self._admissions.append((request, answer := self._loop.create_future()))
        if self._idle and not self._idle.done():
            self._idle.set_result(None)
        return answer

    def finish(self, ending: Ending) -> asyncio.Future[bool]:
        """Likewise for `Recorder.write`."""
        self._endings.append((ending, answer := self._loop.create_future()))
        if self._idle and not self._idle.done():
            self._idle.set_result(None)
        return answer

    async def run(self) -> None:
        async with background() as tasks:
            while True:
                if not (self._admissions or self._endings):
                    self._idle = self._loop.create_future()
                    await self._idle
                admissions, self._admissions = self._admissions[:_LARGEST_TURN], self._admissions[_LARGEST_TURN:]
                endings, self._endings = self._endings[:_LARGEST_TURN], self._endings[_LARGEST_TURN:]
                if self._recorder.store.shared:
                    await self._take_turns_side_by_side(tasks, admissions, endings)
                else:
                    await self._take_turn(admissions, endings)
                if len(admissions) + len(endings) > 1 and 0 < len(self._admissions) + len(self._endings) < _AMPLE_TURN:
                    await asyncio.sleep(_GATHER_SECONDS)

    async def _take_turns_side_by_side(self, tasks: TaskGroup, admissions: _Admissions, endings: _Endings) -> None:
        """Another node may hold an agent's counter or key for long, which must hold up no outcome or other agent."""
        # In one order on all nodes, or two with the same duplicates could each wait for the other.
        admissions.sort(key=lambda one: (one[0].agent.name, one[0].header.idempotency_key or one[0].fingerprint))
        by_agent = [list(own) for _, own in groupby(admissions, key=lambda one: one[0].agent.name)]
        for own in by_agent:
            tasks.start_soon(self._take_turn, own, [])
        if endings:
            tasks.start_soon(self._take_turn, [], endings)
        firsts = [own[0][1] for own in by_agent] + [answer for _, answer in endings[:1]]
        await asyncio.wait(firsts, timeout=_SLOW_SECONDS)

    async def _take_turn(self, admissions: _Admissions, endings: _Endings) -> None:
        recorder, turn = self._recorder, [*endings, *admissions]

        async def write(tx: Transaction) -> list[bool]:
            written = await recorder.write(tx, [ending for ending, _ in endings]) if endings else []
            if admissions:  # last, since other nodes may be waiting for the counters that these are charged to
                written += await recorder.admit(tx, [request for request, _ in admissions], recorder.node)
            return written

        try:
            written = await recorder.store.write(write, len(turn))
        except Exception as error:
            if len(turn) > 1 and not (isinstance(error, SubstrateError) and error.reason == Reason.STORE_UNAVAILABLE):
                # One of them is at fault, perhaps by being over a limit. Nothing was kept, so each is tried alone.
                alone = [self._take_turn([], [one]) for one in endings]
                await asyncio.gather(*alone, *(self._take_turn([one], []) for one in admissions))
                return
            for _, answer in turn:
                if not answer.cancelled():
                    answer.set_exception(error)
        else:
            for (_, answer), was_written in zip(turn, written, strict=True):
                if not answer.cancelled():
                    answer.set_result(was_written)
