"""The client for asyncio."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from substrate.base import strictjson
from substrate.base.clock import new_id
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.strictjson import JsonObject
from substrate.client import answering
from substrate.client.answering import Inputs
from substrate.client.conversations import AsyncConversations
from substrate.client.link import Info, Link, OnEvent, OnReady, Progress
from substrate.client.mail import AsyncMail
from substrate.client.memory import AsyncMemory
from substrate.client.target import Credential, PathLike, Target, no_identity
from substrate.client.tracing import current_traceparent
from substrate.model.call import Call, CallError, Event, State
from substrate.model.envelope import Draft
from substrate_identity import Grant, IdentityError, Key

if TYPE_CHECKING:
    from substrate.client.providing.service import Build

_LONGEST_TIMEOUT = (2**32 - 1) // 1000


class AsyncClient(AsyncMail):
    """One agent's connection to a broker. It connects on first use, and carries any number of calls at once."""

    def __init__(
        self,
        agent: str | None = None,
        *,
        home: PathLike | None = None,
        url: str | None = None,
        key: Key | PathLike | None = None,
        token: str | None = None,
        ca: PathLike | None = None,
        broker: str | None = None,
        reconnect: float = 30.0,
    ) -> None:
        """
        agent: sign with this agent's key in the home. With no agent, key or token: $SUBSTRATE_TOKEN must be set.
        home: where to find keys and a running broker. Default: $SUBSTRATE_HOME, else ~/.substrate.
        url: the broker's gRPC address, if not the home's. Default: $SUBSTRATE_URL.
        key: a key or its file. Calls are then `signed`.
        token: an API token. Calls are then `attested`.
        ca: a file of certificates to trust in place of the system's.
        broker: the DID that the broker must have.
        reconnect: for how many seconds to wait for a broker that has gone away.
        """
        from substrate.client.remote import RemoteLink  # gRPC is slow to import, and an embedded broker needs none

        if agent is None and key is None and token is None and "SUBSTRATE_TOKEN" not in os.environ:
            raise no_identity()
        found = Home.find(home)
        target = Target(found, url or os.environ.get("SUBSTRATE_URL"), ca, broker)
        self._link: Link = RemoteLink(target, partial(Credential.choose, agent, key, token, found), agent, reconnect)

    @classmethod
    def _over(cls, link: Link) -> Self:
        client = cls.__new__(cls)
        client._link = link
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls that are running go on in the broker."""
        await self._link.close()

    @property
    def memory(self) -> AsyncMemory:
        return AsyncMemory(self.call)

    @property
    def conversations(self) -> AsyncConversations:
        return AsyncConversations(self.call)

    async def info(self) -> Info:
        return await self._link.info()

    async def handovers(self) -> list[JsonObject]:
        """For `Call.verify`, where the broker's key may have been rotated. They are signed, and are plain JSON."""
        return list((await self.call("substrate.handovers")).value["handovers"])

    async def tools(self) -> list[JsonObject]:
        """The MCP Tools that this agent's rights name."""
        return await self._link.tools()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | bytes | None = None,
        *,
        timeout: float | None = None,
        idempotency_key: str | None = None,
        wait: bool = True,
        check: bool = True,
        on_event: OnEvent | None = None,
        inputs: Inputs | None = None,
        meta: JsonObject | None = None,
        traceparent: str | None = None,
        grants: Grant | str | None = None,
    ) -> Call:
        """Call a tool once, however often the connection breaks. Cancelling this cancels the call.

        arguments: a mapping, or a JSON object as bytes.
        timeout: seconds from dispatch. Default: the broker's.
        idempotency_key: makes the call once across runs of your program too. Default: a fresh one.
        wait: False returns as soon as the call is on disk.
        check: False returns the call whatever its state, instead of raising `CallError`.
        on_event: is given each `Event`, such as progress.
        inputs: handlers for the tool's requests for input, by `elicitation`, `sampling` or `roots`.
        meta: MCP's `_meta` for the tool.
        traceparent: a W3C trace context. Default: the current span, or that of the message or call being handled.
        grants: a `Grant` to this agent, or its text. The call is then made under that, not under its own rights.
        """
        if timeout is not None and not 0 < timeout <= _LONGEST_TIMEOUT:
            raise SubstrateError(Reason.BAD_USAGE, "A timeout must be a positive number of seconds, under 49 days.")
        draft = Draft(
            tool,
            _body(arguments),
            idempotency_key=_key(idempotency_key),
            timeout_ms=None if timeout is None else max(1, round(timeout * 1000)),
            detach=True,
            traceparent=traceparent or current_traceparent(),
            meta=answering.declaring(inputs, meta and strictjson.load(_body(meta))),
            grants=_grant(grants),
        )
        if not (inputs and wait):
            return _checked(await self._link.call(draft, wait, on_event), check)
        progress = Progress(on_event)
        call = await self._link.call(draft, wait, progress)
        return _checked(await answering.see_through(self._link, call, inputs, progress), check)

    async def answer(self, call: Call, responses: Mapping[str, JsonObject]) -> None:
        """Answer `call.questions` without handlers, under the requests' own keys. Then `wait` for the call."""
        await answering.answer(self._link, call, responses)

    async def wait(self, call_id: str, *, check: bool = True, on_event: OnEvent | None = None, after: int = 0) -> Call:
        """One of this agent's calls, once it has ended or has questions. Cancelling this leaves it running."""
        return _checked(await self._link.watch(_id(call_id), after, on_event), check)

    async def watch(self, call_id: str, after: int = 0) -> AsyncGenerator[Event | Call, None]:
        """Yield a call's events after the one numbered `after`, and at last the call with its outcome."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        watching = asyncio.create_task(self._link.watch(_id(call_id), after, events.put_nowait))
        watching.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield await watching
        finally:
            watching.cancel()

    async def cancel(self, call_id: str) -> Call:
        """Returns how the call ended: `cancelled`, `unknown` if the tool did not confirm, or as it had already."""
        return await self._link.cancel(_id(call_id))

    async def provide(
        self,
        functions: Iterable[Callable[..., Any]],
        *,
        concurrency: int = 16,
        drain: float = 30.0,
        on_ready: OnReady | None = None,
    ) -> None:
        """Serve typed functions as this agent's tools, until this is cancelled or the client is closed.

        It waits for a broker that has gone away, however long, and offers them again.

        concurrency: how many calls it takes at once.
        drain: for how many seconds running calls may go on once it is to stop.
        on_ready: is given the tools' full names each time that the broker has accepted them.
        """
        from substrate.client.providing.service import of_functions

        await self.provide_from(of_functions(functions), concurrency=concurrency, drain=drain, on_ready=on_ready)

    async def provide_from(
        self, build: Build, *, concurrency: int = 16, drain: float = 30.0, on_ready: OnReady | None = None
    ) -> None:
        """`provide` for any `Provider`, which `build` makes from the agent's name and a callback for its notices."""
        from substrate.client.providing.service import serve

        await serve(self._link, build, concurrency, drain, on_ready)


def _key(given: object) -> str:
    if given is None:
        return new_id()
    # On the wire an empty key is no key, and a call without one would run again after a reconnect.
    if not isinstance(given, str) or not given:
        raise SubstrateError(
            Reason.BAD_USAGE,
            f"An idempotency key must be a string that is not empty, not {given!r:.80}. Leave it out for a fresh one.",
        )
    return given


def _grant(given: Grant | str | None) -> str | None:
    try:
        return None if given is None else (given if isinstance(given, Grant) else Grant.find(str(given))).text
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_GRANT, str(error)) from None


def _id(given: object) -> str:
    if not isinstance(given, str):
        raise SubstrateError(Reason.BAD_USAGE, f"A call's id is a string, not a {type(given).__name__}. Give call.id.")
    return given


def _body(arguments: Mapping[str, Any] | bytes | None) -> bytes:
    if isinstance(arguments, bytes):
        return arguments
    try:
        return strictjson.dump({**(arguments or {})})
    except (TypeError, ValueError, RecursionError) as error:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments cannot be sent as a JSON object: {error}.") from None


def _checked(call: Call, check: bool) -> Call:
    if check and call.state.final and (call.error or call.state is not State.SUCCEEDED):
        raise CallError(call)
    return call
