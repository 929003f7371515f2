"""Keeps a provider on offer: through changes of its tools, broken connections and restarts of the broker."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.logrecords import withhold_exception_text
from substrate.base.strictjson import JsonObject
from substrate.client.connection import STOP_SECONDS, Connection
from substrate.client.invocation import ServedCall
from substrate.client.loop import finish, spawn
from substrate.client.remote import GrpcTransport, call_message
from substrate.client.transport import OnReady, Transport, log
from substrate.model import wire
from substrate.model.call import CallError
from substrate.model.definitions import fault_of, tidied
from substrate.model.envelope import Draft
from substrate.model.functions import FunctionsProvider
from substrate.model.provider import Notice, Provider, ProviderState
from substrate.model.typed import LoadError, describe
from substrate.v1 import broker_pb2 as pb

PROVIDE = "substrate.provide"


class _Session:
    """Serving on one connection, from the first offer until the stream breaks or the agent stops."""

    def __init__(self, connection: Connection, provider: Provider, wake: Callable[[], None]) -> None:
        """`wake` is called when `check` has something to raise."""
        self._connection = connection
        self._provider = provider
        self._wake = wake
        self._withdrawn: SubstrateError | None = None
        self._served: dict[str, ServedCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        connection.on_served, connection.on_fault = self._receive, wake

    def check(self) -> None:
        if fault := self._withdrawn or self._connection.fault:
            raise SubstrateError(fault.reason, fault.message, fault.details)

    async def offer(self, tools: list[JsonObject], concurrency: int) -> JsonObject:
        return await self._ask(PROVIDE, {"tools": tools, "concurrency": concurrency})

    async def wind_down(self, timeout: float) -> None:
        """Take no new calls, and give the running ones so long to finish."""
        with suppress(SubstrateError, TimeoutError):
            await asyncio.wait_for(self._ask(PROVIDE, {"tools": []}), STOP_SECONDS)
        if self._tasks and not self._connection.fault:
            log.info("Waiting up to %g seconds for %d running calls", timeout, len(self._served))
            self._connection.on_fault = lambda: [task.cancel() for task in self._tasks]
            await asyncio.wait(self._tasks, timeout=timeout)

    async def close(self) -> None:
        self._connection.on_served = self._connection.on_fault = None
        for served in self._served.values():
            served.abort()
        await finish(self._tasks, STOP_SECONDS / 2, cleanup=STOP_SECONDS / 2)
        # The broker reads in order, so once this is answered it has every report, and the client may be closed.
        with suppress(SubstrateError, TimeoutError):
            await asyncio.wait_for(
                self._ask("substrate.directory", {"name": self._connection.info.agent}), STOP_SECONDS
            )

    async def _ask(self, tool: str, arguments: JsonObject) -> JsonObject:
        """With no idempotency key, which would be answered with the offer of an earlier stream."""
        draft = Draft(tool, strictjson.dump(arguments))
        call = await self._connection.request(call_message(draft, True, self._connection), None, len(draft.body))
        if call.error:
            raise CallError(call)
        if not call.state.final:
            raise SubstrateError(Reason.NOT_ALLOWED, f"A rule holds {tool}, which cannot wait. Ask an operator.")
        value: JsonObject = call.value
        return value

    def _receive(self, message: pb.BrokerMessage) -> None:
        match message.WhichOneof("kind"):
            case "invocation":
                served = self._served[message.invocation.id] = ServedCall(message.invocation, self._connection)
                running = spawn(self._tasks, served.run(self._provider))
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
                self._wake()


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


async def serve(transport: Transport, build: Build, concurrency: int, drain: float, on_ready: OnReady | None) -> None:
    if not isinstance(transport, GrpcTransport):
        raise SubstrateError(Reason.BAD_USAGE, "An embedded broker takes its functions as Broker(functions=...).")
    withhold_exception_text()
    await transport.serve(lambda: _Service(transport, concurrency, drain, on_ready).run(build))


class _Service:
    """Owns the provider, and offers its tools anew on each connection and whenever they change."""

    def __init__(self, transport: GrpcTransport, concurrency: int, drain: float, on_ready: OnReady | None) -> None:
        self._transport = transport
        self._concurrency = concurrency
        self._drain = drain
        self._on_ready = on_ready
        self._changed = asyncio.Event()

    async def run(self, build: Build) -> None:
        """Until cancelled, or until something happens that trying again would not mend."""
        agent = (await self._transport.info()).agent
        provider = build(agent, lambda _: self._changed.set())
        running = asyncio.create_task(provider.run())
        try:
            await provider.settled()
            status = provider.status()
            if status.state is ProviderState.FAILED:
                stderr = "".join(f"\n  | {line}" for line in status.stderr[-_STDERR_LINES:])
                raise SubstrateError(Reason.CANNOT_START, f"The provider {agent} did not start. {status.cause}{stderr}")
            await self._persist(provider)
        finally:
            running.cancel()
            await asyncio.wait([running])

    async def _persist(self, provider: Provider) -> None:
        while True:
            try:
                await self._transport.retrying(lambda connection: self._work(connection, provider))
            except SubstrateError as error:
                if not error.retryable:
                    raise
            await asyncio.sleep(_RETRY_SECONDS)

    async def _work(self, connection: Connection, provider: Provider) -> None:
        session, offered = _Session(connection, provider, self._changed.set), None
        try:
            while True:
                self._changed.clear()
                session.check()
                tools = [tidied(tool.definition) for tool in provider.tools("").values() if tool.listed]
                if tools != offered:
                    await self._offer(session, tools, connection.info.agent)
                    offered = tools
                await self._changed.wait()
        except asyncio.CancelledError:
            await session.wind_down(self._drain)
            raise
        except SubstrateError as error:
            if error.retryable and offered is not None:
                log.warning("The offer is interrupted, and will be made again. %s", error.message)
            raise
        finally:
            await session.close()

    async def _offer(self, session: _Session, tools: list[JsonObject], agent: str) -> None:
        faults = [fault_of(tool) for tool in tools]
        for tool, fault in zip(tools, faults, strict=True):
            if fault:
                log.warning("The tool %r is left out: %s", tool.get("name"), fault)
        sound = [tool for tool, fault in zip(tools, faults, strict=True) if not fault]
        try:
            accepted = await session.offer(sound, self._concurrency)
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
