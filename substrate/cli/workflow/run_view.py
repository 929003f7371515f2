"""A run's trace as lines for people. No I/O."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration
from substrate.cli.output import shortened

_LONGEST_TEXT = 300
_UNNAMED_KINDS = ("call", "item", "round", "steps", "verdict")


class _Row(NamedTuple):
    name: str
    state: str = ""
    at: str = ""
    took: str = ""
    cost: str = ""
    what: str = ""


def trace_lines(trace: JsonObject) -> Iterator[str]:
    yield f"{trace['workflow']} {trace['id']}: {trace['status']}"
    span = trace["started"] + (f" to {trace['ended']}" if trace["ended"] else "")
    yield f"Version {trace['version'][:12]}, run by {trace['agent']} from {span}. Cost {trace['cost']}.\n"
    tree = _Tree(trace["steps"], round(1000 * datetime.fromisoformat(trace["started"]).timestamp()))
    yield from _aligned([_Row("STEP", "STATE", "AT", "TOOK", "COST", "WHAT"), *tree.rows("", None)])
    if error := trace["error"]:
        where = f" in {error['step']}" if error["step"] else ""
        yield f"\nError{where}: {_brief(error['message'])} [{error['reason']}]"
        if trace["not_undone"]:
            yield f"Left standing: {', '.join(trace['not_undone'])}."
    elif trace["status"] == "succeeded":
        yield f"\nOutput: {_shown(trace['output'])}"
    for step in (step for step in trace["steps"] if step["state"] == "unknown"):
        yield f"\nNobody knows whether {_brief(step['tool'])} had its effect. Find out, and then run:"
        yield f"  substrate workflow resolve {trace['id']} {step['path']} succeeded [JSON] | failed | retry"
        if call := step["attempts"][-1].get("call"):
            yield f"If the tool answered late, `substrate calls show {call}` has its answer."
    for path in trace["unknown"]:
        yield f"\nNobody knows whether {path} had its effect. Find out, and before any fork run:"
        yield f"  substrate workflow resolve {trace['id']} {path} succeeded [JSON] | failed"
    if steps := [undo["step"] for undo in trace["undos"]] + [f"the called run {id}" for id in trace["undos_in"]]:
        yield f"\nThe undo of {_brief(', '.join(steps))} is left. An operator can run:"
        yield f"  substrate workflow undo {trace['id']}"


class _Tree:
    def __init__(self, steps: list[JsonObject], started_ms: int) -> None:
        self._started_ms = started_ms
        self._children: dict[str, list[JsonObject]] = defaultdict(list)
        paths = {step["path"] for step in steps}
        for step in steps:
            parent = step["path"].rpartition("/")[0]
            while parent and parent not in paths:
                parent = parent.rpartition("/")[0]
            self._children[parent].append(step)

    def rows(self, parent: str, indent: str | None) -> Iterator[_Row]:
        """The steps at the top have no `indent`, and no branch leads to them."""
        steps = self._children[parent]
        for step in steps:
            branch, inner = _branch(indent, last=step is steps[-1])
            name = branch + step["path"].removeprefix(parent).lstrip("/")
            times = self._times(step) if not step.get("kept") else ("", "")
            yield _Row(name, step["state"], *times, step.get("cost", ""), _label(step) + "; ".join(_about(step)))
            yield from self._attempts(step, inner)
            yield from self.rows(step["path"], inner)

    def _attempts(self, step: JsonObject, indent: str) -> Iterator[_Row]:
        """One attempt that went as its step did needs no line of its own."""
        attempts = step.get("attempts", ())
        if len(attempts) == 1 and "resolved" not in attempts[0]:
            return
        for number, attempt in enumerate(attempts):
            branch, _ = _branch(indent, last=attempt is attempts[-1] and not self._children[step["path"]])
            name, state = f"retry {number}" if number else "first attempt", attempt.get("state", "running")
            about = "; ".join(_about_attempt(attempt))
            yield _Row(branch + name, state, *self._times(attempt), attempt.get("cost", ""), about)

    def _times(self, span: Mapping[str, Any]) -> tuple[str, str]:
        took = _span(span["ended_ms"] - span["started_ms"]) if "ended_ms" in span else ""
        return f"+{_span(span['started_ms'] - self._started_ms)}", took


def _branch(indent: str | None, *, last: bool) -> tuple[str, str]:
    """What leads to a row, and what leads to those beneath it."""
    if indent is None:
        return "", ""
    return (indent + "└─ ", indent + "   ") if last else (indent + "├─ ", indent + "│  ")


def _label(step: JsonObject) -> str:
    word, _, number = step["path"].rpartition("/")[2].partition("-")
    again = f", retry {int(number) - 1}" if word in ("try", "planner") and number.isdecimal() and number != "1" else ""
    return f"[{step['role']}{again}] " if "role" in step else ""


def _about(step: JsonObject) -> Iterator[str]:
    if "tool" in step or step["kind"] not in _UNNAMED_KINDS:
        yield _brief(step.get("tool") or step["kind"])
    if step.get("kept"):
        yield "kept from the earlier run"
    if step["kind"] == "verdict" and isinstance(verdict := step.get("value"), dict):
        yield f"{verdict['decision']}: {_brief(verdict['reason'])}"
    elif "value" in step and step["state"] == "succeeded":
        yield f"= {_shown(step['value'])}"
    if "note" in step:
        yield _brief(step["note"])
    if step["state"] == "failed" and (error := step["error"])["step"] == step["path"]:
        yield f"{_brief(error['message'])} [{error['reason']}]"


def _about_attempt(attempt: JsonObject) -> Iterator[str]:
    if "reason" in attempt:
        yield attempt["reason"]
    if resolved := attempt.get("resolved"):
        yield f"resolved as {resolved['outcome']} by {resolved['by']}"
    if "call" in attempt:
        yield f"call {attempt['call']}"


def _aligned(rows: list[_Row]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join([*map(str.ljust, row[:-1], widths), row.what]).rstrip()


def _span(ms: int) -> str:
    if ms < 1000:
        return f"{max(ms, 0)}ms"
    return f"{ms / 1000:.1f}s" if ms < 60_000 else format_duration(round(ms / 1000))


def _shown(value: Any) -> str:
    return _brief(strictjson.dumps(value, ensure_ascii=False))


def _brief(text: str) -> str:
    return shortened(text, _LONGEST_TEXT)
