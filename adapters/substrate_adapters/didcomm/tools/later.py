"""Results for peers. One that has no return route is owed: an item of the queue, until its call has ended."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from substrate.adapter import Call, Caller, Draft, Host, JsonObject, SubstrateError
from substrate.base.tasks import Tasks
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.inbound import DOOR, Inbound, compose
from substrate_adapters.didcomm.outbox import Outbox
from substrate_adapters.didcomm.post import Undelivered
from substrate_adapters.didcomm.problems import REPORT, Problem
from substrate_adapters.didcomm.tools import forms
from substrate_adapters.didcomm.tools.news import news_of

log = logging.getLogger("substrate.didcomm")

_QUEUE = "didcomm-results"
_WATCH = forms.Asking(wait=5, round=2**31 - 1)
_LEASE_MS = 10_000
_AT_ONCE = 1000
_MOST_ATTEMPTS = 10_000
_SHORT_PAUSE_SECONDS = 0.005


@dataclass(frozen=True, slots=True)
class Owed:
    call_id: str
    peer: str
    ours: str
    theirs: str
    thread: str
    parsed: bool
    letter: str | None = None
    """The id of a message that became mail, and is held. Only a refusal is owed for it, as a problem report."""

    @classmethod
    def to(cls, inbound: Inbound, call_id: str, *, parsed: bool) -> Owed:
        return cls(call_id, inbound.caller.name, inbound.address.did, inbound.sender, inbound.message.thread, parsed)


class Results:
    def __init__(self, host: Host, outbox: Outbox) -> None:
        self._host = host
        self._gateway = host.gateway
        self._outbox = outbox
        self._handovers: list[JsonObject] | None = None

    async def body(self, caller: Caller, call: Call, *, parsed: bool) -> JsonObject:
        if self._handovers is None:  # the key changes only while the broker is stopped
            asked = await self._gateway.call_within(caller, Draft("substrate.handovers"))
            self._handovers = None if asked.error else asked.value["handovers"]
        return forms.result_body(call, self._handovers or [], parsed=parsed)

    async def owe(self, tx: Transaction, owed: Owed) -> None:
        await self._host.queue.put(tx, _QUEUE, asdict(owed))

    async def report_if_refused(self, inbound: Inbound, call_id: str) -> None:
        owed = replace(Owed.to(inbound, call_id, parsed=False), letter=inbound.message.id)
        await self._host.store.write(lambda tx: self.owe(tx, owed))

    async def run(self) -> None:
        queue, tasks = self._host.queue, Tasks()
        try:
            while True:
                try:
                    await queue.until_due(_QUEUE)
                    items = await self._host.store.write(
                        lambda tx: queue.take(tx, _QUEUE, _AT_ONCE - len(tasks), _LEASE_MS)
                    )
                except SubstrateError:
                    items = []
                for item in items:
                    tasks.spawn(self._settle(item))
                await asyncio.sleep(_SHORT_PAUSE_SECONDS if items else 0.1)
        finally:
            await tasks.close()

    async def _settle(self, item: Item) -> None:
        """After a passing fault the item is left alone, and comes round when its lease has run out."""
        owed, queue, store = Owed(**item.data), self._host.queue, self._host.store
        try:
            await self._send_when_ended(item, owed)
        except (SubstrateError, Undelivered) as fault:
            passing = fault.retryable if isinstance(fault, SubstrateError) else not fault.lasting
            if passing and item.attempts < _MOST_ATTEMPTS:
                return
            log.warning("The result of the call %s is not sent to the peer %s. %s", owed.call_id, owed.peer, fault)
        with suppress(SubstrateError):
            await store.write(lambda tx: queue.finish(tx, item.id, item.lease))

    async def _send_when_ended(self, item: Item, owed: Owed) -> None:
        host = self._host
        caller = await self._gateway.recognise(host.agents.roster.named(owed.peer).did, DOOR)
        while not (call := (await news_of(self._gateway, caller, owed.call_id, _WATCH))[0]).state.final:
            if not await host.store.write(lambda tx: host.queue.extend(tx, item.id, item.lease, _LEASE_MS)):
                return
        if owed.letter is None:
            body = await self.body(caller, call, parsed=owed.parsed)
            await self._outbox.put(owed.peer, compose(forms.RESULT, body, owed.ours, owed.theirs, thid=owed.thread))
        elif call.error:
            about = {"pthid": owed.thread, "headers": {"ack": [owed.letter]}}
            report = compose(REPORT, Problem.of(call.error).body(), owed.ours, owed.theirs, **about)
            await self._outbox.put(owed.peer, report)
