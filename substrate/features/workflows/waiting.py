"""The steps that wait: for a time, a signal, an approval or a conversation. While they do, a run is only a row."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_duration, parse_duration
from substrate.features.workflows.calling import call, call_at
from substrate.features.workflows.definition import Approval, Conversation, Signal, Step
from substrate.features.workflows.events import Attend
from substrate.features.workflows.fitting import OPEN_CONVERSATION
from substrate.features.workflows.machine import ABSENT, Failed, Machine, Pending, Scope, stop_if_halting
from substrate.features.workflows.state import Node, is_first_edition
from substrate.features.workflows.templates import as_text
from substrate.policy.approvals.asking import TOOL as APPROVAL

_LONGEST_QUESTION = 2000
_YEAR = 365 * 86400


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
