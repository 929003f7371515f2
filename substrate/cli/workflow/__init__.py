"""`substrate workflow`: the commands that take a workflow's file. `runs` has those that take a run."""

import os
from pathlib import Path
from typing import Annotated

import typer

from substrate.base import strictjson
from substrate.base.errors import Reason as Reason
from substrate.base.errors import SubstrateError
from substrate.base.names import suggestion
from substrate.base.printable import remark
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse, read_value
from substrate.cli.edits import add_document, check_each, files_in
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Remark, View, plural
from substrate.cli.session import Session
from substrate.cli.workflow import plan, runs
from substrate.config.documents import Document, Fault, plain_data, read_source, refuse_faults
from substrate.config.source import Source
from substrate.config.validation import published_schema
from substrate.features.workflows.checker import (
    UNTRUSTED,
    advice_for,
    all_steps,
    checked,
    parse_workflow,
    read_workflow,
)
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.diagram import mermaid_of

app = Commands(help="Check, draw and run durable workflows, and follow and steer their runs.")
app.add_typer(plan.app)
app.add_typer(runs.app)


@app.command()
def check(
    session: Session,
    files: Annotated[list[Path], argument("FILE...", "Files or folders.")],
    offline: Annotated[bool, option("--offline", "Ask no broker, and so leave tools unchecked.")] = False,
) -> Answer:
    """Find a workflow's faults, by line. A running broker also checks its tools and their arguments."""
    runner = None if offline else _runner_if_running(session)

    def check_one(path: Path) -> JsonObject:
        document = read_workflow(source := read_source(path))
        if runner:
            _check_tools(session, source, runner)
        advice = [source.describe(*one) for one in advice_for(parse_workflow(document.content))]
        return _summary(path, document) | {"tools_checked": runner is not None, "advice": advice}

    paths = (path for given in files for path in files_in(given))
    advice = Remark("No broker is running. Start one to check the tools and their arguments too.")
    return Answer(check_each(paths, check_one, _verdict, as_json=session.json), None if runner or offline else advice)


@app.command()
def draw(file: Annotated[Path, argument("FILE", "The workflow's file.")]) -> View:
    """Print a workflow as a Mermaid flowchart."""
    return mermaid_of(parse_workflow(read_workflow(read_source(file)).content))


@app.command()
def run(
    session: Session,
    workflow: Annotated[str, argument("FILE|NAME", "A file, or a workflow of the config.")],
    input: Annotated[str, argument("[JSON]", "Its input: an object, @FILE, or -.")] = "{}",
    idempotency_key: runs.IdempotencyKey = None,
    timeout: runs.Timeout = None,
    no_wait: runs.NoWait = False,
) -> Answer:
    """Run a workflow and print its output. Ctrl-C cancels the run, and what it did is undone."""
    arguments = read_value(input)
    if not isinstance(arguments, dict):
        raise misuse("""A workflow's input is an object, like '{"name": "value"}'.""")
    if _is_file(workflow):
        source = read_source(Path(workflow))
        document, tool = read_workflow(source), session.widest("workflow_run")
        _check_tools(session, source, tool)
        arguments = {"workflow": strictjson.load(document.content), "input": arguments}
    else:
        tool = _tool_of(session, workflow)
    return runs.start(session, tool, arguments, idempotency_key, timeout, no_wait)


@app.command()
def add(session: Session, file: Annotated[Path, typer.Argument(help="It stays where it is.")]) -> None:
    """Check a workflow, add its file to the config's `workflows`, and reload. It becomes the tool NAME.run."""
    added = _summary(file := file.absolute(), read_workflow(read_source(file)))
    session.show(add_document(session, "workflow", file, added, f"Its tool is {added['name']}.run."))
    # Only now, and only as a warning: it may call itself, or a workflow that is added next.
    if not session.json and (runner := _runner_if_running(session)):
        try:
            _check_tools(session, read_source(file), runner)
        except SubstrateError as error:
            remark(f"It will be refused until this is mended:\n{error.message}")


@app.command()
def schema() -> View:
    """Print the JSON Schema of a workflow's file, for editors."""
    return strictjson.dumps(published_schema(Workflow), indent=2)


def _runner_if_running(session: Session) -> str | None:
    with session.if_running():
        return session.widest("workflow_run")
    return None


def _check_tools(session: Session, source: Source, runner: str) -> None:
    """The broker gets data and names keys, so the lines are found here."""
    data = plain_data(source)
    if not runner.startswith("admin."):
        checked(data, source, UNTRUSTED)
    found = session.ask("substrate.workflow_check", workflow=data)["faults"]
    refuse_faults(source, (Fault(tuple(fault["where"]), fault["problem"]) for fault in found))


def _is_file(given: str) -> bool:
    """A file wins over the config's workflow of that name, and that over a folder."""
    path = Path(given)
    return path.is_file() or os.sep in given or path.suffix not in ("", ".run")


def _tool_of(session: Session, given: str) -> str:
    tools = (tool["name"] for tool in session.client.tools() if "substrate/version" in tool.get("_meta", ()))
    names = [tool.removesuffix(".run") for tool in tools if tool.endswith(".run")]
    if (name := given.removesuffix(".run")) not in names:
        known = f" There are: {', '.join(names[:20])}." if names else " Add one with `substrate workflow add FILE`."
        problem = f"{given} is neither a file nor a workflow that you may run.{suggestion(name, names) or known}"
        raise misuse(problem)
    return f"{name}.run"


def _summary(path: Path, document: Document) -> JsonObject:
    steps = sum(1 for _ in all_steps(parse_workflow(document.content)))
    return {"file": str(path), "name": document.name, "version": document.version, "steps": steps}


def _verdict(summary: JsonObject) -> str:
    found = f"{summary['name']} has {plural(summary['steps'], 'step')} and no fault."
    return "\n".join([found + " Its tools were not checked." * (not summary["tools_checked"]), *summary["advice"]])
