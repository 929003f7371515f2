"""Dispatch with a tool's resilience settings. From the outside in: cache, fallback, breaker, retries."""

import asyncio
import hashlib
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cachetools import LRUCache

from substrate.base import backoff, strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.client.context import TICKET_KEY
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.calls.request import Request, StandingIn
from substrate.kernel.calls.route import Check, Dispatch, Route, Stage
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.handle import ProviderHandle
from substrate.kernel.record import Note
from substrate.model.call import Call, State
from substrate.model.envelope import Draft
from substrate.model.pending import despite_outages
from substrate.model.provider import PINNED, NotDelivered, Tool
from substrate.model.questions import CAPABILITIES
from substrate.policy.resilience.fallback import FALLBACK_FOR, Absent, Relayed, arguments_for, stand_in_for
from substrate.policy.resilience.settings import IS_FALLBACK, RESILIENCE, BreakerSettings, Resilience, settings_for

CACHED_FROM = Note[str]("cached_from")
"""The call whose result this one was given."""
FALLBACK = Note[str]("fallback")
"""The call that stood in for this one."""
ATTEMPTS = Note[int]("attempts")

_UNANSWERED = (Reason.PROVIDER_UNAVAILABLE, Reason.PROVIDER_LOST, Reason.TIMEOUT)
_LONGEST_PAUSE = 30.0
_OVERHEAD = 512


@dataclass(frozen=True, slots=True)
class Cached:
    call_id: str
    result: bytes
    at: float


class Cache:
    """Results kept in memory, up to a size. It is told the time."""

    def __init__(self, room: int = 64 * 2**20) -> None:
        self._entries: LRUCache[bytes, Cached] = LRUCache(room, lambda cached: len(cached.result) + _OVERHEAD)

    def get(self, key: bytes, lasts: float, now: float) -> Cached | None:
        cached = self._entries.get(key)
        return cached if cached and now - cached.at < lasts else None

    def put(self, key: bytes, cached: Cached) -> None:
        self._entries.pop(key, None)
        if len(cached.result) <= self._entries.maxsize // 8:
            self._entries[key] = cached


@dataclass(slots=True)
class Breaker:
    """A circuit breaker. It is told the time."""

    failures: int = 0
    open_until: float = 0

    def wait(self, settings: BreakerSettings, now: float) -> float:
        """How long until a call may pass. Zero lets this one, and keeps the others out while it tries."""
        if self.failures < settings.failures:
            return 0
        if now < self.open_until:
            return self.open_until - now
        self.open_until = now + settings.cooldown
        return 0

    def failed(self, settings: BreakerSettings, now: float) -> None:
        self.failures += 1
        self.open_until = now + settings.cooldown


class Resilient(Feature):
    """Adds its stage to the routes of tools that have such settings. It owns this node's cache and breakers."""

    settings = (RESILIENCE,)

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._cache = Cache()
        self._breakers: dict[tuple[str, str | None], Breaker] = {}

    def checks(self, route: Route) -> Iterator[Check]:
        if route.within:
            yield Check("filters", _note_fallback)
        if isinstance(route.handle.provider, Absent):
            yield Check("absent", route.handle.provider.refuse_if_held)

    def stages(self, route: Route) -> Iterator[Stage]:
        settings = _settings_of(route.name, route.tool, route.config[RESILIENCE])
        if settings and not route.tool.stored and route.handle.kind != "builtin":
            yield Stage("resilience", partial(self._resiliently, settings))

    def stand_in(self, request: Request, trouble: NotDelivered) -> tuple[ProviderHandle, Tool] | None:
        handle = self.host.catalogue.handle(request.header.tool.partition(".")[0])
        return stand_in_for(request, handle, trouble) if handle else None

    async def _resiliently(self, settings: Resilience, live: LiveCall, dispatch: Dispatch) -> Outcome:
        # The work of a resumed call is under way, and it is too late for a cache, a retry or a fallback.
        if live.resumed or not live.request.tool.recorded:
            return await dispatch()
        key = _key(live) if settings.cache else b""
        if settings.cache and (cached := self._cache.get(key, settings.cache, time.monotonic())):
            CACHED_FROM.set(live, cached.call_id)
            live.charge(0)
            return Outcome(State.SUCCEEDED, cached.result)
        outcome = await self._guarded(live, settings, dispatch)
        if settings.cache and outcome.state is State.SUCCEEDED and outcome.result and not live.has_asked:
            self._cache.put(key, Cached(live.id, outcome.result, time.monotonic()))
        if settings.fallback and _may_repeat(outcome, settings) and not live.meta.get(IS_FALLBACK):
            return await live.unless_cancelled(self._fall_back(live, settings.fallback, outcome), may_have_run=True)
        return outcome

    async def _guarded(self, live: LiveCall, settings: Resilience, dispatch: Dispatch) -> Outcome:
        if isinstance(live.request.handle.provider, Absent):
            return await dispatch()  # no retry would reach the provider, and its breaker has nothing to learn
        if settings.breaker is None:
            return await _retried(live, settings, dispatch)
        # An agent that crashes a process of its own says nothing of anybody else's.
        provider, tool = live.request.handle.provider, live.record.tool
        own = live.request.handle.session or (provider and provider.node_for(live.agent) == PINNED)
        key = tool, (live.request.handle.project or live.caller.principal) if own else None
        if (breaker := self._breakers.get(key)) and (wait := breaker.wait(settings.breaker, time.monotonic())):
            message = f"{tool} keeps failing, so its circuit breaker is open. Try again in {math.ceil(wait)}s."
            return Outcome.raised(NotDelivered(message, retry_after=wait))
        outcome = await _retried(live, settings, dispatch)
        if outcome.state in (State.SUCCEEDED, State.FAILED):
            self._breakers.pop(key, None)
        elif outcome.error and outcome.error.reason in _UNANSWERED and not _was_rushed(live, settings, outcome):
            self._breakers.setdefault(key, Breaker()).failed(settings.breaker, time.monotonic())
        return outcome

    async def _fall_back(self, live: LiveCall, tool: str, outcome: Outcome) -> Outcome:
        """A call of its own, by the same caller, through the gate. Where that refuses, the first outcome stands."""
        request = live.request
        meta = {key: value for key, value in live.meta.items() if key != CAPABILITIES} | {IS_FALLBACK: True}
        header, body = request.header, request.envelope.body
        with suppress(SubstrateError):  # the gate judges the arguments as they are
            if request.tool.unlisted_arguments and (fallback := self.host.gateway.view(live.caller).tool(tool)):
                body = strictjson.dump(arguments_for(fallback, request.tool, request.arguments))
        draft = Draft(tool, body, timeout_ms=header.timeout_ms, cause=live.id, meta=meta, grants=header.grants)
        try:
            call = await self._call_to_its_end(StandingIn.of(live.caller, header.tool), draft)
        except SubstrateError as error:
            lost = SubstrateError(Reason.PROVIDER_LOST, f"The outcome of the fallback {tool} is lost ({error.reason}).")
            return Outcome.interrupted(lost, dispatched=True)
        if call.id:
            FALLBACK.set(live, call.id)
        # A cancelled fallback may have begun, so the call must not end as `refused`.
        if call.state is State.REFUSED or (call.state is State.CANCELLED and outcome.state is not State.REFUSED):
            return outcome
        if outcome.state is State.REFUSED:
            live.charge(0)  # the fallback has been paid for as a call of its own
        return Relayed(call.state, call.result_bytes, call.error, receipt=call.receipt.claims if call.receipt else None)

    async def _call_to_its_end(self, caller: StandingIn, draft: Draft) -> Call:
        try:
            call = await self.host.gateway.call_within(caller, draft)
        except SubstrateError as error:
            if (call_id := error.details.get("id")) is None:
                raise
            call = await despite_outages(
                lambda: self.host.gateway.watch(caller, call_id)
            )  # it ran, and awaits its record
        return (
            call
            if call.state.final
            else await self.host.gateway.cancel_any(call.id, "A fallback cannot ask for input.")
        )


def _note_fallback(request: Request) -> None:
    """Its arguments are what the first tool's filters left. All that it answers is still to pass them."""
    if isinstance(request.caller, StandingIn):
        FALLBACK_FOR.set(request, request.caller.tool)


def _settings_of(name: str, tool: Tool, entries: Sequence[Resilience]) -> Resilience | None:
    """The config's, with what they leave out taken from the tool's own."""
    stated = settings_for(name, entries)
    if not (tool.fallback or tool.cache or (stated and tool.idempotent)):
        return stated
    own = {"idempotent": tool.idempotent, "fallback": tool.fallback, "cache": tool.cache}
    stated = stated or Resilience(tools=())
    return stated.model_copy(update={key: value for key, value in own.items() if key not in stated.model_fields_set})


async def _retried(live: LiveCall, settings: Resilience, dispatch: Dispatch) -> Outcome:
    request = live.request
    deadline = time.monotonic() + request.timeout if request.header.timeout_ms else math.inf
    in_doubt: Outcome | None = None
    for attempt in range(1 + settings.retries):
        timeout = min(settings.timeout or request.timeout, max(deadline - time.monotonic(), 0.001))
        live.begin_attempt(timeout, firm=settings.timeout is not None)
        outcome = await dispatch()
        if attempt:
            ATTEMPTS.set(live, attempt + 1)
        in_doubt = outcome if outcome.state is State.UNKNOWN else in_doubt
        asked = outcome.error.details.get("retry_after", 0) if outcome.error else 0
        pause = min(max(backoff.pause(attempt + 1, settings.backoff, jitter=0.25), asked), _LONGEST_PAUSE)
        if attempt == settings.retries or not _may_repeat(outcome, settings) or time.monotonic() + pause >= deadline:
            break
        paused = await live.unless_cancelled(asyncio.sleep(pause, outcome), may_have_run=in_doubt is not None)
        if paused is not outcome:
            return paused
    # That a later attempt never reached the tool does not undo an earlier one that may have.
    return in_doubt if in_doubt and outcome.state in (State.REFUSED, State.CANCELLED) else outcome


def _may_repeat(outcome: Outcome, settings: Resilience) -> bool:
    unanswered = outcome.error is not None and outcome.error.reason in _UNANSWERED
    return unanswered and (outcome.state is State.REFUSED or settings.idempotent)


def _was_rushed(live: LiveCall, settings: Resilience, outcome: Outcome) -> bool:
    """Or one caller could open the breaker for all, by asking for a millisecond."""
    usual = settings.timeout or live.request.tool.timeout or live.request.config.settings.timeouts.call
    timed_out = outcome.error is not None and outcome.error.reason == Reason.TIMEOUT
    return timed_out and live.request.header.timeout_ms is not None and live.request.timeout < usual


def _key(live: LiveCall) -> bytes:
    own_meta = {key: value for key, value in live.meta.items() if not key.startswith("io.modelcontextprotocol/")}
    own_meta.pop(TICKET_KEY, None)
    # An answer names the call that it is from, which must not be one that other filters let through.
    tool = [live.record.tool, live.request.tool.hash, FALLBACK_FOR.get(live)]
    session = live.request.handle.session
    asked = [session.id if session else live.caller.principal, tool, live.request.config.hash, live.arguments, own_meta]
    return hashlib.sha256(strictjson.canonical(asked)).digest()
