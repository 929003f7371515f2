"""From the outcome of a step's call to an event, and from an ended run to the outcome of its own call. No I/O."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.workflows import compensation, side_effects
from substrate.features.workflows.machine import LONGEST_MESSAGE, cut
from substrate.features.workflows.state import Run
from substrate.kernel.calls.outcome import Outcome
from substrate.model.call import Call, State
from substrate.model.typed import result_of

_ODD_RESULT = (ValueError, LookupError, TypeError, AttributeError, RecursionError, SubstrateError)

_MOST_NAMED = 10


def answer_in(call: Call, largest: int) -> JsonObject:
    """As fields of the event `Ended`."""
    if (error := call.error) is None:
        return _value_of(call, largest)
    pause = error.details.get("retry_after")
    return {
        "reason": error.reason,
        "message": _message_of(call, error),
        "retryable": error.retryable,
        "retry_after": pause if isinstance(pause, int | float) else 0,
        "ran": error.details.get("ran") is True or _says_it_ran(call),
    }


def _value_of(call: Call, largest: int) -> JsonObject:
    try:
        data = strictjson.dump(_whole(call))
        return {"value": strictjson.parse(data)} if len(data) <= largest else {"too_large": True}
    except _ODD_RESULT:  # too deep, or no JSON that we pass on
        return {"too_large": True}


def _whole(call: Call) -> Any:
    """A result's text would leave out an image or a resource, so one that has such a block gives all its blocks."""
    result = call.result or {}
    blocks = None if "structuredContent" in result else result.get("content")
    if isinstance(blocks, list) and any(isinstance(one, dict) and one.get("type") != "text" for one in blocks):
        return blocks
    return call.value


def _message_of(call: Call, error: SubstrateError) -> str:
    message = error.message
    with suppress(*_ODD_RESULT):
        message = (error.reason == Reason.TOOL_ERROR and call.text) or message
    return cut(message, LONGEST_MESSAGE).encode(errors="replace").decode()


def _says_it_ran(call: Call) -> bool:
    with suppress(*_ODD_RESULT):
        return (call.result or {})["_meta"]["substrate/ran"] is True
    return False


def outcome_of(run: Run, largest: int, *, was_restored: bool = False) -> Outcome:
    if (error := run["error"]) is None:
        return _answered(run, largest)
    done, left = [step for step, is_undone in side_effects.undone(run).items() if is_undone], side_effects.left_by(run)
    can_be_undone = bool(compensation.owed(run) or compensation.kept_elsewhere(run))
    sentences = [
        f"The step {error['step']} failed ({error['reason']}): {error['message']}"
        if error["step"]
        else error["message"],
        _named("Undone", done),
        _named("COULD NOT BE UNDONE", left["failed"]),
        f"An operator can call what is left with `substrate workflow undo {run['id']}`." * can_be_undone,
        _named("Left standing, with no undo", left["none"]),
        _named("MAY HAVE HAD AN EFFECT", left["unknown"]),
        f"Find out, and say so with `substrate workflow resolve {run['id']} STEP`." * bool(side_effects.unsettled(run)),
        "It was restored from a backup, so steps that it had not begun MAY HAVE RUN since then." * was_restored,
    ]
    details = {
        "step": error["step"],
        "cause": error["reason"],
        "undone": done,
        "not_undone": side_effects.not_undone(run),
        "unknown": left["unknown"],
    } | ({"restored": True} if was_restored else {})
    reason = Reason.STEP_FAILED if error["step"] else error["reason"]
    state = State.CANCELLED if run["phase"] == "cancelled" else State.FAILED
    return Outcome(state, error=SubstrateError(reason, " ".join(filter(None, sentences)), details))


def _answered(run: Run, largest: int) -> Outcome:
    """Its output may be more than a result can be. The caller then hears of a failure, and must know what stands."""
    outcome = Outcome.answered(result_of(run["output"]), largest)
    if (error := outcome.error) is None:
        return outcome
    left = list(dict.fromkeys(one["step"] for one in side_effects.standing(run) if not one["reads"]))
    sentences = [
        error.message,
        f"Every step has ended, and `substrate workflow show {run['id']} --values` has their values.",
        _named("Left standing", left),
    ]
    details = {**error.details, "undone": [], "not_undone": left, "unknown": []}
    return replace(outcome, error=SubstrateError(error.reason, " ".join(filter(None, sentences)), details))


def _named(label: str, steps: list[str]) -> str:
    more = f" and {len(steps) - _MOST_NAMED} more" * (len(steps) > _MOST_NAMED)
    return f"{label}: {', '.join(steps[:_MOST_NAMED])}{more}." * bool(steps)
