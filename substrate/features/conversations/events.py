"""What can happen to a conversation. These alone, with the protocol, decide where it stands."""

from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from substrate.base.strictjson import JsonObject
from substrate.features.conversations import editions


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True)

    at_ms: int


class Opened(_Event):
    kind: Literal["opened"] = "opened"
    by: str
    roles: dict[str, list[str]]
    goal: str = ""
    input: JsonObject = Field(default_factory=dict)
    deadlines: dict[str, float] = Field(default_factory=dict)
    """Seconds, for the states that are to wait less than the protocol says."""
    edition: int = editions.CURRENT


class Evidence(BaseModel):
    """A call, as the store has it."""

    id: str
    agent: str
    tool: str
    state: str
    started_ms: int
    spent: bool = False
    """A move has cited it already, or it was answered from the cache."""
    args: Any = None
    value: Any = None
    """This and `args` are there only if the move's guard reads them."""


class Moved(_Event):
    kind: Literal["moved"] = "moved"
    by: str
    move: str
    body: Any = None
    turn: int | None = None
    """The turn that the mover meant it for."""
    evidence: Evidence | None = None


class Elapsed(_Event):
    kind: Literal["elapsed"] = "elapsed"


class Judged(_Event):
    """The call of a judge, or to a person, has ended."""

    kind: Literal["judged"] = "judged"
    call: str
    verdict: Any = None
    fault: str | None = None
    """The reason of a call that did not succeed."""


class Cancelled(_Event):
    kind: Literal["cancelled"] = "cancelled"
    by: str


Event: TypeAlias = Annotated[Opened | Moved | Elapsed | Judged | Cancelled, Field(discriminator="kind")]
