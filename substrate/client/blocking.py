"""The client for code that does not use asyncio."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, Self

from substrate.base.strictjson import JsonObject
from substrate.client.answering import Inputs
from substrate.client.asynchronous import AsyncClient
from substrate.client.blocking_conversations import Conversations
from substrate.client.blocking_memory import Memory
from substrate.client.link import Info, OnEvent, OnReady
from substrate.client.loop import shared_loop
from substrate.client.mail import Mail
from substrate.client.target import PathLike
from substrate.model.call import Call, Event
from substrate_identity import Grant, Key


class Client(Mail):
    """`AsyncClient` without the awaits. Threads may share one, and `on_event` runs in the thread that called."""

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
        self._client = AsyncClient(
            agent, home=home, url=url, key=key, token=token, ca=ca, broker=broker, reconnect=reconnect
        )

    @classmethod
    def _over(cls, client: AsyncClient) -> Self:
        blocking = cls.__new__(cls)
        blocking._client = client
        return blocking

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        shared_loop().run(self._client.close())

    @property
    def memory(self) -> Memory:
        return Memory(self._client.memory)

    @property
    def conversations(self) -> Conversations:
        return Conversations(self._client.conversations)

    def info(self) -> Info:
        return shared_loop().run(self._client.info())

    def handovers(self) -> list[JsonObject]:
        return shared_loop().run(self._client.handovers())

    def tools(self) -> list[JsonObject]:
        return shared_loop().run(self._client.tools())

    def call(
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
        """See `AsyncClient.call`. Ctrl-C cancels the call."""
        return _following(
            on_event,
            lambda relay: self._client.call(
                tool,
                arguments,
                timeout=timeout,
                idempotency_key=idempotency_key,
                wait=wait,
                check=check,
                on_event=relay,
                inputs=inputs,
                meta=meta,
                traceparent=traceparent,
                grants=grants,
            ),
        )

    def answer(self, call: Call, responses: Mapping[str, JsonObject]) -> None:
        shared_loop().run(self._client.answer(call, responses))

    def wait(self, call_id: str, *, check: bool = True, on_event: OnEvent | None = None, after: int = 0) -> Call:
        return _following(on_event, lambda relay: self._client.wait(call_id, check=check, on_event=relay, after=after))

    def watch(self, call_id: str, after: int = 0) -> Iterator[Event | Call]:
        yield (
            yield from shared_loop().stream(
                lambda relay: self._client.wait(call_id, check=False, on_event=relay, after=after)
            )
        )

    def cancel(self, call_id: str) -> Call:
        return shared_loop().run(self._client.cancel(call_id))

    def provide(
        self,
        functions: Iterable[Callable[..., Any]],
        *,
        concurrency: int = 16,
        drain: float = 30.0,
        on_ready: OnReady | None = None,
    ) -> None:
        """See `AsyncClient.provide`. It serves until Ctrl-C, or until another thread closes the client."""
        serving = shared_loop().stream(
            lambda relay: self._client.provide(functions, concurrency=concurrency, drain=drain, on_ready=relay),
            parting=drain + 10,
        )
        with closing(serving) as offers:
            for tools in offers:
                if on_ready:
                    on_ready(tools)


def _following(on_event: OnEvent | None, work: Callable[[OnEvent | None], Coroutine[Any, Any, Call]]) -> Call:
    if on_event is None:
        return shared_loop().run(work(None))
    with closing(shared_loop().stream(work)) as events:
        while True:
            try:
                event = next(events)
            except StopIteration as finished:
                call: Call = finished.value
                return call
            on_event(event)
