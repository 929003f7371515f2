"""The tools that start runs and steer them. To cancel a run, cancel its call."""

from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.types import Name, Pattern
from substrate.features.workflows import rows
from substrate.features.workflows.catalogue import Listed
from substrate.features.workflows.checker import MOST_FAULTS, UNTRUSTED
from substrate.features.workflows.definition import Word
from substrate.features.workflows.engine import Engine
from substrate.features.workflows.events import Barred, Event, Reopened, Resolved, Signalled
from substrate.features.workflows.fitting import misfits
from substrate.features.workflows.forking import check_not_built_on
from substrate.features.workflows.intake import no_such_run
from substrate.features.workflows.loading import NO_FILE, checked
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.policy.grants.keeper import Grants

Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The run's id, which is that of its call.")]
_Document = Annotated[JsonObject, Field(description="With `workflow`, its name, and `steps`.")]
_Step = Annotated[str, Field(max_length=64, description="The step at the top of the workflow to begin again from.")]
_Latest = Annotated[bool, Field(description="Use the config's present version of the workflow.")]
_Again = Annotated[bool, Field(description="Repeat also the calls whose effects the run has left standing.")]
_Patterns = Annotated[list[Pattern], Field(max_length=200)]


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


class RunTools:
    def __init__(self, gateway: Gateway, grants: Grants, listed: Listed, engine: Engine) -> None:
        self._gateway = gateway
        self._grants = grants
        self._listed = listed
        self._engine = engine

    @builtin("substrate.workflow_run", Kind.STORED)
    async def run_own(self, workflow: _Document, input: JsonObject | None = None) -> Any:
        """Run a workflow of your own, whose steps have your rights. It outlives your connection."""

    @builtin("admin.workflow_run", Kind.STORED)
    async def run_trusted(self, workflow: _Document, input: JsonObject | None = None) -> Any:
        """Run a workflow as if the config had it, without the limits on those that agents bring."""

    @builtin("substrate.workflow_fork", Kind.STORED)
    async def fork_own(self, id: Id, step: _Step, latest: _Latest = False, again: _Again = False) -> Any:
        """Run one of your ended runs again from a step. Earlier steps are kept, unless they were undone."""

    @builtin("admin.workflow_fork", Kind.STORED)
    async def fork_any(self, id: Id, step: _Step, latest: _Latest = False, again: _Again = False) -> Any:
        """Run anyone's ended run again from a step, with your own rights."""

    @builtin("substrate.workflow_signal", Kind.CHANGE, object="name")
    async def signal(self, call: BuiltinCall, id: Id, name: Word, value: Any = None) -> Steered:
        """Send a run the signal that one of its steps waits for, or will."""
        return await self._steer(
            call, id, Signalled(at_ms=self._engine.store.now_ms(), by=call.agent, name=name, value=value)
        )

    @builtin("admin.workflow_resolve", Kind.CHANGE)
    async def resolve(
        self,
        call: BuiltinCall,
        id: Id,
        step: Annotated[str, Field(max_length=1000, description="Its path, as the run's trace gives it.")],
        outcome: Literal["succeeded", "failed", "retry"],
        value: Annotated[Any, Field(description="What a call that succeeded would have given.")] = None,
    ) -> Steered:
        """Say what became of a step whose call is `unknown`: it had its effect, it failed, or it should run again."""
        event = Resolved(at_ms=self._engine.store.now_ms(), by=call.agent, step=step, outcome=outcome, value=value)
        return await self._steer(call, id, event)

    @builtin("admin.workflow_undo", Kind.CHANGE)
    async def undo(self, call: BuiltinCall, id: Id) -> Steered:
        """Call, with your own rights, the undos that an ended run has left. Read them first: its trace has `undos`."""
        stored = await self._lock(call, id)
        if await calls.unfinished(call.tx, id):
            raise SubstrateError(Reason.CONFLICT, "The run has not ended. Wait for it, or cancel it.")
        async for later in rows.forks_since(call.tx, await rows.lock_family(call.tx, id), stored):
            check_not_built_on(stored.run, later)
        stored.starter["undoer"] = call.caller.to_json()
        await rows.save_starter(call.tx, stored)
        await self._engine.apply(call.tx, stored, Reopened(at_ms=self._engine.store.now_ms(), by=call.agent))
        return Steered(id=id, status=stored.status)

    @builtin("admin.workflow_stop", Kind.CHANGE, object="name")
    async def stop(self, call: BuiltinCall, name: Name) -> Stopped:
        """Stop all of an agent's open runs, as for a stolen key. They make no more calls, not even their undos."""
        self._grants.roster.named(name)
        message = f"{call.agent} stopped the runs of {name}."
        event, stopped = Barred(at_ms=self._engine.store.now_ms(), reason=Reason.CANCELLED.value, message=message), []
        for id in await rows.open_of(call.tx, name):
            stored = await self._engine.lock(call.tx, id)
            if stored and stored.ended_ms is None and "undoer" not in stored.starter:
                await self._engine.apply(call.tx, stored, event)
                stopped.append(id)
        return Stopped(runs=stopped)

    @builtin("substrate.workflow_check", Kind.QUERY, personal=True)
    async def check(self, call: BuiltinCall, workflow: _Document, within: _Patterns | None = None) -> Checked:
        """Check a workflow against the tools that you may call, and against the patterns `within`. Nothing is run."""
        await self._gateway.view(call.caller).tools()  # which gives providers that are starting a moment
        agent = self._grants.listing_for(call.caller)
        limits = None if agent.rights.allows("admin.workflow_run") else UNTRUSTED
        if limits and len(strictjson.dump(workflow)) > limits.bytes:
            return _faults_in(f"The workflow is over {limits.bytes} bytes. Put its data in `input`.")
        try:
            parsed = checked(workflow, limits=limits, planned=within is not None)
        except SubstrateError as error:
            if error.reason != Reason.BAD_CONFIG:
                raise
            return _faults_in(error.message)
        faults = islice(misfits(parsed, self._listed.outfit(agent), within), MOST_FAULTS)
        return Checked(
            faults=[
                Misfit(where=[*one.where], problem=one.problem, text=NO_FILE.describe(one.where, one.problem))
                for one in faults
            ]
        )

    @builtin("substrate.workflow_tools", Kind.QUERY, personal=True)
    async def describe(self, call: BuiltinCall, patterns: _Patterns) -> Described:
        """Describe those of your tools that match some patterns, briefly, as a planner or a model is shown them."""
        wanted, brief = Rights(patterns), ("description", "inputSchema", "outputSchema")
        view = self._gateway.view(call.caller)
        listed = dict(await view.tools())
        found = {name: listed[name] for name in sorted(listed) if wanted.names(name)}
        # The tools that are everybody's are in no listing. They are described if named, but no wildcard brings them in.
        named = (pattern.partition(":")[0] for pattern in patterns)
        found |= {name: tool for name in named if (tool := view.tool(name)) and (tool.personal or not tool.listed)}
        tools = ((name, tool.definition) for name, tool in found.items())
        return Described(tools=[{"name": name} | {key: one[key] for key in brief if key in one} for name, one in tools])

    async def _lock(self, call: BuiltinCall, id: str) -> rows.Stored:
        stored = await self._engine.lock(call.tx, id)
        if stored is None:
            raise no_such_run(id)
        return stored

    async def _steer(self, call: BuiltinCall, id: str, event: Event) -> Steered:
        stored = await self._lock(call, id)
        if stored.ended_ms is not None and event.kind != "resolved":
            raise SubstrateError(Reason.CONFLICT, f"The run has ended already: {stored.status}.")
        await self._engine.apply(call.tx, stored, event)
        return Steered(id=id, status=stored.status)


def _faults_in(message: str) -> Checked:
    return Checked(faults=[Misfit(where=[], problem=line, text=line) for line in message.splitlines()])
