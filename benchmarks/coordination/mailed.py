"""A run on plain mail, with the care that a sensible program would take.

Rounds have a timeout, a reader drops what is malformed or out of place, and the chair asks again for a missing answer.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import partial
from itertools import count

from benchmarks.coordination.players import Move
from benchmarks.coordination.runs import ASKS, CHAIR, Run
from substrate import AsyncClient
from substrate.base.schema import Schema


class _Tray:
    """One agent's mail in one run, by round and sender."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._rounds: defaultdict[int, dict[str, Move]] = defaultdict(dict)
        self._missed: set[tuple[int, str]] = set()
        self._changed = asyncio.Event()

    def put(self, round: int, sender: str, move: Move) -> None:
        self._run.late += (round, sender) in self._missed
        self._rounds[round][sender] = move
        self._changed.set()

    async def collect(self, round: int, senders: Collection[str], until: float | None) -> dict[str, Move]:
        arrived = self._rounds[round]
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until):
                while not all(sender in arrived for sender in senders):
                    self._changed.clear()
                    await self._changed.wait()
        self._missed |= {(round, sender) for sender in senders if sender not in arrived}
        return {sender: arrived[sender] for sender in senders if sender in arrived}


class Mailed:
    name = "mail"

    def __init__(self, clients: Mapping[str, AsyncClient]) -> None:
        self.clients = clients
        self._trays: dict[int, dict[str, _Tray]] = {}
        self._numbers = count()

    async def sort_mail(self, name: str) -> None:
        """Runs until it is cancelled. An agent has one mailbox for all the runs that it is in."""
        async with self.clients[name].messages(credit=256) as inbox:
            async for message in inbox:
                letter = message.body
                if trays := self._trays.get(letter["run"]):
                    trays[name].put(letter["round"], message.sender, Move(letter["move"], letter["body"]))

    async def play(self, run: Run) -> None:
        number = next(self._numbers)
        trays = self._trays[number] = {name: _Tray(run) for name in (CHAIR, *run.trial.graph)}
        try:
            await _Exchange(run, number, self.clients, trays).play()
        finally:
            del self._trays[number]


class _Exchange:
    def __init__(self, run: Run, number: int, clients: Mapping[str, AsyncClient], trays: Mapping[str, _Tray]) -> None:
        self._run = run
        self._trial = run.trial
        self._number = number
        self._clients = clients
        self._trays = trays
        self._schemas = {move: Schema(run.trial.task.schema(move)) for move in ("say", "answer")}
        self._began = asyncio.get_running_loop().time()

    async def play(self) -> None:
        async with asyncio.TaskGroup() as group:
            nodes = [group.create_task(self._node(name)) for name in self._trial.graph]
            await self._chair()
            for node in nodes:
                node.cancel()
        self._run.ended = True

    async def _chair(self) -> None:
        run, first = self._run, self._trial.rounds + 1
        for round in range(first, first + ASKS):
            if not (owing := [name for name in self._trial.graph if name not in run.answers]):
                return
            if round > first:
                await self._send(CHAIR, owing, round, Move("remind", None))
            arrived = await self._trays[CHAIR].collect(round, owing, self._close_of(round))
            run.answers |= {name: move.body["choice"] for name, move in arrived.items() if self._fits("answer", move)}
            run.rounds = round

    async def _node(self, name: str) -> None:
        trial, tray, known = self._trial, self._trays[name], {}

        async def submit(round: int, move: Move) -> None:
            await self._send(name, trial.graph[name] if move.name == "say" else [CHAIR], round, move)
            tray.put(round, name, move)

        for round in range(1, trial.rounds + ASKS + 1):
            if round > trial.rounds + 1:
                await tray.collect(round, [CHAIR], None)
            await self._run.take_turn(trial.view(name, round, known), partial(submit, round))
            if round <= trial.rounds:
                arrived = await tray.collect(round, trial.graph[name], self._close_of(round))
                arrived |= await tray.collect(round, [name], 0)
                known |= {by: move.body for by, move in arrived.items() if self._is_news(move, by, round)}

    def _close_of(self, round: int) -> float:
        """By a common clock. With a timeout of its own, an agent that waited for a staller would be late in turn."""
        return self._began + round * self._run.deadline

    def _fits(self, name: str, move: Move) -> bool:
        return move.name == name and not self._schemas[name].fault_in(move.body)

    def _is_news(self, move: Move, sender: str, round: int) -> bool:
        return self._fits("say", move) and (move.body["name"], move.body["round"]) == (sender, round)

    async def _send(self, sender: str, recipients: Collection[str], round: int, move: Move) -> None:
        self._run.messages += len(recipients)
        letter = {"run": self._number, "round": round, "move": move.name, "body": move.body}
        await asyncio.gather(*(self._clients[sender].send(to, letter) for to in recipients))
