"""`substrate workflow plan`: a planner, an executor and an evaluator, with no file to write."""

from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli import runs
from substrate.cli.options import with_session
from substrate.cli.session import Session
from substrate.config.validation import validate
from substrate.features.workflows.checker import NO_FILE
from substrate.features.workflows.definition import Plan

app = typer.Typer()


def _count(help: str, name: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        metavar="N", help=f"{help} Default: {Plan.model_fields[name].default}."
    )
    return option


@app.command()
@with_session
def plan(
    session: Session,
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What to achieve, in words.")],
    planner: Annotated[str, typer.Option(metavar="TOOL", help="Writes the plan, as a model's `ask` can.")],
    tools: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="What a plan may call. More patterns may follow.")
    ] = None,
    more: Annotated[list[str] | None, typer.Argument(metavar="PATTERN", help="More for --tools.")] = None,
    evaluator: Annotated[str | None, typer.Option(metavar="TOOL", help="Judges each step.")] = None,
    executor: Annotated[str | None, typer.Option(metavar="TOOL", help="Carries out steps given in words.")] = None,
    accept: Annotated[str | None, typer.Option(metavar="CEL", help="Must hold of each step's `value`.")] = None,
    retries: Annotated[int | None, _count("How often a step may run again.", "retries")] = None,
    replans: Annotated[int | None, _count("How often the planner may be asked again.", "replans")] = None,
    max_steps: Annotated[int | None, _count("The most steps in a plan.", "max_steps")] = None,
    escalate: Annotated[bool, typer.Option(help="Whether the evaluator may turn to a person.")] = True,
    approver: Annotated[list[str] | None, typer.Option(metavar="NAME", help="The group or agent to ask.")] = None,
    idempotency_key: runs.IdempotencyKey = None,
    timeout: runs.Timeout = None,
    no_wait: runs.NoWait = False,
) -> None:
    """Have a planner write a workflow for a goal, and run it, with each step evaluated. Ctrl-C cancels and undoes."""
    if not (tools or executor):
        raise SubstrateError(Reason.BAD_USAGE, "A plan needs something to call. Give --tools 'files.*', or --executor.")
    if more and not tools:
        raise SubstrateError(Reason.BAD_USAGE, "The goal is one argument. Put it in quotes.")
    patterns = [pattern.strip() for given in (*(tools or ()), *(more or ())) for pattern in given.split(",")]
    roles = {"planner": planner, "evaluator": evaluator, "executor": executor}
    bounds = {"retries": retries, "replans": replans, "max_steps": max_steps, "escalate": escalate}
    terms = {"goal": "${{ input.goal }}", "tools": patterns, "accept": accept, "approvers": approver} | roles | bounds
    arguments = {"workflow": _workflow_of(terms), "input": {"goal": goal}}
    tool = session.widest("workflow_run")
    runs.start(session, tool, arguments, idempotency_key=idempotency_key, timeout=timeout, no_wait=no_wait)


def _workflow_of(terms: JsonObject) -> JsonObject:
    """The goal is its input, where no `${{` in it is read as an expression."""
    given = {name: value for name, value in terms.items() if value is not None}
    try:
        validate(Plan, given, NO_FILE)
    except SubstrateError as error:
        raise SubstrateError(Reason.BAD_USAGE, error.message) from None
    return {"workflow": "plan", "steps": {"goal": {"plan": given}}, "output": "${{ steps.goal.value }}"}
