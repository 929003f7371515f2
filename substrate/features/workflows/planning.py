"""A planner writes a workflow, the broker checks it and runs it, and what goes wrong goes back to the planner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.features.workflows import plans, repeats, roles
from substrate.features.workflows.calling import call_at
from substrate.features.workflows.definition import Plan, Step
from substrate.features.workflows.evaluating import Oversight
from substrate.features.workflows.machine import Failed, Machine, Scope
from substrate.features.workflows.standing import CHECK, is_within, undone
from substrate.features.workflows.state import Error, Node, is_first_edition
from substrate.features.workflows.templates import as_text

_Block: TypeAlias = Callable[[Node, Mapping[str, Step], Any, Scope], Any]

_MOST_DONE = 50
_LONGEST_DONE = 1000
_STEP = {
    "type": "object",
    "properties": {
        "call": {"type": "string"},
        "with": {"type": "object"},
        "task": {"type": "string"},
        "needs": {"type": "array", "items": {"type": "string"}},
        "success": {"type": "object", "properties": {"that": {"type": "string"}, "criteria": {"type": "string"}}},
    },
}
_SCHEMA = {
    "type": "object",
    "properties": {"steps": {"type": "object", "additionalProperties": _STEP, "minProperties": 1}, "output": {}},
    "required": ["steps"],
}
_HOW = """Plan how to reach a goal with tools. Answer with JSON alone, like this:

{"steps": {
  "first": {"call": "provider.tool", "with": {"name": "x"}, "success": {"that": "size(value) > 0"}},
  "second": {"call": "provider.other", "with": {"text": "${{ steps.first.value }}"}, "success": {"that": "value.ok"}}
}, "output": "${{ steps.second.value }}"}

Name steps with letters, digits and underscores. They run side by side unless one reads another or lists it in "needs".
Each has "success", whose "that" is a CEL expression on the step's `value`, without all, exists, map or filter.
A step whose effect can be taken back should have "undo": {"call": ..., "with": ...}."""
_NUMBERS = "Arithmetic is exact, but `/` on two integers drops the remainder. For money, write round(a / b, 2)."
_CRITERIA = 'In place of "that", or beside it, "success" may give "criteria" in words, for a judge.'
_TASKS = 'In place of "call" and "with", a step may give a "task" in words, for an assistant to carry out.'


def planned(machine: Machine, node: Node, plan: Plan, scope: Scope, block: _Block) -> Any:
    goal = machine.once(node, "goal", lambda: as_text(machine.fill(plan.goal, scope)))
    staff = filter(None, [plan.planner.call, plan.executor, plan.evaluator.call if plan.evaluator else None])
    tools = roles.described(machine, scope, [*plan.tools, *staff])
    planning = _Planning(machine, plan, goal, scope, tools, plans.Terms.of(plan, tools), block)
    for number in range(1, plan.replans + 2):
        try:
            answer = planning.ask(number)
        except Failed as failure:
            if failure.error["reason"] != Reason.TOOL_ERROR:  # it was not heard, so there is nothing to tell it
                raise
            planning.feedback.append(f"The planner gave no plan: {failure.error['message']}")
            planning.previous = None
            continue
        path = scope.at(f"plan-{number}")
        try:
            return machine.node(path, "plan", partial(planning.carry_out, answer, path))
        except Failed as failure:
            if failure.error["reason"] in roles.FINAL:
                raise
            planning.feedback.append(_in_words(failure.error, path))
            planning.previous = machine.shown(answer)
    plans_made = f"{plan.replans + 1} plan{'s' * bool(plan.replans)}"
    raise Failed(Reason.OUT_OF_BOUNDS, f"{plans_made} did not reach the goal (`replans`). {planning.feedback[-1]}")


@dataclass(slots=True)
class _Planning:
    machine: Machine
    plan: Plan
    goal: str
    scope: Scope
    tools: dict[str, JsonObject]
    terms: plans.Terms
    block: _Block
    feedback: list[str] = field(default_factory=list)
    """Why each plan so far did not work."""
    previous: Any = None

    def ask(self, number: int) -> Any:
        scope, role = self.scope.at(f"planner-{number}"), self.plan.planner

        def work(node: Node) -> Any:
            if self.feedback:
                node["note"] = f"Replan {number - 1} of {self.plan.replans}. {self.feedback[-1]}"
            return roles.consult(self.machine, node, scope, role, self.tools.get(role.call), self._request)

        return self.machine.node(scope, "call", work, "planner")

    def carry_out(self, answer: Any, scope: Scope, node: Node) -> Any:
        document, workflow = plans.read(plans.document_in(answer), self.terms)
        oversight = Oversight(self.plan, self.goal, self.scope, self.tools, node.setdefault("memo", {}))
        self._check(document, oversight.within, scope.at("broker-check"))
        names = {"input": {"goal": self.goal}, "run": scope.names["run"]}  # and nothing of the workflow around it
        inside = Scope(scope.path, names, trusted=False, halting=scope.halting, oversight=oversight)
        return self.block(node, workflow.steps, workflow.output, inside)

    def _check(self, document: JsonObject, within: tuple[str, ...], scope: Scope) -> None:
        """Against the starter's rights as they are now, and the tools' schemas."""
        found = call_at(self.machine, scope, CHECK, lambda: {"workflow": document, "within": list(within)})
        if faults := roles.listed_in(found, "faults", "text"):
            raise Failed(Reason.BAD_WORKFLOW, "\n".join(fault["text"] for fault in faults))

    def _request(self) -> JsonObject:
        request = {
            "goal": self.goal,
            "tools": [self.tools[name] for name in self.terms.tools],
            "feedback": list(self.feedback),
            "done": self._done(),
        }
        how = _HOW if is_first_edition(self.machine.run) else f"{_HOW}\n{_NUMBERS}"
        return request | {"prompt": _prompt(how, request, self.terms, self.previous), "schema": _SCHEMA}

    def _done(self) -> list[JsonObject]:
        machine, prefix = self.machine, f"{self.scope.path}/plan-"
        taken_back = [step for step, is_undone in undone(machine.run).items() if is_undone]
        before = {one["call"]: one for one in reversed(repeats.left_before_fork(machine.run, self.scope.path))}
        calls = [
            {"step": _step_at(path.removeprefix(prefix)), "tool": one["tool"], "value": one.get("value", "[not known]")}
            for path, one in reversed(before.items())
        ]
        calls += [
            {
                "step": _step_at(path.removeprefix(prefix)),
                "tool": node["tool"],
                "value": machine.shown(machine.value_at(path)),
            }
            for path, node in machine.nodes.items()
            if path.startswith(prefix) and "tool" in node and not any(is_within(path, step) for step in taken_back)
            if (node.get("role"), node["state"]) == ("executor", "succeeded")
        ]
        return [one | {"value": _brief(one["value"])} for one in calls[-_MOST_DONE:]]


def _prompt(how: str, request: JsonObject, terms: plans.Terms, previous: Any) -> str:
    rules = [how, _CRITERIA * terms.has_judge, _TASKS * bool(terms.executor), f"Use at most {terms.most_steps} steps."]
    parts = ["\n".join(filter(None, rules)), f"Goal: {request['goal']}", f"Tools: {as_text(request['tools'])}"]
    parts += [f"Your plan {number} did not work. {said}" for number, said in enumerate(request["feedback"], 1)]
    if previous is not None:
        parts.append(f"That plan was: {roles.shown(previous)}")
    if request["done"]:
        calls = (f"- {one['tool']} ({one['step']}) gave {as_text(one['value'])}" for one in request["done"])
        parts.append("\n".join(["These calls have had their effect, and a new plan cannot read them:", *calls]))
    return "\n\n".join(parts)


def _in_words(error: Error, plan: Scope) -> str:
    step = _step_at(error["step"].removeprefix(plan.path))
    return f"{f'The step {step} failed' if step else 'The plan was refused'}: {error['message']}"


def _step_at(path: str) -> str:
    """As the planner knows it: without the plan's number, and the parts of a path that are ours."""
    return "/".join(part for part in path.split("/")[1:] if "-" not in part)


def _brief(value: Any) -> Any:
    text = roles.shown(value, _LONGEST_DONE)
    return value if len(text) <= _LONGEST_DONE else text
