"""A player whose moves a language model makes, through the broker and as that agent."""

import json
import re
import sys
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path

from benchmarks.coordination.graphs import names
from benchmarks.coordination.players import Move, View
from benchmarks.coordination.tasks import TASKS
from substrate import AsyncClient, Call, Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.daemon.config import load_config
from tests.harness import Broker

_RELATIVE_FILE = re.compile(r"(?<=\$\{file:)(?![/~])")
_SYSTEM = (
    "You are one of several agents on a network, who solve a problem together. You hear only your neighbours. "
    "In each round of talk you tell them all the same thing, and `choice` is what you would answer now. "
    "After the last round you give your final answer."
)


class Modelled:
    """One for all the agents on a medium. It remembers nothing but the bill: a model knows only what its view shows."""

    def __init__(self, clients: Mapping[str, AsyncClient], model: str, deadline: float) -> None:
        self._clients = clients
        self._tool = f"{model}.ask"
        self._deadline = deadline
        self._counts = Counter[str]()
        self._failures = Counter[str]()
        self._cost = Decimal(0)

    async def move(self, view: View) -> Move | None:
        arguments = {"system": _SYSTEM, "prompt": prompt_for(view), "schema": view.schema}
        call = await self._clients[view.name].call(self._tool, arguments, timeout=self._deadline, check=False)
        await self._count(self._clients[view.name], call)
        if call.error is None:
            return Move(view.due, call.value)
        self._failures[call.error.reason] += 1
        # An answer that missed its schema is a malformed move, and no answer is a stall.
        return Move(view.due, call.text) if call.error.reason == Reason.TOOL_ERROR else None

    @property
    def bill(self) -> str:
        counts, failures = self._counts, ", ".join(f"{n} {reason}" for reason, n in self._failures.most_common())
        return (
            f"{counts['calls']} calls of a model, {counts['repairs']} repairs, {counts['input_tokens']} tokens in and "
            f"{counts['output_tokens']} out, cost {self._cost.normalize():f}. Failed: {failures or 'none'}."
        )

    async def _count(self, client: AsyncClient, call: Call) -> None:
        claims = call.receipt.claims if call.receipt else {}
        self._counts.update(claims.get("usage", {}), calls=1, repairs=claims.get("repairs", 0))
        self._cost += Decimal(claims.get("cost", 0))
        if "fallback" in claims:
            await self._count(client, await client.wait(claims["fallback"], check=False))


def prompt_for(view: View) -> str:
    """The rule that the referee enforces is told on mail too, so that the media differ only in enforcing it."""
    known = {
        "name": view.name,
        "neighbours": view.neighbours,
        **({"colours": view.colours} if view.task == "colouring" else {}),
        "round": view.round,
        "rounds_of_talk": view.rounds,
        "you_last_said": view.said,
        "neighbours_last_said": view.heard,
    }
    due = {
        "say": f"Say what you tell your neighbours now, with the name {view.name} and the round {view.round}.",
        "answer": "Give your final answer, which must be the choice that you last told your neighbours.",
    }
    lines = [f"Task: {view.goal}", f"Rule: {TASKS[view.task].hint}", f"You know: {json.dumps(known)}", due[view.due]]
    return "\n".join([*lines, f"Your last move was refused: {view.refusal}"] if view.refusal else lines)


def models_in(config: Path, name: str) -> JsonObject:
    """That section, for a broker whose config lies in another folder."""
    try:
        loaded = load_config(config)
    except SubstrateError as error:
        sys.exit(f"--config: {error.message}")
    entries = loaded.source.data.get("models") or {}
    if name not in entries:
        sys.exit(f"{config} has no {name} under `models`. It has: {', '.join(entries) or 'none'}.")
    folder = json.dumps(f"{loaded.folder}/")[1:-1]
    return json.loads(_RELATIVE_FILE.sub(lambda _: folder, json.dumps(entries, default=float)))


def check_model(broker: Broker, model: str) -> None:
    """Or a wrong key would be a stall of every agent in every round."""
    call = broker.client(names(1)[0]).call(f"{model}.ask", {"prompt": "Say OK."}, check=False)
    if call.error:
        sys.exit(f"The model {model} cannot play. {broker.provider(model)['cause'] or call.error.message}")
