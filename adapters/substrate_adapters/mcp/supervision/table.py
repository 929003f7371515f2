"""Which of an agent's instances serves a caller.

A legacy server learns its client's era and capabilities once. So MCP clients that say different things of themselves
cannot share an instance, even if they are one agent's.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from substrate.adapter import Invocation
from substrate.model import questions
from substrate.model.clientsession import ClientSession
from substrate_adapters.mcp.protocol import CAPABILITIES
from substrate_adapters.mcp.servers.server import Server
from substrate_adapters.mcp.supervision.instance import Instance
from substrate_adapters.mcp.upstream.handshake import Hello, passed_on

# A client could say something new with each request. Those beyond this many use the broker's own greeting.
_MOST_FOR_AN_AGENT = 16


class InstanceTable:
    """The newest instance of one server for each agent and hello. No hello stands for the broker's own."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._instances: dict[str | None, dict[bytes | None, Instance]] = {}
        self._hellos: WeakKeyDictionary[ClientSession, Hello] = WeakKeyDictionary()
        self._speaks_modern = server.era == "modern"
        self._speaks_legacy = server.era != "modern"

    def __iter__(self) -> Iterator[Instance]:
        return iter([instance for own in self._instances.values() for instance in own.values()])

    def get(self, agent: str | None, hello: Hello | None) -> Instance | None:
        own = self._instances.get(agent)
        return own.get(hello.key if hello else None) if own else None

    def put(self, instance: Instance) -> None:
        self._instances.setdefault(instance.agent, {})[_key(instance.hello)] = instance

    def remove(self, instance: Instance) -> None:
        if self.get(instance.agent, instance.hello) is instance:
            del self._instances[instance.agent][_key(instance.hello)]
            if not self._instances[instance.agent]:
                del self._instances[instance.agent]

    def learn(self, instance: Instance, *, modern: bool) -> None:
        """An instance has started, in the modern era or not."""
        if instance.hello and instance.hello.is_legacy:
            self._speaks_legacy = not modern
        else:
            self._speaks_modern = modern

    def of_session(self, agent: str, session: ClientSession) -> Hello | None:
        """What the instance for this client has to be told, if the broker's own greeting will not do."""
        if session.hello is None or self._server.shared or self._server.client:
            return None
        if session not in self._hellos:
            self._hellos[session] = Hello.of_session(session.hello, self._server.forwards)
        return self._if_needed(agent, self._hellos[session])

    def of_call(self, invocation: Invocation) -> Hello | None:
        if self._server.client:
            return None
        agent, session = invocation.principal, invocation.session
        if session and session.hello:
            hello, is_client = self.of_session(agent, session), True
        else:
            stated = Hello.of_call(invocation, self._server.forwards)
            hello, is_client = stated and self._if_needed(agent, stated), stated is not None
        own = self._instances.get(agent)
        for instance in own.values() if own and not is_client else ():
            if instance.has_served(invocation):  # its state is there, whatever has been started since
                return instance.hello
        if hello or not own or (None in own and not own[None].ended):
            return hello
        # The agent's state is in a client's instance, which will do if it was told enough.
        offered = passed_on(invocation.meta.get(CAPABILITIES), self._server.forwards).keys() & questions.METHODS.keys()
        for instance in own.values():
            its_hello = None if instance.ended else instance.hello
            if its_hello and (instance.modern or (not is_client and offered <= its_hello.capabilities.keys())):
                return its_hello
        return None

    def _if_needed(self, agent: str, hello: Hello) -> Hello | None:
        """A server that is spoken to in the modern era is told of the caller with each request."""
        needed = self._speaks_legacy if hello.is_legacy else not self._speaks_modern
        own = self._instances.get(agent, {})
        return hello if needed and (len(own) < _MOST_FOR_AN_AGENT or hello.key in own) else None


def _key(hello: Hello | None) -> bytes | None:
    return hello.key if hello else None
