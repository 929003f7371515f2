"""A conversation as a person reads it. What agents said is indented, so that it cannot pass for the broker's words."""

from collections.abc import Iterator
from typing import Any

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.cli.output import as_text


def brief_lines(brief: JsonObject, acting: str) -> Iterator[str]:
    """`acting` is the options that a command needs in order to act as the same agent."""
    yield f"{brief['protocol']} {brief['id']}, turn {brief['turn']}: {brief['state']}"
    yield from _section("Goal", brief["goal"])
    seats = (f"{role}{' (you)' * (role == brief['role'])}: {', '.join(who)}" for role, who in brief["roles"].items())
    yield from _section("Roles", "\n".join(seats))
    facts = {name: _json(value) for name, value in brief["facts"].items()} | brief.get("unknown", {})
    yield from _section("Facts", "\n".join(f"{name}: {text}" for name, text in facts.items()))
    if brief["history"]:
        yield "History (the latest; --history N shows more)" if brief.get("earlier") else "History"
        for line in brief["history"]:
            yield from _history(line)
    if "outcome" in brief:
        yield from outcome_lines(brief["outcome"])
        return
    yield from _section("Instructions", brief.get("instructions"))
    whose = "Your turn" if brief["your_turn"] else f"Waiting for {', '.join(brief['awaited']) or 'the broker'}"
    yield f"{whose}, with {_span(brief['seconds_left'])} left."
    yield from move_lines(brief["id"], brief["turn"], brief["moves"], acting)


def move_lines(id: str, turn: int, moves: list[JsonObject], acting: str) -> Iterator[str]:
    for move in moves:
        body = " JSON" if "schema" in move else ""
        yield f"  substrate conversation move {id} {move['move']}{body} --turn {turn}{acting}"
        about = [
            move.get("description"),
            move.get("optional") and "It is optional.",
            "schema" in move and f"JSON must fit {_json(move['schema'])}",
            "condition" in move and f"Condition: {move['condition']}",
            "evidence" in move and f"First call {move['evidence']}.",
        ]
        for text in filter(None, about):
            yield from _indented(text, 6)


def outcome_lines(outcome: JsonObject) -> Iterator[str]:
    yield f"Ended in {outcome['end']}: {outcome['state']} ({outcome['cause']})."
    if outcome["awaited"]:
        yield f"Still awaited: {', '.join(outcome['awaited'])}."
    if outcome["missed"]:
        yield f"Deadlines missed: {', '.join(f'{agent} {count}' for agent, count in outcome['missed'].items())}."
    yield from _section("Note", outcome["note"])
    yield from _section("Result", outcome["result"])


def _history(line: JsonObject) -> Iterator[str]:
    if "move" in line:
        cited = line.get("evidence")
        head, content = f"{line['by']}: {line['move']}", line["body"]
        head += f", citing {cited['tool']} {cited['id']}" if cited else ""
    elif "deadline_missed_by" in line:
        head, content = f"the deadline passed, awaiting {', '.join(line['deadline_missed_by']) or 'no agent'}", None
    else:
        head, content = (
            f"no verdict: {line['judge_failed']}" if "judge_failed" in line else "verdict",
            line.get("verdict"),
        )
    yield f"  {line['turn']}. {head}"
    yield from _indented(content, 6)


def _section(title: str, value: Any) -> Iterator[str]:
    if value not in (None, ""):
        yield title
        yield from _indented(value, 2)


def _indented(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for name, member in value.items():
            first, *rest = _lines(member)
            yield f"{' ' * depth}{_json(name)[1:-1]}: {first}"
            yield from (" " * (depth + 2) + line for line in rest)
    elif value is not None:
        yield from (" " * depth + line for line in _lines(value))


def _lines(value: Any) -> list[str]:
    return as_text(value).replace("\r\n", "\n").rstrip("\n").split("\n")


def _json(value: Any) -> str:
    return strictjson.dumps(value, ensure_ascii=False)


def _span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)} {unit}"
    return f"{int(seconds)} s"
