"""Empties the mailboxes of peers that have an endpoint, in order, and waits out those that are down."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from substrate.adapter import Host, JsonObject, Roster, SubstrateError, Tasks
from substrate_adapters.didcomm.envelopes import EnvelopeError
from substrate_adapters.didcomm.inbound import is_type
from substrate_adapters.didcomm.mail.outgoing import Outgoing
from substrate_adapters.didcomm.peers import Peers
from substrate_adapters.didcomm.post import Post, Undelivered, pause_after
from substrate_adapters.didcomm.problems import REPLAYED, REPORT, Problem
from substrate_adapters.didcomm.settings import settings_of

log = logging.getLogger("substrate.didcomm")

# A did:web may gain or lose its endpoint.
_LOOK_AGAIN_SECONDS = 300
_LONGEST_NOTE = 500


class Courier:
    def __init__(
        self, host: Host, peers: Peers, post: Post, outgoing: Outgoing, returned: Callable[[bytes], Awaitable[object]]
    ) -> None:
        """`returned` takes what a peer sends back on the return route."""
        self.troubles: dict[str, str] = {}
        self._host = host
        self._peers = peers
        self._post = post
        self._outgoing = outgoing
        self._returned = returned
        self._changed = asyncio.Event()
        host.agents.on_change.append(self._roster_changed)

    async def run(self) -> None:
        tasks, rounds = Tasks(), dict[tuple[str, str], asyncio.Task[None]]()
        try:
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
                self._note_trouble(peer, fault.why)
            except SubstrateError:
                pass  # the broker is stopping, or has lost its store
            except Exception:
                log.exception("Sending mail to the peer %s failed", peer)
            failures += 1
            await asyncio.sleep(pause_after(failures, self._host))

    async def _next(self, peer: str, did: str) -> None:
        if not await self._post.is_reachable(did):
            return await asyncio.sleep(_LOOK_AGAIN_SECONDS)
        lease = 2 * settings_of(self._host.config()).timeout
        received = await self._outgoing.ask(peer, "receive", max=1, wait=_LOOK_AGAIN_SECONDS, lease=lease)
        for letter in received["messages"]:
            await self._carry(letter, peer, did)
        return None

    async def _carry(self, letter: JsonObject, peer: str, did: str) -> None:
        deliveries = [letter["delivery"]]
        try:
            await self._push(letter, peer, did)
        except Undelivered as fault:
            if not fault.lasting:
                await self._outgoing.ask(peer, "nack", deliveries=deliveries, unread=True)
                raise
            await self._outgoing.ask(peer, "nack", deliveries=deliveries, dead=True, note=fault.why[:_LONGEST_NOTE])
        except asyncio.CancelledError:
            with suppress(SubstrateError):  # then the lease runs out
                await self._outgoing.ask(peer, "nack", deliveries=deliveries, unread=True)
            raise
        else:
            await self._outgoing.ask(peer, "ack", deliveries=deliveries)
            self.troubles.pop(peer, None)

    async def _push(self, letter: JsonObject, peer: str, did: str) -> None:
        sealed = await self._outgoing.seal(letter, peer, return_route=True)
        answer = await self._post.deliver(sealed, did, limit=2 * self._host.config().settings.caps.body, away=True)
        problem = await self._problem_in(answer, letter["id"], did) if answer else None
        if problem and problem.code == REPLAYED:  # it took the letter at an earlier attempt
            return
        if answer and not (problem and problem.passing):
            await self._returned(answer)
        if problem:
            raise Undelivered(f"The peer reported {problem.code}: {problem.comment}", lasting=not problem.passing)

    async def _problem_in(self, answer: bytes, about: str, did: str) -> Problem | None:
        try:
            opened = await self._post.open(answer)
        except EnvelopeError:
            return None
        report, ack = opened.message, opened.message.headers.get("ack")
        ours = about in (report.pthid, *(ack if isinstance(ack, list) else ()))
        if not (ours and is_type(report, REPORT) and self._peers.as_enrolled(opened.sender or "") == did):
            return None
        problem = Problem.reported(report)
        return None if problem.code.startswith("w.") else problem

    def _note_trouble(self, peer: str, why: str) -> None:
        if self.troubles.get(peer) != why:
            log.warning("Mail to the peer %s is waiting. %s", peer, why)
        self.troubles[peer] = why
