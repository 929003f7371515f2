"""What the broker asks of anything that offers tools."""

from __future__ import annotations

import asyncio
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Any

from substrate.base import longnumber, strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.model import meaning
from substrate.model.clientsession import ClientSession
from substrate.model.principal import principal_of


@dataclass(frozen=True, eq=False)
class Tool:
    """One tool of a provider: its definition, and how the broker is to treat its calls."""

    definition: JsonObject
    """An MCP Tool exactly as its provider gave it. Its `name` has no provider in front."""
    recorded: bool = True
    """False for listings and waits, which are checked but leave no record."""
    personal: bool = False
    """Every agent may call it, because it concerns only that agent. It is listed only where a right names it.

    A call in which `object_of` finds an object concerns others too, and needs the right to that.
    """
    object_of: Callable[[JsonObject], str | None] | None = None
    """Finds the OBJECT of a right `TOOL:OBJECT` in arguments that are not validated yet."""
    within: str | None = None
    """A right that covers it for whatever object. The tool then holds the caller to that right's objects itself.

    With `object_of` too, rights, grants and rules take a call for a use of that right on that object.
    """
    reads: Callable[[JsonObject], str | None] | None = None
    """Finds the URI of a resource whose content the call gives. Rules and filters on reading that then reach it too."""
    listed: bool = True
    """False for what a model should not be shown as a tool, such as those that stand for resources and prompts."""
    timeout: float | None = None
    """For a call that states none, in place of `timeouts.call`. Infinity marks a wait that only its caller ends."""
    idempotent: bool = False
    """Its adapter knows that running it twice does no harm. A server's own hint is not enough for this."""
    fallback: str | None = None
    cache: float | None = None
    """These two are as under `resilience`, where an entry that states one overrides it."""
    stored: bool = False
    """Its calls are runs of workflows: no node holds them, and they outlive their connections."""
    claims: JsonObject | None = None
    """What the receipts of its calls say beside the rest."""
    most_cost: Callable[[JsonObject], Decimal | None] | None = None
    """Set on a tool that reports its cost: the most that a call with these arguments can cost, or None if unknown."""
    judges_arguments: bool = False
    """It checks its own arguments, so it gets a near miss as sent, unless something in the broker goes by them."""
    unlisted_arguments: JsonObject | None = None
    """The schemas, by name, of arguments that it takes beside those of its definition. No listing shows them."""
    readings: Callable[[JsonObject], Sequence[JsonObject]] | None = None
    """For arguments that the tool may understand in several ways: each of them, in the terms of its definition.

    Rules and the conditions of grants must allow every one.
    """
    housekeeping: bool = False
    """It only follows or ends what a call of `within` began. Only rules that name it judge it, and no grant does."""
    large_events: bool = False
    """Its events are pieces of its result, so each may have `caps.result` in place of 1 MiB."""
    answer_as: Callable[[JsonObject], JsonObject] | None = None
    """For a tool that takes the answers to its questions as it takes arguments: the arguments that they amount to.

    The rules and grants' conditions that read those arguments judge the answers too.
    """
    behind_peers: bool = False
    """It is `personal`, and either keeps the agents behind a peer apart or is the same for all, so they may call it.

    Other personal tools are refused to them, so that a new one cannot mix callers up by being forgotten.
    """

    @property
    def name(self) -> str:
        return str(self.definition["name"])

    @cached_property
    def hash(self) -> str:
        """Of its numbers as doubles, which is how the pins that release 0.1.0 stored were made."""
        return hashlib.sha256(strictjson.canonical(longnumber.rounded(self.definition))).hexdigest()

    @cached_property
    def terms(self) -> str:
        """A hash of what its schemas and annotations mean."""
        return meaning.digest(self.definition, prose=False)

    @cached_property
    def wording(self) -> str:
        """The same, with its prose."""
        return meaning.digest(self.definition, prose=True)


class Verbatim(JsonObject):
    """A result that is stored as the bytes that it came in, with claims about them for its receipt."""

    def __init__(self, parsed: JsonObject, data: bytes, claims: JsonObject) -> None:
        super().__init__(parsed)
        self.data = data
        self.claims = claims


PINNED = "pinned"

DEPTH = "substrate/depth"
"""In the meta of a peer's call: how deep it lies in a chain that began elsewhere."""

RENEWED_TIMEOUT = "substrate/renewedTimeout"
"""In the meta of a peer's call: its own default timeout in milliseconds, which stands in for `timeouts.call`."""

LIST_CHANGES = ("tools_changed", "resources_changed", "prompts_changed")


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that a provider says outside any call. Agents hear it through `substrate.listen`."""

    provider: str | None
    kind: str
    """`tools_changed`, `resources_changed`, `prompts_changed`, `log` or `elicitation_complete`."""
    data: JsonObject | None = None
    agent: str | None = None
    """The one agent that it is meant for. None is every agent with a right to the provider."""
    session: ClientSession | None = None
    """Set by a provider that runs for one client session. No other session hears it."""


class ProviderState(StrEnum):
    IDLE = "idle"
    """It starts for each client session, and has none now."""
    STARTING = "starting"
    READY = "ready"
    FAILED = "failed"
    DISABLED = "disabled"
    OFFLINE = "offline"


@dataclass(frozen=True, slots=True)
class ProviderStatus:
    """Shown to operators alone. It must hold no secret."""

    state: ProviderState
    cause: str | None = None
    stderr: tuple[str, ...] = ()
    pids: tuple[int, ...] = ()
    protocol: str | None = None
    excluded: frozenset[str] = frozenset()
    """The tools that it has, and that the config keeps it from offering."""
    needs_login: bool = False
    """It has failed only for want of a login."""


class NotDelivered(SubstrateError):
    """The request certainly never reached the tool. The call is `refused`, and its idempotency key stays free."""

    def __init__(self, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(Reason.PROVIDER_UNAVAILABLE, message, {"retry_after": retry_after} if retry_after else None)


class NoAnswer(SubstrateError):
    """The request may have reached the tool, and no usable answer will come. The call is `unknown`."""

    def __init__(self, message: str, *, reason: str = Reason.PROVIDER_LOST) -> None:
        super().__init__(reason, message)


class Suspended(Exception):
    """Raised by a provider that is being stopped, for a call that is `resumable`. Its successor resumes the call."""


class Invocation(ABC):
    """One admitted call, as its provider sees it."""

    id: str
    agent: str
    behind: str | None = None
    """If `agent` is a peer with agents of its own: the one that it says it is calling for."""
    session: ClientSession | None = None
    """The caller's connection or MCP session, if it has one on this node."""
    tool: str
    """The tool's own name, with no provider in front."""
    arguments: JsonObject
    meta: JsonObject
    """MCP's `_meta`, as the caller gave it."""
    traceparent: str | None

    @property
    def principal(self) -> str:
        """Who is really calling: `agent`, or `NAME@PEER`. Keep by this whatever is kept for each caller."""
        return principal_of(self.agent, self.behind)

    @property
    @abstractmethod
    def cancelled(self) -> bool:
        """Whether the call was cancelled or ran out of time. A blocking function can poll this."""

    @property
    def suspended(self) -> bool:
        """Whether a `CancelledError` only means that the call will be resumed elsewhere. Its work must then go on."""
        return False

    @property
    def events_so_far(self) -> int:
        """How many events the call has had, those before it was resumed included."""
        return 0

    async def resumable(self, handle: JsonObject) -> None:  # noqa: B027
        """Store what `Provider.resume` needs to find the call's work again, in place of any earlier handle.

        From then on the call outlasts the stop or death of this node. The handle must be small and hold no secret.
        This waits out an outage of the store. Outside the broker it does nothing.
        """

    @property
    def time_left(self) -> float:
        """Seconds until the call times out, where that is known."""
        return math.inf

    @property
    def renews(self) -> bool:
        """Whether its timeout is the default one, which starts again at each sign of life."""
        return False

    @property
    def depth(self) -> int:
        """How many calls lie between it and the first of its chain. Outside the broker it is 0."""
        return 0

    @property
    def filtered(self) -> bool:
        """Whether a filter sees what it gives. A filter finds nothing that is cut in two, so give texts whole."""
        return False

    @property
    def judged(self) -> bool:
        """Whether one of those filters asks a judge, of whose verdict `masked` can tell nothing."""
        return False

    def masked(self, text: str) -> str:
        """The text without what the patterns of those filters would find in it. This leaves no record."""
        return text

    @abstractmethod
    def emit(self, kind: str, data: JsonObject) -> None:
        """Send watchers an event, such as `progress` or `log`. It never waits, and may be called from any thread."""

    @abstractmethod
    async def ask(self, requests: Mapping[str, JsonObject]) -> Mapping[str, JsonObject]:
        """Put MCP requests for input to the caller, and return its results under the same keys. Some may be missing.

        The call's timeout does not run meanwhile. Raises `Unanswered` if the caller cannot answer, or will not.
        """

    def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        data = {"progress": progress, "total": total, "message": message}
        self.emit("progress", {name: value for name, value in data.items() if value is not None})

    def keep_alive(self) -> None:  # noqa: B027
        """Say that the tool is still at work, which renews the default timeout. Call it on the loop."""

    def charge(self, amount: Decimal | float | str) -> None:  # noqa: B027
        """Report what the call has really cost. All that is reported adds up, and takes the place of the tool's price.

        It may be called from any thread. Raises `ValueError` for an amount that is negative, or no number.
        Outside the broker it does nothing and the price stands, since an agent may not set what its callers pay.
        """

    async def reserve(self, most: Decimal | None) -> None:  # noqa: B027
        """Before spending more than the tool's `most_cost` covered: wait until the budgets have room for this much.

        None is an amount that is not known. Raises OVER_BUDGET or BUDGET_SPENT. Outside the broker it does nothing.
        """

    @abstractmethod
    def preparing(self) -> AbstractContextManager[None]:
        """Wraps work that precedes the request, such as starting a server, and which the provider bounds itself.

        Meanwhile the call's timeout does not run, and a cancelled call is `cancelled` rather than `unknown`.
        """

    def awaiting_approval(self) -> AbstractContextManager[None]:
        """Wraps a wait for people at the tool's end. Meanwhile `timeouts.input` runs in place of the call's timeout."""
        return nullcontext()

    def may(self, right: str, thing: str | None = None) -> bool:
        """Whether the rights that the call was admitted under allow this too. Outside the broker they do not."""
        return False

    def claim(self, name: str, value: Any) -> None:  # noqa: B027
        """Have the receipt say this too, however the call ends. Outside the broker it does nothing."""

    @abstractmethod
    def confirm_cancelled(self) -> None:
        """Say, while handling `CancelledError`, that the tool has really stopped.

        Said before an error result, it means that the work was stopped by another call of the same caller's.
        """

    def runs_on(self, until: asyncio.Future[Any]) -> None:  # noqa: B027
        """Say, while handling `CancelledError`, that the tool could not be stopped and is busy until this is done."""

    @abstractmethod
    def answered_late(self, result: JsonObject) -> None:
        """Keep an answer that came after the outcome was recorded, as a note in the ledger. Call it on the loop."""


class Provider(ABC):
    """A source of tools. It sees no call that the gate has not admitted.

    An instance is started once and stopped once: to restart a provider, the broker builds another.
    """

    gives_up_results = False
    """Each result is plain JSON that it never touches again, so a door may pass it on without reading it back."""

    async def run(self) -> None:
        """Find the tools and stay healthy until cancelled, then release everything. Report trouble in `status`."""
        await asyncio.Future()

    async def settled(self) -> None:  # noqa: B027
        """Return once the first attempt to find the tools has succeeded or failed, which must take bounded time."""

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.READY)

    @abstractmethod
    def tools(self, agent: str) -> Mapping[str, Tool]:
        """The tools last known, by their own names. This runs for every call, so it must not compute."""

    @abstractmethod
    async def call(self, invocation: Invocation) -> JsonObject:
        """Return an MCP tool result.

        A timeout or a cancel arrives as `CancelledError`: tell the tool, and re-raise at once. Raise `NotDelivered`
        or `NoAnswer` where they apply; any other `SubstrateError` makes the call `failed`.
        """

    async def resume(self, invocation: Invocation, handle: JsonObject) -> JsonObject:
        """Like `call`, for a call that was made `resumable` with this handle. Follow its work, and never repeat it.

        The provider has settled, but it may have failed to find its tools.
        """
        raise NoAnswer("The call was cut off, and its provider cannot take it up again.", reason=Reason.INTERRUPTED)

    async def state_for(self, agent: str) -> ProviderState:
        """For a provider that serves some agents and not others. It may raise `NotDelivered` to say why not."""
        return self.status().state

    def node_for(self, agent: str) -> str | None:
        """Where a broker of several nodes runs this agent's recorded calls. None is wherever each arrives.

        A provider that keeps state for the agent in memory says `PINNED`: the node that has its first call gets all.
        One that knows of a better node gives that node's id.
        """
        return None

    def login_of(self, agent: str) -> str | None:
        """Whose personal login the agent's tools are listed under, if anyone's. They are pinned for that login."""
        return None

    def about(self, agent: str) -> JsonObject:
        """What it would say of itself as an MCP server: `serverInfo`, `instructions` and `capabilities`."""
        return {}

    async def meet(self, agent: str, session: ClientSession) -> None:  # noqa: B027
        """An MCP client is about to be shown `tools` and `about`, which may depend on its `hello`."""

    def forget(self, agent: str) -> None:  # noqa: B027
        """Release whatever is kept for an agent that will not return."""
