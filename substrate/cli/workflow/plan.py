"""`substrate workflow plan`: a planner, an executor and an evaluator, with no file to write."""

from typing import Annotated, Any

import typer

from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer
from substrate.cli.session import Session
from substrate.cli.workflow import runs
from substrate.config.validation import validate
from substrate.features.workflows.checker import NO_FILE
from substrate.features.workflows.definition import Plan

app = Commands()


def _count(help: str, name: str) -> Any:
    return option("N", f"{help} Default: {Plan.model_fields[name].default}.")


@app.command()
def plan(
    session: Session,
    goal: Annotated[str, argument("GOAL", "What to achieve, in words.")],
    planner: Annotated[str, option("TOOL", "Writes the plan, as a model's `ask` can.")],
    tools: Annotated[list[str] | None, option("PATTERN", "What a plan may call. More patterns may follow.")] = None,
    more: Annotated[list[str] | None, argument("PATTERN", "More for --tools.")] = None,
    evaluator: Annotated[str | None, option("TOOL", "Judges each step.")] = None,
    executor: Annotated[str | None, option("TOOL", "Carries out steps given in words.")] = None,
    accept: Annotated[str | None, option("CEL", "Must hold of each step's `value`.")] = None,
    retries: Annotated[int | None, _count("How often a step may run again.", "retries")] = None,
    replans: Annotated[int | None, _count("How often the planner may be asked again.", "replans")] = None,
    max_steps: Annotated[int | None, _count("The most steps in a plan.", "max_steps")] = None,
    escalate: Annotated[bool, typer.Option(help="Whether the evaluator may turn to a person.")] = True,
    approver: Annotated[list[str] | None, option("NAME", "The group or agent to ask.")] = None,
    idempotency_key: runs.IdempotencyKey = None,
    timeout: runs.Timeout = None,
    no_wait: runs.NoWait = False,
) -> Answer:
    """Have a planner write a workflow for a goal, and run it, with each step evaluated. Ctrl-C cancels and undoes."""
    if not (tools or executor):
        raise misuse("A plan needs something to call. Give --tools 'files.*', or --executor.")
    if more and not tools:
        raise misuse("The goal is one argument. Put it in quotes.")
    patterns = [pattern.strip() for given in (*(tools or ()), *(more or ())) for pattern in given.split(",")]
    roles = {"planner": planner, "evaluator": evaluator, "executor": executor}
    bounds = {"retries": retries, "replans": replans, "max_steps": max_steps, "escalate": escalate}
    terms = {"goal": "${{ input.goal }}", "tools": patterns, "accept": accept, "approvers": approver} | roles | bounds
    arguments = {"workflow": _workflow_of(terms), "input": {"goal": goal}}
    tool = session.widest("workflow_run")
    return runs.start(session, tool, arguments, idempotency_key, timeout, no_wait)


def _workflow_of(terms: JsonObject) -> JsonObject:
    """The goal is its input, where no `${{` in it is read as an expression."""
    given = {name: value for name, value in terms.items() if value is not None}
    try:
        validate(Plan, given, NO_FILE)
    except SubstrateError as error:
        raise misuse(error.message) from None
    return {"workflow": "plan", "steps": {"goal": {"plan": given}}, "output": "${{ steps.goal.value }}"}
