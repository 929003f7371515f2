"""The tools that start, steer and show runs. An agent sees its own runs, and an operator all.

To cancel a run, cancel its call.
"""

import asyncio
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from substrate.base import money, strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Fault
from substrate.config.types import Name, Pattern
from substrate.features.workflows import compensation, rows, side_effects
from substrate.features.workflows.catalogue import is_filtered
from substrate.features.workflows.checker import MOST_FAULTS, NO_FILE, UNTRUSTED, checked
from substrate.features.workflows.definition import Word
from substrate.features.workflows.engine import Engine
from substrate.features.workflows.intake import owned
from substrate.features.workflows.needs import direct_needs
from substrate.features.workflows.reducer import ROOT, Replay
from substrate.features.workflows.repeats import check_not_built_on
from substrate.features.workflows.rows import StoredRun
from substrate.features.workflows.state import Barred, Event, Node, Reopened, Resolved, Run, Signalled
from substrate.features.workflows.toolcheck import misfits
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls import rows as calls
from substrate.kernel.providers.builtin import BuiltinCall, IdCursor, Kind, builtin, page_of

Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The run's id, which is that of its call.")]
_Document = Annotated[JsonObject, Field(description="With `workflow`, its name, and `steps`.")]
_Step = Annotated[str, Field(max_length=64, description="The step at the top of the workflow to begin again from.")]
_Latest = Annotated[bool, Field(description="Use the config's present version of the workflow.")]
_Again = Annotated[bool, Field(description="Repeat also the calls whose effects the run has left standing.")]
_Patterns = Annotated[list[Pattern], Field(max_length=200)]

_Ended = Annotated[bool, Field(description="Also those that have ended.")]
_Most = Annotated[int, Field(ge=1, le=500)]
_Values = Annotated[bool, Field(description="With each step's value.")]

_EVENTS_AT_ONCE = 50
_UNSHOWN = ("memo", "digest", "inner", "cleared")


class Misfit(BaseModel):
    where: list[str | int]
    problem: str
    text: str


class Checked(BaseModel):
    faults: list[Misfit]


class Described(BaseModel):
    tools: list[JsonObject]


class Steered(BaseModel):
    id: str
    status: str


class Stopped(BaseModel):
    runs: list[str]


class RunView(BaseModel):
    id: str
    workflow: str
    agent: str
    status: str = Field(
        description="running, unknown (it waits for a person), undoing, succeeded, failed or cancelled."
    )
    started: str
    ended: str | None


class RunList(BaseModel):
    runs: list[RunView]
    next: str | None


class Trace(RunView):
    version: str
    document: Any
    input: JsonObject
    output: Any
    error: JsonObject | None
    cost: str
    needs: dict[str, list[str]] = Field(description="Each step at the top, begun or not, with those it waits for.")
    steps: list[JsonObject] = Field(description="In the order in which they began. A `path` begins with its parent's.")
    not_undone: list[str] = Field(description="If it failed or was cancelled, the steps whose effects still stand.")
    unknown: list[str] = Field(description="The steps that it ended without learning of, and that a fork waits for.")
    undos: list[JsonObject] = Field(
        description="Those that it ended without: `step`, `call`, and for operators `with`."
    )
    undos_in: list[str] = Field(description="The runs that it called and that have such undos, the latest first.")


class Replayed(BaseModel):
    events: int
    divergence: str | None


_Limit = Annotated[_Most, Field(description="The most to list.")]
_OnlyAgent = Annotated[Name | None, Field(description="Only this agent's.")]
_Resolution = Annotated[Literal["succeeded", "failed", "retry"], Field(description="What became of it.")]
_Input = Annotated[JsonObject | None, Field(description="The workflow's input.")]
_AgentName = Annotated[Name, Field(description="The agent's name.")]
_SignalName = Annotated[Word, Field(description="The signal's name.")]
_SignalValue = Annotated[Any, Field(description="What the step is given.")]
_ToolPatterns = Annotated[_Patterns, Field(description="Globs of tools.")]


class RunTools:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._host = engine.host
        self._store = engine.store

    @builtin("substrate.workflow_run", Kind.STORED)
    async def run_own(self, workflow: _Document, input: _Input = None) -> Any:
        """Run a workflow of your own, whose steps have your rights. It outlives your connection."""

    @builtin("admin.workflow_run", Kind.STORED)
    async def run_trusted(self, workflow: _Document, input: _Input = None) -> Any:
        """Run a workflow as if the config had it, without the limits on those that agents bring."""

    @builtin("substrate.workflow_fork", Kind.STORED)
    async def fork_own(self, id: Id, step: _Step, latest: _Latest = False, again: _Again = False) -> Any:
        """Run one of your ended runs again from a step. Earlier steps are kept, unless they were undone."""

    @builtin("admin.workflow_fork", Kind.STORED)
    async def fork_any(self, id: Id, step: _Step, latest: _Latest = False, again: _Again = False) -> Any:
        """Run anyone's ended run again from a step, with your own rights."""

    @builtin("substrate.workflow_signal", Kind.CHANGE, object="name")
    async def signal(self, call: BuiltinCall, id: Id, name: _SignalName, value: _SignalValue = None) -> Steered:
        """Send a run the signal that one of its steps waits for, or will."""
        return await self._steer(call, id, Signalled(at_ms=self._store.now_ms(), by=call.agent, name=name, value=value))

    @builtin("admin.workflow_resolve", Kind.CHANGE)
    async def resolve(
        self,
        call: BuiltinCall,
        id: Id,
        step: Annotated[str, Field(max_length=1000, description="Its path, as the run's trace gives it.")],
        outcome: _Resolution,
        value: Annotated[Any, Field(description="What a call that succeeded would have given.")] = None,
    ) -> Steered:
        """Say what became of a step whose call is `unknown`: it had its effect, it failed, or it should run again."""
        event = Resolved(at_ms=self._store.now_ms(), by=call.agent, step=step, outcome=outcome, value=value)
        return await self._steer(call, id, event)

    @builtin("admin.workflow_undo", Kind.CHANGE)
    async def undo(self, call: BuiltinCall, id: Id) -> Steered:
        """Call, with your own rights, the undos that an ended run has left. Read them first: its trace has `undos`."""
        stored = owned(await self._engine.lock(call.tx, id), id, None)
        if await calls.unfinished(call.tx, id):
            raise SubstrateError(Reason.CONFLICT, "The run has not ended. Wait for it, or cancel it.")
        async for later in rows.forks_since(call.tx, await rows.lock_family(call.tx, id), stored):
            check_not_built_on(stored.run, later)
        stored.starter["undoer"] = call.caller.to_json()
        await rows.save_starter(call.tx, stored)
        await self._engine.apply(call.tx, stored, Reopened(at_ms=self._store.now_ms(), by=call.agent))
        return Steered(id=id, status=stored.status)

    @builtin("admin.workflow_stop", Kind.CHANGE, object="name")
    async def stop(self, call: BuiltinCall, name: _AgentName) -> Stopped:
        """Stop all of an agent's open runs, as for a stolen key. They make no more calls, not even their undos."""
        self._host.registry.roster.named(name)
        message = f"{call.agent} stopped the runs of {name}."
        event, stopped = Barred(at_ms=self._store.now_ms(), reason=Reason.CANCELLED.value, message=message), []
        for id in await rows.open_of(call.tx, name):
            stored = await self._engine.lock(call.tx, id)
            if stored and stored.ended_ms is None and "undoer" not in stored.starter:
                await self._engine.apply(call.tx, stored, event)
                stopped.append(id)
        return Stopped(runs=stopped)

    @builtin("substrate.workflow_check", Kind.QUERY, personal=True)
    async def check(self, call: BuiltinCall, workflow: _Document, within: _Patterns | None = None) -> Checked:
        """Check a workflow against the tools that you may call, and against the patterns `within`. Nothing is run."""
        await self._host.gateway.view(call.caller).tools()  # which gives providers that are starting a moment
        agent = self._engine.grants.listing_for(call.caller)
        limits = None if agent.rights.allows("admin.workflow_run") else UNTRUSTED
        if limits and len(strictjson.dump(workflow)) > limits.bytes:
            return _faults_in(f"The workflow is over {limits.bytes} bytes. Put its data in `input`.")
        try:
            parsed = checked(workflow, limits=limits, planned=within is not None)
        except SubstrateError as error:
            if error.reason != Reason.BAD_CONFIG:
                raise
            return _faults_in(error.message)
        faults = islice(misfits(parsed, self._engine.catalogue.tools_of(agent), within), MOST_FAULTS)
        return Checked(faults=[_misfit(fault) for fault in faults])

    @builtin("substrate.workflow_tools", Kind.QUERY, personal=True)
    async def describe(self, call: BuiltinCall, patterns: _ToolPatterns) -> Described:
        """Describe those of your tools that match some patterns, briefly, as a planner or a model is shown them."""
        wanted, brief = Rights(patterns), ("description", "inputSchema", "outputSchema")
        view = self._host.gateway.view(call.caller)
        listed = dict(await view.tools())
        found = {name: listed[name] for name in sorted(listed) if wanted.names(name)}
        # The tools that are everybody's are in no listing. They are described if named, but no wildcard brings them in.
        named = (pattern.partition(":")[0] for pattern in patterns)
        found |= {name: tool for name in named if (tool := view.tool(name)) and (tool.personal or not tool.listed)}
        tools = ((name, tool.definition) for name, tool in found.items())
        return Described(tools=[{"name": name} | {key: one[key] for key in brief if key in one} for name, one in tools])

    @builtin("substrate.workflow_list", Kind.QUERY, personal=True)
    async def list_own(
        self, call: BuiltinCall, ended: _Ended = False, cursor: IdCursor = None, limit: _Limit = 50
    ) -> RunList:
        """List your runs of workflows, newest first."""
        return await self._list(call.agent, ended, cursor, limit)

    @builtin("admin.workflow_list", Kind.QUERY)
    async def list_all(
        self, ended: _Ended = False, cursor: IdCursor = None, limit: _Limit = 50, agent: _OnlyAgent = None
    ) -> RunList:
        """List everyone's runs of workflows, or one agent's, newest first."""
        return await self._list(agent, ended, cursor, limit)

    @builtin("substrate.workflow_get", Kind.QUERY, personal=True)
    async def get_own(self, call: BuiltinCall, id: Id, values: _Values = False) -> Trace:
        """Get the trace of one of your runs: each step with its attempts, times and cost."""
        trace = await self._trace(await self._find(id, call.agent), values)
        for undo in trace.undos:  # they may come from a workflow whose values are filtered
            del undo["with"]
        return _withheld(trace) if is_filtered(self._host.config(), trace.workflow) else trace

    @builtin("admin.workflow_get", Kind.QUERY)
    async def get_any(self, id: Id, values: _Values = False) -> Trace:
        """Get the trace of anyone's run."""
        return await self._trace(await self._find(id, None), values)

    @builtin("substrate.workflow_replay", Kind.QUERY, personal=True, timeout=600)
    async def replay_own(self, call: BuiltinCall, id: Id) -> Replayed:
        """Rebuild one of your runs from its history, with no calls, and say where that differs from what is stored."""
        return await self._replay(await self._find(id, call.agent))

    @builtin("admin.workflow_replay", Kind.QUERY, timeout=600)
    async def replay_any(self, id: Id) -> Replayed:
        """Rebuild anyone's run from its history, with no calls, and say where that differs from what is stored."""
        return await self._replay(await self._find(id, None))

    async def _find(self, id: str, owner: str | None) -> StoredRun:
        return owned(await rows.load(self._store, id), id, owner)

    async def _list(self, agent: str | None, ended: bool, cursor: str | None, limit: int) -> RunList:
        found = await rows.listed(self._store, agent, cursor or "z", ended, limit + 1)
        page, following = page_of([_view(*row) for row in found], limit, lambda run: run.id)
        return RunList(runs=page, next=following)

    async def _trace(self, stored: StoredRun, values: bool) -> Trace:
        run = stored.run
        has_failed = bool(stored.ended_ms and run["error"])
        owing, made_good = await self._called(run) if has_failed else ([], set())
        steps = [_step(path, node, values) for path, node in run["nodes"].items() if path != ROOT]
        return Trace(
            **vars(_view(stored.id, stored.workflow, run["agent"], stored.status, stored.started_ms, stored.ended_ms)),
            version=stored.version,
            document=strictjson.load(await self._engine.documents.content(self._store, stored.version)),
            input=run["input"],
            output=run["output"],
            error=run["error"] and dict(run["error"]),
            cost=money.show(sum(money.claimed(step, "cost") for step in steps)),
            needs=direct_needs((await self._engine.documents.version(self._store, stored.version)).steps),
            steps=steps,
            not_undone=[step for step in side_effects.not_undone(run) if step not in made_good] if has_failed else [],
            unknown=side_effects.unsettled(run) if stored.ended_ms else [],
            undos=[
                {"step": one["step"], "call": one["call"]["call"], "with": one["call"]["with"]}
                for one in compensation.owed(run)
            ],
            undos_in=owing,
        )

    async def _called(self, run: Run) -> tuple[list[str], set[str]]:
        """Of the called runs that kept their undos: those that still owe some, and the steps that were undone since."""
        keepers = compensation.kept_elsewhere(run)
        ids = dict.fromkeys(keeper["run"] for keeper in keepers.values())
        found = {id: one.run for id in ids if (one := await rows.load(self._store, id))}
        undone = {id: side_effects.undone(inner) for id, inner in found.items()}
        made_good = {step for step, keeper in keepers.items() if undone.get(keeper["run"], {}).get(keeper["step"])}
        return [id for id, inner in found.items() if compensation.owed(inner)], made_good

    async def _replay(self, stored: StoredRun) -> Replayed:
        replay = Replay(await self._engine.documents.version(self._store, stored.version))
        for after in range(0, stored.events, _EVENTS_AT_ONCE):
            for entry in await rows.history(self._store, stored.id, after, min(after + _EVENTS_AT_ONCE, stored.events)):
                replay.feed(entry)
                await asyncio.sleep(0)
        replay.compare(stored.run)
        return Replayed(events=replay.events, divergence=replay.divergence)

    async def _steer(self, call: BuiltinCall, id: str, event: Event) -> Steered:
        stored = owned(await self._engine.lock(call.tx, id), id, None)
        if stored.ended_ms is not None and event.kind != "resolved":
            raise SubstrateError(Reason.CONFLICT, f"The run has ended already: {stored.status}.")
        await self._engine.apply(call.tx, stored, event)
        return Steered(id=id, status=stored.status)


def _misfit(fault: Fault) -> Misfit:
    return Misfit(where=[*fault.where], problem=fault.problem, text=NO_FILE.describe(fault.where, fault.problem))


def _faults_in(message: str) -> Checked:
    return Checked(faults=[Misfit(where=[], problem=line, text=line) for line in message.splitlines()])


def _view(id: str, workflow: str, agent: str, status: str, started_ms: int, ended_ms: int | None) -> RunView:
    ended = rfc3339(ended_ms) if ended_ms else None
    return RunView(id=id, workflow=workflow, agent=agent, status=status, started=rfc3339(started_ms), ended=ended)


def _withheld(trace: Trace) -> Trace:
    """Without what tools gave or said, since a trace passes no filter."""
    notice = f"Withheld, since the results of {trace.workflow}.run are filtered. See the call's result."
    for step in trace.steps:
        step.pop("value", None)
        if "error" in step:
            step["error"] = step["error"] | {"message": notice}
    error = trace.error and trace.error | {"message": notice}
    return trace.model_copy(update={"error": error, "output": None if trace.output is None else notice})


def _step(path: str, node: Node, values: bool) -> JsonObject:
    is_short = node["kind"] == "verdict"
    step = {"path": path} | {
        name: value for name, value in node.items() if name not in _UNSHOWN and (name != "value" or values or is_short)
    }
    if cost := sum(money.claimed(dict(attempt), "cost") for attempt in node.get("attempts", ())):
        step["cost"] = money.show(cost)
    return step
