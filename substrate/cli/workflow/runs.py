"""`substrate workflow`: the commands that take a run."""

import time
from enum import StrEnum
from typing import Annotated

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.printable import remark
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import duration, misuse, read_value
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Remark, Table, confirmed, plural
from substrate.cli.results import call_answer, event_printer
from substrate.cli.session import Session
from substrate.cli.workflow.run_view import trace_lines
from substrate.features.workflows.side_effects import undo_path
from substrate.model.call import Call, CallError, State

app = Commands()

IdempotencyKey = Annotated[str | None, option("KEY", "Using it again gives the first run.")]
Timeout = Annotated[str | None, option("DURATION", "Then the run is stopped and undone.")]
NoWait = Annotated[bool, option("--no-wait", "Print the run's id once it has begun.")]

_Id = Annotated[str, argument("RUN", "As `substrate workflow list` shows it.")]
_Value = Annotated[str | None, argument("[JSON]", "A value. Or @FILE, or -.")]

_SECONDS_TO_BEGIN = 10
_SECONDS_BETWEEN_LOOKS = 0.2


class _Finding(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRY = "retry"


@app.command("list")
def list_runs(
    session: Session,
    every: Annotated[bool, option("--all", "Also those that have ended.")] = False,
    limit: Annotated[int, option("--limit -n N", "The newest N.", min=1)] = 50,
) -> Answer:
    """List your runs, newest first. An operator sees everyone's."""
    found = session.listing(session.widest("workflow_list"), "runs", limit + 1, ended=every, limit=min(limit + 1, 500))
    empty = "There is no run." if every else "No run is under way. --all shows those that have ended."
    rows = ([one[name] for name in ("id", "workflow", "agent", "status", "started")] for one in found[:limit])
    more = Remark(f"These are the newest {limit}. For more, give --limit.") if len(found) > limit else None
    return Answer(found[:limit], Table(["id", "workflow", "agent", "state", "started"], rows, empty), more)


@app.command()
def show(
    session: Session, id: _Id, values: Annotated[bool, option("--values", "Also what each step gave.")] = False
) -> Answer:
    """Show a run as a tree of its steps, with their attempts, times and cost."""
    trace = _about(session, session.widest("workflow_get"), id, values=values)
    return Answer(trace, trace_lines(trace))


@app.command()
def signal(
    session: Session, id: _Id, name: Annotated[str, argument("SIGNAL", "Its name.")], value: _Value = None
) -> Answer:
    """Send a run a signal. If no step waits for it yet, it is kept until one does."""
    return _status(_about(session, "substrate.workflow_signal", id, name=name, value=read_value(value)))


@app.command()
def resolve(
    session: Session,
    id: _Id,
    step: Annotated[str, argument("STEP", "Its path, as `substrate workflow show` gives it.")],
    finding: Annotated[_Finding, argument("succeeded|failed|retry", "What became of it.")],
    value: _Value = None,
) -> Answer:
    """Say what became of a call whose outcome is unknown: it succeeded, with a value, failed, or is to run again."""
    if value is not None and finding is not _Finding.SUCCEEDED:
        raise misuse("Only a step that succeeded has a value. Leave it out.")
    terms = {"step": step, "outcome": finding.value, "value": read_value(value)}
    return _status(_about(session, "admin.workflow_resolve", id, **terms))


@app.command()
def cancel(session: Session, id: _Id) -> Answer:
    """Stop a run, and undo what it did. An operator may stop anyone's."""
    getter = session.widest("workflow_get")
    trace = _about(session, getter, id)
    if trace["ended"]:
        raise SubstrateError(Reason.CONFLICT, f"The run has ended already: {trace['status']}.")
    session.ask(session.widest("call_cancel"), id=id)
    return _status(_about(session, getter, id))


@app.command()
def undo(
    session: Session,
    id: _Id,
    yes: Annotated[bool, option("--yes", "Call them without asking.")] = False,
    no_wait: Annotated[bool, option("--no-wait", "Do not wait for them to end.")] = False,
) -> Answer:
    """Call the undos that an ended run has left, as yourself. Exit with 1 if one of them does not succeed."""
    trace = _about(session, "admin.workflow_get", id)
    owing = [_about(session, "admin.workflow_get", inner) for inner in trace["undos_in"]]
    if trace["undos"] or not owing:
        owing.append(trace)
    undos = [one for run in owing for one in run["undos"]]
    if undos and not yes:
        remark(f"{trace['agent']} started this run. These calls would be made with your rights:")
        for one in undos:
            remark(f"  {one['step']}: {one['call']} {strictjson.dumps(one['with'], ensure_ascii=False)}")
        if not confirmed("Make them?"):
            raise misuse("Nothing was called. To make these calls, give --yes.")
    if no_wait:
        begun = [_about(session, "admin.workflow_undo", run["id"]) for run in owing]
        return _status(begun[-1])
    ended, nodes = [], {}
    for run in owing:
        _about(session, "admin.workflow_undo", run["id"])
        while (after := _about(session, "admin.workflow_get", run["id"]))["status"] == "undoing":
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        ended.append(after)
        found, where = {node["path"]: node for node in after["steps"]}, "" if run is trace else f"{run['id']}/"
        for step in (one["step"] for one in run["undos"]):
            nodes[where + step] = found.get(undo_path(step), {"state": "waiting"})
    return _undone(ended, nodes)


@app.command()
def replay(session: Session, id: _Id) -> Answer:
    """Rebuild a run from its history, with no calls. Exit with 1 if that differs from what is stored."""
    replayed = _about(session, session.widest("workflow_replay"), id)
    if replayed["divergence"]:
        return Answer(replayed, f"The replay diverges. {replayed['divergence']}", failed=True)
    return Answer(replayed, f"Replayed {plural(replayed['events'], 'event')}, and reached the stored state.")


@app.command()
def fork(
    session: Session,
    id: _Id,
    step: Annotated[str, argument("STEP", "A step at the top of the workflow.")],
    latest: Annotated[bool, option("--latest", "Use the config's present version of it.")] = False,
    again: Annotated[bool, option("--again", "Repeat also the calls whose effects still stand.")] = False,
    idempotency_key: IdempotencyKey = None,
    timeout: Timeout = None,
    no_wait: NoWait = False,
) -> Answer:
    """Run an ended run again from a step, as a new run. Earlier steps are kept, unless they were undone."""
    tool, arguments = session.widest("workflow_fork"), {"id": id, "step": step, "latest": latest, "again": again}
    return start(session, tool, arguments, idempotency_key, timeout, no_wait)


def start(session: Session, tool: str, body: JsonObject, key: str | None, timeout: str | None, no_wait: bool) -> Answer:
    """Call a tool that begins a run, and answer as `substrate call` would."""
    limit, on_event = duration(timeout, "--timeout"), event_printer(session)
    made = session.client.call(
        tool, body, timeout=limit, idempotency_key=key, wait=not no_wait, check=False, on_event=on_event
    )
    return call_answer(_begun(session, made) if no_wait else made, id_only=no_wait)


def _begun(session: Session, call: Call) -> Call:
    """A run begins, or is refused, a moment after its call is on disk. Only then can the next command find it."""
    deadline = time.monotonic() + _SECONDS_TO_BEGIN
    while call.state is State.RUNNING and time.monotonic() < deadline:
        if not session.client.call("substrate.workflow_get", {"id": call.id}, check=False).error:
            break
        if State(session.ask("substrate.call_get", id=call.id)["state"]).final:
            return session.client.wait(call.id, check=False)
        time.sleep(0.05)
    return call


def _about(session: Session, tool: str, id: str, **arguments: object) -> JsonObject:
    try:
        return dict(session.ask(tool, id=id, **arguments))
    except CallError as error:
        if error.reason == Reason.BAD_ARGUMENTS and error.details.get("field") == "/id":
            advice = f"{id[:64]!r} is not the id of a run. `substrate workflow list --all` shows them."
            raise misuse(advice) from None
        raise


def _undone(traces: list[JsonObject], undos: dict[str, JsonObject]) -> Answer:
    states = {step: one["state"] for step, one in undos.items()}
    rows = ([step, one["state"], one.get("error", {}).get("message")] for step, one in undos.items())
    doubt = "The outcome of an undo is unknown. `substrate workflow show {id}` says what to do."
    return Answer(
        {"id": traces[-1]["id"], "status": traces[-1]["status"], "undos": states},
        Table(["undo of", "state", "error"], rows),
        alerts=(doubt.format_map(one) for one in traces if one["status"] == "unknown"),
        failed=any(state != "succeeded" for state in states.values()),
    )


def _status(run: JsonObject) -> Answer:
    return Answer({"id": run["id"], "status": run["status"]}, f"Done. Its state is now {run['status']}.")
