"""Tools for leases. Like other waits and acknowledgements they are not recorded, but each grant leaves a note."""

import math
from functools import partial
from typing import Annotated

from pydantic import Field

from substrate.base.clock import rfc3339
from substrate.features.memory.access import Access
from substrate.features.memory.keys import Span, shared_key
from substrate.features.memory.leases import Fence, Lease, Leases
from substrate.features.memory.shapes import Key, Leased, Lifetime, Number, Released, Wait
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin

_Claim = Annotated[
    str,
    Field(
        pattern=r"^[!-~]{1,128}$",
        description="A random string. Asking again with it returns the same lease, should the answer be lost.",
    ),
]


class LeaseTools:
    def __init__(self, leases: Leases, access: Access) -> None:
        self._leases = leases
        self._access = access

    @builtin("substrate.memory_acquire", Kind.SIGNAL, personal=True, object=shared_key, timeout=math.inf)
    async def acquire(
        self, call: BuiltinCall, key: Key, ttl: Lifetime = 60, wait: Wait = 0, claim: _Claim | None = None
    ) -> Leased:
        """Take the lease on a key, as a lock that nobody else gets until you release it or `ttl` has passed.

        If it is held, even by you, this waits up to `wait` and then gives CONFLICT. The key need not have a value.
        Give the `token` to memory_renew and memory_release, and to memory_put so that a late write fails.
        """
        check = partial(self._access.check, call, Span.of_key(call.caller.principal, key))
        return _view(await self._leases.acquire(call.caller, key, ttl, wait, claim, check))

    @builtin("substrate.memory_renew", Kind.SIGNAL, personal=True, object=shared_key)
    async def renew(self, call: BuiltinCall, key: Key, token: Number, ttl: Lifetime = 60) -> Leased:
        """Keep your lease on a key for `ttl` from now. LEASE_LOST means that it has ended: stop the work it guarded."""
        return _view(await self._leases.renew(call.caller.principal, Fence(key, token), ttl))

    @builtin("substrate.memory_release", Kind.SIGNAL, personal=True, object=shared_key)
    async def release(self, call: BuiltinCall, key: Key, token: Number) -> Released:
        """Give up your lease on a key, so that another can take it. `released` is false if it had already ended."""
        return Released(released=await self._leases.release(call.caller.principal, Fence(key, token)))


def _view(lease: Lease) -> Leased:
    return Leased(key=lease.key, token=lease.token, expires=rfc3339(lease.expires_ms))
