"""Which of a run's calls have had an effect that nothing has taken back. It is all read from the state. No I/O."""

from collections.abc import Iterator, Mapping

from substrate.base.errors import Reason
from substrate.features.workflows.state import UNFINISHED, MadeCall, Node, Run, Undo
from substrate.policy.approvals.checks import TOOL as APPROVAL

DESCRIBE = "substrate.workflow_tools"
CHECK = "substrate.workflow_check"

# Asking a planner, a judge, a model or a person is no effect of the run's.
_CONSULTED = ("planner", "evaluator", "model")
_ASKING = (APPROVAL, DESCRIBE, CHECK)
# A call that fails for one of these has run: it is only its result that the broker would not pass on.
_WITHHELD = (Reason.BLOCKED, Reason.TOO_LARGE)


def standing(run: Run, within: str = "") -> list[MadeCall]:
    """In the order of their steps. Those that an undo has yet to take back are among them."""
    undos = _by_step(run)
    taken_over = [one for one in run.get("earlier", ()) if one.get("used") and is_within(one["call"], within)]
    own = (one for path in run["nodes"] if is_within(path, within) for one in _made_at(run, path))
    return [one for one in (*taken_over, *own) if not ((undo := _undo_of(one, undos)) and is_done(run, undo))]


def lasting(run: Run, within: str) -> list[MadeCall]:
    """Those that have no undo, and that it would do harm to repeat."""
    undos = _by_step(run)
    return [one for one in standing(run, within) if not (one["idempotent"] or _undo_of(one, undos))]


def undone(run: Run) -> dict[str, bool]:
    """For each step whose undo has ended, whether that succeeded."""
    nodes = {undo["step"]: undo_node(run, undo) for undo in reversed(run["undos"])}
    return {
        step: node["state"] == "succeeded" for step, node in nodes.items() if node and node["state"] not in UNFINISHED
    }


def left_by(run: Run) -> dict[str, list[str]]:
    """The steps whose effects stand, by cause: their undo has `failed`, they have `none`, or they are `unknown`."""
    undos, made = _by_step(run), [one for one in standing(run) if not one["reads"]]
    return {
        "failed": [undo["step"] for undo in reversed(run["undos"]) if not is_done(run, undo)],
        "none": [one["step"] for one in made if not (one["unknown"] or _undo_of(one, undos))],
        "unknown": [one["step"] for one in made if one["unknown"]],
    }


def not_undone(run: Run) -> list[str]:
    return [step for steps in left_by(run).values() for step in steps]


def unsettled(run: Run) -> list[str]:
    """The steps that nobody may run again until a person has said what became of them."""
    return [one["step"] for one in standing(run) if one["unknown"] and not one["idempotent"]]


def undo_path(step: str) -> str:
    return f"{step}/undo-step"


def undo_node(run: Run, undo: Undo) -> Node | None:
    return run["nodes"].get(undo_path(undo["step"]))


def is_done(run: Run, undo: Undo) -> bool:
    node = undo_node(run, undo)
    return node is not None and node["state"] == "succeeded"


def is_within(path: str, outer: str) -> bool:
    return not outer or path == outer or path.startswith(f"{outer}/")


def ran_unheard(node: Node) -> bool:
    """Whether its last call ran, and failed only in that its result was withheld."""
    last = node.get("attempts", [])[-1:]
    return any(one.get("state") == "failed" and (one.get("reason") in _WITHHELD or "ran" in one) for one in last)


def is_in_doubt(node: Node) -> bool:
    """Whether an attempt may have had its effect. A later one that never reached the tool does not settle that."""
    for attempt in reversed(node.get("attempts", ())):
        if "resolved" in attempt or attempt.get("state") in ("succeeded", "failed"):
            return False
        if attempt.get("state") == "unknown":
            return True
    return False


def has_succeeded(node: Node) -> bool:
    """Whether its call has, as the tool or a person says. The step may still have failed."""
    last = node["attempts"][-1]
    return bool(last.get("resolved", {}).get("outcome", last.get("state")) == "succeeded")


def _made_at(run: Run, path: str) -> Iterator[MadeCall]:
    node = run["nodes"][path]
    if "attempts" not in node or node.get("role") in (*_CONSULTED, "undo") or node["tool"] in _ASKING:
        return
    if run["nodes"].get(path.rpartition("/")[0], node)["kind"] == "conversation":
        return
    made = MadeCall(
        step=path,
        call=path,
        tool=node["tool"],
        digest=node.get("digest"),
        idempotent=node.get("idempotent", False),
        reads=node.get("reads", False),
        # A call that has no answer is left only by a run that the broker could not carry on.
        unknown=is_in_doubt(node) or not node["attempts"][-1].keys() & {"state", "resolved"},
    )
    if "inner" in node:
        for one in node["inner"]:
            inside = made.copy()
            inside["step"], inside["idempotent"] = f"{path}/{one['step']}", made["idempotent"] or one["idempotent"]
            inside["reads"], inside["unknown"] = one["reads"], one["unknown"]
            yield inside
    elif (made["unknown"] or has_succeeded(node) or ran_unheard(node)) and not (made["idempotent"] and made["reads"]):
        yield made


def _by_step(run: Run) -> dict[str, Undo]:
    return {undo["step"]: undo for undo in run["undos"]}


def _undo_of(made: MadeCall, undos: Mapping[str, Undo]) -> Undo | None:
    """Its step's, or that of the nearest step around it. None vouches for a call whose outcome is unknown."""
    path = "" if made["unknown"] else made["step"]
    while path and path not in undos:
        path = path.rpartition("/")[0]
    return undos.get(path)
