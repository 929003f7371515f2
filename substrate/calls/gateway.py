"""The narrow waist: all that any door can ask of the broker."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from substrate import strictjson
from substrate.agents.agent import Caller
from substrate.agents.registry import Registry
from substrate.call import Call, Event
from substrate.calls import rows
from substrate.calls.live import LiveCall
from substrate.calls.recorder import Recorder
from substrate.calls.refusals import Refusals
from substrate.calls.runner import LostRace, NotRecorded, Runner
from substrate.clock import now_ms
from substrate.config.model import Config
from substrate.envelope import Draft, Envelope
from substrate.errors import Reason, SubstrateError
from substrate.gate import Gate
from substrate.gate.request import Duplicate, Request
from substrate.providers.catalogue import Catalogue
from substrate.strictjson import JsonObject
from substrate_identity import Key


@dataclass(frozen=True, slots=True)
class Follow:
    """How a caller wants to follow its call."""

    wait: bool = True
    """False asks for the call as soon as it is on disk, and lets it outlive the request."""
    on_event: Callable[[Event], None] | None = None
    after: int = 0
    """Skips the events up to and including this one."""
    on_id: Callable[[str], None] | None = None
    """Told the call's id as soon as it has one, by which it can be cancelled."""


_PLAINLY = Follow()


class Gateway:
    def __init__(
        self,
        key: Key,
        config: Callable[[], Config],
        registry: Registry,
        catalogue: Catalogue,
        gate: Gate,
        recorder: Recorder,
        runner: Runner,
        identify: Callable[[str | None, str], Awaitable[Caller]],
    ) -> None:
        self.did = key.did
        self.strangers = 0
        """How many credentials were turned away. Strangers are counted, not recorded."""
        self._key = key
        self._config = config
        self._registry = registry
        self._catalogue = catalogue
        self._gate = gate
        self._recorder = recorder
        self._runner = runner
        self._identify = identify
        self._refusals = Refusals(recorder)

    async def authenticate(self, authorization: str | None, door: str) -> Caller:
        """`authorization` is the whole header, `Bearer X`."""
        scheme, _, bearer = (authorization or "").partition(" ")
        try:
            return await self._identify(bearer.strip() if scheme.lower() == "bearer" else None, door)
        except SubstrateError:
            self.strangers += 1
            raise

    def while_valid(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        """A door holds each open request or stream inside this, so that a revocation ends it."""
        return self._registry.while_valid(caller)

    async def tools(self, caller: Caller) -> list[JsonObject]:
        """MCP Tools named `provider.tool`, in order."""
        await self._catalogue.settled_briefly()
        visible = sorted(self._catalogue.visible(self._registry.current(caller)), key=lambda named: named[0])
        return [tool.definition | {"name": name} for name, tool in visible]

    async def call(self, caller: Caller, said: Envelope | Draft, follow: Follow = _PLAINLY) -> Call:
        """A refusal is a call too. Cancelling this cancels the call, unless its header says `detach`."""
        while True:
            request = self._request(caller, said)
            try:
                await self._gate.admit(request)
                self._registry.current(caller)  # a check may have waited, and the caller been revoked meanwhile
            except Duplicate as duplicate:
                return await self._join(duplicate.id, follow)
            except SubstrateError as error:
                return await self._refusals.record(request, error)
            if not request.tool.recorded:
                return await self._runner.query(request)
            live = self._runner.start(request)
            try:
                return await self._follow(live, follow, stored=False)
            except LostRace:
                continue  # the gate will now find the call that won
            except NotRecorded as turned_down:
                return await self._refusals.record(request, turned_down.error)
            except asyncio.CancelledError:
                if follow.wait and not request.header.detach:
                    live.interrupt(SubstrateError(Reason.CANCELLED, "The caller left before the call ended."))
                raise

    async def watch(self, caller: Caller, call_id: str, follow: Follow = _PLAINLY) -> Call:
        await self.check_own(caller, call_id)
        return await self._join(call_id, follow)

    async def cancel(self, caller: Caller, call_id: str) -> Call:
        await self.check_own(caller, call_id)
        return await self.cancel_any(call_id, "The caller cancelled the call.")

    async def cancel_any(self, call_id: str, why: str) -> Call:
        """With no check of ownership, which is the business of whoever calls this."""
        if live := self._runner.live(call_id):
            live.interrupt(SubstrateError(Reason.CANCELLED, why))
        return await self._join(call_id, _PLAINLY)

    async def check_own(self, caller: Caller, call_id: str) -> None:
        """The call is the caller's, who still has the right to make it."""
        agent = self._registry.current(caller)
        live = self._runner.live(call_id)
        call = live.opening if live else await rows.load(self._recorder.store, call_id)
        if call is None or call.agent != agent.name:
            raise no_such_call(call_id)
        refused = isinstance(call, Call) and call.state == "refused"
        if refused or agent.rights.allows(call.tool) or self._catalogue.is_personal(call.tool):
            return
        if agent.rights.names(call.tool):
            _, tool = await self._catalogue.find(call.tool, agent.name, 0)
            body = live.request.envelope.body if live else (await rows.load_kept(self._recorder.store, call_id)).body
            arguments = strictjson.parse(body or b"{}", max_depth=strictjson.DEEPEST)
            if tool and tool.object_of and agent.rights.allows(call.tool, tool.object_of(arguments)):
                return
        raise SubstrateError(Reason.NOT_ALLOWED, f"You no longer have the right to {call.tool}. Ask an operator.")

    def _request(self, caller: Caller, said: Envelope | Draft) -> Request:
        agent, now = self._registry.current(caller), now_ms()
        if isinstance(said, Envelope):
            return Request(caller, agent, said, "signed", self._config(), now)
        envelope = Envelope.seal(said, self._key, agent=agent.name, broker=self.did, now_ms=now, on_behalf_of=agent.did)
        return Request(caller, agent, envelope, "attested", self._config(), now)

    async def _join(self, call_id: str, follow: Follow) -> Call:
        if live := self._runner.live(call_id):
            try:
                call = await self._follow(live, follow, stored=True)
            except (LostRace, NotRecorded):
                raise no_such_call(call_id) from None
            return replace(call, secrets=None)
        ended = await self._recorder.load(call_id)
        if ended is None:
            raise no_such_call(call_id)
        if follow.on_event:
            for event in await rows.events(self._recorder.store, call_id, follow.after):
                follow.on_event(event)
        return ended

    async def _follow(self, live: LiveCall, follow: Follow, *, stored: bool) -> Call:
        """`stored` says that the call may have events already."""
        if follow.on_id:
            follow.on_id(live.id)
        if not follow.wait:
            await live.recorded.wait()
            return live.snapshot()
        if follow.on_event is None:
            return await live.outcome()
        relay = _InOrder(follow.on_event, follow.after if stored else 0)
        live.listeners.append(relay.heard)
        try:
            relay.catch_up(await rows.events(self._recorder.store, live.id, follow.after) if stored else [])
            return await live.outcome()
        finally:
            live.listeners.remove(relay.heard)


class _InOrder:
    """Joins the events that were read from the store to those that arrived meanwhile, each once."""

    def __init__(self, deliver: Callable[[Event], None], after: int) -> None:
        self._deliver = deliver
        self._last = after
        self._early: list[Event] | None = []

    def heard(self, event: Event) -> None:
        if self._early is not None:
            self._early.append(event)
        elif event.seq > self._last:
            self._last = event.seq
            self._deliver(event)

    def catch_up(self, stored: list[Event]) -> None:
        early, self._early = self._early or [], None
        for event in (*stored, *early):
            self.heard(event)


def no_such_call(call_id: str) -> SubstrateError:
    return SubstrateError(Reason.NOT_FOUND, f"You have no call with the id {call_id[:64]!r}.")
