"""What has become of a peer's call since it last asked: the events, and the call as it now stands."""

import asyncio
from contextlib import suppress

from substrate.adapter import Call, Caller, Event, Gateway
from substrate.kernel.calls.following import Follow
from substrate.model.pending import despite_outages
from substrate_adapters.didcomm.tools.forms import Asking

# After an event, so that a burst of them, or a result that follows at once, goes in the same answer.
_LINGER_SECONDS = 0.02


async def news_of(gateway: Gateway, caller: Caller, call_id: str, asked: Asking) -> tuple[Call, list[Event]]:
    """Waits up to `asked.wait` for the call's end, for new questions or, if the peer wants those, for an event."""
    events: dict[int, Event] = {}

    def keep(event: Event) -> None:
        events[event.seq] = event

    def keep_and_hurry(event: Event) -> None:
        if not (events or patience.expired()):
            patience.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)
        keep(event)

    async def watch(*, wait: bool) -> Call:
        listener = None if asked.after is None else keep_and_hurry if wait else keep
        follow = Follow(wait, listener, max(events, default=asked.after or 0), known_round=asked.round)
        return await gateway.watch(caller, call_id, follow)

    with suppress(TimeoutError):
        async with asyncio.timeout(asked.wait) as patience:
            return await despite_outages(lambda: watch(wait=True)), list(events.values())
    call = await watch(wait=False)
    if call.state.final and asked.after is not None:  # it may have ended after its events were read
        call = await watch(wait=False)
    return call, list(events.values())
