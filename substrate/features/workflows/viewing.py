"""The tools that show runs. An agent sees its own, and an operator all."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.config.types import Name
from substrate.features.documents.shelf import Shelf
from substrate.features.workflows import rows, standing, undoing
from substrate.features.workflows.aiming import is_filtered
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.history import Replay
from substrate.features.workflows.intake import no_such_run
from substrate.features.workflows.needs import direct_needs
from substrate.features.workflows.reducer import ROOT
from substrate.features.workflows.rows import Stored
from substrate.features.workflows.state import Node, Run
from substrate.features.workflows.tools import Id
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.paging import IdCursor, page_of
from substrate.policy.limits import money
from substrate.store import Store

_Ended = Annotated[bool, Field(description="Also those that have ended.")]
_Most = Annotated[int, Field(ge=1, le=500)]
_Values = Annotated[bool, Field(description="With each step's value.")]

_EVENTS_AT_ONCE = 50
_UNSHOWN = ("memo", "digest", "inner", "cleared")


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


class ViewingTools:
    def __init__(self, config: Callable[[], Config], store: Store, shelf: Shelf[Workflow]) -> None:
        self._config = config
        self._store = store
        self._shelf = shelf

    @builtin("substrate.workflow_list", Kind.QUERY, personal=True)
    async def list_own(
        self, call: BuiltinCall, ended: _Ended = False, cursor: IdCursor = None, limit: _Most = 50
    ) -> RunList:
        """List your runs of workflows, newest first."""
        return await self._list(call.agent, ended, cursor, limit)

    @builtin("admin.workflow_list", Kind.QUERY)
    async def list_all(
        self, ended: _Ended = False, cursor: IdCursor = None, limit: _Most = 50, agent: Name | None = None
    ) -> RunList:
        """List everyone's runs of workflows, or one agent's, newest first."""
        return await self._list(agent, ended, cursor, limit)

    @builtin("substrate.workflow_get", Kind.QUERY, personal=True)
    async def get_own(self, call: BuiltinCall, id: Id, values: _Values = False) -> Trace:
        """Get the trace of one of your runs: each step with its attempts, times and cost."""
        trace = await self._trace(await self._find(id, call.agent), values)
        for undo in trace.undos:  # they may come from a workflow whose values are filtered
            del undo["with"]
        return _withheld(trace) if is_filtered(self._config(), trace.workflow) else trace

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

    async def _find(self, id: str, owner: str | None) -> Stored:
        stored = await rows.load(self._store, id)
        if stored is None or owner not in (None, stored.run["agent"]):
            raise no_such_run(id)
        return stored

    async def _list(self, agent: str | None, ended: bool, cursor: str | None, limit: int) -> RunList:
        found = await rows.listed(self._store, agent, cursor or "z", ended, limit + 1)
        page, following = page_of([_view(*row) for row in found], limit, lambda run: run.id)
        return RunList(runs=page, next=following)

    async def _trace(self, stored: Stored, values: bool) -> Trace:
        run = stored.run
        has_failed = bool(stored.ended_ms and run["error"])
        owing, made_good = await self._called(run) if has_failed else ([], set())
        steps = [_step(path, node, values) for path, node in run["nodes"].items() if path != ROOT]
        return Trace(
            **vars(_view(stored.id, stored.workflow, run["agent"], stored.status, stored.started_ms, stored.ended_ms)),
            version=stored.version,
            document=strictjson.load(await self._shelf.content(self._store, stored.version)),
            input=run["input"],
            output=run["output"],
            error=run["error"] and dict(run["error"]),
            cost=money.show(sum(money.claimed(step, "cost") for step in steps)),
            needs=direct_needs((await self._shelf.version(self._store, stored.version)).steps),
            steps=steps,
            not_undone=[step for step in standing.not_undone(run) if step not in made_good] if has_failed else [],
            unknown=standing.unsettled(run) if stored.ended_ms else [],
            undos=[
                {"step": one["step"], "call": one["call"]["call"], "with": one["call"]["with"]}
                for one in undoing.owed(run)
            ],
            undos_in=owing,
        )

    async def _called(self, run: Run) -> tuple[list[str], set[str]]:
        """Of the called runs that kept their undos: those that still owe some, and the steps that were undone since."""
        keepers = undoing.kept_elsewhere(run)
        ids = dict.fromkeys(keeper["run"] for keeper in keepers.values())
        found = {id: one.run for id in ids if (one := await rows.load(self._store, id))}
        undone = {id: standing.undone(inner) for id, inner in found.items()}
        made_good = {step for step, keeper in keepers.items() if undone.get(keeper["run"], {}).get(keeper["step"])}
        return [id for id, inner in found.items() if undoing.owed(inner)], made_good

    async def _replay(self, stored: Stored) -> Replayed:
        replay = Replay(await self._shelf.version(self._store, stored.version))
        for after in range(0, stored.events, _EVENTS_AT_ONCE):
            for entry in await rows.history(self._store, stored.id, after, min(after + _EVENTS_AT_ONCE, stored.events)):
                replay.feed(entry)
                await asyncio.sleep(0)
        replay.compare(stored.run)
        return Replayed(events=replay.events, divergence=replay.divergence)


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
