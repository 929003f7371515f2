"""The steps that call a tool, with their retries, or wait for a time, a signal, an approval or a conversation."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from substrate.base import longnumber, strictjson
from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration, parse_duration
from substrate.features.workflows.definition import Approval, Conversation, Retry, Signal, Step
from substrate.features.workflows.machine import ABSENT, Failed, Machine, Pending, Scope, stop_if_halting
from substrate.features.workflows.side_effects import is_in_doubt, is_within, ran_unheard
from substrate.features.workflows.state import Alert, Attempt, Attend, Node, Order, Withdraw, is_first_edition
from substrate.features.workflows.templates import as_text
from substrate.features.workflows.toolcheck import OPEN_CONVERSATION
from substrate.policy.approvals.checks import TOOL as APPROVAL

_ONCE = Retry()
# What certainly had no effect, or may have it twice, is tried so often even where the step asks for no retries.
_HARMLESS_RETRIES = 5
# Nothing makes up for an undo that is given up, so it outlasts an outage of about an hour.
_HARMLESS_RETRIES_OF_UNDO = 20
_LONGEST_RETRY_AFTER = 86400.0

_LONGEST_QUESTION = 2000
_YEAR = 365 * 86400


def call(
    machine: Machine,
    node: Node,
    scope: Scope,
    tool: str,
    arguments: Callable[[], JsonObject],
    *,
    timeout: float | None = None,
    retry: Retry = _ONCE,
    undoable: bool = False,
    within: Sequence[str] | None = None,
) -> Any:
    """`arguments` are worked out once. A run that is halting waits to learn of an unknown call only if `undoable`.

    A call that a model chose is held to the patterns `within`, beside the starter's rights.
    """
    memo = node.setdefault("memo", {})
    if undoable and is_in_doubt(node):
        scope = replace(scope, halting=False)
    if answer := memo.pop("answer", None):
        if answer["state"] == "succeeded":
            return ABSENT if answer.get("too_large") else answer["value"]
        _after(machine, node, scope, answer, retry)
    if node["state"] == "unknown":
        stop_if_halting(scope)
        raise Pending
    if "attempts" not in node or "due_ms" in memo:
        machine.wait_until(memo.get("due_ms", 0), scope)
        given = arguments_of(machine, node, scope, arguments)
        _order(machine, node, Order(machine.run["calls"] + 1, scope.path, tool, given, timeout, within))
    if scope.halting and not memo.get("withdrawn"):
        memo["withdrawn"] = True
        machine.effects.append(Withdraw(node["attempts"][-1]["number"]))
    raise Pending


def call_at(
    machine: Machine, scope: Scope, tool: str, arguments: Callable[[], JsonObject], role: str | None = None
) -> Any:
    """A call that is a node of its own."""
    return machine.node(scope, "call", lambda node: call(machine, node, scope, tool, arguments), role)


def arguments_of(machine: Machine, node: Node, scope: Scope, arguments: Callable[[], JsonObject]) -> JsonObject:
    given: JsonObject = machine.once(node, "arguments", lambda: machine.hold(arguments(), scope, node["memo"]))
    return given


def digest_of(arguments: JsonObject) -> str:
    """The same whatever the order of keys, and for 40 as for 40.0."""
    alike = json.loads(strictjson.dump(arguments), parse_float=_whole_if_it_is)
    return hashlib.sha256(strictjson.canonical(alike)).hexdigest()[:32]


def _whole_if_it_is(text: str) -> int | float:
    number = longnumber.read(text)
    if isinstance(number, longnumber.LongNumber):
        return longnumber.whole_if_it_is(number)
    return int(number) if number.is_integer() else number


def _order(machine: Machine, node: Node, order: Order) -> None:
    machine.run["calls"] = order.number
    node["memo"].pop("due_ms", None)
    node["memo"].pop("withdrawn", None)
    node["tool"] = order.tool
    if not is_first_edition(machine.run):
        node["digest"] = node.get("digest") or digest_of(order.arguments)
    node.setdefault("attempts", []).append(Attempt(number=order.number, started_ms=machine.now_ms))
    machine.effects.append(order)


def _after(machine: Machine, node: Node, scope: Scope, answer: JsonObject, retry: Retry) -> None:
    """Of a call that did not succeed: fail, or wait for a person or for the next attempt."""
    state = answer["state"]
    # Counted by kind, so that crashes and outages do not use up the retries that the step has for its failures.
    tries = sum(attempt.get("state") == state for attempt in node["attempts"])
    harmless = _HARMLESS_RETRIES_OF_UNDO if node.get("role") == "undo" else _HARMLESS_RETRIES
    is_harmless = (state == "unknown" and answer["idempotent"]) or (state == "refused" and answer["retryable"])
    may_repeat = state == "failed" and (not _has_left_an_effect(machine, node, scope) or answer["idempotent"])
    allowed = max(retry.times, harmless) if is_harmless else retry.times if may_repeat else 0
    if state == "retry":
        node["memo"]["due_ms"] = 0
    elif tries <= allowed and answer["reason"] != "RESOLVED":
        backoff = min(retry.backoff * 2.0 ** min(tries - 1, 32), retry.longest)
        pause = max(backoff, min(answer["retry_after"], _LONGEST_RETRY_AFTER))
        node["memo"]["due_ms"] = machine.now_ms + round(pause * 1000)
    elif is_in_doubt(node):
        stop_if_halting(scope)
        node["state"] = "unknown"
        machine.effects.append(Alert(scope.path, node["tool"]))
    else:
        if state == "cancelled":
            stop_if_halting(scope)
        _fail(answer)


def _has_left_an_effect(machine: Machine, node: Node, scope: Scope) -> bool:
    """Of a call that failed. A workflow may have got far, or have failed to undo a step."""
    if "inner" not in node or ran_unheard(node):
        return ran_unheard(node)
    has_failed_undo = any(is_within(undo["step"], scope.path) for undo in machine.run["undos"])
    return has_failed_undo or not all(one["idempotent"] for one in node["inner"])


def _fail(answer: JsonObject) -> NoReturn:
    raise Failed(Reason.TOOL_ERROR if answer["reason"] == "RESOLVED" else answer["reason"], answer["message"])


def wait(machine: Machine, node: Node, step: Step, scope: Scope) -> Any:
    if step.signal:
        return _signal(machine, node, step.signal, step.timeout, scope)
    if step.conversation:
        return _conversation(machine, node, step.conversation, scope)
    if step.approval:
        return _approval(machine, node, step.approval, step.timeout, scope)
    return machine.wait_until(machine.once(node, "due_ms", lambda: _end_of_sleep(machine, step, scope)), scope)


def question(machine: Machine, scope: Scope, text: str, details: Any, approvers: tuple[str, ...]) -> JsonObject:
    """The arguments of `substrate.approval`. Unless a step says otherwise, a person has as long as the run."""
    whole = {"question": text} if len(text) > _LONGEST_QUESTION and not is_first_edition(machine.run) else {}
    return {
        "question": machine.cut(text, _LONGEST_QUESTION),
        "details": {"run": machine.run["id"], "step": scope.path, "about": details} | whole,
        "approvers": list(approvers),
        "expires": min(max(machine.run["deadline_ms"] - machine.now_ms, 1) / 1000, _YEAR),
    }


def _end_of_sleep(machine: Machine, step: Step, scope: Scope) -> int:
    try:
        return machine.now_ms + round(1000 * parse_duration(as_text(machine.fill(step.sleep, scope))[:100]))
    except ValueError as fault:
        raise Failed(Reason.BAD_WORKFLOW, f"{fault}.") from None


def _signal(machine: Machine, node: Node, signal: Signal, timeout: float | None, scope: Scope) -> Any:
    stop_if_halting(scope)
    waiting = machine.run["signals"]
    if (index := next((at for at, one in enumerate(waiting) if one["name"] == signal.name), None)) is not None:
        node["note"] = f"Sent by {waiting[index]['by']}."
        return waiting.pop(index)["value"]
    node["note"] = f"It waits for the signal {signal.name}."
    if timeout is None:
        raise Pending
    machine.wait_until(node["started_ms"] + round(timeout * 1000), scope)
    raise Failed(Reason.TIMEOUT, f"The signal {signal.name} did not come within {format_duration(timeout)}.")


def _approval(machine: Machine, node: Node, approval: Approval, timeout: float | None, scope: Scope) -> Any:
    def arguments() -> JsonObject:
        text, details = machine.fill([approval.question, approval.details], scope)
        asked = question(machine, scope, as_text(text), details, approval.approvers)
        return asked | {"approvals": approval.approvals} | ({"expires": min(timeout, _YEAR)} if timeout else {})

    return call(machine, node, scope, APPROVAL, arguments)


def _conversation(machine: Machine, node: Node, terms: Conversation, scope: Scope) -> JsonObject:
    opening = lambda: machine.fill(terms.model_dump(exclude_none=True), scope)  # noqa: E731
    opened = call_at(machine, scope.at("open"), OPEN_CONVERSATION, opening)
    if machine.readable(opened) is ABSENT:
        raise machine.not_kept("The conversation")
    id = opened["id"]
    machine.once(node, "attending", lambda: machine.effects.append(Attend(scope.path, id)))
    outcome, cancel = node["memo"].get("outcome"), replace(scope.at("cancel"), halting=False)
    if scope.halting and (outcome is None or cancel.path in machine.nodes):
        with suppress(Failed):  # it may have ended just now
            call_at(machine, cancel, "substrate.conversation_cancel", lambda: {"id": id}, "undo")
        stop_if_halting(scope)
    if outcome is None:
        raise Pending
    if outcome["end"] != "success":
        awaited = f" It awaited {', '.join(outcome['awaited'][:10])}." if outcome["awaited"] else ""
        raise Failed(
            Reason.TOOL_ERROR, f"The conversation {id} failed in {outcome['state']} ({outcome['cause']}).{awaited}"
        )
    return dict(outcome, id=id)
