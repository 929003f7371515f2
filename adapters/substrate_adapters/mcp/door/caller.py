"""Who is at the other end of the home's socket, and where that client works."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from substrate.adapter import Caller, Gateway, Reason, SubstrateError
from substrate.base import homesocket as relay_wire
from substrate.model.clientsession import Workspace
from substrate_adapters.mcp.door.shapes import STRANGER
from substrate_identity import IdentityError
from substrate_identity.keyfile import key_in

_UMASKS = range(0o1000)


@dataclass(frozen=True, slots=True)
class RelayHello:
    """The first line of a connection."""

    credential: Any = field(repr=False)
    server: str | None
    search: bool
    workspace: Workspace

    @classmethod
    def read(cls, line: bytes) -> "RelayHello":
        with suppress(ValueError, RecursionError):
            match relay_wire.read_remark(line):
                case "hello", {"server": str() | None, "folder": str(folder), "environment": dict(variables)} as hello:
                    environment = {_native(name): _native(value) for name, value in variables.items() if name}
                    if folder.startswith("/") and "=" not in "".join(environment) and hello.get("umask") in _UMASKS:
                        workspace = Workspace(Path(_native(folder)), environment, int(hello["umask"]))
                        return cls(hello.get("credential"), hello["server"], hello.get("search") is True, workspace)
        advice = "This socket is for `substrate stdio` of the broker's own release. Restart the broker."
        raise SubstrateError(Reason.BAD_USAGE, advice)


class SocketCaller:
    """The agent that a connection acts as. It stays the same agent, though its key may be rotated meanwhile."""

    def __init__(self, gateway: Gateway, credential: Any, read_again: Callable[[], Awaitable[Any]]) -> None:
        self._gateway = gateway
        self._authenticate = _authentication(gateway, credential)
        self._read_again = read_again
        self._name: str | None = None
        self._turn = asyncio.Lock()

    async def current(self) -> Caller:
        """Raises if the agent may do nothing now. Messages keep their order while they wait here."""
        async with self._turn:
            try:
                caller = await self._authenticate()
            except SubstrateError as error:
                if error.reason not in STRANGER or self._name is None:
                    raise
                self._authenticate = _authentication(self._gateway, await self._read_again())
                caller = await self._authenticate()
            self._name = self._name or caller.name
            if caller.name != self._name:
                advice = f"This session is {self._name}'s, and the key is now another agent's. Launch the server again."
                raise SubstrateError(Reason.UNAUTHENTICATED, advice)
            return caller


def _authentication(gateway: Gateway, credential: Any) -> Callable[[], Awaitable[Caller]]:
    """Of a key, only the DID is kept."""
    match credential:
        case {"token": str(token)}:
            return partial(gateway.authenticate, f"Bearer {token}", "mcp")
        case {"key": str(pem), "file": str(path)}:
            try:
                return partial(_recognise, gateway, key_in(relay_wire.as_bytes(pem), path).did)
            except (IdentityError, UnicodeError) as error:
                raise SubstrateError(Reason.BAD_FILE, str(error)) from None
    raise SubstrateError(Reason.UNAUTHENTICATED, "The agent's key file is gone, or other users can read it. Mend that.")


async def _recognise(gateway: Gateway, did: str) -> Caller:
    try:
        return await gateway.recognise(did, "mcp")
    except SubstrateError as error:
        if error.reason != Reason.UNAUTHENTICATED:
            raise
        advice = f"This key is not enrolled. An operator runs `substrate agent add NAME --did {did}`."
        raise SubstrateError(error.reason, advice) from None


def _native(text: object) -> str:
    if not isinstance(text, str) or "\0" in text:
        raise ValueError
    return os.fsdecode(relay_wire.as_bytes(text))
