"""A message as its handler gets it, and how a protocol declares its handlers to the dispatcher."""

import hashlib
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from anyio import TaskHandle
from anyio.abc import TaskGroup
from pydantic import BaseModel, ValidationError

from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import Caller
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.parties import Address
from substrate_adapters.didcomm.problems import malformed

M = TypeVar("M", bound=BaseModel)

DOOR = "didcomm"


@dataclass(eq=False, slots=True)
class Socket:
    """One open WebSocket. Each message proves its own sender, and several parties may share one socket."""

    send: Callable[[bytes], Awaitable[None]]
    """Sends one message. It does nothing once the socket has closed."""
    close: Callable[[str], Awaitable[None]]
    """Closes it, with a reason of a few words."""
    tasks: TaskGroup
    """For work that ends with the socket."""
    streams: dict[str, TaskHandle[None]] = field(default_factory=dict)
    """The tasks that deliver live, by party."""
    has_party: bool = False
    """A peer or a client of the mediator has been heard on it, so it may stay open while idle."""
    _returning: set[str] = field(default_factory=set)

    def note(self, party: str, message: Message) -> bool:
        """Whether the party's answers go down this socket. `return_route: all` holds until it says `none`."""
        self.has_party = True
        route = message.headers.get("return_route")
        if route == "all":
            self._returning.add(party)
        elif route == "none":
            self._returning.discard(party)
        return party in self._returning


@dataclass(slots=True)
class Received:
    """A message whose sender is proved, though it may be a stranger."""

    message: Message
    sender: str
    """Its DID, as the message spells it."""
    sender_kid: str | None
    address: Address
    socket: Socket | None
    returns: bool = False
    """Whether the answer goes back on the same connection."""

    def body(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.message.body)
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(["body", *(str(part)[:60] for part in fault["loc"])])
            raise malformed(f"{where}: {fault['msg']}.") from None

    def reply(self, type: str, body: JsonObject, **fields: Any) -> Message:
        return compose(type, body, self.address.did, self.sender, thid=self.message.thread, **fields)


@dataclass(slots=True, kw_only=True)
class Inbound(Received):
    """A message from an enrolled peer that is neither expired nor replayed."""

    caller: Caller
    made: list[str] = field(default_factory=list)
    """The id of the call that it has caused. From then on, no fault may be reported as if nothing had been done."""

    @property
    def idempotency_key(self) -> str:
        """A handler may run again after a crash. With this key, its call does not."""
        return key_of(self.message.id)


StrangerHandler: TypeAlias = Callable[[Received], Awaitable[Message | None]]
Handler: TypeAlias = Callable[[Inbound], Awaitable[Message | None]]
"""Returns the answer, if there is one. It may raise `Problem` or `SubstrateError`."""


@dataclass(frozen=True, slots=True)
class Protocol:
    """One DIDComm protocol, with its handlers."""

    uri: str
    roles: tuple[str, ...]
    handlers: Mapping[str, Handler] = field(default_factory=dict)
    """By the last part of a message's type. They get what is sent to the broker's own address."""
    for_agents: bool = False
    """They also get what is sent to an agent's address, which would otherwise be mail."""
    anonymous: Mapping[str, Callable[[Message], Awaitable[None]]] = field(default_factory=dict)
    """Handlers that get a message whoever sent it. They see to replays themselves, and nothing is answered."""
    for_strangers: Mapping[str, StrangerHandler] = field(default_factory=dict)
    """Handlers that get what a DID that is not enrolled sends to the broker's address, if the mediator takes such."""
    harmless: Collection[str] = ()
    """The messages that would change nothing if they came again a week later."""


def wants_return(message: Message) -> bool:
    route = message.headers.get("return_route")
    return route == "all" or (
        route == "thread" and message.headers.get("return_route_thread", message.thread) == message.thread
    )


def id_digest(message_id: str) -> str:
    """Ids are compared without regard to case, and may hold what a database cannot."""
    return hashlib.sha256(message_id.lower().encode()).hexdigest()[:32]


def key_of(message_id: str) -> str:
    return f"didcomm:{id_digest(message_id)}"


def compose(type: str, body: JsonObject, sender: str, to: str, **fields: Any) -> Message:
    return Message(type=type, body=body, sender=sender, to=(to,), created_time=int(time.time()), **fields)
