"""A route: the checks and stages that apply to one agent's calls of one tool, worked out once and then reused."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from cachetools import FIFOCache

from substrate.config.model import Config
from substrate.kernel.agents.agent import WITHIN, Agent, Caller
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.handle import ProviderHandle
from substrate.kernel.providers.plan import ProviderPlan, UnusableProvider
from substrate.model.call import Call
from substrate.model.envelope import Header
from substrate.model.provider import Tool

if TYPE_CHECKING:
    from substrate.kernel.calls.hooks import AllHooks, CallHooks
    from substrate.kernel.calls.live import LiveCall

OTHERS = "*"
"""In an order of checks or stages: the place of all whose names it does not list, such as a third party's."""
LOOKUP = "tool"
"""The check that finds the tool, and so puts a request on its second route."""

# Each agent needs two for each tool that it calls in each way, so this has room for thousands of tools.
_MOST_ROUTES = 32_768
_NO_TOOL = Tool({"name": ""})


class Join(NamedTuple):
    """A check's verdict that the request was admitted before, and is to be answered with that call."""

    call_id: str
    amend: Callable[[Call], Call] | None = None
    """Changes that answer, for instance to say that it is an earlier call's."""


Verdict: TypeAlias = Join | None
Test: TypeAlias = Callable[[Request], Verdict | Awaitable[Verdict]]
Dispatch: TypeAlias = Callable[[], Awaitable[Outcome]]


class Check(NamedTuple):
    """One question that a request must pass. `run` returns to let it go on, and raises `SubstrateError` to refuse it.

    It is a plain function. One that has to wait is async, or returns an awaitable on the occasions when it must.
    """

    name: str
    """Its place in the order of checks."""
    run: Test
    again: Test | None = None
    """What must hold again if a later check changes the arguments, and once a held call is approved."""
    bounded: bool = False
    """It waits only for the store, which has a timeout of its own."""


class Stage(NamedTuple):
    """Stands around a call's dispatch, which it is given as a function. What it returns is what is recorded."""

    name: str
    """Its place in the order of stages."""
    run: Callable[[LiveCall, Dispatch], Awaitable[Outcome]]


@dataclass(slots=True, eq=False)
class Route:
    """All that is the same for each such call, until the config, the roster or the catalogue changes.

    A request starts on a route that knows only the tool's name, whose checks decide whether it may look the tool up.
    It goes on along the route that is `found` for that tool.
    """

    config: Config
    agent: Agent
    name: str
    """The tool's full name."""
    allowed: bool
    """The agent's own rights allow the tool, whatever the arguments."""
    delegated: bool
    """The call may be under a grant: it brings one, or is not plainly `allowed`, or is `recalled`."""
    repeatable: bool
    """It may have been sent before: it has an idempotency key, or its agent signed it."""
    keyed: bool
    within: bool
    """The broker makes the call itself, on the agent's behalf."""
    behind: bool
    """The caller is one of the agents behind a peer."""
    recalled: bool
    """The call was recorded earlier, perhaps under another config. Only its notes tell what it needs."""
    handle: ProviderHandle
    tool: Tool = _NO_TOOL
    found: bool = False
    is_listing: bool = False
    """Its result lists resources or prompts, and must lose those that the caller's rights do not cover."""
    checks: tuple[Check, ...] = ()
    rechecks: tuple[Check, ...] = ()
    """Those that have an `again`, from the start of the request's way, each with that as its `run`."""
    stages: tuple[Stage, ...] = ()
    """The outermost first."""
    onward: Route | None = None
    """Of a route that is not `found`: the one that its last request went on along."""
    cleared: Mapping[str, Tool] | None = None
    """And the provider's listing in which the tool was last found not to be withheld."""
    foreign: bool = False
    """It has a check that the order does not list, which may go by anything."""


@dataclass(frozen=True, slots=True)
class Order:
    checks: Mapping[str, str]
    """By name, a sentence on what each asks. A name with a dot is one more turn of the check before the dot."""
    stages: Sequence[str]
    """The outermost first."""


_Step = TypeVar("_Step", Check, Stage)


class Routes:
    """Compiles routes by asking each feature what applies, and keeps those in use."""

    def __init__(self, order: Order, catalogue: Catalogue, hooks: AllHooks, own: Callable[[Routes], CallHooks]) -> None:
        """`own` builds the kernel's checks, each of which follows any feature's at the same place."""
        self.order = order
        self._catalogue = catalogue
        self.hooks = hooks
        self._own = own(self)
        self._routes: FIFOCache[tuple[Any, ...], Route] = FIFOCache(_MOST_ROUTES)
        self._config: Config | None = None
        self._revision = catalogue.revision
        self._no_handle = ProviderHandle(
            "", "", ProviderPlan("", (), None, lambda name: UnusableProvider(name, ""), pinned=False)
        )

    def start(
        self, config: Config, caller: Caller, agent: Agent, header: Header, *, signed: bool, recalled: bool = False
    ) -> Route:
        """The route on which a request with this header sets out."""
        if config is not self._config or self._catalogue.revision != self._revision:
            self._config, self._revision = config, self._catalogue.revision
            self._routes = FIFOCache(_MOST_ROUTES)
        name, granted = header.tool, recalled or header.grants is not None
        keyed = header.idempotency_key is not None
        flags = signed or keyed, keyed, caller.door == WITHIN, caller.behind is not None, recalled
        key = agent.name, agent.groups, name, granted, flags
        try:
            route = self._routes[key]
            # An agent that an issuer vouches for is made anew for each request, with the rights of its token.
            if route.agent is agent or (route.agent == agent and route.agent.rights.patterns == agent.rights.patterns):
                return route
        except KeyError:
            pass
        allowed = agent.rights.allows(name)
        route = Route(config, agent, name, allowed, granted or not allowed, *flags, self._no_handle)
        self._add_checks(route, self._gather(lambda feature: feature.access_checks(route)))
        self._routes[key] = route
        return route

    def lead(self, request: Request, handle: ProviderHandle, tool: Tool) -> None:
        """Put a request on the route to the tool that was found for it."""
        start, route = request.route, request.route.onward
        if route is None or route.tool is not tool or route.handle is not handle:
            key = start, handle, tool  # each client session may have a provider of its own
            if (route := self._routes.get(key)) is None:
                route = self._routes[key] = self._compile(
                    replace(start, handle=handle, tool=tool, found=True, onward=None)
                )
            start.onward = route
        request.route, request.handle, request.tool = route, handle, tool
        if not route.recalled:
            request.record.tool_hash = tool.hash
            if tool.claims:
                request.notes |= tool.claims

    def _compile(self, route: Route) -> Route:
        route.is_listing = route.name.partition(".")[2] in methods.LISTINGS
        checks = self._gather(lambda feature: feature.checks(route))
        if not route.foreign and any(check.name not in self.order.checks for check in checks):
            route.foreign = True  # it may ask for holds or budgets, so those who see to them are asked again
            checks = self._gather(lambda feature: feature.checks(route))
        self._add_checks(route, checks)
        route.stages = _in_order(self._gather(lambda feature: feature.stages(route)), self.order.stages)
        return route

    def _gather(self, ask: Callable[[CallHooks], Iterable[_Step]]) -> list[_Step]:
        """An installed feature's steps all go to the place of `OTHERS`, even one that is named like a built-in's."""
        steps = []
        for feature in (*self.hooks.features, self._own):
            for step in ask(feature):
                is_taken = step.name in self.order.checks or step.name in self.order.stages
                steps.append(step._replace(name=f"installed {step.name}") if feature.installed and is_taken else step)
        return steps

    def _add_checks(self, route: Route, checks: Iterable[Check]) -> None:
        order = list(self.order.checks)
        if not route.found:  # those that it does not list must still come before the tool is looked up
            order.remove(OTHERS)
            order.insert(order.index(LOOKUP), OTHERS)
        route.checks = _in_order(checks, order)
        route.rechecks += tuple(Check(check.name, check.again) for check in route.checks if check.again)
        route.foreign |= any(check.name not in self.order.checks for check in route.checks)


def _in_order(steps: Iterable[_Step], order: Sequence[str]) -> tuple[_Step, ...]:
    return tuple(sorted(steps, key=lambda step: order.index(step.name if step.name in order else OTHERS)))
