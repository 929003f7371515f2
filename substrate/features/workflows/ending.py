"""An ended run as the outcome of its call. No I/O."""

from dataclasses import replace

from substrate.base.errors import Reason, SubstrateError
from substrate.features.workflows import standing, undoing
from substrate.features.workflows.state import Run
from substrate.kernel.calls.outcome import Outcome
from substrate.model.call import State
from substrate.model.typed import result_of

_MOST_NAMED = 10


def outcome_of(run: Run, largest: int, *, was_restored: bool = False) -> Outcome:
    if (error := run["error"]) is None:
        return _answered(run, largest)
    done, left = [step for step, is_undone in standing.undone(run).items() if is_undone], standing.left_by(run)
    can_be_undone = bool(undoing.owed(run) or undoing.kept_elsewhere(run))
    sentences = [
        f"The step {error['step']} failed ({error['reason']}): {error['message']}"
        if error["step"]
        else error["message"],
        _named("Undone", done),
        _named("COULD NOT BE UNDONE", left["failed"]),
        f"An operator can call what is left with `substrate workflow undo {run['id']}`." * can_be_undone,
        _named("Left standing, with no undo", left["none"]),
        _named("MAY HAVE HAD AN EFFECT", left["unknown"]),
        f"Find out, and say so with `substrate workflow resolve {run['id']} STEP`." * bool(standing.unsettled(run)),
        "It was restored from a backup, so steps that it had not begun MAY HAVE RUN since then." * was_restored,
    ]
    details = {
        "step": error["step"],
        "cause": error["reason"],
        "undone": done,
        "not_undone": standing.not_undone(run),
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
    left = list(dict.fromkeys(one["step"] for one in standing.standing(run) if not one["reads"]))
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
