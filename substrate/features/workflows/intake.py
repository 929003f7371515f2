"""A run as the call that it is: begun, cancelled and ended through the inbox of the calls that no node holds."""

from dataclasses import dataclass, field

from pydantic import Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import EDITION
from substrate.base.names import suggestion
from substrate.base.schema import Schema
from substrate.base.strictjson import JsonObject
from substrate.config.documents import Document, document_of, refuse_faults
from substrate.config.types import Duration, Section, Setting, Size
from substrate.features.workflows import reducer, rows
from substrate.features.workflows.catalogue import VERSION, is_governed, tool_of
from substrate.features.workflows.checker import NO_FILE, UNTRUSTED, checked
from substrate.features.workflows.definition import Workflow
from substrate.features.workflows.engine import Engine
from substrate.features.workflows.outcomes import outcome_of
from substrate.features.workflows.repeats import Inheritance, check_not_overtaken, check_still_stands, inheritance
from substrate.features.workflows.rows import StoredRun
from substrate.features.workflows.state import Cancelled, Caps, Started, has_ended
from substrate.features.workflows.toolcheck import misfits
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.states import STORED
from substrate.kernel.record import CallRecord
from substrate.model.envelope import Envelope, Header
from substrate.policy.grants.chain import GRANTS
from substrate.store import Transaction
from substrate.store.cluster.queue import Item


class RunSettings(Section):
    timeout: Duration = 30 * 86400.0
    """For a workflow that states none, and the most for one that an agent brings."""
    steps: int = Field(10_000, gt=0, le=10**6, strict=True)
    """The most steps, items, rounds and turns in one run."""
    value: Size = Field(2**20, gt=0, le=2**26)
    """The largest value of one step. A larger result is not kept, and an expression that reads it fails."""
    state: Size = Field(16 * 2**20, gt=0, le=2**28)
    """The most that the values of one run may come to."""
    open: int = Field(10_000, gt=0, strict=True)
    """How many unfinished runs one agent may have."""


RUNS = Setting("runs", RunSettings, RunSettings(), "The limits of workflows' runs.", shared=True)


@dataclass(frozen=True, slots=True)
class _Wanted:
    document: Document
    input: JsonObject
    trusted: bool
    inherited: Inheritance = field(default_factory=Inheritance)
    instead_of: str | None = None
    """The tool whose work an agent's fork does again."""
    since_ms: int | None = None
    """When the work that a fork carries on was first taken up."""
    family: str | None = None


class Intake:
    """Turns an admitted call into a run, a cancel into an event, and an ended run into its call's outcome."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._host = engine.host
        self._store = engine.store
        self._documents = engine.documents

    async def handle(self, item: Item) -> None:
        """An item may come twice, also to two nodes at once."""
        id = str(item.call_id)
        await self._host.replicas.fresh()
        if item.data["do"] == "end":
            await self._end(id)
        elif item.data["do"] in ("run", "cancel"):
            await self._store.write(lambda tx: self._instructed(tx, id, item.data))

    async def _instructed(self, tx: Transaction, id: str, instruction: JsonObject) -> None:
        stored = await self._engine.lock(tx, id)
        if stored and instruction["do"] == "cancel" and not has_ended(stored.run):
            await self._engine.apply(
                tx, stored, Cancelled(at_ms=self._store.now_ms(), message=instruction["why"]["message"])
            )
        elif stored is None and (waiting := await calls.unfinished(tx, id)):
            if instruction["do"] == "cancel":
                outcome = Outcome.interrupted(SubstrateError.from_json(instruction["why"]), dispatched=False)
            elif refusal := await self._begin(tx, *waiting, instruction["caller"]):
                outcome = Outcome.refused(refusal)
            else:
                return
            await self._host.recorder.finish(tx, waiting[0], outcome, STORED)

    async def _begin(
        self, tx: Transaction, call: CallRecord, envelope: Envelope, caller: JsonObject
    ) -> SubstrateError | None:
        header, settings, now = Header.parse(envelope.header), self._host.config()[RUNS], self._store.now_ms()
        try:
            wanted = await self._wanted(tx, call, strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST))
            workflow = self._documents.parsed(wanted.document)
            await self._check(tx, call, workflow, wanted, caller, header)
        except SubstrateError as error:
            if error.reason == Reason.STORE_UNAVAILABLE:
                raise
            return SubstrateError(Reason.BAD_WORKFLOW, error.message) if error.reason == Reason.BAD_CONFIG else error
        seconds = workflow.timeout or settings.timeout
        limits = [seconds, seconds if wanted.trusted else settings.timeout, (header.timeout_ms or 0) / 1000 or seconds]
        chain = GRANTS.get(call)
        event = Started(
            at_ms=now,
            id=call.id,
            agent=call.agent,
            input=_with_defaults(wanted.input, workflow),
            trusted=wanted.trusted,
            caps=Caps(steps=settings.steps, value=settings.value, state=settings.state),
            deadline_ms=min([now + round(1000 * min(limits)), *(link["expires_ms"] for link in chain or ())]),
            kept=wanted.inherited.kept,
            earlier=wanted.inherited.made,
            edition=EDITION,
        )
        starter: JsonObject = {
            "caller": caller,
            "grants": header.grants,
            "chain": chain,
            "traceparent": call.onward_trace,
        }
        if wanted.since_ms is not None:
            starter["since_ms"] = wanted.since_ms
        reports = await calls.count_events(tx, call.id)
        stored = StoredRun(
            call.id, workflow.name, wanted.document.version, starter, 0, reports, now, None, reducer.blank(event)
        )
        await self._documents.keep(tx, wanted.document)
        await rows.insert(tx, stored, wanted.family)
        await self._engine.apply(tx, stored, event)
        return None

    async def _wanted(self, tx: Transaction, call: CallRecord, arguments: JsonObject) -> _Wanted:
        if version := VERSION.get(call):
            return _Wanted(Document("", await self._documents.content(tx, version)), arguments, trusted=True)
        by_operator = call.tool.startswith("admin.")
        if call.tool.endswith("_fork"):
            return await self._fork(tx, arguments, None if by_operator else call.agent)
        data = arguments["workflow"]
        if not by_operator and len(strictjson.dump(data)) > UNTRUSTED.bytes:
            raise SubstrateError(
                Reason.TOO_LARGE, f"The workflow is over {UNTRUSTED.bytes} bytes. Put its data in `input`."
            )
        workflow = checked(data, limits=None if by_operator else UNTRUSTED)
        return _Wanted(document_of(workflow.name, data), arguments.get("input") or {}, by_operator)

    async def _fork(self, tx: Transaction, arguments: JsonObject, owner: str | None) -> _Wanted:
        earlier, first = owned(await self._engine.lock(tx, arguments["id"]), arguments["id"], owner), arguments["step"]
        if not has_ended(earlier.run):
            raise SubstrateError(Reason.CONFLICT, "That run has not ended. Wait for it, or cancel it.")
        document, trusted = Document("", await self._documents.content(tx, earlier.version)), earlier.run["trusted"]
        if arguments.get("latest"):
            if earlier.workflow not in self._documents.in_force:
                raise SubstrateError(
                    Reason.NOT_FOUND, f"The config has no workflow {earlier.workflow}. Leave `latest` out."
                )
            document, trusted = self._documents.in_force[earlier.workflow], True
        workflow = self._documents.parsed(document)
        if first not in workflow.steps:
            hint = suggestion(first, workflow.steps) or f" It has: {', '.join(workflow.steps)}."
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"{workflow.name} has no step {first!r} at its top.{hint}")
        tool = f"{workflow.name}.run" if owner and trusted and workflow.name in self._documents.in_force else None
        if tool and is_governed(self._host.config(), workflow.name):
            advice = f"A rule, a filter or a limit is aimed at {tool}. Call that, or ask an operator to fork the run."
            raise SubstrateError(Reason.NOT_ALLOWED, advice)
        again = bool(arguments.get("again"))
        inherited = inheritance(workflow, earlier.run, first, again=again)
        family = await rows.lock_family(tx, earlier.id)
        async for older in rows.reopened_since(tx, family, earlier):
            check_still_stands(earlier.run, older, earlier.started_ms)
        if not again and earlier.run["phase"] != "succeeded":  # or a repeat is what is meant
            async for later in rows.forks_since(tx, family, earlier):
                check_not_overtaken(later)
        since_ms = None if again else earlier.since_ms
        return _Wanted(document, earlier.run["input"], trusted, inherited, tool, since_ms, family)

    async def _check(
        self, tx: Transaction, call: CallRecord, workflow: Workflow, wanted: _Wanted, caller: JsonObject, header: Header
    ) -> None:
        if wrong := Schema(workflow.input).fault_in(wanted.input):
            raise SubstrateError(Reason.BAD_ARGUMENTS, f"The input of {workflow.name} is wrong{wrong}.")
        who = self._host.registry.recall(caller)
        agent = self._engine.grants.maker_of(who, call.notes) if header.grants else self._engine.grants.listing_for(who)
        if wanted.instead_of and not agent.rights.allows(wanted.instead_of):
            raise SubstrateError(Reason.NOT_ALLOWED, f"This fork needs the right {wanted.instead_of}. Ask an operator.")
        refuse_faults(NO_FILE, misfits(workflow, self._engine.catalogue.tools_of(agent)))
        await tx.lock(f"runs:{call.agent}")
        if await rows.count_unfinished(tx, call.agent) >= (most := self._host.config()[RUNS].open):
            advice = f"You have {most} unfinished runs, which is the limit (runs.open). Cancel one, or wait."
            raise SubstrateError(Reason.TOO_MANY_CALLS, advice, {"limit": "runs.open", "maximum": most})

    async def _end(self, id: str) -> None:
        stored, waiting = await rows.load(self._store, id), await calls.unfinished(self._store, id)
        if stored and waiting:
            config, workflow = self._host.config(), await self._documents.version(self._store, stored.version)
            tool = tool_of(workflow, stored.version)
            request = self._host.recall.to_finish(*waiting, stored.starter["caller"], tool)
            VERSION.set(request, stored.version)
            was_restored = stored.started_ms <= self._host.registry.roster.restored_ms
            outcome = outcome_of(stored.run, config.settings.caps.result, was_restored=was_restored)
            await self._host.runner.conclude(request, outcome)


def owned(stored: StoredRun | None, id: str, owner: str | None) -> StoredRun:
    """`owner` is None for an operator. Another's run is refused in the same words as none."""
    if stored is None or owner not in (None, stored.run["agent"]):
        advice = "`substrate workflow list --ended` shows them."
        raise SubstrateError(Reason.NOT_FOUND, f"You have no run {id[:64]!r}. {advice}")
    return stored


def _with_defaults(input: JsonObject, workflow: Workflow) -> JsonObject:
    properties = workflow.input.get("properties", {})
    return {
        name: one["default"] for name, one in properties.items() if isinstance(one, dict) and "default" in one
    } | input
