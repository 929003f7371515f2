"""Empties the mailboxes of peers that have an endpoint, and takes in what they answer in their HTTP responses."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from substrate.adapter import Host, JsonObject, SubstrateError
from substrate.base.tasks import Tasks
from substrate.features.mail.peers import position_of
from substrate.kernel.agents.roster import Roster
from substrate.model.pending import despite_outages
from substrate.store.cluster.queue import Item
from substrate_adapters.didcomm.dispatch import Dispatcher
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.inbound import is_type
from substrate_adapters.didcomm.mail.lanes import Lanes
from substrate_adapters.didcomm.mail.letters import note_of
from substrate_adapters.didcomm.mail.mailboxes import OutgoingMail
from substrate_adapters.didcomm.peers import Pairs, Peers
from substrate_adapters.didcomm.problems import REPLAYED, REPORT, Problem
from substrate_adapters.didcomm.transport import Transport, Undelivered, pause_after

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


class Returns:
    def __init__(self, host: Host, dispatcher: Dispatcher) -> None:
        self._host = host
        self._dispatcher = dispatcher

    async def take(self, sealed: bytes) -> None:
        await self._attempt(sealed, 0, self._host.store.now_ms() + _RETURNS_KEPT_MS)

    async def run(self) -> None:
        await self._host.queue.serve(_RETURNS, self._again)

    async def _again(self, item: Item) -> None:
        await self._attempt(item.data["sealed"].encode("latin-1"), item.data["failures"], item.data["until_ms"])

    async def _attempt(self, sealed: bytes, failures: int, until_ms: int) -> None:
        problem, store = (await self._dispatcher.receive_one_way(sealed)).problem, self._host.store
        if problem and problem.passing and store.now_ms() < until_ms:
            waiting = {"sealed": sealed.decode("latin-1"), "failures": failures + 1, "until_ms": until_ms}
            due_ms = store.now_ms() + round(1000 * pause_after(failures + 1, self._host))
            await despite_outages(
                lambda: store.write(lambda tx: self._host.queue.put(tx, _RETURNS, waiting, due_ms=due_ms))
            )


class MailSender:
    def __init__(
        self,
        host: Host,
        peers: Peers,
        pairs: Pairs,
        transport: Transport,
        outgoing: OutgoingMail,
        returned: Callable[[bytes], Awaitable[object]],
    ) -> None:
        """`returned` takes what a peer sends back on the return route."""
        self.troubles: dict[str, str] = {}
        self._troubled_recipients: dict[str, str | None] = {}
        self._host = host
        self._lanes = Lanes(host)
        self._pairs = pairs
        self._peers = peers
        self._transport = transport
        self._outgoing = outgoing
        self._returned = returned
        self._changed = asyncio.Event()
        host.agents.on_change.append(self._roster_changed)

    async def run(self) -> None:
        tasks, rounds = Tasks(), dict[tuple[str, str], asyncio.Task[None]]()
        try:
            tasks.spawn(self._lanes.run())
            while True:
                self._changed.clear()
                wanted = {(name, peer.did) for name, peer in self._peers.with_services.items() if not peer.paused}
                for gone in rounds.keys() - wanted:
                    rounds.pop(gone).cancel()
                    self.troubles.pop(gone[0], None)
                rounds |= {new: tasks.spawn(self._serve(*new)) for new in wanted - rounds.keys()}
                await self._changed.wait()
        finally:
            await tasks.close()

    def _roster_changed(self, before: Roster, after: Roster) -> None:
        self._changed.set()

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
            await asyncio.sleep(pause_after(failures, self._host))

    async def _next(self, peer: str, did: str) -> None:
        if not await self._transport.is_reachable(did):
            return await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        received = await self._outgoing.ask(peer, "receive", max=1, wait=_LOOK_AGAIN_SECONDS, lease=_LEASE_SECONDS)
        for letter in received["messages"]:
            keeping = asyncio.create_task(self._keep_lease(peer, letter))
            try:
                await self._carry(letter, peer, did)
            finally:
                keeping.cancel()
        return None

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
                return await self._lanes.park(peer, letter)
            if first and first.call_id == letter["id"] and first.since_ms < self._host.agents.roster.restored_ms:
                await self._settle(peer, letter, "nack", dead=True, note=_RESTORED)
            elif not await self._attempt(letter, peer, did):
                return await self._lanes.try_later(peer, letter)
        except BaseException:
            with suppress(SubstrateError):  # then the lease runs out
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
        if self._troubled_recipients.get(peer) in (None, recipient):
            self.troubles.pop(peer, None)
        return True

    async def _settle(self, peer: str, letter: JsonObject, tool: str, **arguments: object) -> None:
        await self._outgoing.ask(peer, tool, deliveries=[letter["delivery"]], **arguments)

    async def _push(self, letter: JsonObject, peer: str, did: str) -> None:
        sealed = await self._outgoing.seal(letter, peer, return_route=True)
        limit, to_broker = 2 * self._host.config().settings.caps.body, bool(await self._pairs.get(peer))
        answer = await self._transport.deliver(sealed, did, limit=limit, away=True, to_broker=to_broker)
        problem = await self._problem_in(answer, letter["id"], did) if answer else None
        if answer and not problem:
            await self._returned(answer)
        if problem and problem.code != REPLAYED:  # which says that it took the letter at an earlier attempt
            # "Refused before" gives no reason. In a second the letter has another time, and is judged anew.
            lasting = not (problem.passing or problem.code == _REFUSED_BEFORE)
            raise Undelivered(note_of(problem), lasting=lasting, status=200, reason=problem.code)

    async def _problem_in(self, answer: bytes, about: str, did: str) -> Problem | None:
        try:
            opened = await self._transport.open(answer)
        except EnvelopeError:
            return None
        report, ack = opened.message, opened.message.headers.get("ack")
        ours = about in (report.pthid, *(ack if isinstance(ack, list) else ()))
        if not (ours and is_type(report, REPORT) and self._peers.as_enrolled(opened.sender or "") == did):
            return None
        problem = Problem.reported(report)
        return None if problem.code.startswith("w.") else problem

    def _note_trouble(self, peer: str, recipient: str | None, why: str) -> None:
        if self.troubles.get(peer) != why:
            log.warning("Mail to the peer %s is waiting. %s", peer, why)
        self.troubles[peer], self._troubled_recipients[peer] = why, recipient
