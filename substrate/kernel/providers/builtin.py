"""Substrate's own features, offered as tools so that each passes the gate and is reachable through every door."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from types import MethodType
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import Field

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate.kernel.record import CallRecord
from substrate.model.envelope import Envelope
from substrate.model.provider import Invocation, Provider, Tool
from substrate.model.typed import TypedFunction
from substrate.store import Transaction

T = TypeVar("T")
C = TypeVar("C")

CURSOR = Field(description="For a later page: the `next` of the one before.")
IdCursor = Annotated[Annotated[str, Field(pattern="^[0-9a-z]{0,32}$")] | None, CURSOR]


def page_of(found: Sequence[T], limit: int, cursor_of: Callable[[T], C]) -> tuple[list[T], C | None]:
    """A page and its `next`. `found` was fetched with room for one more than `limit`, to tell if it is the last."""
    return list(found[:limit]), cursor_of(found[limit - 1]) if len(found) > limit else None


F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
_Finder: TypeAlias = Callable[[JsonObject], str | None]

WITHHELD = "[shown once, not stored]"


class Kind(Enum):
    QUERY = auto()
    """Reads or waits. It is checked but not recorded."""
    SIGNAL = auto()
    """Acts on something whose own record shows it, as a cancel does. It is checked but not recorded."""
    CHANGE = auto()
    """Writes through `call.tx`, the transaction of its own record. If it raises, the call is `refused`."""
    ACTION = auto()
    """Acts outside the store, and is recorded before and after like any provider's tool."""
    STORED = auto()
    """Begins a run of a workflow, which is then the call. The method only describes it, and is never called."""


class BuiltinCall(Invocation):
    """What a built-in knows beyond any provider."""

    caller: Caller
    tx: Transaction
    """Set for a CHANGE alone."""
    secrets: JsonObject | None
    envelope: Envelope
    """As it is stored."""
    record: CallRecord
    notes: JsonObject
    """Those of its record, which the receipt will say. A built-in may add to them."""


@dataclass(frozen=True, slots=True)
class _Marks:
    name: str
    kind: Kind
    personal: bool
    object: str | _Finder | None
    secret: str | None
    timeout: float | None
    within: str | None
    listed: bool
    behind_peers: bool


def builtin(
    name: str,
    kind: Kind,
    *,
    personal: bool = False,
    object: str | _Finder | None = None,
    secret: str | None = None,
    timeout: float | None = None,
    within: str | None = None,
    listed: bool = True,
    behind_peers: bool = False,
) -> Callable[[F], F]:
    """Mark a typed async method as the tool `name`. Its docstring is the description.

    `object` names the argument that rights of the form `TOOL:OBJECT` match, or finds the object itself. `secret` names
    a field of the result that is returned once and never stored.
    """

    def mark(method: F) -> F:
        vars(method)["builtin"] = _Marks(name, kind, personal, object, secret, timeout, within, listed, behind_peers)
        return method

    return mark


@cache
def typed_builtin(method: Callable[..., Any]) -> TypedFunction:
    """Built on first use, and once for all the brokers of a process. All together would take a fifth of a start."""
    return TypedFunction(MethodType(method, object()), vars(method)["builtin"].name.partition(".")[2])


@dataclass(frozen=True)
class _Method:
    run: Callable[..., Awaitable[Any]]
    marks: _Marks

    @cached_property
    def typed(self) -> TypedFunction:
        assert isinstance(self.run, MethodType)
        return typed_builtin(self.run.__func__)

    @cached_property
    def tool(self) -> Tool:
        marks = self.marks
        return Tool(
            self.typed.definition | {"annotations": {"readOnlyHint": marks.kind is Kind.QUERY}},
            recorded=marks.kind not in (Kind.QUERY, Kind.SIGNAL),
            stored=marks.kind is Kind.STORED,
            timeout=marks.timeout,
            within=marks.within,
            personal=marks.personal,
            listed=marks.listed,
            behind_peers=marks.behind_peers,
            object_of=_text_argument(marks.object) if isinstance(marks.object, str) else marks.object,
        )


@dataclass(frozen=True)
class _Tools(Mapping[str, Tool]):
    methods: Mapping[str, _Method]

    def __getitem__(self, name: str) -> Tool:
        return self.methods[name].tool

    def __iter__(self) -> Iterator[str]:
        return iter(self.methods)

    def __len__(self) -> int:
        return len(self.methods)


class Builtins(Provider):
    """The marked methods, of any number of objects, whose names begin with one provider's."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._methods: dict[str, _Method] = {}
        self._tools = _Tools(self._methods)

    def add(self, toolsets: Iterable[object]) -> None:
        for toolset in toolsets:
            for attribute, function in vars(type(toolset)).items():
                marks = getattr(function, "builtin", None)
                if isinstance(marks, _Marks) and marks.name.startswith(f"{self.name}."):
                    assert marks.name.partition(".")[2] not in self._methods, f"{marks.name} is defined twice"
                    self._methods[marks.name.partition(".")[2]] = _Method(getattr(toolset, attribute), marks)

    def is_change(self, tool: str) -> bool:
        return self._methods[tool].marks.kind is Kind.CHANGE

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools

    async def call(self, invocation: Invocation) -> JsonObject:
        assert isinstance(invocation, BuiltinCall)
        method = self._methods[invocation.tool]
        data = method.typed.plain(await method.run(**method.typed.bind(invocation)))
        if secret := method.marks.secret:
            invocation.secrets = {secret: data[secret]}
            data[secret] = WITHHELD
        return method.typed.result(data)


def _text_argument(name: str) -> _Finder:
    return lambda arguments: value if isinstance(value := arguments.get(name), str) else None
