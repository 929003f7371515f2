"""The client for asyncio."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from substrate.base.home import Home
from substrate.client.conversations import AsyncConversations
from substrate.client.mail import AsyncMail
from substrate.client.memory import AsyncMemory
from substrate.client.target import Credential, PathLike, Target, no_identity
from substrate.client.transport import OnReady, Transport
from substrate_identity import Key

if TYPE_CHECKING:
    from substrate.client.offer import Build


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
        from substrate.client.remote import GrpcTransport  # gRPC is slow to import, and an embedded broker needs none

        if agent is None and key is None and token is None and "SUBSTRATE_TOKEN" not in os.environ:
            raise no_identity()
        found = Home.find(home)
        target = Target(found, url or os.environ.get("SUBSTRATE_URL"), ca, broker)
        self._transport = GrpcTransport(target, partial(Credential.choose, agent, key, token, found), agent, reconnect)

    @classmethod
    def _over(cls, transport: Transport) -> Self:
        client = cls.__new__(cls)
        client._transport = transport
        return client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Calls that are running go on in the broker."""
        await self._transport.close()

    @property
    def memory(self) -> AsyncMemory:
        return AsyncMemory(self.call)

    @property
    def conversations(self) -> AsyncConversations:
        return AsyncConversations(self.call)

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
        from substrate.client.offer import of_functions

        await self.provide_from(of_functions(functions), concurrency=concurrency, drain=drain, on_ready=on_ready)

    async def provide_from(
        self, build: Build, *, concurrency: int = 16, drain: float = 30.0, on_ready: OnReady | None = None
    ) -> None:
        """`provide` for any `Provider`, which `build` makes from the agent's name and a callback for its notices."""
        from substrate.client.offer import serve

        await serve(self._transport, build, concurrency, drain, on_ready)
