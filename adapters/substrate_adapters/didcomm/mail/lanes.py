"""Keeps each recipient's order in a peer's mailbox, while mail for the others goes past one that takes none.

A recipient has a lane only while a letter for it cannot be delivered. That letter is put off until its next attempt,
and each later one is parked: put off until those before it have gone. All stay in the mailbox, so they count against
its limits and expire like any others, and no attempt is counted.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from substrate.adapter import JsonObject, SubstrateError
from substrate.features.mail.peers import PeerMail
from substrate.store import Transaction
from substrate_adapters.didcomm.transport import Component, Transport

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


@dataclass(frozen=True, slots=True)
class First:
    """The letter at the front of a lane."""

    call_id: str
    position: int
    parked: int
    since_ms: int


class Lanes(Component):
    """Owns `didcomm_lanes`. A `letter` is as `substrate.receive` gave it, and is still held."""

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
