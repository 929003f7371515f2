"""Keeps a provider on offer: through changes of its tools, broken connections and restarts of the broker."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from substrate.base.errors import Reason, SubstrateError
from substrate.base.logrecords import withhold_exception_text
from substrate.base.strictjson import JsonObject
from substrate.client.connection import Connection
from substrate.client.link import Link, OnReady, log
from substrate.client.providing.shift import PROVIDE, Shift
from substrate.client.remote import RemoteLink
from substrate.features.connected.definitions import fault_of, tidied
from substrate.model.functions import FunctionsProvider
from substrate.model.provider import Notice, Provider, ProviderState
from substrate.model.typed import LoadError, describe

Build: TypeAlias = Callable[[str, Callable[[Notice], None]], Provider]
"""Is given the agent's name, and what to call when the tools change."""

_RETRY_SECONDS = 1.0
_STDERR_LINES = 8


def of_functions(members: Iterable[Callable[..., Any]]) -> Build:
    if callable(members):
        raise SubstrateError(Reason.BAD_USAGE, "Give a list of functions, even if there is only one.")
    try:
        functions = describe(members)
    except LoadError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"These functions cannot be provided. {error}") from None
    return lambda name, notify: FunctionsProvider(name, lambda: functions, notify, host=name)


async def serve(link: Link, build: Build, concurrency: int, drain: float, on_ready: OnReady | None) -> None:
    if not isinstance(link, RemoteLink):
        raise SubstrateError(Reason.BAD_USAGE, "An embedded broker takes its functions as Broker(functions=...).")
    withhold_exception_text()
    await link.serve(lambda: _Service(link, concurrency, drain, on_ready).run(build))


class _Service:
    def __init__(self, link: RemoteLink, concurrency: int, drain: float, on_ready: OnReady | None) -> None:
        self._link = link
        self._concurrency = concurrency
        self._drain = drain
        self._on_ready = on_ready
        self._stirred = asyncio.Event()

    async def run(self, build: Build) -> None:
        """Until cancelled, or until something happens that trying again would not mend."""
        agent = (await self._link.info()).agent
        provider = build(agent, lambda _: self._stirred.set())
        running = asyncio.create_task(provider.run())
        try:
            await provider.settled()
            status = provider.status()
            if status.state is ProviderState.FAILED:
                said = "".join(f"\n  | {line}" for line in status.stderr[-_STDERR_LINES:])
                raise SubstrateError(Reason.CANNOT_START, f"The provider {agent} did not start. {status.cause}{said}")
            await self._persist(provider)
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _persist(self, provider: Provider) -> None:
        while True:
            try:
                await self._link.persistently(lambda connection: self._work(connection, provider))
            except SubstrateError as error:
                if not error.retryable:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _work(self, connection: Connection, provider: Provider) -> None:
        shift, offered = Shift(connection, provider, self._stirred.set), None
        try:
            while True:
                self._stirred.clear()
                shift.check()
                tools = [tidied(tool.definition) for tool in provider.tools("").values() if tool.listed]
                if tools != offered:
                    await self._offer(shift, tools, connection.info.agent)
                    offered = tools
                await self._stirred.wait()
        except asyncio.CancelledError:
            await shift.wind_down(self._drain)
            raise
        except SubstrateError as error:
            if error.retryable and offered is not None:
                log.warning("The offer is interrupted, and will be made again. %s", error.message)
            raise
        finally:
            await shift.close()

    async def _offer(self, shift: Shift, tools: list[JsonObject], agent: str) -> None:
        faults = [fault_of(tool) for tool in tools]
        for tool, fault in zip(tools, faults, strict=True):
            if fault:
                log.warning("The tool %r is left out: %s", tool.get("name"), fault)
        sound = [tool for tool, fault in zip(tools, faults, strict=True) if not fault]
        try:
            accepted = await shift.offer(sound, self._concurrency)
        except SubstrateError as error:
            if error.reason == Reason.NOT_ALLOWED and error.details.get("tool") == PROVIDE:
                remedy = f"An operator runs `substrate agent allow {agent} {PROVIDE}`."
                raise SubstrateError(error.reason, f"{agent} has no right to provide tools. {remedy}") from None
            raise
        for name in accepted["withheld"]:
            log.warning("%s has changed, and is withheld until an operator runs `substrate pins accept %s`", name, name)
        if accepted["differing"]:
            log.warning("Other instances of %s offer other tools. Only the newest offer is listed", agent)
        if self._on_ready:
            self._on_ready(accepted["tools"])
