"""Opens sessions with one server, and remembers what it took so that later ones go straight there."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from substrate_adapters.mcp.servers.entry import Era
from substrate_adapters.mcp.servers.server import Command, Server
from substrate_adapters.mcp.upstream.failures import Failure, Rejected
from substrate_adapters.mcp.upstream.handshake import StartOver
from substrate_adapters.mcp.upstream.reaper import Reaper
from substrate_adapters.mcp.upstream.session import Session
from substrate_adapters.mcp.upstream.stderr import StderrTail
from substrate_adapters.mcp.upstream.stdio import StdioTransport
from substrate_adapters.mcp.upstream.transport import Transport

_Kind: TypeAlias = Literal["stdio", "streamable", "sse"]


class Connector:
    def __init__(self, server: Server, reaper: Reaper, limit: Callable[[], int]) -> None:
        self._server = server
        self._reaper = reaper
        self._limit = limit
        self._learnt: tuple[_Kind, Era] | None = None

    async def connect(self, stderr: StderrTail, keep: Callable[[Session], None]) -> Session:
        """Return an open session. Each one is handed to `keep` first, and the caller closes the last, come what may."""

        async def attempt(kind: _Kind, era: Era) -> Session:
            stderr.clear()
            session = Session(self._transport(kind, stderr), self._server)
            keep(session)
            try:
                await session.open(era)
            except StartOver as hint:
                await session.close()
                return await attempt(kind, hint.era)
            except Rejected as rejection:
                if not self._may_be_sse(kind, rejection):
                    raise
                await session.close()
                try:
                    return await attempt("sse", era)
                except Failure as failure:
                    raise Failure(f"As streamable HTTP: {rejection} As SSE: {failure}") from None
            self._learnt = (kind, session.greeting.era)
            return session

        try:
            return await attempt(*self._learnt or self._configured())
        except BaseException:
            # The server may have been replaced by one of another kind.
            self._learnt = None
            raise

    def _configured(self) -> tuple[_Kind, Era]:
        target = self._server.target
        return "stdio" if isinstance(target, Command) else target.transport or "streamable", self._server.era

    def _may_be_sse(self, kind: _Kind, rejection: Rejected) -> bool:
        target = self._server.target
        undeclared = not isinstance(target, Command) and target.transport is None
        return undeclared and kind == "streamable" and rejection.status in (400, 404, 405)

    def _transport(self, kind: _Kind, stderr: StderrTail) -> Transport:
        target = self._server.target
        if isinstance(target, Command):
            return StdioTransport(target, self._reaper, stderr, self._limit)
        # The HTTP client takes longer to import than a child takes to start, and many brokers never need it.
        from substrate_adapters.mcp.upstream.sse import SseTransport
        from substrate_adapters.mcp.upstream.streamable import StreamableTransport

        return (SseTransport if kind == "sse" else StreamableTransport)(target, self._limit)
