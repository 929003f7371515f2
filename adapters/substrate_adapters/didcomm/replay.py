"""Remembers which messages each sender has sent, for as long as one could be taken again.

A message that states its time is refused after seven days, and its row goes then. One that does not could be replayed
for ever, so its row stays while its DID is in use. Those rows are counted, and at the limit such messages are refused.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from substrate.base.background import background
from substrate.base.errors import SubstrateError
from substrate.store import Transaction
from substrate_adapters.didcomm.dids import digest_of
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.inbound import id_digest
from substrate_adapters.didcomm.problems import BUSY, REPLAYED, Problem
from substrate_adapters.didcomm.transport import Component

# As long as idempotency keys hold, which is what makes a handler safe to run again.
_OLDEST_SECONDS = 7 * 86400
_SKEW_SECONDS = 3600
# A claim that a crash or an outage leaves behind holds up that message, and all the mail that is in line behind it.
_CLAIM_MS, _RENEW_SECONDS = 3000, 1

_CLAIM = """
INSERT INTO didcomm_seen (peer, id, claimed_to_ms, forget_ms) VALUES ($1, $2, $3, $4)
ON CONFLICT (peer, id) DO UPDATE SET claimed_to_ms = $3, forget_ms = $4 WHERE didcomm_seen.claimed_to_ms <= $5
"""
_ROW = "peer = $1 AND id = $2"
_CLAIMED = f"{_ROW} AND claimed_to_ms IS NOT NULL"
_SETTLED = "SELECT id FROM didcomm_seen WHERE peer IN ($1, $3) AND id IN ($2, $4) AND claimed_to_ms IS NULL"
_RENEW = f"UPDATE didcomm_seen SET claimed_to_ms = $3 WHERE {_CLAIMED}"
_KEEP_AS = f"UPDATE didcomm_seen SET id = $3, claimed_to_ms = NULL, counted_for = $4 WHERE {_CLAIMED}"
_PRUNE = """
DELETE FROM didcomm_seen WHERE (peer, id) IN (SELECT peer, id FROM didcomm_seen WHERE forget_ms < $1 LIMIT 200)
RETURNING counted_for
"""
_COUNTED = "SELECT messages FROM didcomm_seen_counts WHERE digest = $1"
_COUNT = """
INSERT INTO didcomm_seen_counts VALUES ($1, $2, 1)
ON CONFLICT (digest) DO UPDATE SET messages = didcomm_seen_counts.messages + 1
"""
_UNCOUNT = "UPDATE didcomm_seen_counts SET messages = messages - $2 WHERE digest = $1"


@dataclass(frozen=True, slots=True)
class _Quota:
    """The limit that a message's row counts against."""

    key: str
    did: str
    most: int
    advice: str


def stranger_name(digest: str) -> str:
    """What a stranger's rows are kept and counted under. If its DID is enrolled later, they still hold for the peer."""
    return f"stranger:{digest}"


class ReplayGuard(Component):
    """Owns `didcomm_seen` and its counts, by which each message is handled once."""

    @asynccontextmanager
    async def once(
        self, peer: str, did: str, message: Message, *, harmless: bool = False, stranger: bool = False
    ) -> AsyncIterator[None]:
        """Wraps the handling. A message whose handling was cut short, or met a passing fault, may come again.

        One that was refused frees its id, so that REPLAYED always means that the message was taken. It is remembered
        with its `created_time`, which only its sender can change.

        A `harmless` one would change nothing if it came again, and so is never kept beyond the seven days.
        """
        row = peer, id_digest(message.id)
        as_refused = f"{row[1]}:{message.created_time}"
        forget_ms, usual_ms = self._forget_ms(message), self._usual_forget_ms()
        is_undated = message.created_time is None and (forget_ms is None or forget_ms > usual_ms)
        if is_undated and harmless:
            forget_ms, is_undated = usual_ms, False
        quota = self._quota(did, stranger) if is_undated or stranger else None
        await self._claim(row, stranger_name(digest_of(did)), as_refused, forget_ms, quota)
        kept_as: str | None = row[1]
        try:
            async with background() as tasks:
                tasks.start_soon(self._keep_claim, row)
                yield
        except BaseException as fault:
            kept_as = as_refused if isinstance(fault, Problem) and not fault.passing else None
            raise
        finally:
            with suppress(SubstrateError), anyio.move_on_after(_CLAIM_MS / 1000, shield=True):  # or the claim runs out
                await self._store.write(lambda tx: self._settle(tx, row, kept_as, quota))

    async def stop_counting(self, tx: Transaction, key: str) -> None:
        """For a DID that is no longer in use. Its rows go in seven days."""
        sql = "UPDATE didcomm_seen SET counted_for = NULL, forget_ms = $2 WHERE counted_for = $1"
        await tx.execute(sql, key, self._usual_forget_ms())
        await tx.execute("DELETE FROM didcomm_seen_counts WHERE digest = $1", key)

    async def keep_while_in_use(self, tx: Transaction, key: str, did: str) -> None:
        """For a stranger that has been enrolled as `did`. Its rows stay until that is replaced or revoked."""
        await tx.execute("UPDATE didcomm_seen_counts SET did = $2 WHERE digest = $1", key, did)

    def _quota(self, did: str, stranger: bool) -> _Quota:
        settings = self._settings
        if stranger:
            advice = (
                "This DID has sent as many requests as a stranger may. Those with `created_time` stop counting after "
                "seven days, and the others never do. Use another DID."
            )
            return _Quota(stranger_name(digest_of(did)), did, settings.strangers.requests, advice)
        advice = (
            f"This DID has sent {settings.undated} messages without `created_time`, which is all that the broker "
            "remembers (didcomm.undated). Set that header, or move to a new DID."
        )
        return _Quota(digest_of(did), did, settings.undated, advice)

    async def _claim(
        self, row: tuple[str, str], as_stranger: str, as_refused: str, forget_ms: int | None, quota: _Quota | None
    ) -> None:
        async def write(tx: Transaction) -> None:
            now = self._store.now_ms()
            is_claimed = await tx.execute(_CLAIM, *row, now + _CLAIM_MS, forget_ms, now)
            # Read after the claim, so that what another node has just settled is seen.
            settled = {id for (id,) in await tx.fetch(_SETTLED, *row, as_stranger, as_refused)}
            if row[1] in settled:
                raise Problem(REPLAYED, "A message with this id has been received already. Give each a new id.", 409)
            if not is_claimed:
                raise Problem(BUSY, "A message with this id is being handled. Send it again shortly.", 503)
            if as_refused in settled:
                advice = "This message was refused before. To try again, give it a later `created_time`."
                raise Problem("e.m.msg.refused-before", advice, 409)
            if quota and (await tx.fetch_one(_COUNTED, quota.key) or (0,))[0] >= quota.most:
                raise Problem("e.m.req.too-many", quota.advice)

        await self._store.write(write)

    async def _keep_claim(self, row: tuple[str, str]) -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            with suppress(SubstrateError):
                await self._store.write(lambda tx: tx.execute(_RENEW, *row, self._store.now_ms() + _CLAIM_MS))

    async def _settle(self, tx: Transaction, row: tuple[str, str], kept_as: str | None, quota: _Quota | None) -> None:
        if kept_as is None:
            await tx.execute(f"DELETE FROM didcomm_seen WHERE {_CLAIMED}", *row)
        elif await tx.execute(_KEEP_AS, *row, kept_as, quota and quota.key) and quota:
            await tx.execute(_COUNT, quota.key, quota.did)

    async def prune(self, tx: Transaction) -> int:
        rows = await tx.fetch(_PRUNE, self._store.now_ms())
        for digest, count in sorted(Counter(digest for (digest,) in rows if digest).items()):
            await tx.execute(_UNCOUNT, digest, count)
        return len(rows)

    async def stop_counting_a_retired_did(self, tx: Transaction) -> int:
        """Nothing from such a DID is ever taken again."""
        for digest, did in await tx.fetch("SELECT digest, did FROM didcomm_seen_counts"):
            if self._roster.is_retired(did):
                await self.stop_counting(tx, digest)
                return 1
        return 0

    def _usual_forget_ms(self) -> int:
        return self._store.now_ms() + (_OLDEST_SECONDS + _SKEW_SECONDS) * 1000

    def _forget_ms(self, message: Message) -> int | None:
        now, ends = self._store.now_ms() // 1000, []
        if message.created_time is not None:
            if message.created_time + _OLDEST_SECONDS < now:
                raise Problem("e.m.req.time", "The message is over seven days old. Send it anew, with a new id.")
            ends.append(message.created_time + _OLDEST_SECONDS)
        if message.expires_time is not None:
            ends.append(message.expires_time)
        return (min(*ends, 2**40) + _SKEW_SECONDS) * 1000 if ends else None
