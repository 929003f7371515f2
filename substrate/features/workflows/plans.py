"""A planner writes a workflow, the broker checks it and runs it, and what goes wrong goes back to the planner.

Nothing in a planner's answer is trusted.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Self, TypeAlias

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Fault, refuse_faults
from substrate.config.source import KeyPath
from substrate.features.workflows import evaluation, repeats
from substrate.features.workflows.actions import call_at
from substrate.features.workflows.checker import NO_FILE, UNTRUSTED, all_steps, checked
from substrate.features.workflows.definition import Plan, Step, Workflow
from substrate.features.workflows.machine import ABSENT, Failed, Machine, PlanRules, Scope
from substrate.features.workflows.side_effects import CHECK, is_within, undone
from substrate.features.workflows.state import Error, Node, is_first_edition
from substrate.features.workflows.templates import as_text

_DEEPEST_PLAN = 32
_INPUT = {"type": "object", "properties": {"goal": {"type": "string"}}}
_ACTIONS = ("call", "value", "sleep", "steps", "route")
_FEEDBACK = "${{ feedback == null ? '' : 'Your last answer was not accepted: ' + feedback + '\\n\\n' }}"
_TOO_LONG = f"The plan is over {UNTRUSTED.bytes} bytes. Make it shorter."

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


@dataclass(frozen=True, slots=True)
class PlanLimits:
    """What a plan is held to, beside the limits on every workflow that no operator wrote."""

    most_steps: int
    tools: tuple[str, ...]
    has_judge: bool
    executor: str | None
    executor_takes: tuple[tuple[str, str], ...]
    """The names of its arguments, each with that of the member of the request that it gets."""

    @classmethod
    def of(cls, plan: Plan, tools: dict[str, JsonObject]) -> Self:
        members = {name: name for name in ("task", "prompt", "feedback", "goal")}
        takes = evaluation.wanted_by(tools.get(plan.executor or ""), members)
        offered = tuple(evaluation.on_offer(tools, plan.tools))
        return cls(plan.max_steps, offered, plan.evaluator is not None, plan.executor, tuple(takes.items()))


def document_in(answer: Any) -> bytes:
    """Models like to put words or a fence around their JSON."""
    if answer is ABSENT:
        raise Failed(Reason.BAD_WORKFLOW, _TOO_LONG)
    if isinstance(answer, str):
        return answer[answer.find("{") : answer.rfind("}") + 1].encode(errors="replace") or b"null"
    return strictjson.dump(answer)


def read(content: bytes, terms: PlanLimits) -> tuple[JsonObject, Workflow]:
    """As data and parsed, with each `task` made a call. Raises `Failed`, with words for the planner."""
    found = _TOO_LONG if len(content) > UNTRUSTED.bytes else _read(content, terms)
    if isinstance(found, str):
        raise Failed(Reason.BAD_WORKFLOW, found)
    return found


@lru_cache(maxsize=256)
def _read(content: bytes, terms: PlanLimits) -> tuple[JsonObject, Workflow] | str:
    """Every walk of a run comes by here."""
    try:
        answer = strictjson.parse(content, max_depth=_DEEPEST_PLAN)
    except ValueError as fault:
        return f"The plan is not valid JSON: {fault}."
    except SubstrateError:
        return f"The plan is nested more than {_DEEPEST_PLAN} deep. Flatten it."
    if not (isinstance(answer, dict) and isinstance(answer.get("steps"), dict)):
        return 'Answer with one JSON object whose "steps" is an object of named steps.'
    document = {"workflow": "plan", "input": _INPUT, "steps": answer["steps"], "output": answer.get("output")}
    steps = dict(_raw_steps(document, ()))
    if len(steps) > terms.most_steps:
        return f"{len(steps)} steps are too many. The limit is {terms.most_steps}."
    tasks = {at for at, step in steps.items() if isinstance(step, dict) and _assign(step, terms)}
    try:
        workflow = checked(document, limits=UNTRUSTED, planned=True)
        faults = (fault for at, step in all_steps(workflow) for fault in _faults(at, step, terms, at in tasks))
        refuse_faults(NO_FILE, faults)
    except SubstrateError as error:
        return error.message
    return document, workflow


def _raw_steps(block: JsonObject, at: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    steps, route = block.get("steps"), block.get("route")
    inner: list[tuple[KeyPath, Any]] = []
    inner += [((*at, "steps", name), step) for name, step in steps.items()] if isinstance(steps, dict) else []
    inner += [((*at, "route", index), step) for index, step in enumerate(route)] if isinstance(route, list) else []
    for where, step in inner:
        yield where, step
        if isinstance(step, dict):
            yield from _raw_steps(step, where)


def _assign(step: JsonObject, terms: PlanLimits) -> bool:
    """Makes a step that is a task a call of the executor. Any other `task` is left for the checker to refuse."""
    if not (terms.executor and isinstance(step.get("task"), str)) or step.get("call") or step.get("with"):
        return False
    task = step.pop("task")
    offer = {"task": task, "prompt": _FEEDBACK + task, "feedback": "${{ feedback }}", "goal": "${{ input.goal }}"}
    step |= {"call": terms.executor, "with": {name: offer[member] for name, member in terms.executor_takes}}
    return True


def _faults(at: KeyPath, step: Step, terms: PlanLimits, is_task: bool) -> Iterator[Fault]:
    success, action = step.success, step.actions[0]
    if action not in _ACTIONS:
        yield Fault((*at, action), f"a plan may not use this. It may use: {', '.join(_ACTIONS)}.")
    if step.on_error != "fail":  # it would pass over an evaluator's verdict, or a person's
        yield Fault((*at, "on_error"), "a plan may not go on after a failure. Remove this.")
    for key in sorted({"judge", "otherwise", "approvers"} & success.model_fields_set) if success else ():
        yield Fault((*at, "success", key), "this is not for a plan to choose. Remove it.")
    if (step.call or success) and not (success and (success.that or (success.criteria and terms.has_judge))):
        yield Fault(at, 'give it "success" with "that"' + ' or "criteria"' * terms.has_judge + ".")
    calls = {("call",): None if is_task else step.call, ("undo", "call"): step.undo.call if step.undo else None}
    for where, name in calls.items():
        if name and name not in terms.tools:
            hint = suggestion(name, terms.tools) or " Use only the tools that are listed for you."
            yield Fault((*at, *where), f"there is no tool {name} that you may call here.{hint}")


def planned(machine: Machine, node: Node, plan: Plan, scope: Scope, block: _Block) -> Any:
    goal = machine.once(node, "goal", lambda: as_text(machine.fill(plan.goal, scope)))
    staff = filter(None, [plan.planner.call, plan.executor, plan.evaluator.call if plan.evaluator else None])
    tools = evaluation.described(machine, scope, [*plan.tools, *staff])
    planning = _Planning(machine, plan, goal, scope, tools, PlanLimits.of(plan, tools), block)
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
            if failure.error["reason"] in evaluation.FINAL:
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
    terms: PlanLimits
    block: _Block
    feedback: list[str] = field(default_factory=list)
    """Why each plan so far did not work."""
    previous: Any = None

    def ask(self, number: int) -> Any:
        scope, role = self.scope.at(f"planner-{number}"), self.plan.planner

        def work(node: Node) -> Any:
            if self.feedback:
                node["note"] = f"Replan {number - 1} of {self.plan.replans}. {self.feedback[-1]}"
            return evaluation.consult(self.machine, node, scope, role, self.tools.get(role.call), self._request)

        return self.machine.node(scope, "call", work, "planner")

    def carry_out(self, answer: Any, scope: Scope, node: Node) -> Any:
        document, workflow = read(document_in(answer), self.terms)
        plan_rules = PlanRules(self.plan, self.goal, self.scope, self.tools, node.setdefault("memo", {}))
        self._check(document, plan_rules.within, scope.at("broker-check"))
        names = {"input": {"goal": self.goal}, "run": scope.names["run"]}  # and nothing of the workflow around it
        inside = Scope(scope.path, names, trusted=False, halting=scope.halting, plan_rules=plan_rules)
        return self.block(node, workflow.steps, workflow.output, inside)

    def _check(self, document: JsonObject, within: tuple[str, ...], scope: Scope) -> None:
        """Against the starter's rights as they are now, and the tools' schemas."""
        found = call_at(self.machine, scope, CHECK, lambda: {"workflow": document, "within": list(within)})
        if faults := evaluation.listed_in(found, "faults", "text"):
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
        calls = [(path, one["tool"], one.get("value", "[not known]")) for path, one in reversed(before.items())]
        calls += [
            (path, node["tool"], machine.shown(machine.value_at(path)))
            for path, node in machine.nodes.items()
            if path.startswith(prefix) and "tool" in node and not any(is_within(path, step) for step in taken_back)
            if (node.get("role"), node["state"]) == ("executor", "succeeded")
        ]
        return [
            {"step": _step_at(path.removeprefix(prefix)), "tool": tool, "value": _brief(value)}
            for path, tool, value in calls[-_MOST_DONE:]
        ]


def _prompt(how: str, request: JsonObject, terms: PlanLimits, previous: Any) -> str:
    rules = [how, _CRITERIA * terms.has_judge, _TASKS * bool(terms.executor), f"Use at most {terms.most_steps} steps."]
    parts = ["\n".join(filter(None, rules)), f"Goal: {request['goal']}", f"Tools: {as_text(request['tools'])}"]
    parts += [f"Your plan {number} did not work. {reason}" for number, reason in enumerate(request["feedback"], 1)]
    if previous is not None:
        parts.append(f"That plan was: {evaluation.shown(previous)}")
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
    text = evaluation.shown(value, _LONGEST_DONE)
    return value if len(text) <= _LONGEST_DONE else text
