"""Stands in for a provider whose entry cannot be honoured, so that `substrate status` can say why."""

import asyncio
import logging
from collections.abc import Mapping

from substrate.base.strictjson import JsonObject
from substrate.model.provider import Invocation, NotDelivered, Provider, ProviderState, ProviderStatus, Tool

log = logging.getLogger("substrate.providers")


class UnusableProvider(Provider):
    def __init__(self, name: str, cause: str) -> None:
        self._name = name
        self._cause = cause

    async def run(self) -> None:
        log.warning("%s: %s", self._name, self._cause)
        await asyncio.Event().wait()

    async def settled(self) -> None:
        return

    def status(self) -> ProviderStatus:
        return ProviderStatus(ProviderState.FAILED, self._cause)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return {}

    async def call(self, invocation: Invocation) -> JsonObject:
        raise NotDelivered(f"{self._name} cannot start. An operator can see why with `substrate status`.")
