"""One holder at a time for a key. Each grant has a higher token than the last, so a late holder can be told apart."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_duration
from substrate.features.memory import spaces
from substrate.features.memory.keys import PRIVATE, is_private, space_of
from substrate.features.memory.settings import MemorySettings
from substrate.kernel.agents.agent import Caller
from substrate.kernel.ledger.book import Ledger
from substrate.store import Reader, Store, Transaction
from substrate.store.waiting import Patience

_GRANT = """
INSERT INTO memory_leases (space, key, holder, token, expires_ms, claim) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (space, key) DO UPDATE SET holder = $3, token = $4, expires_ms = $5, claim = $6
"""
_HELD = "SELECT count(*) FROM memory_leases WHERE holder = $1 AND expires_ms > $2"
# All the agents behind a peer share its limit.
_HELD_BEHIND = """
SELECT count(*) FROM memory_leases
WHERE expires_ms > $2 AND (holder = $1 OR substr(holder, length(holder) - length($1)) = '@' || $1)
"""


@dataclass(frozen=True, slots=True)
class Fence:
    key: str
    token: int


@dataclass(frozen=True, slots=True)
class Lease:
    key: str
    holder: str
    token: int
    expires_ms: int
    claim: str | None

    def keeps_out(self, holder: str, claim: str | None, now_ms: int) -> bool:
        return self.expires_ms > now_ms and not (claim and (self.holder, self.claim) == (holder, claim))


class Leases:
    def __init__(self, store: Store, ledger: Ledger, settings: Callable[[], MemorySettings]) -> None:
        self._store = store
        self._ledger = ledger
        self._settings = settings

    async def acquire(
        self,
        caller: Caller,
        key: str,
        ttl: float,
        wait: float,
        claim: str | None,
        check: Callable[[], Awaitable[object]],
    ) -> Lease:
        """`check` raises if the agent has lost the right meanwhile."""
        space, patience, ttl_ms = space_of(caller.principal, key), Patience(wait), self._checked_ms(ttl)
        with self._store.signals.watch(_topic_of(space, key)) as changed:
            while True:
                other = await _load(self._store, space, key)
                await check()
                if other is None or not other.keeps_out(caller.principal, claim, self._store.now_ms()):
                    if lease := await self._store.write(lambda tx: self._take(tx, caller, key, ttl_ms, claim)):
                        return lease
                elif patience.over:
                    raise _taken(other, self._store.now_ms())
                else:
                    await patience.wait(changed, other.expires_ms - self._store.now_ms())

    async def renew(self, holder: str, fence: Fence, ttl: float) -> Lease:
        space, ttl_ms = space_of(holder, fence.key), self._checked_ms(ttl)

        async def write(tx: Transaction) -> Lease:
            old = await check_fence(tx, holder, fence, self._store.now_ms)
            new = await _save(tx, space, replace(old, expires_ms=self._store.now_ms() + ttl_ms))
            if new.expires_ms < old.expires_ms:
                tx.signal(_topic_of(space, fence.key))
            return new

        return await self._store.write(write)

    async def release(self, holder: str, fence: Fence) -> bool:
        """Whether it was still held."""
        space = space_of(holder, fence.key)

        async def write(tx: Transaction) -> bool:
            if await _held(tx, holder, fence, self._store.now_ms) is None:
                return False
            await tx.execute("DELETE FROM memory_leases WHERE space = $1 AND key = $2", space, fence.key)
            tx.signal(_topic_of(space, fence.key))
            return True

        return await self._store.write(write)

    async def _take(self, tx: Transaction, caller: Caller, key: str, ttl_ms: int, claim: str | None) -> Lease | None:
        space = space_of(caller.principal, key)
        await spaces.lock(tx, space, caller.name)
        old, now = await _load(tx, space, key, "FOR UPDATE"), self._store.now_ms()
        if old and old.keeps_out(caller.principal, claim, now):
            return None
        if old and old.expires_ms > now:
            return await _save(tx, space, replace(old, expires_ms=max(old.expires_ms, now + ttl_ms)))
        [(held,)] = await tx.fetch(_HELD_BEHIND if caller.behind else _HELD, caller.name, now)
        if held >= (most := self._settings().leases_per_agent):
            message = f"You hold {held} leases, and may hold {most} (memory.leases_per_agent). Release one."
            raise SubstrateError(Reason.TOO_LARGE, message, {"limit": "memory.leases_per_agent", "maximum": most})
        token = await spaces.next_number(tx, space)
        shown = f"{PRIVATE}/" if is_private(key) else key  # the ledger is for others to read, and for ever
        await self._ledger.add_note(tx, "lease_granted", {"agent": caller.name, "key": shown, "token": token})
        return await _save(tx, space, Lease(key, caller.principal, token, now + ttl_ms, claim))

    def _checked_ms(self, ttl: float) -> int:
        if ttl > (longest := self._settings().longest_lease):
            raise SubstrateError(
                Reason.BAD_ARGUMENTS,
                f"A lease lasts {format_duration(longest)} at most (memory.longest_lease). Ask for less, and renew it.",
                {"field": "/ttl", "limit": "memory.longest_lease", "maximum": longest},
            )
        return round(ttl * 1000)


async def check_fence(tx: Transaction, holder: str, fence: Fence, clock: Callable[[], int]) -> Lease:
    """If this returns, the lease passes to nobody else before the transaction has ended."""
    if lease := await _held(tx, holder, fence, clock):
        return lease
    raise SubstrateError(
        Reason.LEASE_LOST,
        f"You hold no lease on {fence.key} with the token {fence.token}: it may have run out and passed to another. "
        "Acquire it again, and read afresh what it guards.",
        {"key": fence.key},
    )


async def _held(tx: Transaction, holder: str, fence: Fence, clock: Callable[[], int]) -> Lease | None:
    lease = await _load(tx, space_of(holder, fence.key), fence.key, "FOR UPDATE")
    return (
        lease if lease and (lease.holder, lease.token) == (holder, fence.token) and lease.expires_ms > clock() else None
    )


async def _load(db: Reader, space: str, key: str, locking: str = "") -> Lease | None:
    sql = f"SELECT key, holder, token, expires_ms, claim FROM memory_leases WHERE space = $1 AND key = $2 {locking}"
    row = await db.fetch_one(sql, space, key)
    return Lease(*row) if row else None


async def _save(tx: Transaction, space: str, lease: Lease) -> Lease:
    await tx.execute(_GRANT, space, lease.key, lease.holder, lease.token, lease.expires_ms, lease.claim)
    return lease


def _topic_of(space: str, key: str) -> str:
    return f"memory-lease:{space}:{key}"


def _taken(lease: Lease, now_ms: int) -> SubstrateError:
    return SubstrateError(
        Reason.CONFLICT,
        f"{lease.holder} holds the lease on {lease.key} until {rfc3339(lease.expires_ms)}. "
        "Ask again with `wait`, to get it once it is free.",
        {"key": lease.key, "holder": lease.holder, "retry_after": max(lease.expires_ms - now_ms, 0) / 1000},
    )
