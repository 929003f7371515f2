"""A person's word on a call whose outcome is unknown. No I/O."""

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.features.workflows.events import Resolved
from substrate.features.workflows.standing import standing
from substrate.features.workflows.state import Run


def resolve(run: Run, event: Resolved) -> None:
    """The run has been waiting for it, and goes on."""
    _check_among([path for path, node in run["nodes"].items() if node["state"] == "unknown"], event.step)
    node = run["nodes"][event.step]
    node["state"], node["attempts"][-1]["resolved"] = "running", {"outcome": event.outcome, "by": event.by}
    message = f"{event.by} found that the call did not succeed."
    node["memo"]["answer"] = {"state": event.outcome, "value": event.value, "reason": "RESOLVED", "message": message}


def resolve_afterwards(run: Run, event: Resolved) -> None:
    """The run has ended without it, and stays as it ended. A fork goes by the answer."""
    unknown = {one["step"]: one["call"] for one in standing(run) if one["unknown"]}
    _check_among(list(unknown), event.step)
    if event.outcome == "retry":
        advice = "Say `failed` if the call had no effect, and fork the run to make it again."
        raise SubstrateError(Reason.CONFLICT, f"The run has ended. {advice}")
    if len(strictjson.dump(event.value)) > run["caps"]["value"]:
        raise SubstrateError(Reason.TOO_LARGE, "The run cannot keep this value (runs.value). Give less.")
    node, has_succeeded = run["nodes"][unknown[event.step]], event.outcome == "succeeded"
    if inside := event.step.removeprefix(unknown[event.step]).removeprefix("/"):
        [made] = [one for one in node["inner"] if one["step"] == inside]
        made["unknown"] = False
        if not has_succeeded:
            node["inner"].remove(made)
        return
    node["attempts"][-1]["resolved"] = {"outcome": event.outcome, "by": event.by}
    if has_succeeded:
        node["value"] = event.value


def _check_among(waiting: list[str], step: str) -> None:
    if step not in waiting:
        hint = f"These are: {', '.join(waiting[:10])}." if waiting else "None of this run's steps is."
        raise SubstrateError(Reason.CONFLICT, f"The step {step[:200]!r} is not waiting to be resolved. {hint}")
