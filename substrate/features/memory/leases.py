"""One holder at a time for a key. Each grant has a higher token than the last, so a late holder can be told apart."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_duration
from substrate.features.memory import changes
from substrate.features.memory.keys import PRIVATE, Span, check_rights, is_private, shared_key, space_of
from substrate.features.memory.settings import MEMORY
from substrate.features.memory.shapes import Key, Leased, Lifetime, Number, Released, Wait
from substrate.kernel.agents.agent import Caller
from substrate.kernel.feature import Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Reader, Transaction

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
_Claim = Annotated[
    str,
    Field(
        pattern=r"^[!-~]{1,128}$",
        description="A random string. Asking again with it returns the same lease, should the answer be lost.",
    ),
]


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


_Token = Annotated[Number, Field(description="What memory_acquire gave for the lease.")]


class Leases:
    """The tools for leases. Like other waits they are not recorded, but each grant leaves a note in the ledger."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._store = host.store

    @builtin("substrate.memory_acquire", Kind.SIGNAL, personal=True, object=shared_key, timeout=math.inf)
    async def acquire(
        self, call: BuiltinCall, key: Key, ttl: Lifetime = 60, wait: Wait = 0, claim: _Claim | None = None
    ) -> Leased:
        """Take the lease on a key, as a lock that nobody else gets until you release it or `ttl` has passed.

        If it is held, even by you, this waits up to `wait` and then gives CONFLICT. The key need not have a value.
        Give the `token` to memory_renew and memory_release, and to memory_put so that a late write fails.
        """
        span, ttl_ms = Span.of_key(call.caller.principal, key), self._checked_ms(ttl)
        with self._store.signals.watch(_topic_of(span.space, key), timeout=wait) as watch:
            while True:
                other = await _load(self._store, span.space, key)
                await check_rights(self._host, call, span)
                if other is None or not other.keeps_out(call.caller.principal, claim, self._store.now_ms()):
                    if lease := await self._store.write(lambda tx: self._take(tx, call.caller, key, ttl_ms, claim)):
                        return _view(lease)
                elif not await watch.again(other.expires_ms - self._store.now_ms()):
                    raise _taken(other, self._store.now_ms())

    @builtin("substrate.memory_renew", Kind.SIGNAL, personal=True, object=shared_key)
    async def renew(self, call: BuiltinCall, key: Key, token: _Token, ttl: Lifetime = 60) -> Leased:
        """Keep your lease on a key for `ttl` from now. LEASE_LOST means that it has ended: stop the work it guarded."""
        space, ttl_ms = space_of(call.caller.principal, key), self._checked_ms(ttl)

        async def write(tx: Transaction) -> Lease:
            old = await check_fence(tx, call.caller.principal, Fence(key, token), self._store.now_ms)
            new = await _save(tx, space, replace(old, expires_ms=self._store.now_ms() + ttl_ms))
            if new.expires_ms < old.expires_ms:
                tx.signal(_topic_of(space, key))
            return new

        return _view(await self._store.write(write))

    @builtin("substrate.memory_release", Kind.SIGNAL, personal=True, object=shared_key)
    async def release(self, call: BuiltinCall, key: Key, token: _Token) -> Released:
        """Give up your lease on a key, so that another can take it. `released` is false if it had already ended."""
        space = space_of(call.caller.principal, key)

        async def write(tx: Transaction) -> bool:
            if await _held(tx, call.caller.principal, Fence(key, token), self._store.now_ms) is None:
                return False
            await tx.execute("DELETE FROM memory_leases WHERE space = $1 AND key = $2", space, key)
            tx.signal(_topic_of(space, key))
            return True

        return Released(released=await self._store.write(write))

    async def _take(self, tx: Transaction, caller: Caller, key: str, ttl_ms: int, claim: str | None) -> Lease | None:
        space = space_of(caller.principal, key)
        await changes.lock(tx, space, caller.name)
        old, now = await _load(tx, space, key, "FOR UPDATE"), self._store.now_ms()
        if old and old.keeps_out(caller.principal, claim, now):
            return None
        if old and old.expires_ms > now:
            return await _save(tx, space, replace(old, expires_ms=max(old.expires_ms, now + ttl_ms)))
        [(held,)] = await tx.fetch(_HELD_BEHIND if caller.behind else _HELD, caller.name, now)
        if held >= (most := self._host.config()[MEMORY].leases_per_agent):
            message = f"You hold {held} leases, and may hold {most} (memory.leases_per_agent). Release one."
            raise SubstrateError(Reason.TOO_LARGE, message, {"limit": "memory.leases_per_agent", "maximum": most})
        token = await changes.next_number(tx, space)
        shown = f"{PRIVATE}/" if is_private(key) else key  # the ledger is for others to read, and for ever
        await self._host.ledger.add_note(tx, "lease_granted", {"agent": caller.name, "key": shown, "token": token})
        return await _save(tx, space, Lease(key, caller.principal, token, now + ttl_ms, claim))

    def _checked_ms(self, ttl: float) -> int:
        if ttl > (longest := self._host.config()[MEMORY].longest_lease):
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
    is_own = lease is not None and (lease.holder, lease.token) == (holder, fence.token)
    return lease if lease and is_own and lease.expires_ms > clock() else None


async def _load(db: Reader, space: str, key: str, locking: str = "") -> Lease | None:
    sql = f"SELECT key, holder, token, expires_ms, claim FROM memory_leases WHERE space = $1 AND key = $2 {locking}"
    row = await db.fetch_one(sql, space, key)
    return Lease(*row) if row else None


async def _save(tx: Transaction, space: str, lease: Lease) -> Lease:
    await tx.execute(_GRANT, space, lease.key, lease.holder, lease.token, lease.expires_ms, lease.claim)
    return lease


def _topic_of(space: str, key: str) -> str:
    return f"memory-lease:{space}:{key}"


def _view(lease: Lease) -> Leased:
    return Leased(key=lease.key, token=lease.token, expires=rfc3339(lease.expires_ms))


def _taken(lease: Lease, now_ms: int) -> SubstrateError:
    return SubstrateError(
        Reason.CONFLICT,
        f"{lease.holder} holds the lease on {lease.key} until {rfc3339(lease.expires_ms)}. "
        "Ask again with `wait`, to get it once it is free.",
        {"key": lease.key, "holder": lease.holder, "retry_after": max(lease.expires_ms - now_ms, 0) / 1000},
    )
