"""A legacy client's session. The client initializes once; the door may need to hear it many times."""

from __future__ import annotations

import asyncio
import itertools
from contextlib import suppress
from dataclasses import dataclass, field

from substrate.adapter import Backoff, JsonObject, Reason, SubstrateError, Tasks
from substrate_adapters.mcp.bridge.link import Link, SessionGone, Unsent, read
from substrate_adapters.mcp.bridge.messages import CANCELLED, Id, Message, Say, members
from substrate_adapters.mcp.protocol import INTERNAL_ERROR, LISTS, NOTIFICATIONS, UPDATED

_LONGEST_PAUSE = 1.0
_STREAM_PATIENCE = 5.0
_CANCEL_PAUSES = (0.1, 0.5, 2.0)


@dataclass(slots=True)
class _Session:
    headers: dict[str, str]
    capabilities: JsonObject
    stream_tried: asyncio.Event = field(default_factory=asyncio.Event)


class Legacy:
    def __init__(self, link: Link, say: Say) -> None:
        self._link = link
        self._say = say
        self._tasks = Tasks()
        self._turn = asyncio.Lock()
        """Held by a message that those behind it depend on, since HTTP keeps no order."""
        self._session: _Session | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._initialize: Message | None = None
        self._set_level: Message | None = None
        self._subscriptions: dict[str, Message] = {}
        self._sent: dict[Id | None, _Session] = {}
        self._asked: dict[Id | None, tuple[_Session, Id | None]] = {}
        """The door's open questions, by the ids that we gave them. Its own start again with each session."""
        self._ids = itertools.count(1)
        self._client_gone = False

    async def request(self, message: Message) -> Message:
        uri = str(message.params.get("uri"))
        if message.method == "resources/unsubscribe":
            self._subscriptions.pop(uri, None)
        response = await self._link.patiently(lambda: self._attempt(message))
        if message.method == "resources/subscribe" and not response.error:
            self._subscriptions[uri] = message
        return response

    async def notify(self, message: Message) -> None:
        """A notification means nothing to a later session, so it is tried once."""
        async with self._turn:
            if self._session:
                await self._tell(self._session, message)

    async def answer(self, response: Message) -> None:
        if asked := self._asked.pop(response.id, None):
            await self._tell(asked[0], response.but(id=asked[1]))

    async def cancel(self, request_id: Id, work: asyncio.Task[object], notice: Message) -> None:
        """The notice may overtake its request, so it is repeated until the door ends the response."""
        for pause in _CANCEL_PAUSES:
            if session := self._sent.get(request_id):
                await self._tell(session, notice)
                await asyncio.wait([work], timeout=pause)
        work.cancel()

    def expect_no_answers(self) -> None:
        self._client_gone = True
        for ours in self._asked:
            self._tasks.spawn(self.answer(Message.fault(ours, INTERNAL_ERROR, "The client has gone.")))

    async def close(self) -> None:
        await self._tasks.close()
        await self._end_session()

    async def _attempt(self, message: Message) -> Message:
        async with self._turn:
            if message.method == "initialize":
                return await self._first_session(message)
            session = await self._current()
            if session and message.method == "logging/setLevel":
                response = await self._post(session, message)
                self._set_level = self._set_level if response.error else message
                return response
        if session is None:
            return (await self._link.post(message, {}, self._say)).required()
        with suppress(TimeoutError):  # or a change that this request causes could go unheard
            async with asyncio.timeout(_STREAM_PATIENCE):  # `wait_for` can swallow a cancellation
                await session.stream_tried.wait()
        return await self._post(session, message)

    async def _first_session(self, initialize: Message) -> Message:
        if self._keeper:
            self._keeper.cancel()
        await self._end_session()
        self._initialize, self._set_level, self._subscriptions = None, None, {}
        self._session, response = await self._begin(initialize)
        if self._session:
            self._initialize, self._keeper = initialize, self._tasks.spawn(self._keep_stream())
        return response

    async def _current(self) -> _Session | None:
        """The caller has the turn. None is for a client that has not initialized."""
        if self._session is None and self._initialize:
            session, response = await self._begin(self._initialize)
            if session is None:
                raise SubstrateError(Reason.BROKER_UNREACHABLE, str(response.error.get("message")))
            await self._link.post(Message.of(method="notifications/initialized"), session.headers, self._say)
            if self._set_level:
                await self._link.post(self._set_level, session.headers, self._say)
            self._session = session
        return self._session

    async def _begin(self, initialize: Message) -> tuple[_Session | None, Message]:
        answer = await self._link.post(initialize, {}, self._say)
        result = members(answer.required().whole.get("result"))
        if not (result and answer.session_id):
            return None, answer.required()
        headers = {"mcp-session-id": answer.session_id, "mcp-protocol-version": str(result.get("protocolVersion"))}
        return _Session(headers, members(result.get("capabilities"))), answer.required()

    async def _end_session(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(SubstrateError):
                async with self._link.request("DELETE", session.headers):
                    pass

    async def _post(self, session: _Session, request: Message) -> Message:
        questions: dict[Id | None, str] = {}

        def heard(message: Message) -> None:
            if message.id is not None:
                questions[message.id] = self._ask(session, message)
            elif message.method != CANCELLED:
                self._say(message)
            else:
                self._withdraw(questions.get(message.params.get("requestId")))

        self._sent[request.id] = session
        try:
            return (await self._link.post(request, session.headers, heard)).required()
        except SessionGone:
            self._forget(session)
            raise
        finally:
            self._sent.pop(request.id, None)
            for ours in questions.values():
                self._withdraw(ours)

    async def _tell(self, session: _Session, message: Message) -> None:
        with suppress(SubstrateError):
            await self._link.post(message, session.headers, self._say)

    def _ask(self, session: _Session, question: Message) -> str:
        ours = self._new_id()
        self._asked[ours] = session, question.id
        if self._client_gone:
            self.expect_no_answers()
        else:
            self._say(question.but(id=ours))
        return ours

    def _withdraw(self, ours: str | None) -> None:
        if self._asked.pop(ours, None):
            self._say(Message.of(method=CANCELLED, params={"requestId": ours}))

    def _new_id(self) -> str:
        return f"substrate-stdio-{next(self._ids)}"

    def _forget(self, session: _Session) -> None:
        session.stream_tried.set()
        if self._session is session:
            self._session = None

    async def _keep_stream(self) -> None:
        backoff, loop = Backoff(), asyncio.get_running_loop()
        for attempt in itertools.count():
            began, absent = loop.time(), False
            try:
                async with self._turn:
                    session = await self._current()
                assert session
                await self._stream(session, after_gap=attempt > 0)
            except SubstrateError as error:
                absent = isinstance(error, Unsent)
            pause = backoff.after_lasting(loop.time() - began)
            await asyncio.sleep(min(pause, _LONGEST_PAUSE) if absent else pause)

    async def _stream(self, session: _Session, *, after_gap: bool) -> None:
        restoring = Tasks()
        try:
            async with self._link.request("GET", session.headers) as http:
                session.stream_tried.set()
                if after_gap and http.is_success:
                    for name in filter(session.capabilities.__contains__, LISTS):
                        self._say(Message.of(method=NOTIFICATIONS[f"{name}_changed"]))
                    for uri in self._subscriptions:
                        restoring.spawn(self._subscribe_again(session, uri))
                await read(http, self._say, self._link.room)
        except SessionGone:
            self._forget(session)
            raise
        finally:
            session.stream_tried.set()
            restoring.cancel()

    async def _subscribe_again(self, session: _Session, uri: str) -> None:
        """Its server may take longer to come back than the broker did."""
        backoff = Backoff()
        while subscribe := self._subscriptions.get(uri):
            with suppress(SubstrateError):
                if not (await self._post(session, subscribe.but(id=self._new_id()))).error:
                    self._say(Message.of(method=UPDATED, params={"uri": uri}))
                    return
            await asyncio.sleep(backoff.after_failure())
