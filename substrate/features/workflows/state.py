"""Where a run stands, the events that can happen to it, and the effects that it can ask for.

The state is plain JSON, since it is stored after every event. The events alone, with the workflow, decide it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NotRequired, TypeAlias

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from substrate.base.strictjson import JsonObject

NodeState: TypeAlias = Literal["running", "unknown", "succeeded", "failed", "skipped", "stopped"]
"""`unknown` waits for a person to say what became of a call. `stopped` was cut short by a failure elsewhere."""

UNFINISHED = ("running", "unknown")


class Error(TypedDict):
    reason: str
    message: str
    step: str


class Attempt(TypedDict):
    number: int
    """Among all the calls of the run."""
    started_ms: int
    ended_ms: NotRequired[int]
    call: NotRequired[str]
    state: NotRequired[str]
    reason: NotRequired[str]
    cost: NotRequired[str]
    ran: NotRequired[bool]
    """It failed only after the tool had done its work."""
    resolved: NotRequired[JsonObject]
    """The `outcome` that a person gave it, and `by` whom."""


class MadeCall(TypedDict):
    """A call that has had its effect, or may have."""

    step: str
    call: str
    """The step of this run that made it. That differs from `step` if it called a workflow, inside which `step` is."""
    tool: str
    digest: str | None
    idempotent: bool
    reads: bool
    unknown: bool
    whole: NotRequired[bool]
    """For a fork: the call succeeded and none of it was undone, so `value` can stand in for a repeat."""
    value: NotRequired[Any]
    used: NotRequired[bool]
    """For a fork: one of its steps has taken the call as its own."""


class Node(TypedDict):
    kind: str
    state: NodeState
    started_ms: int
    ended_ms: NotRequired[int]
    role: NotRequired[str]
    """planner, executor, evaluator, model or undo."""
    tool: NotRequired[str]
    digest: NotRequired[str]
    """Of the call's arguments."""
    idempotent: NotRequired[bool]
    reads: NotRequired[bool]
    """Its tool says that it changes nothing."""
    attempts: NotRequired[list[Attempt]]
    inner: NotRequired[list[MadeCall]]
    """What the workflow that it called has left standing."""
    repeats: NotRequired[str]
    """The step that had made the same call, so that this one did not."""
    cleared: NotRequired[bool]
    """It failed or was rejected, and its undos have all succeeded."""
    value: NotRequired[Any]
    """Absent from a step that succeeded if it was too large to keep."""
    error: NotRequired[Error]
    note: NotRequired[str]
    kept: NotRequired[bool]
    """It comes from the run that this one was forked from."""
    memo: NotRequired[JsonObject]
    """What it must remember until it ends."""


class UndoOwner(TypedDict):
    """The called run that has kept an undo for an operator to call, and the step's path in that run."""

    run: str
    step: str


class Undo(TypedDict):
    step: str
    call: JsonObject
    """As the file gives it, with its arguments worked out."""
    fault: NotRequired[str]
    """Why they could not be."""
    keeper: NotRequired[UndoOwner]
    within: NotRequired[list[str]]
    """The patterns that it is held to, if a planner wrote it."""
    early: NotRequired[bool]
    """It was called so that the run could go on, and not because the run failed."""


class Nested(TypedDict):
    """What a run leaves to the run that called it."""

    made: list[MadeCall]
    undos: list[Undo]


class Caps(TypedDict):
    steps: int
    value: int
    state: int


class Run(TypedDict):
    edition: NotRequired[int]
    id: str
    agent: str
    input: JsonObject
    trusted: bool
    caps: Caps
    deadline_ms: int
    phase: Literal["running", "undoing", "succeeded", "failed", "cancelled"]
    nodes: dict[str, Node]
    calls: int
    bytes: int
    """How large the nodes' values are, all told."""
    held: NotRequired[int]
    """How large the arguments and items are that it holds for steps that no operator wrote, and other runs' undos."""
    earlier: NotRequired[list[MadeCall]]
    """What the run that this one was forked from has left standing."""
    signals: list[JsonObject]
    """Those that no step has taken yet."""
    undos: list[Undo]
    wake_ms: int | None
    stop: Error | None
    """Why it was told to stop: a cancel, or its deadline."""
    barred: NotRequired[Error]
    """Why it may make no more calls as its starter, not even undos."""
    error: Error | None
    output: Any


def has_ended(run: Run) -> bool:
    return run["phase"] not in ("running", "undoing")


def is_first_edition(run: Run) -> bool:
    """Release 0.1.0 began it. It keeps that release's rules to its end, or its history would not replay."""
    return "edition" not in run


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    at_ms: int


class Started(_Event):
    kind: Literal["started"] = "started"
    id: str
    agent: str
    input: JsonObject
    trusted: bool
    caps: Caps
    deadline_ms: int
    kept: JsonObject = Field(default_factory=dict)
    """The nodes that a fork takes over."""
    earlier: list[MadeCall] = Field(default_factory=list)
    """The calls that a fork must not repeat."""
    edition: int = 1
    """Of the rules that it follows, and of its expressions. Release 0.1.0 wrote none."""


class Ended(_Event):
    """One of its calls has."""

    kind: Literal["ended"] = "ended"
    number: int
    call: str = ""
    state: str
    value: Any = None
    too_large: bool = False
    reason: str = ""
    message: str = ""
    retryable: bool = False
    retry_after: float = 0
    idempotent: bool = False
    cost: str | None = None
    reads: bool = False
    """Its tool says that it changes nothing."""
    ran: bool = False
    """It failed only after the tool had done its work."""
    nested: Nested | None = None
    """If the call was a run."""


class Concluded(_Event):
    """A conversation that it opened has ended."""

    kind: Literal["concluded"] = "concluded"
    step: str
    outcome: JsonObject


class Woke(_Event):
    kind: Literal["woke"] = "woke"


class Signalled(_Event):
    kind: Literal["signalled"] = "signalled"
    by: str
    name: str
    value: Any = None


class Resolved(_Event):
    kind: Literal["resolved"] = "resolved"
    by: str
    step: str
    outcome: Literal["succeeded", "failed", "retry"]
    value: Any = None


class Cancelled(_Event):
    kind: Literal["cancelled"] = "cancelled"
    message: str


class Barred(_Event):
    """It stops, and may make no more calls as its starter. Its undos are left to an operator."""

    kind: Literal["barred"] = "barred"
    reason: str
    message: str


class Reopened(_Event):
    """It has ended, and an operator calls the undos that it has left."""

    kind: Literal["reopened"] = "reopened"
    by: str


Event: TypeAlias = Annotated[
    Started | Ended | Concluded | Woke | Signalled | Resolved | Cancelled | Barred | Reopened,
    Field(discriminator="kind"),
]


@dataclass(frozen=True, slots=True)
class Order:
    number: int
    step: str
    tool: str
    arguments: JsonObject
    timeout: float | None
    within: Sequence[str] | None = None
    """Patterns that it must fall under, as well as under the starter's rights."""


@dataclass(frozen=True, slots=True)
class Withdraw:
    """A call that is not under way, because it is held or is another run, is no longer wanted."""

    number: int


@dataclass(frozen=True, slots=True)
class Attend:
    step: str
    conversation: str


@dataclass(frozen=True, slots=True)
class Alert:
    """A person must say what became of a step."""

    step: str
    tool: str


@dataclass(frozen=True, slots=True)
class Progress:
    step: str
    state: str


Effect: TypeAlias = Order | Withdraw | Attend | Alert | Progress
