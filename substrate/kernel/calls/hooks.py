"""The part of a feature that has a say in calls. The kernel knows features in no other way."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, TypeAlias

if TYPE_CHECKING:
    from substrate.base.errors import SubstrateError
    from substrate.base.strictjson import JsonObject
    from substrate.kernel.agents.agent import Agent, Caller
    from substrate.kernel.calls.request import Request
    from substrate.kernel.calls.route import Check, Route, Stage
    from substrate.kernel.providers.handle import ProviderHandle
    from substrate.kernel.record import CallRecord, Note
    from substrate.model.call import Call
    from substrate.model.envelope import Envelope
    from substrate.model.provider import NotDelivered, Tool
    from substrate.store import Transaction

Tracer: TypeAlias = Callable[["CallRecord", "str | None"], None]
"""Gives a call its `span`, under a parent that is a traceparent."""
Authenticator: TypeAlias = Callable[[str, str], "Awaitable[Caller] | None"]
"""Is given a bearer credential other than an API token, and a door. It returns None for one that is not of its kind."""


class OutcomeHook(NamedTuple):
    """Work for the transaction that writes a call's outcome, on whichever node that is. It must not raise."""

    run: Callable[[Transaction, Call, CallRecord], Awaitable[None]]
    notes: Sequence[Note[Any]] = ()
    """It is run for a call that has one of these. With none, and no `costs`, it is run for every call."""
    costs: bool = False
    """It is also run for a call that has a cost."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """What is kept of a request that was refused. Of the envelope, that is never the body."""

    record: CallRecord
    envelope: Envelope | None
    error: SubstrateError


class Delegation(Protocol):
    """Knows what rights agents have lent each other."""

    def listing_for(self, caller: Caller, sent: str | None = None) -> Agent:
        """The caller's agent, with all the rights that it may be able to call under. This admits nothing."""

    def maker_of(self, caller: Caller, notes: JsonObject) -> Agent:
        """The caller's agent, with the rights that now stand behind its call with these notes. Raises if none do."""

    def follower_of(self, caller: Caller, notes: JsonObject, *, is_running: bool) -> Agent:
        """Like `maker_of`, for one who follows a recorded call."""


class CallHooks:
    """Every method is optional. The first three are asked once for each route, so what does not apply costs nothing.

    A feature whose answers to those change other than with the config, the roster or the tools calls
    `Catalogue.revise`.
    """

    installed: ClassVar[bool] = False
    """It comes from a package of its own, and so has no place of its own in the order of checks and stages."""

    def checks(self, route: Route) -> Iterable[Check]:
        """What a request for this tool, which has been found, must pass."""
        return ()

    def access_checks(self, route: Route) -> Iterable[Check]:
        """What it must pass before the tool is looked up. The route knows only the tool's name."""
        return ()

    def stages(self, route: Route) -> Iterable[Stage]:
        return ()

    def outcome_hooks(self) -> Iterable[OutcomeHook]:
        """Asked once."""
        return ()

    def tracer(self) -> Tracer | None:
        """Asked once."""
        return None

    def delegation(self) -> Delegation | None:
        """Asked once."""
        return None

    def authenticator(self) -> Authenticator | None:
        """Asked once."""
        return None

    def serves_behind_peer(self, route: Route) -> bool | None:
        """For a tool of its own: whether an agent behind a peer may call it. Unless one says so, no personal tool may.

        Such a tool must keep the peer's agents apart, or be the same for all.
        """
        return None

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        """Whether it may decide by these arguments to this tool. The tool then gets a near miss as it is read here."""
        return False

    def stand_in(self, request: Request, trouble: NotDelivered) -> tuple[ProviderHandle, Tool] | None:
        """What to admit a request under although its provider cannot say what its tools are."""
        return None

    def edit_refusal(self, request: Request, refusal: Refusal) -> Refusal:
        """May take something out of a refusal before it is written."""
        return refusal

    def before_start(self, request: Request) -> None:
        """A call that was recorded elsewhere, or held, is about to start on this node. Raise to stop it."""

    async def not_started(self, record: CallRecord, error: SubstrateError) -> bool:
        """Such a call cannot start. True if this has taken it back, and otherwise it is refused."""
        return False

    def call_ended(self, call: Call, record: CallRecord, ended_ms: int) -> None:
        """This node has committed a call's outcome. It is told of every call, so it must be quick."""

    async def charged_late(self, tx: Transaction, record: CallRecord, settled: int, cost: int) -> None:
        """A tool that outlived its call has by now reported a higher cost than was `settled`."""

    def held_wait(self) -> float:
        """Seconds for which a caller that follows a held call only `briefly` is kept waiting."""
        return 0

    async def fetched(self, call: Call) -> Call:
        """Each outcome passes through this to anyone who joined the call, or waited for it in the store."""
        return call


class AllHooks:
    """Puts each question to all the features of a broker. Their list is complete before the first call."""

    def __init__(self, features: Sequence[CallHooks]) -> None:
        self.features = features

    @cached_property
    def _outcome_hooks(self) -> list[OutcomeHook]:
        return [hook for feature in self.features for hook in feature.outcome_hooks()]

    @cached_property
    def for_all(self) -> list[OutcomeHook]:
        return [hook for hook in self._outcome_hooks if not (hook.notes or hook.costs)]

    def for_outcome(self, record: CallRecord) -> list[OutcomeHook]:
        return [
            hook
            for hook in self._outcome_hooks
            if hook in self.for_all
            or (hook.costs and record.cost is not None)
            or any(note.on(record) for note in hook.notes)
        ]

    async def charged_late(self, record: CallRecord, settled: int, cost: int, tx: Transaction) -> None:
        for feature in self.features:
            await feature.charged_late(tx, record, settled, cost)

    @cached_property
    def on_call_ended(self) -> list[Callable[[Call, CallRecord, int], None]]:
        return [one.call_ended for one in self.features if type(one).call_ended is not CallHooks.call_ended]

    @cached_property
    def tracer(self) -> Tracer | None:
        return next(filter(None, (feature.tracer() for feature in self.features)), None)

    @cached_property
    def delegation(self) -> Delegation:
        (delegation,) = filter(None, (feature.delegation() for feature in self.features))
        return delegation

    @cached_property
    def authenticators(self) -> list[Authenticator]:
        return list(filter(None, (feature.authenticator() for feature in self.features)))

    def goes_by_arguments(self, request: Request, name: str, tool: Tool | None) -> bool:
        return request.route.foreign or any(one.goes_by_arguments(request, name, tool) for one in self.features)

    def stand_in(self, request: Request, trouble: NotDelivered) -> tuple[ProviderHandle, Tool] | None:
        return next(filter(None, (feature.stand_in(request, trouble) for feature in self.features)), None)
