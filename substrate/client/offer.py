"""Keeps a provider on offer: through changes of its tools, broken connections and restarts of the broker."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from substrate.base.backoff import retry
from substrate.base.errors import Reason, SubstrateError
from substrate.base.logrecords import withhold_exception_text
from substrate.base.strictjson import JsonObject
from substrate.client.connection import STOP_SECONDS, Connection
from substrate.client.invocation import ServedCall
from substrate.client.loop import finish, spawn
from substrate.client.remote import GrpcTransport
from substrate.client.transport import OnReady, Transport, log
from substrate.model import wire
from substrate.model.definitions import fault_of, tidied
from substrate.model.functions import FunctionsProvider
from substrate.model.provider import Notice, Provider, ProviderState
from substrate.model.typed import LoadError, describe
from substrate.v1 import broker_pb2 as pb

PROVIDE = "substrate.provide"
Build: TypeAlias = Callable[[str, Callable[[Notice], None]], Provider]
"""Is given the agent's name, and what to call when the tools change."""

_STDERR_LINES = 8


def of_functions(members: Iterable[Callable[..., Any]]) -> Build:
    if callable(members):
        raise SubstrateError(Reason.BAD_USAGE, "Give a list of functions, even if there is only one.")
    try:
        functions = describe(members)
    except LoadError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"These functions cannot be provided. {error}") from None
    return lambda name, notify: FunctionsProvider(name, lambda: functions, notify, host=name)


async def serve(transport: Transport, build: Build, concurrency: int, drain: float, on_ready: OnReady | None) -> None:
    """Until cancelled, or until something happens that trying again would not mend."""
    if not isinstance(transport, GrpcTransport):
        raise SubstrateError(Reason.BAD_USAGE, "An embedded broker takes its functions as Broker(functions=...).")
    withhold_exception_text()
    changed = asyncio.Event()

    async def run() -> None:
        agent = (await transport.info()).agent
        provider = build(agent, lambda _: changed.set())

        def session(connection: Connection) -> Awaitable[None]:
            return _Session(connection, provider, changed, concurrency, on_ready).run(drain)

        running = asyncio.create_task(provider.run())
        try:
            await provider.settled()
            status = provider.status()
            if status.state is ProviderState.FAILED:
                stderr = "".join(f"\n  | {line}" for line in status.stderr[-_STDERR_LINES:])
                raise SubstrateError(Reason.CANNOT_START, f"The provider {agent} did not start. {status.cause}{stderr}")
            await retry(lambda: transport.retrying(session), lambda error: error.retryable, first=1, longest=1)
        finally:
            running.cancel()
            await asyncio.wait([running])

    await transport.serve(run)


@dataclass
class _Session:
    """Serving on one connection, from the first offer until the stream breaks or the agent stops."""

    connection: Connection
    provider: Provider
    changed: asyncio.Event
    """Set when the tools may have changed, or the offer has ended."""
    concurrency: int
    on_ready: OnReady | None
    _withdrawn: SubstrateError | None = None
    _served: dict[str, ServedCall] = field(default_factory=dict)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    async def run(self, drain: float) -> None:
        self.connection.on_served, self.connection.on_fault = self._receive, self.changed.set
        offered = None
        try:
            while True:
                self.changed.clear()
                if fault := self._withdrawn or self.connection.fault:
                    raise SubstrateError(fault.reason, fault.message, fault.details)
                tools = [tidied(tool.definition) for tool in self.provider.tools("").values() if tool.listed]
                if tools != offered:
                    await self._offer(tools)
                    offered = tools
                await self.changed.wait()
        except asyncio.CancelledError:
            await self._wind_down(drain)
            raise
        except SubstrateError as error:
            if error.retryable and offered is not None:
                log.warning("The offer is interrupted, and will be made again. %s", error.message)
            raise
        finally:
            await self._close()

    async def _offer(self, tools: list[JsonObject]) -> None:
        agent, sound = self.connection.info.agent, []
        for tool in tools:
            if fault := fault_of(tool):
                log.warning("The tool %r is left out: %s", tool.get("name"), fault)
            else:
                sound.append(tool)
        try:  # an idempotency key would be answered with the offer of an earlier stream
            call = await self.connection.ask(PROVIDE, {"tools": sound, "concurrency": self.concurrency})
        except SubstrateError as error:
            if error.reason == Reason.NOT_ALLOWED and error.details.get("tool") == PROVIDE:
                remedy = f"An operator runs `substrate agent allow {agent} {PROVIDE}`."
                raise SubstrateError(error.reason, f"{agent} has no right to provide tools. {remedy}") from None
            raise
        if not call.state.final:
            raise SubstrateError(Reason.NOT_ALLOWED, f"A rule holds {PROVIDE}, which cannot wait. Ask an operator.")
        accepted = call.value
        for name in accepted["withheld"]:
            log.warning("%s has changed, and is withheld until an operator runs `substrate pins accept %s`", name, name)
        if accepted["differing"]:
            log.warning("Other instances of %s offer other tools. Only the newest offer is listed", agent)
        if self.on_ready:
            self.on_ready(accepted["tools"])

    async def _wind_down(self, timeout: float) -> None:
        """Take no new calls, and give the running ones so long to finish."""
        with suppress(SubstrateError, TimeoutError):
            await asyncio.wait_for(self.connection.ask(PROVIDE, {"tools": []}), STOP_SECONDS)
        if self._tasks and not self.connection.fault:
            log.info("Waiting up to %g seconds for %d running calls", timeout, len(self._served))
            self.connection.on_fault = lambda: [task.cancel() for task in self._tasks]
            await asyncio.wait(self._tasks, timeout=timeout)

    async def _close(self) -> None:
        self.connection.on_served = self.connection.on_fault = None
        for served in self._served.values():
            served.abort()
        await finish(self._tasks, STOP_SECONDS / 2, cleanup=STOP_SECONDS / 2)
        # The broker reads in order, so once this is answered it has every report, and the client may be closed.
        with suppress(SubstrateError, TimeoutError):
            async with asyncio.timeout(STOP_SECONDS):
                await self.connection.ask("substrate.directory", {"name": self.connection.info.agent})

    def _receive(self, message: pb.BrokerMessage) -> None:
        match message.WhichOneof("kind"):
            case "invocation":
                served = self._served[message.invocation.id] = ServedCall(message.invocation, self.connection)
                running = spawn(self._tasks, served.run(self.provider))
                running.add_done_callback(lambda _: self._served.pop(served.id, None))
            case "abort":
                if message.abort.why.reason == Reason.PROVIDER_ERROR:
                    log.error("%s", message.abort.why.message)
                if message.abort.id in self._served:
                    self._served[message.abort.id].abort()
            case "answers" if message.answers.id in self._served:
                self._served[message.answers.id].answered(message.answers)
            case "withdrawn":
                self._withdrawn = wire.error_from_wire(message.withdrawn)
                self.changed.set()
