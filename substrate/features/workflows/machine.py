"""One walk over a run: its nodes, its timers and its expressions. The constructs are built on this."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from substrate.base import strictjson
from substrate.base.errors import Reason, internal_error
from substrate.base.expressions import Undecided, absent, weight
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.features.workflows.checker import UNTRUSTED
from substrate.features.workflows.definition import Plan
from substrate.features.workflows.needs import expression
from substrate.features.workflows.state import UNFINISHED, Effect, Error, Node, Progress, Run, is_first_edition
from substrate.features.workflows.templates import fill

log = logging.getLogger("substrate.workflows")

STOPPED = "STOPPED"
ABSENT: Any = object()
"""In place of a value that was too large to keep. It is passed on as it is, and whatever reads it fails."""
CUT = " [cut short]"
LONGEST_MESSAGE = 2000

# After so much work the walk pauses, and goes on in a transaction of its own, so that the broker's others get a turn.
_WORK_A_WALK = 300
_BYTES_A_WORK = 2**15
_STEPS_A_WORK = 1000
_UNTRUSTED_STEPS = 500_000
"""For the expressions of one `with`, `value` or `output`, all told."""
_DEEPEST = strictjson.MAX_DEPTH
_PATH = re.compile(r"(?!(?:true|false|null)$)[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*", re.ASCII)


class Pending(Exception):
    """The node is waiting for something."""


class Skipped(Exception):
    pass


class Failed(Exception):
    def __init__(self, reason: str, message: str, step: str = "") -> None:
        self.error = Error(reason=str(reason), message=message[:LONGEST_MESSAGE], step=step)


@dataclass(frozen=True, slots=True)
class Scope:
    """Where in the run a node is."""

    path: str
    names: Mapping[str, Any]
    """What expressions may read."""
    trusted: bool
    halting: bool = False
    """Something has failed. Nothing new begins, waits are given up, and calls that are under way are seen out."""
    plan_rules: PlanRules | None = None
    """Inside a plan: how its steps are evaluated."""

    def at(self, part: object, **names: Any) -> Scope:
        path = f"{self.path}/{part}" if self.path else str(part)
        return Scope(
            path, {**self.names, **names} if names else self.names, self.trusted, self.halting, self.plan_rules
        )

    @property
    def step_name(self) -> str:
        """Of the innermost step, without the parts of a path that the broker adds."""
        return next(part for part in reversed(self.path.split("/")) if part.isidentifier())

    def knowing(self, **names: Any) -> Scope:
        return replace(self, names={**self.names, **names})


@dataclass(frozen=True, slots=True)
class PlanRules:
    """What the step that asked for a plan demands of each of the plan's steps."""

    plan: Plan
    goal: str
    scope: Scope
    """Of that step. Its expressions are its author's, and read what that step may."""
    tools: Mapping[str, JsonObject]
    memo: JsonObject
    """Of the plan's node, where its steps are counted."""

    @property
    def within(self) -> tuple[str, ...]:
        return (*self.plan.tools, *filter(None, [self.plan.executor]))


class Machine:
    """One walk over a run after an event. It changes the run's nodes, and collects the effects and the next timer."""

    def __init__(self, run: Run, now_ms: int) -> None:
        self.run = run
        self.nodes = run["nodes"]
        self.now_ms = now_ms
        self.effects: list[Effect] = []
        self.wake_ms: int | None = None
        self._work = 0
        self._steps = 0
        """Those that its expressions have taken."""

    def node(self, scope: Scope, kind: str, work: Callable[[Node], Any], role: str | None = None) -> Any:
        """The value of the node at this path. `work` is called on every walk until it no longer raises `Pending`."""
        node = self.nodes.get(scope.path) or self._begin(scope, kind, role)
        if node["state"] in UNFINISHED:
            try:
                self._succeed(node, self._guarded(work, node), scope)
            except Skipped:
                node["state"], node["value"] = "skipped", None
            except Failed as failure:
                node["state"] = "stopped" if failure.error["reason"] == STOPPED else "failed"
                node["error"] = failure.error | {"step": failure.error["step"] or scope.path}
            node["ended_ms"] = self.now_ms
            if held := node.pop("memo", {}).get("held"):
                self.run["held"] -= held
            self.effects.append(Progress(scope.path, node["state"]))
        if error := node.get("error"):
            raise Failed(**error)
        return node.get("value", ABSENT)

    def value_at(self, path: str) -> Any:
        """Null unless that node has succeeded."""
        node = self.nodes.get(path)
        return self.readable(node.get("value", ABSENT)) if node and node["state"] == "succeeded" else None

    def readable(self, value: Any) -> Any:
        """The first edition took a value that was not kept for null."""
        return None if value is ABSENT and is_first_edition(self.run) else value

    def shown(self, value: Any) -> Any:
        """For a person or a model, who can be told that it was not kept."""
        return "[too large to keep]" if self.readable(value) is ABSENT else self.readable(value)

    def cut(self, text: str, most: int) -> str:
        return text[:most] if is_first_edition(self.run) else cut(text, most)

    def not_kept(self, what: str) -> Failed:
        caps = self.run["caps"]
        limits = (
            f"A result may have {format_size(caps['value'])} (runs.value), all values together "
            f"{format_size(caps['state'])} (runs.state), and none may be nested more than {_DEEPEST} deep."
        )
        return Failed(Reason.TOO_LARGE, f"{what} needs a value that was too large to keep. {limits}")

    def once(self, node: Node, key: str, work: Callable[[], Any]) -> Any:
        memo = node.setdefault("memo", {})
        if key not in memo:
            memo[key] = work()
        return memo[key]

    def hold(self, value: Any, scope: Scope, memo: JsonObject | None) -> Any:
        """Counts what is kept until the node with this `memo` ends, or for good. A few steps can multiply it."""
        if not scope.trusted:
            size, most = _burden(strictjson.dump(value), scope), self.run["caps"]["state"]
            if (total := self.run.get("held", 0) + size) > most:
                raise Failed(Reason.TOO_LARGE, f"Arguments and items come to over {format_size(most)} (runs.state).")
            self.run["held"] = total
            if memo is not None:
                memo["held"] = memo.get("held", 0) + size
        return value

    def wait_until(self, due_ms: int, scope: Scope) -> None:
        stop_if_halting(scope)
        if self.now_ms < due_ms:
            self.wake_at(due_ms)
            raise Pending

    def wake_at(self, due_ms: int) -> None:
        self.wake_ms = due_ms if self.wake_ms is None else min(self.wake_ms, due_ms)

    def fill(self, template: Any, scope: Scope) -> Any:
        limit: Literal["state", "value"] = "state" if scope.trusted else "value"
        room, reading = self.run["caps"][limit], UNTRUSTED.reading
        most_steps = self._steps + _UNTRUSTED_STEPS

        def value_of(source: str) -> Any:
            nonlocal room, reading
            if is_first_edition(self.run) and not (scope.trusted or _PATH.fullmatch(source)):
                read = weight(scope.names, expression(source, False).paths) or 0
                self._work += read // _BYTES_A_WORK
                if (reading := reading - read) < 0:
                    raise Failed(Reason.TOO_LARGE, f"With {source[:200]}, this reads too much. Use fewer expressions.")
            data = strictjson.dump(value := self._evaluate(source, scope))
            if self._steps > most_steps and not scope.trusted:
                advice = f"Its expressions may take {_UNTRUSTED_STEPS:,} steps in all. Use fewer."
                raise Failed(Reason.TOO_LARGE, f"With {source[:200]}, this reads too much. {advice}")
            self._work += _burden(data, scope) // _BYTES_A_WORK
            if (room := room - len(data)) < 0:
                over = f"over {format_size(self.run['caps'][limit])} (runs.{limit})"
                size = "too large" if is_first_edition(self.run) else over
                raise Failed(Reason.TOO_LARGE, f"What {source[:200]} gives makes this {size}. Pass on less.")
            return value

        return fill(template, value_of)

    def holds(self, condition: str, scope: Scope) -> bool:
        if not isinstance(value := self.fill(condition, scope), bool):
            raise Failed(Reason.BAD_WORKFLOW, f"{condition[:200]} gives neither true nor false.")
        return value

    def _evaluate(self, source: str, scope: Scope) -> Any:
        self._work += 1
        if not is_first_edition(self.run):
            paths = [source.split(".")] if _PATH.fullmatch(source) else expression(source, scope.trusted).paths
            if any(_reaches_absent(scope.names, path) for path in paths):
                raise self.not_kept(source[:200])
        # A plain reference is followed here, so that a value of any size is passed on as it is, with no copy.
        if _PATH.fullmatch(source) and not absent(scope.names, path := tuple(source.split("."))):
            value: Any = scope.names
            while path and isinstance(value, Mapping):
                value, path = value[path[0]], path[1:]
            if not path and value is not ABSENT:
                return value
        try:
            value, steps = expression(source, scope.trusted).evaluate(scope.names, self.run.get("edition", 1))
        except Undecided as why:
            self._steps += why.steps
            raise Failed(Reason.BAD_WORKFLOW, f"{source[:200]} cannot be worked out, as {why}.") from None
        self._steps += steps
        return value

    def _begin(self, scope: Scope, kind: str, role: str | None) -> Node:
        stop_if_halting(scope)
        if role != "undo":
            self._check_room(scope)
        self._work += 1
        if self._work + self._steps // _STEPS_A_WORK > _WORK_A_WALK:
            self.wake_at(self.now_ms)
            raise Pending
        node = self.nodes[scope.path] = Node(kind=kind, state="running", started_ms=self.now_ms)
        if scope.plan_rules:
            scope.plan_rules.memo["nodes"] = scope.plan_rules.memo.get("nodes", 0) + 1
        if role:
            node["role"] = role
        return node

    def _guarded(self, work: Callable[[Node], Any], node: Node) -> Any:
        """A bug fails its step like any other fault, so that the run is still undone."""
        try:
            return work(node)
        except (Pending, Skipped, Failed):
            raise
        except Exception:
            log.exception("A step of the run %s could not go on", self.run["id"])
            raise Failed(Reason.INTERNAL, internal_error().message) from None

    def _check_room(self, scope: Scope) -> None:
        most = self.run["caps"]["steps"] if self.run["trusted"] else min(self.run["caps"]["steps"], UNTRUSTED.nodes)
        if len(self.nodes) >= most:
            raise Failed(Reason.OUT_OF_BOUNDS, f"The run has taken {most} steps, which is the limit.", scope.path)
        if scope.plan_rules and (taken := scope.plan_rules.memo.get("nodes", 0)) >= UNTRUSTED.nodes:
            raise Failed(Reason.OUT_OF_BOUNDS, f"The plan has taken {taken} steps, which is the limit.", scope.path)

    def _succeed(self, node: Node, value: Any, scope: Scope) -> None:
        caps, data = self.run["caps"], b"" if value is ABSENT else strictjson.dump(value)
        size, burden = len(data), _burden(data, scope)
        node["state"] = "succeeded"
        # A result is held to `runs.value` as it comes in. What is made of results is held only to `runs.state`.
        is_over = size > caps["value"] and is_first_edition(self.run)
        # A loop could otherwise wrap a value until the state can no longer be written or read.
        if size > 2 * _DEEPEST and strictjson.deeper_than(value, _DEEPEST):
            node["note"] = f"Its value is not kept: it is nested more than {_DEEPEST} deep."
        elif value is ABSENT or is_over or self.run["bytes"] + burden > caps["state"]:
            limits = (
                f"{format_size(caps['value'])} (runs.value), or the run's {format_size(caps['state'])} (runs.state)"
            )
            node["note"] = f"Its value is not kept: it is over {limits}."
        else:
            node["value"] = value
            self.run["bytes"] += burden


def _burden(data: bytes, scope: Scope) -> int:
    """The state is read and written at every event, and many small values take far longer than text of their size."""
    return len(data) + (0 if scope.trusted else 32 * (data.count(b"{") + data.count(b"[")) + 8 * data.count(b","))


def stop_if_halting(scope: Scope) -> None:
    if scope.halting:
        raise Failed(STOPPED, "The run stopped before this step had ended.")


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - len(CUT)] + CUT


def _reaches_absent(value: Any, path: Sequence[str]) -> bool:
    """It can only be a variable, or the `value` of a step."""
    for name in path:
        if not isinstance(value, Mapping):
            break
        if name not in value:
            return False
        value = value[name]
    return value is ABSENT or (isinstance(value, dict) and value.get("value") is ABSENT)


def as_arguments(value: Any) -> JsonObject:
    if value is not None and not isinstance(value, dict):
        raise Failed(Reason.BAD_WORKFLOW, "`with` must give a mapping of the tool's arguments.")
    return value or {}
