"""A call that has had its effect, and is not idempotent, is not made again unless it was undone or a person agrees.

A plan, an agent loop and a fork could each come to such a call. `evaluating` sees to the tries of one step.
"""

from functools import partial
from typing import Any

from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.features.workflows.calling import call_at, digest_of
from substrate.features.workflows.evaluating import Oversight
from substrate.features.workflows.machine import ABSENT, Failed, Machine, Scope
from substrate.features.workflows.standing import is_within, standing
from substrate.features.workflows.state import Made, Node, Run
from substrate.features.workflows.waiting import question
from substrate.model.provider import Tool
from substrate.policy.approvals.asking import TOOL as APPROVAL
from substrate.policy.rules.defaults import with_defaults


def digest_as_read(described: JsonObject, arguments: JsonObject) -> str:
    """For a call that a model wrote, and may write again with a default spelled out, a null or a near miss."""
    stated = {name: value for name, value in arguments.items() if value is not None}
    return digest_of(with_defaults(Tool(described), stated))


def same_call(run: Run, within: str, tool: str, digest: str) -> Made | None:
    """Among those that one step has made, also in the run that this one was forked from."""
    wanted, made = (tool, digest), (*left_before_fork(run, within), *standing(run, within))
    return next((one for one in made if (one["tool"], one["digest"]) == wanted and not one["idempotent"]), None)


def clear_in_plan(machine: Machine, node: Node, scope: Scope, over: Oversight, tool: str, given: JsonObject) -> None:
    """Returns once the call may be made."""

    def earlier() -> str | None:
        node["digest"] = digest_as_read(over.tools.get(tool, {}), given)
        found = same_call(machine.run, over.scope.path, tool, node["digest"]) or _misjudged(machine.run, over, tool)
        return found["call"] if found else None

    if (path := machine.once(node, "repeats", earlier)) is None:
        return
    said = f"{tool} has had its effect already, in the step {path}, and was not undone."
    if not over.plan.escalate:
        raise Failed(Reason.ALREADY_DONE, f"{said} Go on from there, without calling it again.")
    about = {"tool": tool, "arguments": given, "earlier": machine.shown(machine.value_at(path))}
    asking = partial(question, machine, scope, f"{said} May the plan call it again?", about, over.plan.approvers)
    call_at(machine, scope.at("may-repeat"), APPROVAL, asking, "evaluator")


def made_before_fork(run: Run, path: str, tool: str, arguments: JsonObject) -> list[Made]:
    """What the earlier run left standing of this step's call. Fails if that cannot stand in for the call."""
    if not (free := [one for one in run.get("earlier", ()) if one["tool"] == tool and not one.get("used")]):
        return []
    digest, place, pattern = digest_of(arguments), _place(path), _pattern(path)
    # Items may have changed places. A run of the first edition did not note its arguments.
    same = [one for one in free if one["digest"] == digest and _pattern(one["call"]) == pattern]
    here = [one for one in free if _place(one["call"]) == place]
    if not (found := [one for one in here if one["digest"] in (digest, None)] or same or here):
        return []
    first = found[0]
    if first["digest"] not in (digest, None) or not first.get("whole"):
        how = "with other arguments" if first.get("whole") else "and what is left of it has no result to go on with"
        advice = "To call it again, fork with `--again`."
        raise Failed(Reason.ALREADY_DONE, f"The earlier run called {tool} in {first['call']}, {how}. {advice}")
    return [one for one in found if (one["call"], one["digest"]) == (first["call"], first["digest"])]


def stand_in(node: Node, path: str, made: list[Made]) -> Any:
    """Makes the earlier run's call this node's own, and gives its value."""
    for one in made:
        one["step"], one["call"], one["used"] = path + one["step"].removeprefix(one["call"]), path, True
    node["kept"], node["tool"] = True, made[0]["tool"]
    return made[0].get("value", ABSENT)


def left_before_fork(run: Run, within: str) -> list[Made]:
    place = _place(within)
    return [one for one in run.get("earlier", ()) if not one.get("used") and is_within(_place(one["call"]), place)]


def _misjudged(run: Run, over: Oversight, tool: str) -> Made | None:
    """A planner that takes a call for failed often writes it again, under another name and with other arguments."""
    plans = over.scope.path
    # An error names the step where it arose. One that arose in a plan itself, as in its output, blames no call.
    errors = (
        node["error"]["step"] for path, node in run["nodes"].items() if "error" in node and is_within(path, plans)
    )
    failed = {step for step in errors if step.count("/") > plans.count("/") + 1}
    own = (one for one in standing(run, plans) if any(is_within(one["call"], step) for step in failed))
    doubtful = (*left_before_fork(run, plans), *own)
    return next((one for one in doubtful if one["tool"] == tool and not (one["idempotent"] or one["reads"])), None)


def _place(path: str) -> str:
    """The same for every try of a step."""
    return "/".join(part for part in path.split("/") if not part.startswith("try-"))


def _pattern(path: str) -> list[str]:
    """The same for every item too."""
    return [part for part in _place(path).split("/") if not part.isdecimal()]
