"""A planner writes a workflow, the broker checks it and runs it, and what goes wrong goes back to the planner."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

from substrate import strictjson
from substrate.agents.rights import Rights
from substrate.errors import Reason, SubstrateError
from substrate.strictjson import JsonObject
from substrate.workflows import roles
from substrate.workflows.calling import call_at
from substrate.workflows.checker import UNTRUSTED, all_steps
from substrate.workflows.definition import Plan, Step, Workflow
from substrate.workflows.evaluating import Oversight
from substrate.workflows.loading import checked
from substrate.workflows.machine import STOPPED, Failed, Machine, Scope, present
from substrate.workflows.state import Node
from substrate.workflows.templates import as_text

CHECK = "substrate.workflow_check"

_Block: TypeAlias = Callable[[Node, Mapping[str, Step], Any, Scope], Any]

# A person's no, or an empty purse, is not for a planner to find a way round.
_FINAL = (STOPPED, Reason.APPROVAL_DENIED, Reason.APPROVAL_EXPIRED, Reason.BUDGET_SPENT, Reason.REVOKED)
_STEP = {
    "type": "object",
    "properties": {
        "call": {"type": "string"},
        "with": {"type": "object"},
        "task": {"type": "string"},
        "needs": {"type": "array", "items": {"type": "string"}},
        "success": {"type": "object", "properties": {"that": {"type": "string"}, "criteria": {"type": "string"}}},
    },
    "required": ["success"],
}
_SCHEMA = {
    "type": "object",
    "properties": {"steps": {"type": "object", "additionalProperties": _STEP, "minProperties": 1}, "output": {}},
    "required": ["steps"],
}
_PROMPT = """Plan how to reach a goal with tools. Answer with JSON alone, like this:

{{"steps": {{
  "first": {{"call": "provider.tool", "with": {{"name": "x"}}, "success": {{"that": "value.size() > 0"}}}},
  "second": {{"call": "provider.other", "with": {{"text": "${{{{ steps.first.value }}}}"}},
             "success": {{"criteria": "In words."}}}}
}}, "output": "${{{{ steps.second.value }}}}"}}

Use at most {most} steps, named with letters, digits and underscores. Steps run side by side unless one reads another or
lists it in "needs". Each has "success": "that" is a CEL expression on the step's `value`, and "criteria" says it in
words.{tasks}

Goal: {goal}

Tools: {tools}{past}"""
_TASKS = ' In place of "call" and "with", a step may give a "task" in words, for an assistant to carry out.'


def planned(machine: Machine, node: Node, plan: Plan, scope: Scope, block: _Block) -> Any:
    goal = machine.once(node, "goal", lambda: as_text(machine.fill(plan.goal, scope)))
    staff = [plan.planner.call, *filter(None, [plan.executor, plan.evaluator.call if plan.evaluator else None])]
    tools = roles.described(machine, scope, [*plan.tools, *staff])
    oversight = Oversight(plan, goal, scope, tools, machine.once(node, "before", lambda: len(machine.nodes)))
    feedback: list[str] = []
    for number in range(1, plan.replans + 2):
        asking = scope.at(f"planner-{number}")
        request = partial(_request, machine, oversight, feedback)
        ask = partial(
            roles.consult, machine, scope=asking, role=plan.planner, tool=tools.get(plan.planner.call), request=request
        )
        answer = present(machine.node(asking, "call", ask, "planner"))
        inner = replace(scope.at(f"plan-{number}"), names={"input": {"goal": goal}, "run": scope.names["run"]})
        inner = replace(inner, trusted=False, oversight=oversight)
        try:
            return machine.node(inner, "plan", partial(_carry_out, machine, answer, oversight, inner, block))
        except Failed as failure:
            if failure.error["reason"] in _FINAL:
                raise
            step = failure.error["step"].removeprefix(inner.path).strip("/")
            feedback.append(
                f"{f'The step {step} failed' if step else 'The plan was refused'}: {failure.error['message']}"
            )
    raise Failed(Reason.OUT_OF_BOUNDS, f"None of {len(feedback)} plans reached the goal. {feedback[-1]}")


def _carry_out(machine: Machine, answer: Any, over: Oversight, scope: Scope, block: _Block, node: Node) -> Any:
    plan = over.plan
    if not (isinstance(answer, dict) and isinstance(answer.get("steps"), dict)):
        raise Failed(Reason.BAD_WORKFLOW, 'Answer with one JSON object whose "steps" is an object of named steps.')
    steps = {name: _with_task(step, over) for name, step in answer["steps"].items()}
    document = {"workflow": "plan", "steps": steps, "output": answer.get("output")}
    workflow = _read(strictjson.dump(document), plan.max_steps, plan.evaluator is not None)
    if isinstance(workflow, str):
        raise Failed(Reason.BAD_WORKFLOW, workflow)
    within = [*plan.tools, *filter(None, [plan.executor])]
    found = call_at(machine, scope.at("checked-tools"), CHECK, lambda: {"workflow": document, "within": within})
    if faults := (present(found) or {"faults": [{"text": "It is too large."}]})["faults"]:
        raise Failed(Reason.BAD_WORKFLOW, "\n".join(fault["text"] for fault in faults))
    return block(node, workflow.steps, workflow.output, scope)


def _with_task(step: Any, over: Oversight) -> Any:
    executor = over.plan.executor
    if not (executor and isinstance(step, dict) and isinstance(task := step.get("task"), str)):
        return step
    prompt = task + "${{ feedback == null ? '' : ' Your last answer was not accepted: ' + feedback }}"
    request = {"task": task, "prompt": prompt, "feedback": "${{ feedback }}", "goal": "${{ input.goal }}"}
    rest = {key: value for key, value in step.items() if key != "task"}
    return rest | {"call": executor, "with": roles.wanted_by(over.tools.get(executor), request)}


@lru_cache(maxsize=64)
def _read(content: bytes, most_steps: int, has_judge: bool) -> Workflow | str:
    """The plan, or what is wrong with it."""
    if len(content) > UNTRUSTED.bytes:
        return f"The plan is over {UNTRUSTED.bytes} bytes. Make it shorter."
    try:
        workflow = checked(strictjson.parse(content), limits=replace(UNTRUSTED, steps=most_steps), planned=True)
    except SubstrateError as error:
        return error.message
    except ValueError:
        return "The plan is not valid JSON."
    for at, step in all_steps(workflow):
        where, success = ".".join(map(str, at)), step.success
        if step.plan or step.agent or step.signal or (success and success.judge):
            return f"{where}: a plan may not use `plan`, `agent`, `signal` or `judge`."
        if step.call and not (success and (success.that or (success.criteria and has_judge))):
            return f'{where}: give it "success" with "that"' + ' or "criteria"' * has_judge + "."
    return workflow


def _request(machine: Machine, over: Oversight, feedback: list[str]) -> JsonObject:
    plan, prefix = over.plan, f"{over.scope.path}/plan-"
    listed = Rights(plan.tools)
    tools = [tool for name, tool in over.tools.items() if listed.names(name)]
    done = [
        {"step": path.removeprefix(prefix).partition("/")[2], "tool": node["tool"], "value": node.get("value")}
        for path, node in machine.nodes.items()
        if path.startswith(prefix)
        and node.get("role") == "executor"
        and node["state"] == "succeeded"
        and "tool" in node
    ]
    past = "".join(f"\n\nYour plan {number} did not work. {said}" for number, said in enumerate(feedback, 1))
    if done:
        past += "\n\nThese calls have had their effect, and a new plan cannot read them by name:\n"
        past += "\n".join(f"- {one['tool']} ({one['step']}) gave {roles.shown(one['value'], 1000)}" for one in done)
    prompt = _PROMPT.format(
        most=plan.max_steps, tasks=_TASKS * bool(plan.executor), goal=over.goal, tools=as_text(tools), past=past
    )
    return {
        "goal": over.goal,
        "tools": tools,
        "feedback": list(feedback),
        "done": done,
        "prompt": prompt,
        "schema": _SCHEMA,
    }
