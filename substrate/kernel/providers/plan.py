"""What an adapter says of a provider that the config asks for, before it is started."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from substrate.base.strictjson import JsonObject
from substrate.config.source import KeyPath
from substrate.kernel.agents.agent import Caller
from substrate.model.provider import Invocation, NotDelivered, Provider, ProviderState, ProviderStatus, Tool

log = logging.getLogger("substrate.providers")


@dataclass(frozen=True, slots=True)
class ProviderPlan:
    """A provider that the config asks for."""

    name: str
    """As the config spells it. The broker maps one that does not fit, and passes the result to `build`."""
    where: KeyPath
    fingerprint: object
    """A reload leaves a running provider alone while this compares equal."""
    build: Callable[[str], Provider] = field(compare=False)
    disabled: bool = False
    warnings: tuple[str, ...] = ()
    pinned: bool = True
    """Whether a tool is withheld when its definition changes."""
    local: bool = False
    """It finds its tools without leaving this process, so it may be started early to check a config's names by them."""
    excluded: tuple[str, ...] = ()
    """The tools that the config keeps it from offering. Its status says which of them it really has."""
    included: tuple[str, ...] = ()
    """The only tools that the config lets it offer, if it names any."""
    fallback: str | None = None
    """Another provider, whose tools of the same names stand in for this one's while it cannot list them."""
    for_session: Callable[[Caller], ProviderPlan] | None = field(default=None, compare=False)
    """Plans a provider for the caller's session alone, which ends with that session.

    What `build` makes then serves only callers that have no session, and is not run until one needs it.
    """
    project: str | None = None
    """In a plan for one session: the folder of the client that it works in."""


class UnusableProvider(Provider):
    """Stands in for a provider whose entry cannot be honoured, so that `substrate status` can say why."""

    def __init__(self, name: str, cause: str) -> None:
        self._name = name
        self._cause = cause

    async def run(self) -> None:
        log.warning("%s: %s", self._name, self._cause)
        await asyncio.Event().wait()

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.FAILED, self._cause)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return {}

    async def call(self, invocation: Invocation) -> JsonObject:
        raise NotDelivered(f"{self._name} cannot start. An operator can see why with `substrate status`.")
