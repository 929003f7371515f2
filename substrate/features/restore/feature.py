"""Notices a restore, makes the store safe to go on from, and opens the broker again on an operator's word."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from pydantic import BaseModel

from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import OPERATOR
from substrate.features.mail.feature import Mail
from substrate.features.restore.evidence import Reached, table_numbers
from substrate.kernel.agents import rows as agents
from substrate.kernel.agents.roster import REOPEN, Roster
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as calls
from substrate.kernel.calls.outcome import Outcome
from substrate.kernel.feature import Feature, Host
from substrate.kernel.ledger.sealer import SEALED
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.scheduler.feature import Scheduler
from substrate.store import Transaction
from substrate.store.mark import take_mark

log = logging.getLogger("substrate.store")

_PAUSE_SECONDS = 0.5
_BATCH = 64
_WHY = SubstrateError(Reason.RESTORED, "The broker was restored from a backup in which this call had not ended.")
_UNKNOWN = Outcome.interrupted(_WHY, dispatched=True)

_Step = Callable[[Transaction], Awaitable[bool]]


class Reopened(BaseModel):
    changed: bool
    """False if it was open already."""


class Restores(Feature):
    """Looks for signs of a restore at each start, and ends whatever was waiting in the backup to have an effect."""

    tables = "substrate.restore"

    def __init__(self, host: Host, scheduler: Scheduler, mail: Mail) -> None:
        super().__init__(host)
        self._home, self._store, self._registry = host.home, host.store, host.registry
        # Each takes a batch, and says whether there was any.
        self._steps: list[_Step] = [
            lambda tx: scheduler.give_up(tx, _UNKNOWN.error or _WHY, _BATCH),
            self._close_calls,
            mail.boxes.set_aside,
        ]
        self._settled = False
        self._reached: Reached | None = None

    async def start(self) -> None:
        """At each start, before any work is taken up. If it is cut short, the next node to start goes on."""
        if not await self._store.write(partial(self._examine, Reached.kept_in(self._home))):
            for step in self._steps:
                while await self._store.write(partial(_unless_settled, step)):
                    pass
            await self._store.write(lambda tx: tx.execute("UPDATE store_state SET settled = TRUE"))
        self._settled = True
        if self._registry.roster.operator_only:
            log.warning(
                "The store was restored from a backup, so only the operator is served. Revoke again whatever was "
                "revoked after the backup, and then run `substrate store reopen`"
            )

    async def run(self) -> None:
        with self._store.signals.watch(SEALED) as grown:
            while True:
                grown.clear()
                await self._note_progress()
                await asyncio.sleep(_PAUSE_SECONDS)
                await grown.wait()

    async def close(self) -> None:
        if self._settled:  # or it would overwrite the evidence
            await self._note_progress()

    async def _note_progress(self) -> None:
        """Tell the home how far the ledger has got."""
        with suppress(SubstrateError):  # the store or the disk is away, and the next entry brings another try
            if self._reached and await self._reached.is_lost_from(self._store):
                log.error(
                    "The store has lost entries that it had, and this node takes no more calls. Restart every node"
                )
                self.host.runner.draining = True
            elif (now := await Reached.by(self._store)) and not (self._reached and self._reached.last == now.last):
                await asyncio.to_thread(now.keep_in, self._home)
                self._reached = now

    @builtin(REOPEN, Kind.CHANGE)
    async def reopen(self, call: BuiltinCall) -> Reopened:
        """After a restore, serve every agent again. First redo the revocations that were made after the backup."""
        async with self._registry.changing(call.tx) as roster:
            await agents.reopen(call.tx)
        return Reopened(changed=roster.operator_only)

    async def _examine(self, reached: Reached | None, tx: Transaction) -> bool:
        """Returns whether the store is settled."""
        await tx.lock("restore")
        ((tables_before, settled),) = await tx.fetch("SELECT tables, settled FROM store_state")
        tables = await table_numbers(self._store, tx)
        signs = {
            "mark": await take_mark(tx),
            "new_tables": bool(tables_before and tables_before != tables),
            # Unless another node has noticed that restore already.
            "lost_entries": reached is not None
            and reached.at_ms > await agents.restored_ms(tx)
            and await reached.is_lost_from(tx),
        }
        if found := [sign for sign, shows in signs.items() if shows]:
            async with self._registry.changing(tx) as roster:
                await agents.close_after_restore(tx, self._store.now_ms())
                await self._keep_operators_key(tx, roster)
            for feature in self.host.features:
                await feature.restored(tx)
            await self.host.ledger.add_note(tx, "store_restored", {"signs": found})
        await tx.execute("UPDATE store_state SET tables = $1, settled = $2", tables, bool(settled and not found))
        return bool(settled and not found)

    async def _close_calls(self, tx: Transaction) -> bool:
        """A run that has begun goes on, and asks a person about each step. One that has not is a plain call."""
        found = await lookup.not_ended(tx, but="runs", limit=_BATCH)
        for call_id, node in found:
            if waiting := await calls.unfinished(tx, call_id):
                await self.host.recorder.finish(tx, waiting[0], _UNKNOWN, node)
        return bool(found)

    async def _keep_operators_key(self, tx: Transaction, roster: Roster) -> None:
        """If it was rotated after the backup, the home has the new key, and the old one may be a thief's."""
        if OPERATOR in roster.agents and self._home.key_path(OPERATOR).exists():
            did = self._home.key(OPERATOR).did
            if did not in roster.key_owners:
                await agents.set_key(tx, OPERATOR, did)


async def _unless_settled(step: _Step, tx: Transaction) -> bool:
    """Once another node has finished, what is waiting is new."""
    await tx.lock("restore")
    return not (await tx.fetch("SELECT settled FROM store_state"))[0][0] and await step(tx)
