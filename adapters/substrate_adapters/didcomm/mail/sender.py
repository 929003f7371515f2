"""Empties the mailboxes of peers that have an endpoint, and takes in what they answer in their HTTP responses."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio import TaskHandle

from substrate.adapter import JsonObject, SubstrateError
from substrate.base.background import background
from substrate.features.mail.peers import position_of
from substrate.model.pending import despite_outages
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.mail.lanes import Lanes
from substrate_adapters.didcomm.mail.letters import note_of
from substrate_adapters.didcomm.mail.mailboxes import OutgoingMail
from substrate_adapters.didcomm.peers import PEERS_CHANGED
from substrate_adapters.didcomm.problems import REPLAYED, Problem
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

_RETURNS = "didcomm-returns"
# By then the door would turn the message down as too old.
_RETURNS_KEPT_MS = 7 * 86400 * 1000

log = logging.getLogger("substrate.didcomm")

# A did:web may gain or lose its endpoint.
_LOOK_AGAIN_SECONDS = 300
_LONGEST_NOTE = 500
# After a crash, all mail to the peer waits this long for the letter that was on its way.
_LEASE_SECONDS = 5
_TURN_SECONDS = 0.1
_REFUSED_BEFORE = "e.m.msg.refused-before"
_RESTORED = "It was waiting in a backup that was restored, and may have been delivered after that was taken."


class MailSender(Component):
    """Has one task for each peer, which posts its letters in order and waits out its outages."""

    def __init__(self, transport: Transport, receive: Callable[[bytes], Awaitable[Problem | None]]) -> None:
        """`receive` takes what a peer sends back on the return route."""
        super().__init__(transport)
        self.troubles: dict[str, tuple[str | None, str]] = {}
        """By peer: the recipient whose mail last failed to leave, or None for all of them, and why."""
        self._lanes = Lanes(transport)
        self._outgoing = OutgoingMail(transport)
        self._receive = receive

    async def run(self) -> None:
        serving: dict[tuple[str, str], TaskHandle[None]] = {}
        async with background() as tasks:
            tasks.start_soon(self._lanes.run)
            tasks.start_soon(self._host.queue.serve, _RETURNS, self._receive_again)
            with self._store.signals.watch(PEERS_CHANGED) as watch:
                while True:
                    wanted = {(name, peer.did) for name, peer in self._peers.with_services.items() if not peer.paused}
                    for gone in serving.keys() - wanted:
                        serving.pop(gone).cancel()
                        self.troubles.pop(gone[0], None)
                    serving |= {new: tasks.create_task(self._serve(*new)) for new in wanted - serving.keys()}
                    await watch.again()

    async def _serve(self, peer: str, did: str) -> None:
        failures = 0
        while True:
            try:
                await self._next(peer, did)
                failures = 0
                continue
            except Undelivered as fault:
                self._note_trouble(peer, None, fault.why)
            except SubstrateError:
                pass  # the broker is stopping, or has lost its store
            except Exception:
                log.exception("Sending mail to the peer %s failed", peer)
            failures += 1
            await asyncio.sleep(self._pause_after(failures))

    async def _next(self, peer: str, did: str) -> None:
        if not await self._transport.is_reachable(did):
            await asyncio.sleep(_LOOK_AGAIN_SECONDS)
            return
        received = await self._outgoing.ask(peer, "receive", max=1, wait=_LOOK_AGAIN_SECONDS, lease=_LEASE_SECONDS)
        for letter in received["messages"]:
            async with background() as tasks:
                tasks.start_soon(self._keep_lease, peer, letter)
                await self._carry(letter, peer, did)

    async def _keep_lease(self, peer: str, letter: JsonObject) -> None:
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 4)
            with suppress(SubstrateError):
                await self._settle(peer, letter, "extend", lease=_LEASE_SECONDS)

    async def _carry(self, letter: JsonObject, peer: str, did: str) -> None:
        try:
            if await self._lanes.mail.would_overtake(letter):
                await self._settle(peer, letter, "nack", unread=True)
                return await asyncio.sleep(_TURN_SECONDS)
            first = await self._lanes.first(peer, letter)
            if first and first.position < position_of(letter):
                return await self._lanes.put_off(peer, letter, parked=True)
            if first and first.call_id == letter["id"] and first.since_ms < self._roster.restored_ms:
                await self._settle(peer, letter, "nack", dead=True, note=_RESTORED)
            elif not await self._attempt(letter, peer, did):
                return await self._lanes.put_off(peer, letter, parked=False)
        except BaseException:
            with suppress(SubstrateError), anyio.move_on_after(_LEASE_SECONDS, shield=True):  # or the lease runs out
                await self._settle(peer, letter, "nack", unread=True)
            raise
        return await self._lanes.move_up(peer, letter) if first else None

    async def _attempt(self, letter: JsonObject, peer: str, did: str) -> bool:
        """False if this recipient must wait. Raises `Undelivered` if all must, as nobody at the peer can be reached."""
        recipient = letter.get("to")
        try:
            await self._push(letter, peer, did)
        except Undelivered as fault:
            if fault.lasting:
                await self._settle(peer, letter, "nack", dead=True, note=fault.why[:_LONGEST_NOTE])
                return True
            if recipient is None or (fault.certain and fault.status is None):
                raise
            self._note_trouble(peer, recipient, f"For {recipient}: {fault.why}")
            return False
        await despite_outages(lambda: self._settle(peer, letter, "ack"))
        if peer in self.troubles and self.troubles[peer][0] in (None, recipient):
            del self.troubles[peer]
        return True

    async def _settle(self, peer: str, letter: JsonObject, tool: str, **arguments: object) -> None:
        await self._outgoing.ask(peer, tool, deliveries=[letter["delivery"]], **arguments)

    async def _push(self, letter: JsonObject, peer: str, did: str) -> None:
        sealed = await self._outgoing.seal(letter, peer, return_route=True)
        limit, to_broker = 2 * self._host.config().settings.caps.body, await self._peers.is_broker(peer)
        answer = await self._transport.deliver(sealed, did, limit=limit, away=True, to_broker=to_broker)
        if not answer:
            return
        problem = None
        with suppress(EnvelopeError):
            opened = await self._transport.open(answer)
            if self._peers.as_enrolled(opened.sender) == did:
                problem = Problem.about(letter["id"], opened.message)
        if problem is None:
            await self._receive_returned(answer)
        elif problem.code != REPLAYED:  # which says that it took the letter at an earlier attempt
            # "Refused before" gives no reason. In a second the letter has another time, and is judged anew.
            lasting = not (problem.passing or problem.code == _REFUSED_BEFORE)
            raise Undelivered(note_of(problem), lasting=lasting, status=200, reason=problem.code)

    async def _receive_returned(self, sealed: bytes) -> None:
        """The peer will not send it again, so after a passing fault it waits in the queue."""
        if (problem := await self._receive(sealed)) and problem.passing:
            now_ms = self._store.now_ms()
            waiting = {"sealed": sealed.decode("latin-1"), "failures": 1, "until_ms": now_ms + _RETURNS_KEPT_MS}
            due_ms = now_ms + round(1000 * self._pause_after(1))
            put = partial(self._host.queue.put, name=_RETURNS, data=waiting, due_ms=due_ms)
            await despite_outages(lambda: self._store.write(put))

    async def _receive_again(self, item: Item) -> float | None:
        problem = await self._receive(item.data["sealed"].encode("latin-1"))
        is_due_again = problem and problem.passing and self._store.now_ms() < item.data["until_ms"]
        return self._pause_after(item.data["failures"] + item.attempts) if is_due_again else None

    def _note_trouble(self, peer: str, recipient: str | None, why: str) -> None:
        if self.troubles.get(peer) != (recipient, why):
            log.warning("Mail to the peer %s is waiting. %s", peer, why)
        self.troubles[peer] = recipient, why
