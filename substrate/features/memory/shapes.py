"""The arguments and answers of the memory tools."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from substrate.base.clock import rfc3339
from substrate.features.memory.changes import Change, ChangeKind
from substrate.features.memory.keys import check_key, check_prefix

HIGHEST_NUMBER = 2**53 - 1

Key = Annotated[
    str,
    AfterValidator(check_key),
    Field(description="NAMESPACE/NAME, such as team/plan. Keys under private/ are yours alone."),
]
Prefix = Annotated[str, AfterValidator(check_prefix), Field(description="How keys begin, such as team/ or private/.")]
Number = Annotated[int, Field(ge=1, le=HIGHEST_NUMBER)]
NumberOrZero = Annotated[int, Field(ge=0, le=HIGHEST_NUMBER)]
Lifetime = Annotated[float, Field(ge=0.001, le=100 * 365 * 86400, description="Seconds.")]
Wait = Annotated[float, Field(ge=0, le=86400, description="Seconds.")]


class Written(BaseModel):
    key: str
    version: int
    expires: str | None


class Found(BaseModel):
    key: str
    found: bool
    position: int
    value: Any = None
    version: int | None = None
    author: str | None = None
    time: str | None = None
    expires: str | None = None


class Listed(BaseModel):
    key: str
    version: int
    size: int
    author: str
    time: str
    expires: str | None


class Listing(BaseModel):
    keys: list[Listed]
    next: str | None
    position: int | None


class Changed(BaseModel):
    key: str
    kind: ChangeKind
    version: int
    value: Any
    author: str | None
    call: str | None
    time: str
    expires: str | None


class History(BaseModel):
    changes: list[Changed]
    next: int | None


class Watched(BaseModel):
    changes: list[Changed]
    position: int
    missed: bool


class Leased(BaseModel):
    key: str
    token: int
    expires: str


class Released(BaseModel):
    released: bool


def described(change: Change) -> dict[str, Any]:
    """All that can be said of a change. Each answer keeps the fields that it has."""
    return {
        "key": change.key,
        "kind": change.kind,
        "version": change.version,
        "value": change.value,
        "size": change.size,
        "author": change.author,
        "call": change.call_id,
        "time": rfc3339(change.time_ms),
        "expires": None if change.expires_ms is None else rfc3339(change.expires_ms),
    }
