"""A run as a conversation, through the built-in tools."""

import asyncio
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.coordination.players import Move
from benchmarks.coordination.runs import ASKS, CHAIR, Late, Run
from benchmarks.coordination.tasks import Task
from substrate import AsyncClient, Reason
from substrate.base.strictjson import JsonObject

_GRACE = 30
_REFUSALS = (Reason.BAD_MOVE, Reason.OUT_OF_TURN, Reason.WRONG_ROLE)


def protocol_for(task: Task) -> JsonObject:
    protocol = YAML(typ="safe").load(Path(__file__).with_name("protocol.yaml"))
    talking, answering = protocol["states"]["talking"], protocol["states"]["answering"]
    talking["moves"]["say"] |= {
        "schema": task.schema("say"),
        "when": f"body.name == agent && body.round == visit && [{talking['tell']['known']}].all(known, {task.guard})",
        "hint": f"Give your own name and this round's number. {task.hint}",
    }
    answering["moves"]["answer"]["schema"] = task.schema("answer")
    return {"protocol": task.name} | protocol


class Refereed:
    name = "refereed"

    def __init__(self, clients: Mapping[str, AsyncClient]) -> None:
        self.clients = clients

    async def play(self, run: Run) -> None:
        id = await self._open(run)
        async with asyncio.TaskGroup() as group:
            nodes = [group.create_task(self._node(run, id, name)) for name in run.trial.graph]
            longest = (run.trial.rounds + ASKS) * run.deadline + _GRACE
            brief = (await self._ask(CHAIR, "wait", id=id, until="end", wait=longest, history=1000))["brief"]
            await asyncio.wait(nodes, timeout=_GRACE)
            for node in nodes:
                node.cancel()
        run.ended, run.rounds = "outcome" in brief, brief["turn"] - 1
        run.answers = {one["by"]: one["body"]["choice"] for one in brief.get("outcome", {}).get("result") or ()}
        run.blamed = {(line["turn"], name) for line in brief["history"] for name in line.get("deadline_missed_by", ())}

    async def _open(self, run: Run) -> str:
        trial = run.trial
        graph = {name: sorted(trial.graph[name]) for name in sorted(trial.graph)}
        opened = await self._ask(
            CHAIR,
            "open",
            protocol=trial.task.name,
            roles={"chair": CHAIR, "node": [*graph]},
            goal=trial.task.goal,
            input={"graph": graph, "rounds": trial.rounds, "colours": trial.colours},
            deadlines={"*": run.deadline},
        )
        return opened["id"]

    async def _node(self, run: Run, id: str, name: str) -> None:
        played = 0
        while "outcome" not in (brief := (await self._ask(name, "wait", id=id, history=0))["brief"]):
            if brief["your_turn"] and brief["turn"] == played:  # it has stalled, and is awaited until the deadline
                await asyncio.sleep(max(brief["seconds_left"], 0.05))
            elif brief["your_turn"]:
                played = brief["turn"]
                view = run.trial.view(name, played, {told["name"]: told for told in brief["facts"]["known"]})
                await run.take_turn(view, partial(self._submit, run, id, name, played))

    async def _submit(self, run: Run, id: str, name: str, turn: int, move: Move) -> str | None:
        run.messages += 1
        arguments = {"id": id, "move": move.name, "body": move.body, "turn": turn}
        error = (await self.clients[name].call("substrate.conversation_move", arguments, check=False)).error
        if error is None:
            return None
        if error.reason not in _REFUSALS:
            raise error
        if error.details.get("turn") != turn:
            raise Late
        return error.message

    async def _ask(self, name: str, tool: str, /, **arguments: Any) -> Any:
        return (await self.clients[name].call(f"substrate.conversation_{tool}", arguments)).value
