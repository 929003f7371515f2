"""What a server is told of its client: the version of MCP, what the client can do, and its name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from substrate.adapter import Invocation, JsonObject
from substrate.base import strictjson
from substrate.model import questions
from substrate_adapters.mcp.protocol import BROKER, CAPABILITIES, CLIENT_INFO, LEGACY, MODERN, VERSION

_EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {"listChanged": True}}


@dataclass(frozen=True, eq=False)
class Hello:
    """An MCP client's own account of itself, less the capabilities that the server's entry does not forward."""

    version: str | None
    """None for the broker's own, which leaves the era to the server."""
    capabilities: JsonObject
    client: JsonObject

    @classmethod
    def of_broker(cls, forwards: Collection[str]) -> Hello:
        """For callers that are no MCP clients. Each of their calls may offer something else, so it has it all."""
        return cls(None, passed_on(_EVERYTHING, forwards), BROKER)

    @classmethod
    def of_session(cls, said: JsonObject, forwards: Collection[str]) -> Hello:
        """`said` is a `ClientSession.hello`."""
        client = said.get("clientInfo")
        capabilities = passed_on(said.get("capabilities"), forwards)
        return cls(said["protocolVersion"], capabilities, client if isinstance(client, dict) else BROKER)

    @classmethod
    def of_call(cls, invocation: Invocation, forwards: Collection[str]) -> Hello | None:
        """None if its caller is no MCP client."""
        meta, session = invocation.meta, invocation.session
        if session and session.hello:
            return cls.of_session(session.hello, forwards)
        if meta.get(VERSION) != MODERN:
            return None
        said = {"protocolVersion": MODERN, "capabilities": meta.get(CAPABILITIES), "clientInfo": meta.get(CLIENT_INFO)}
        return cls.of_session(said, forwards)

    @cached_property
    def key(self) -> bytes:
        """Equal for clients that a server could not tell apart."""
        return strictjson.dump([self.version, self.capabilities, self.client])

    @property
    def is_legacy(self) -> bool:
        return self.version in LEGACY

    def as_meta(self) -> JsonObject:
        return {VERSION: MODERN, CLIENT_INFO: self.client, CAPABILITIES: self.capabilities}

    def as_params(self, version: str) -> JsonObject:
        """Those of `initialize`. The broker announces a modern client's new roots for it."""
        announces = {"roots": _EVERYTHING["roots"]} if "roots" in self.capabilities and not self.is_legacy else {}
        return {"protocolVersion": version, "capabilities": self.capabilities | announces, "clientInfo": self.client}


def passed_on(capabilities: Any, forwards: Collection[str]) -> JsonObject:
    kept_back = questions.METHODS.keys() - forwards
    declared = capabilities if isinstance(capabilities, dict) else {}
    return {name: value for name, value in declared.items() if name not in kept_back}
