"""What can happen to a run, and what it can ask for. The events alone, with the workflow, decide where it stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from substrate.base.strictjson import JsonObject
from substrate.features.workflows.state import Caps, Made, Nested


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
    earlier: list[Made] = Field(default_factory=list)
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
