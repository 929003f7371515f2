"""Opens sessions with one server, and remembers what it took so that later ones go straight there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, TypeAlias

from substrate_adapters.mcp.servers.entry import Era
from substrate_adapters.mcp.servers.environment import withheld_note
from substrate_adapters.mcp.servers.server import Command, Endpoint, Server
from substrate_adapters.mcp.upstream.failures import Failure, Lost, Rejected
from substrate_adapters.mcp.upstream.handshake import Hello, StartOver
from substrate_adapters.mcp.upstream.peer import Transport
from substrate_adapters.mcp.upstream.process import Reaper
from substrate_adapters.mcp.upstream.session import ServerSession
from substrate_adapters.mcp.upstream.stdio import StderrTail, StdioTransport

_Kind: TypeAlias = Literal["stdio", "streamable", "sse"]


class Connector:
    """Chooses the transport and the era for one server's sessions."""

    def __init__(self, server: Server, reaper: Reaper, limit: Callable[[], int]) -> None:
        self._server = server
        self._reaper = reaper
        self._limit = limit
        self._kind: _Kind | None = None
        self._era: Era = server.era

    async def connect(
        self, stderr: StderrTail, keep: Callable[[ServerSession], None], hello: Hello | None = None
    ) -> ServerSession:
        """Return an open session. Each one is handed to `keep` first, and the caller closes the last, come what may."""
        server = self._server
        if hello is None and server.client and server.client.hello:
            hello = Hello.of_session(server.client.hello, server.forwards)
        introduction = hello or Hello.of_broker(server.forwards)

        async def attempt(target: Command | Endpoint, kind: _Kind, era: Era) -> ServerSession:
            stderr.clear()
            session = ServerSession(self._transport(target, kind, stderr), server, introduction)
            keep(session)
            try:
                await session.open(era)
            except StartOver as hint:
                await session.close()
                return await attempt(target, kind, hint.era)
            except Rejected as rejection:
                if not self._may_be_sse(kind, rejection):
                    raise
                await session.close()
                try:
                    return await attempt(target, "sse", era)
                except Failure as failure:
                    raise Failure(f"As streamable HTTP: {rejection} As SSE: {failure}") from None
            # That it answers a legacy client in kind does not show whether it speaks the newer era too.
            if not introduction.is_legacy or session.greeting.era == "modern":
                self._era = session.greeting.era
            self._kind = kind
            return session

        target = self._server.target
        try:
            if isinstance(target, Command) and target.install_env and not self._kind:
                # Once it answers it is installed, and the process that agents talk to needs no login.
                await (await attempt(replace(target, env=target.install_env), "stdio", server.era)).close()
            return await attempt(
                target, self._kind or self._configured(), server.era if introduction.is_legacy else self._era
            )
        except BaseException as error:
            # The server may have been replaced by one of another kind, or have left its installer's cache.
            self._kind, self._era = None, server.era
            if isinstance(error, Lost) and isinstance(target, Command) and target.withheld:
                raise Lost(f"{error} {withheld_note(target.withheld)}") from None
            raise

    def _configured(self) -> _Kind:
        target = self._server.target
        return "stdio" if isinstance(target, Command) else target.transport or "streamable"

    def _may_be_sse(self, kind: _Kind, rejection: Rejected) -> bool:
        target = self._server.target
        undeclared = not isinstance(target, Command) and target.transport is None
        return undeclared and kind == "streamable" and rejection.status in (400, 404, 405)

    def _transport(self, target: Command | Endpoint, kind: _Kind, stderr: StderrTail) -> Transport:
        if isinstance(target, Command):
            return StdioTransport(target, self._server, self._reaper, stderr, self._limit)
        # The HTTP client takes longer to import than a child takes to start, and many brokers never need it.
        from substrate_adapters.mcp.upstream.http import SseTransport, StreamableTransport

        return (SseTransport if kind == "sse" else StreamableTransport)(target, self._limit)
