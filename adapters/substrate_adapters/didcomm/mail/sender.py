"""Empties the mailboxes of peers that have an endpoint, and takes in what they answer in their HTTP responses.

A `letter` is as `substrate.receive` gave it, and is still held.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import anyio
from anyio import TaskHandle

from substrate.base.background import background
from substrate.base.errors import SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.mail.peers import PeerMail, position_of
from substrate.model.pending import despite_outages
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.mail.letters import note_of
from substrate_adapters.didcomm.mail.mailboxes import OutgoingMail
from substrate_adapters.didcomm.parties import PEERS_CHANGED
from substrate_adapters.didcomm.problems import REPLAYED, Problem
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

log = logging.getLogger("substrate.didcomm")


_OPENED = "didcomm-lanes"
_SWEEP_SECONDS = 2
_PARKED_MS = 100 * 365 * 86400 * 1000

_FIRST = """
SELECT call_id, position, parked, since_ms FROM didcomm_lanes WHERE peer = $1 AND recipient = $2
ORDER BY position LIMIT 1
"""
_JOIN = """
INSERT INTO didcomm_lanes VALUES ($1, $2, $3, $4, $5, 1 - $5, $6)
ON CONFLICT (peer, call_id) DO UPDATE SET parked = $5, failures = didcomm_lanes.failures + 1 - $5 RETURNING failures
"""
_ROW = "peer = $1 AND call_id = $2"

_RETURNS = "didcomm-returns"
# By then the door would turn the message down as too old.
_RETURNS_KEPT_MS = 7 * 86400 * 1000

# A did:web may gain or lose its endpoint.
_LOOK_AGAIN_SECONDS = 300
_LONGEST_NOTE = 500
# After a crash, all mail to the peer waits this long for the letter that was on its way.
_LEASE_SECONDS = 5
_TURN_SECONDS = 0.1
_REFUSED_BEFORE = "e.m.msg.refused-before"
_RESTORED = "It was waiting in a backup that was restored, and may have been delivered after that was taken."


@dataclass(frozen=True, slots=True)
class First:
    """The letter at the front of a lane."""

    call_id: str
    position: int
    parked: int
    since_ms: int


class Lanes(Component):
    """Keeps each recipient's order in a peer's mailbox, while mail for the others goes past one that takes none.

    A recipient has a lane only while a letter for it cannot be delivered. That letter is put off until its next
    attempt, and each later one is parked: put off until those before it have gone. All stay in the mailbox, so they
    count against its limits and expire like any others, and no attempt is counted.
    """

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self.mail = PeerMail(self._host)

    async def first(self, peer: str, letter: JsonObject) -> First | None:
        """Of the lane of the letter's recipient, if it has one."""
        row = await self._store.fetch_one(_FIRST, peer, letter["to"]) if "to" in letter else None
        return First(*row) if row else None

    async def put_off(self, peer: str, letter: JsonObject, *, parked: bool) -> None:
        """Until those before it have gone if it is `parked`, and otherwise until its next attempt."""
        await self._store.write(partial(self._put_off, peer, letter, parked))

    async def move_up(self, peer: str, letter: JsonObject) -> None:
        """The letter has left the mailbox."""

        async def write(tx: Transaction) -> None:
            await tx.lock(_lock(peer))
            await tx.execute(f"DELETE FROM didcomm_lanes WHERE {_ROW}", peer, letter["id"])
            await self._release_first(peer, letter["to"], tx)

        await self._store.write(write)

    async def run(self) -> None:
        """A lane's first letter may also expire or be deleted, so while there are lanes, this looks now and then."""
        with self._store.signals.watch(_OPENED) as opened:
            while True:
                opened.clear()
                with suppress(SubstrateError):
                    lanes = await self._store.fetch("SELECT DISTINCT peer, recipient FROM didcomm_lanes")
                    for peer, recipient in lanes:
                        await self._store.write(partial(self._release_first, peer, recipient))
                    if not lanes:
                        await opened.wait()
                await asyncio.sleep(_SWEEP_SECONDS)

    async def _put_off(self, peer: str, letter: JsonObject, parked: bool, tx: Transaction) -> None:
        await tx.lock(_lock(peer))
        held = await self.mail.held(tx, letter)
        if held is None:
            return
        row = peer, letter["id"], letter["to"], held.id, int(parked), self._store.now_ms()
        (failures,) = await tx.fetch_one(_JOIN, *row) or ()
        delay_ms = _PARKED_MS if parked else round(1000 * self._pause_after(failures))
        await self.mail.put_off(tx, held, letter["to"], delay_ms)
        await self._release_first(peer, letter["to"], tx)
        tx.signal(_OPENED)

    async def _release_first(self, peer: str, recipient: str, tx: Transaction) -> None:
        await tx.lock(_lock(peer))
        while row := await tx.fetch_one(_FIRST, peer, recipient):
            first = First(*row)
            if await self.mail.is_waiting(tx, peer, first.call_id, release=bool(first.parked)):
                if first.parked:
                    await tx.execute(f"UPDATE didcomm_lanes SET parked = 0 WHERE {_ROW}", peer, first.call_id)
                return
            await tx.execute(f"DELETE FROM didcomm_lanes WHERE {_ROW}", peer, first.call_id)
        await self.mail.caught_up(tx, recipient)


def _lock(peer: str) -> str:
    return f"didcomm-lanes:{peer}"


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
