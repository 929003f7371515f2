"""Sends each of the client's messages its way, from the first line to the end of input."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from substrate.adapter import Reason, SubstrateError, Tasks, remark
from substrate_adapters.mcp.bridge.legacy import Legacy
from substrate_adapters.mcp.bridge.link import Link, Room
from substrate_adapters.mcp.bridge.messages import CANCELLED, Id, Message, Say, as_id, parse
from substrate_adapters.mcp.bridge.modern import Modern
from substrate_adapters.mcp.bridge.streams import Output, read_input, take_output
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, INVALID_REQUEST, LISTEN, PARSE_ERROR, VERSION

_FINISHING = 10.0
_FAREWELL = 2.0


async def run(new_link: Callable[[Room], Link]) -> None:
    """The end of input lets open requests finish. A signal, or a client that has stopped reading, does not."""
    ending, hurry = asyncio.Event(), asyncio.Event()

    def stop() -> None:
        ending.set()
        hurry.set()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    output, tasks = Output(take_output(), stop), Tasks()
    link = new_link(output.room)
    relay = Relay(link, output.say)
    tasks.spawn(link.look())
    read_input(relay.take, ending.set)
    await ending.wait()
    await asyncio.wait([tasks.spawn(relay.finish()), tasks.spawn(hurry.wait())], return_when=asyncio.FIRST_COMPLETED)
    await tasks.close()
    with suppress(TimeoutError):
        await asyncio.wait_for(relay.close(), _FAREWELL)
    await link.close()
    output.close(_FAREWELL if hurry.is_set() else _FINISHING)


@dataclass(frozen=True, slots=True)
class _Open:
    request: Message
    work: asyncio.Task[Message]


class Relay:
    def __init__(self, link: Link, say: Say) -> None:
        self._say = say
        self._legacy = Legacy(link, say)
        self._modern = Modern(link, say)
        self._tasks = Tasks()
        self._open: dict[Id, _Open] = {}

    def take(self, line: bytes) -> None:
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            return
        try:
            value = parse(line)
        except ValueError as error:
            self._say(Message.fault(None, PARSE_ERROR, f"The line is not valid JSON: {error}."))
            return
        if isinstance(value, list) and value:  # only 2025-03-26 has batches
            self._take_batch([Message.holding(one) for one in value])
        else:
            self._route(Message(line, value if isinstance(value, dict) else {}), self._say)

    async def finish(self) -> None:
        self._legacy.expect_no_answers()
        for one in self._open.values():
            if one.request.method == LISTEN:
                one.work.cancel()
        await self._tasks.wait(_FINISHING)

    async def close(self) -> None:
        for one in self._open.values():
            one.work.cancel()
        await self._legacy.close()
        await self._tasks.wait(_FAREWELL)

    def _take_batch(self, messages: list[Message]) -> None:
        responses: list[Message] = []
        waiting = [task for message in messages if (task := self._route(message, responses.append))]

        async def respond() -> None:
            await asyncio.gather(*waiting)
            if responses:
                self._say(Message(b"[%b]" % b",".join(response.line for response in responses), {}))

        self._tasks.spawn(respond())

    def _route(self, message: Message, respond: Say) -> asyncio.Task[None] | None:
        """Returns the task that will respond to a request."""
        if message.is_response:
            self._tasks.spawn(self._legacy.answer(message))
        elif message.method is None or ("id" in message.whole and message.id is None):
            advice = "A message must be an object with a method, and its id a string or an integer."
            respond(Message.fault(message.id, INVALID_REQUEST, advice))
        elif message.id in self._open:
            respond(
                Message.fault(message.id, INVALID_REQUEST, "This id belongs to an open request. Give each its own.")
            )
        elif message.id is not None:
            era = self._modern if VERSION in message.meta else self._legacy
            self._open[message.id] = one = _Open(message, asyncio.create_task(era.request(message)))
            return self._tasks.spawn(self._respond(message.id, one, respond))
        elif message.method == CANCELLED:
            self._cancel(as_id(message.params.get("requestId")), message)
        else:
            self._tasks.spawn(self._legacy.notify(message))
        return None

    def _cancel(self, request_id: Id | None, notice: Message) -> None:
        if request_id is None or (one := self._open.pop(request_id, None)) is None:
            return
        if VERSION in one.request.meta:
            one.work.cancel()
        else:
            self._tasks.spawn(self._legacy.cancel(request_id, one.work, notice))

    async def _respond(self, request_id: Id, one: _Open, respond: Say) -> None:
        await asyncio.wait([one.work])
        response = _response(request_id, one.work)
        if self._open.get(request_id) is one:  # a request that the client has cancelled gets no answer
            del self._open[request_id]
            respond(response)


def _response(request_id: Id, work: asyncio.Task[Message]) -> Message:
    try:
        return work.result()
    except asyncio.CancelledError:
        ended = SubstrateError(Reason.CANCELLED, "`substrate stdio` was ended before the broker had answered.")
        return Message.failure(request_id, ended)
    except SubstrateError as error:
        return Message.failure(request_id, error)
    except Exception as error:
        remark(f"substrate: {type(error).__name__}: {error}. This is a bug.")
        return Message.fault(request_id, INTERNAL_ERROR, "`substrate stdio` hit an error of its own. See its log.")
