"""Which providers there are, and which of their tools an agent can see."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType

from anyio import TaskHandle
from anyio.abc import TaskGroup

from substrate.base.background import spawn
from substrate.config.model import Config
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.providers.builtin import Builtins
from substrate.kernel.providers.handle import Listing, ProviderHandle
from substrate.kernel.providers.plan import ProviderPlan, UnusableProvider
from substrate.model.clientsession import ClientSession
from substrate.model.provider import LIST_CHANGES, NotDelivered, Notice, Provider, ProviderState, Tool

# A listing waits this long after a provider's start for its tools, so that one which hangs delays nobody for long.
_LISTING_GRACE_SECONDS = 5
_SHORTEST_START_WAIT, _LONGEST_START_WAIT = 10, 40
_UNAVAILABLE = {
    ProviderState.IDLE: "runs only for the sessions of MCP clients. Call it from one.",
    ProviderState.STARTING: "is still starting. Try again shortly.",
    ProviderState.FAILED: "could not be started. An operator can see why with `substrate status`.",
    ProviderState.DISABLED: "is disabled. Ask an operator to enable it.",
    ProviderState.OFFLINE: "is offline: no instance of that agent is offering tools. Try again when it is back.",
}

NOTHING: Mapping[str, str] = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Planned:
    """A plan, with the kind of the adapter that made it."""

    kind: str
    plan: ProviderPlan


class _SessionEnded(UnusableProvider):
    async def state_for(self, agent: str) -> ProviderState:
        raise NotDelivered(f"{self._name} ran for a client's session that has ended. Call it again from the client.")


class CatalogueHooks:
    """The part of a feature that has a say in which tools are on offer. Every method is optional."""

    def shown(self, handle: ProviderHandle, agent: str, name: str, tool: Tool) -> Tool | None:
        """A tool as it is to be listed to an agent, perhaps in other words. None keeps it out of the list."""
        return tool

    def shown_by(self) -> tuple[object, ...]:
        """The objects that `shown` goes by. Lists are made anew once one of them is another object."""
        return ()

    def withheld(self, handle: ProviderHandle, agent: str, config: Config | None) -> Mapping[str, str]:
        """Which of a provider's tools an agent cannot have under a config, by default the one in force.

        Each is nearly named by a guard that matches nothing, whose name is the value.
        """
        return NOTHING

    def noticed(self, notice: Notice) -> None:
        """A provider has said something outside any call, such as that its tools have changed."""


class Catalogue:
    """This node's providers, by name. It starts and stops them, and passes on their notices."""

    def __init__(self, tasks: TaskGroup, features: Sequence[CatalogueHooks] = ()) -> None:
        self._features = features
        self.builtins = {name: Builtins(name) for name in ("admin", "substrate")}
        self.listeners: set[Callable[[Notice], None]] = set()
        self.closed = False
        self.revision = 0
        """Routes are compiled anew once this has changed."""
        self._handles: dict[str, ProviderHandle] = {}
        self._disabled: set[str] = set()
        self._registered: set[str] = set()
        self._retiring: dict[ProviderHandle, TaskHandle[None]] = {}
        self._tasks = tasks
        for name in self.builtins:
            self._replace(
                name, Planned("builtin", ProviderPlan(name, (), None, self.builtins.__getitem__, pinned=False))
            )

    @cached_property
    def _showing(self) -> list[CatalogueHooks]:
        """The few features that do have a say. Their list is complete before any tool is asked for."""
        return [one for one in self._features if type(one).shown is not CatalogueHooks.shown]

    @cached_property
    def _withholding(self) -> list[CatalogueHooks]:
        return [one for one in self._features if type(one).withheld is not CatalogueHooks.withheld]

    def shows(self, handle: ProviderHandle, agent: str, name: str, tool: Tool) -> Tool | None:
        """A tool as it is listed to an agent, which may be in the words that were pinned. None if it is withheld."""
        shown: Tool | None = tool
        for feature in self._showing:
            shown = shown and feature.shown(handle, agent, name, shown)
        return shown

    def misnamed(self, handle: ProviderHandle, agent: str, config: Config | None) -> Mapping[str, str]:
        """What the features have `withheld`."""
        found = NOTHING
        for feature in self._withholding:
            if more := feature.withheld(handle, agent, config):
                found = {**found, **more} if found else more
        return found

    def handle(self, name: str, session: ClientSession | None = None) -> ProviderHandle | None:
        """The session's own, if it has one of this name. This starts nothing."""
        handle = self._handles.get(name)
        return handle.sessions.get(session, handle) if handle and session else handle

    def open(self, name: str, caller: Caller | None) -> ProviderHandle | None:
        """The handle that serves a caller with a right to it. One that waits to be needed is started."""
        handle = self._handles.get(name)
        if handle is None or handle.plan.for_session is None or handle.provider is None:
            return handle
        if caller is None or caller.session is None:
            handle.wake()
            return handle
        session = caller.session
        if own := handle.sessions.get(session):
            return own
        if session.ended or self.closed:
            own = ProviderHandle(name, handle.kind, replace(handle.plan, for_session=None))
            own.provider = _SessionEnded(name, "")
            return own
        own = handle.sessions[session] = ProviderHandle(name, handle.kind, handle.plan.for_session(caller), caller)
        own.start(after=handle.after)
        session.on_end.append(partial(self._end_session, handle, session))
        return own

    def providers(self, name: str) -> list[Provider]:
        handles = [handle, *handle.sessions.values()] if (handle := self._handles.get(name)) else []
        return [one.provider for one in handles if one.provider]

    def configured(self) -> list[ProviderHandle]:
        return [handle for name, handle in sorted(self._handles.items()) if name not in self.builtins]

    def is_registered(self, kind: str) -> bool:
        """Whether providers of this kind come by `register`."""
        return kind in self._registered

    def has(self, name: str) -> bool:
        return any(name.lower() == known.lower() for known in self._handles)

    def visible(
        self, agent: Agent, provider: str | None = None, session: ClientSession | None = None
    ) -> Iterator[tuple[str, Tool]]:
        """Each tool that the agent's rights name, with its full name."""
        for listing in self.listings(agent, provider, session):
            yield from listing.tools.items()

    def listings(
        self, agent: Agent, provider: str | None = None, session: ClientSession | None = None
    ) -> Iterator[Listing]:
        for name in self._handles:
            if provider in (None, name) and agent.rights.reaches(name) and (handle := self.handle(name, session)):
                misnamed = self.misnamed(handle, agent.name, None)
                grounds = (one for feature in self._showing for one in feature.shown_by())
                shown = partial(self._shown, handle, agent.name, misnamed)
                yield handle.listings.of(agent.rights, handle.tools(agent.name), shown, misnamed, *grounds)

    def builtin(self, name: str) -> Tool | None:
        provider, _, own_name = name.partition(".")
        return self.builtins[provider].tools("").get(own_name) if provider in self.builtins else None

    def known(self, name: str, agent: str, session: ClientSession | None = None) -> Tool | None:
        """As its provider last listed it. This never waits."""
        provider, _, own_name = name.partition(".")
        return handle.tools(agent).get(own_name) if (handle := self.handle(provider, session)) else None

    def is_personal(self, name: str) -> bool:
        return (tool := self.builtin(name)) is not None and tool.personal

    async def find(
        self, name: str, agent: str, timeout: float, caller: Caller | None = None
    ) -> tuple[ProviderHandle | None, Tool | None]:
        """Waits for a provider that is starting. Raises PROVIDER_UNAVAILABLE if it cannot say what its tools are."""
        provider, _, own_name = name.partition(".")
        handle = self.open(provider, caller)
        tool = handle.tools(agent).get(own_name) if handle else None
        if handle and not tool:
            trouble = await self.trouble_of(handle, agent, timeout)
            tool = handle.tools(agent).get(own_name)
            if trouble and not tool:
                raise trouble
        return handle, tool

    async def trouble_of(
        self, handle: ProviderHandle, agent: str, timeout: float = _LONGEST_START_WAIT
    ) -> NotDelivered | None:
        """Waits for a provider that is starting, and says why it is not ready if it is not."""
        await handle.settled(min(max(timeout, _SHORTEST_START_WAIT), _LONGEST_START_WAIT))
        try:
            state = await handle.provider.state_for(agent) if handle.provider else handle.status().state
        except NotDelivered as trouble:
            return trouble
        return None if state is ProviderState.READY else NotDelivered(f"{handle.name} {_UNAVAILABLE[state]}")

    async def settled_briefly(self, agent: Agent | None = None, caller: Caller | None = None) -> None:
        """Given an agent, this first starts those of its providers that wait to be needed."""
        handles = [
            self.open(handle.name, caller)
            if agent and handle.plan.for_session and agent.rights.reaches(handle.name)
            else handle
            for handle in self.configured()
        ]
        for handle in filter(None, handles):
            await handle.settled(handle.started + _LISTING_GRACE_SECONDS - time.monotonic())

    def unchanged(self, name: str, planned: Planned) -> ProviderHandle | None:
        """The provider of this name, if the plan leaves it as it is."""
        old = self._handles.get(name)
        return old if old and (old.kind, _identity(old.plan)) == (planned.kind, _identity(planned.plan)) else None

    def start_early(self, name: str, planned: Planned) -> ProviderHandle | None:
        """Start a new or changed provider that nobody can call yet. Give it to `apply`, or to `discard`."""
        if self.unchanged(name, planned) or self._is_off(name, planned):
            return None
        handle = ProviderHandle(name, planned.kind, planned.plan)
        handle.start()
        return handle

    def discard(self, handle: ProviderHandle) -> None:
        self._retire(handle, drain=0)

    def apply(self, wanted: Mapping[str, Planned], drain: float, early: dict[str, ProviderHandle]) -> None:
        """Start and stop providers until they are as planned. One that has not changed is left alone.

        It takes those that it uses out of `early`.
        """
        for handle in self.configured():
            if handle.name not in wanted and handle.kind not in self._registered:
                self._retire(self._handles.pop(handle.name), drain)
                self.changed(handle.name)
        for name, planned in wanted.items():
            if kept := self.unchanged(name, planned):
                kept.plan = planned.plan  # its place in the config may have moved
                self._replan_sessions(kept, drain)
            else:
                self._replace(name, planned, drain, None if self._is_off(name, planned) else early.pop(name, None))

    def register(
        self, kind: str, names: Collection[str], build: Callable[[str], Provider], *, pinned: bool = True
    ) -> None:
        """These are now all the providers of a kind that comes from the store, and not from this node's config."""
        if self.closed:
            return
        self._registered.add(kind)
        for name in [name for name, handle in self._handles.items() if handle.kind == kind and name not in names]:
            self._retire(self._handles.pop(name), drain=0)
            self.changed(name)
        for name in names:
            if name not in self._handles:
                self._replace(name, Planned(kind, ProviderPlan(name, (), None, build, pinned=pinned)))

    def keep_off(self, disabled: Collection[str]) -> None:
        """These are the providers that operators have disabled."""
        switched, self._disabled = self._disabled ^ set(disabled), set(disabled)
        for name in switched & self._handles.keys():
            self.restart(name)

    def restart(self, name: str) -> None:
        """Stop a provider now, whatever it is running, and start it afresh unless it is disabled."""
        old = self._handles[name]
        self._replace(name, Planned(old.kind, old.plan))

    async def stopped(self, name: str) -> None:
        """Wait until the instance that a restart has replaced is gone."""
        if stopping := [task for handle, task in self._retiring.items() if handle.name == name]:
            await stopping[-1].wait()

    def revise(self) -> None:
        self.revision += 1

    def changed(self, provider: str) -> None:
        for kind in LIST_CHANGES:
            self.notify(Notice(provider, kind))

    def notify(self, notice: Notice) -> None:
        if notice.kind == "tools_changed":
            self.revise()
        if notice.kind == "tools_changed" and (handle := self.handle(notice.provider or "", notice.session)):
            for one in (handle, *handle.sessions.values()):
                one.listings.clear()
        for feature in self._features:
            feature.noticed(notice)
        for listener in list(self.listeners):
            listener(notice)

    def forget(self, agent: str) -> None:
        for handle in self._handles.values():
            for one in (handle, *handle.sessions.values()):
                if one.provider:
                    one.provider.forget(agent)

    async def close(self) -> None:
        self.closed = True
        await asyncio.gather(*(handle.stop() for handle in (*self._handles.values(), *self._retiring)))

    def _end_session(self, handle: ProviderHandle, session: ClientSession) -> None:
        if not self.closed:
            spawn(self._tasks, handle.end_session(session))

    def _replan_sessions(self, handle: ProviderHandle, drain: float) -> None:
        """Replace the provider of each session that has gained or lost the right to run it in its own folder."""
        for session, old in handle.sessions.items():
            plan = handle.plan.for_session(old.caller) if handle.plan.for_session and old.caller else old.plan
            if plan.project != old.project:
                handle.sessions[session] = own = ProviderHandle(handle.name, handle.kind, plan, old.caller)
                own.start(after=self._retire(old, drain))
                self.changed(handle.name)

    def _is_off(self, name: str, planned: Planned) -> bool:
        return planned.plan.disabled or name in self._disabled

    def _shown(
        self, handle: ProviderHandle, agent: str, misnamed: Collection[str], name: str, tool: Tool
    ) -> Tool | None:
        return None if name in misnamed else self.shows(handle, agent, name, tool)

    def _replace(self, name: str, planned: Planned, drain: float = 0, started: ProviderHandle | None = None) -> None:
        old = self._handles.get(name)
        stopping = self._retire(old, drain) if old else None
        self._handles[name] = handle = started or ProviderHandle(name, planned.kind, planned.plan)
        if not (started or self._is_off(name, planned)):
            handle.start(after=None if old and old.busy and drain else stopping)
        self.changed(name)

    def _retire(self, handle: ProviderHandle, drain: float) -> TaskHandle[None]:
        async def stop() -> None:
            try:
                await handle.stop(drain)
            finally:
                self._retiring.pop(handle, None)

        stopping = self._retiring[handle] = spawn(self._tasks, stop())
        return stopping


def _identity(plan: ProviderPlan) -> tuple[object, ...]:
    return plan.fingerprint, plan.disabled, plan.pinned
