"""The client for code that does not use asyncio. Each method takes its parameters and docstring from the async one.

`blocking` makes a whole method. `like` is for one whose body or result differs by more than the `await`.
"""

import inspect
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar

from substrate.client.asynchronous import AsyncClient
from substrate.client.context import continue_trace
from substrate.client.conversations import AsyncConversation, AsyncConversations, AsyncTurn, TurnFacts, turn_fields
from substrate.client.inbox import AsyncInbox
from substrate.client.loop import Waiter, entered, iterate, run
from substrate.client.memory import AsyncMemory, Change, Lease
from substrate.client.message import AsyncMessage, Delivered
from substrate.model.call import Call, Event

A = TypeVar("A")
M = TypeVar("M", bound=Delivered)
P = ParamSpec("P")
T = TypeVar("T")


def blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    """The async method, run on `self._async` and waited for. An `on_event` runs in the thread that called."""

    @wraps(method)
    def wait_for(self: Any, /, *args: Any, **kwargs: Any) -> T:
        waiter = Waiter()
        if kwargs.get("on_event"):
            kwargs["on_event"] = waiter.here(kwargs["on_event"])
        return waiter.run(method(self._async, *args, **kwargs))

    return wait_for


def like(method: Callable[Concatenate[Any, P], Any]) -> Callable[[Callable[..., T]], Callable[Concatenate[Any, P], T]]:
    """Give the decorated method the parameters and docstring of this one. It keeps its own return type."""

    def describe(own: Any) -> Any:
        returns = own.__annotations__["return"]
        own.__signature__ = inspect.signature(method).replace(return_annotation=returns)
        own.__annotations__ = method.__annotations__ | {"return": returns}
        own.__doc__ = "\n\n".join(inspect.cleandoc(text) for text in (method.__doc__, own.__doc__) if text) or None
        own.__wrapped__ = method  # in whose module `typing` finds the names of the annotations
        return own

    return describe


class Blocking(Generic[A]):
    """Stands for an object of the async client."""

    _async: A

    @classmethod
    def _of(cls, original: A) -> Self:
        made = cls.__new__(cls)
        made._async = original
        return made


class Message(Delivered):
    """`AsyncMessage` without the awaits."""

    ack = blocking(AsyncMessage.ack)
    nack = blocking(AsyncMessage.nack)
    extend = blocking(AsyncMessage.extend)
    reply = blocking(AsyncMessage.reply)

    @property
    def _async(self) -> AsyncMessage:
        return _seen_as(AsyncMessage, self)


def _seen_as(kind: type[M], message: Delivered) -> M:
    """The two share their fields, so an inbox sees what its reader has settled."""
    view = kind.__new__(kind)
    view.__dict__ = message.__dict__
    return view


class Inbox(Blocking[AsyncInbox[AsyncMessage]]):
    """Made by `Client.messages`. The reader's thread continues the trace of the message in hand."""

    def __enter__(self) -> Self:
        run(self._async.__aenter__())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        continue_trace(None)
        run(self._async.__aexit__(kind, error, traceback))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        continue_trace(None)
        message = next(iterate(self._async))
        continue_trace(message.traceparent)
        return _seen_as(Message, message)


class Memory(Blocking[AsyncMemory]):
    """`AsyncMemory` without the awaits."""

    get = blocking(AsyncMemory.get)
    put = blocking(AsyncMemory.put)
    delete = blocking(AsyncMemory.delete)
    list = blocking(AsyncMemory.list)
    history = blocking(AsyncMemory.history)
    position = blocking(AsyncMemory.position)
    acquire = blocking(AsyncMemory.acquire)
    renew = blocking(AsyncMemory.renew)
    release = blocking(AsyncMemory.release)

    @like(AsyncMemory.update)
    def update(self, key: str, change: Callable[[Any], Any], **kwargs: Any) -> Any:
        """Here `change` runs in the thread that called, so it may block, and may use the client."""
        waiter = Waiter()
        return waiter.run(self._async.update(key, waiter.here(change), **kwargs))

    @like(AsyncMemory.watch)
    def watch(self, *args: Any, **kwargs: Any) -> Generator[Change, None, None]:
        return iterate(self._async.watch(*args, **kwargs))

    @contextmanager
    @like(AsyncMemory.lease)
    def lease(self, *args: Any, **kwargs: Any) -> Iterator[Lease]:
        """It is renewed from another thread, whatever the block is doing."""
        with entered(self._async.lease(*args, **kwargs)) as lease:
            yield lease


@dataclass(frozen=True)
class Turn(TurnFacts):
    """`AsyncTurn` without the awaits."""

    conversation: "Conversation"

    move = blocking(AsyncTurn.move)

    @classmethod
    def _of(cls, turn: AsyncTurn) -> Self:
        return cls(**turn_fields(turn.brief), conversation=Conversation._of(turn.conversation))

    @property
    def _async(self) -> AsyncTurn:
        return AsyncTurn(**turn_fields(self.brief), conversation=self.conversation._async)


class Conversation(Blocking[AsyncConversation]):
    """`for turn in conversation` gives each turn that awaits this agent, once, until the end."""

    wait = blocking(AsyncConversation.wait)
    move = blocking(AsyncConversation.move)
    outcome = blocking(AsyncConversation.outcome)
    cancel = blocking(AsyncConversation.cancel)
    transcript = blocking(AsyncConversation.transcript)

    @property
    def id(self) -> str:
        return self._async.id

    def __repr__(self) -> str:
        return repr(self._async)

    def __iter__(self) -> Iterator[Turn]:
        return self.turns()

    @like(AsyncConversation.turns)
    def turns(self, **kwargs: Any) -> Iterator[Turn]:
        return (Turn._of(turn) for turn in iterate(self._async.turns(**kwargs)))


class Conversations(Blocking[AsyncConversations]):
    """`AsyncConversations` without the awaits."""

    list = blocking(AsyncConversations.list)

    @like(AsyncConversations.open)
    def open(self, *args: Any, **kwargs: Any) -> Conversation:
        return Conversation._of(run(self._async.open(*args, **kwargs)))

    @like(AsyncConversations.join)
    def join(self, id: str) -> Conversation:
        return Conversation._of(self._async.join(id))

    @like(AsyncConversations.next_turn)
    def next_turn(self, *args: Any, **kwargs: Any) -> Turn | None:
        turn = run(self._async.next_turn(*args, **kwargs))
        return Turn._of(turn) if turn else None


class Client(Blocking[AsyncClient]):
    """`AsyncClient` without the awaits.

    Threads may share one, and callbacks run in the thread that called. Ctrl-C does what cancelling does there.
    """

    @like(AsyncClient.__init__)
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._async = AsyncClient(*args, **kwargs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    info = blocking(AsyncClient.info)
    handovers = blocking(AsyncClient.handovers)
    tools = blocking(AsyncClient.tools)
    call = blocking(AsyncClient.call)
    answer = blocking(AsyncClient.answer)
    wait = blocking(AsyncClient.wait)
    cancel = blocking(AsyncClient.cancel)
    send = blocking(AsyncClient.send)
    publish = blocking(AsyncClient.publish)
    subscribe = blocking(AsyncClient.subscribe)
    unsubscribe = blocking(AsyncClient.unsubscribe)
    ack = blocking(AsyncClient.ack)
    nack = blocking(AsyncClient.nack)
    extend = blocking(AsyncClient.extend)

    @property
    def memory(self) -> Memory:
        return Memory._of(self._async.memory)

    @property
    def conversations(self) -> Conversations:
        return Conversations._of(self._async.conversations)

    @like(AsyncClient.watch)
    def watch(self, *args: Any, **kwargs: Any) -> Iterator[Event | Call]:
        return iterate(self._async.watch(*args, **kwargs))

    @like(AsyncClient.receive)
    def receive(self, *args: Any, **kwargs: Any) -> list[Message]:
        return [_seen_as(Message, message) for message in run(self._async.receive(*args, **kwargs))]

    @like(AsyncClient.messages)
    def messages(self, **kwargs: Any) -> Inbox:
        return Inbox._of(self._async.messages(**kwargs))

    @like(AsyncClient.provide)
    def provide(self, *args: Any, drain: float = 30.0, on_ready: Any = None, **kwargs: Any) -> None:
        waiter = Waiter()
        serving = self._async.provide(*args, drain=drain, on_ready=on_ready and waiter.here(on_ready), **kwargs)
        waiter.run(serving, cleanup=drain + 10)
