"""From a DID of any supported method to its document."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

import did_peer_4

from substrate.store.outgoing.guard import Guard
from substrate_adapters.didcomm.dids.document import Document
from substrate_adapters.didcomm.dids.offline import peer4_document, resolve_offline
from substrate_adapters.didcomm.dids.syntax import DidError, check_did, short_form
from substrate_adapters.didcomm.dids.web import fetch_document

KEPT_FOR = 300
FAILURE_KEPT_FOR = 10
MOST_KEPT = 256


class Resolves(Protocol):
    async def resolve(self, did: str) -> Document:
        """Raises `DidError`."""


@dataclass(frozen=True, slots=True)
class _Kept:
    outcome: Document | DidError
    until: float


class Resolver:
    def __init__(
        self,
        guard: Guard,
        long_form: Callable[[str], Awaitable[str | None]] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`long_form` looks up the long form of a short did:peer:4."""
        self._guard = guard
        self._long_form = long_form
        self._clock = clock
        self._kept: dict[str, _Kept] = {}

    async def resolve(self, did: str) -> Document:
        check_did(did)
        if did.startswith("did:web:"):
            return await self._from_web(did)
        if self._long_form and did_peer_4.SHORT_PATTERN.fullmatch(did):
            long = await self._long_form(did)
            if long and short_form(long) == did:
                return peer4_document(long, known_as=did)
        return resolve_offline(did)

    async def _from_web(self, did: str) -> Document:
        kept = self._kept.get(did)
        if kept is None or kept.until <= self._clock():
            kept = await self._fetch(did)
            self._kept.pop(did, None)
            self._kept[did] = kept
            if len(self._kept) > MOST_KEPT:
                del self._kept[next(iter(self._kept))]
        if isinstance(kept.outcome, DidError):
            # Raising the same error again would lengthen its traceback each time.
            raise DidError(str(kept.outcome), transient=kept.outcome.transient)
        return kept.outcome

    async def _fetch(self, did: str) -> _Kept:
        try:
            return _Kept(await fetch_document(did, self._guard), self._clock() + KEPT_FOR)
        except DidError as error:
            return _Kept(DidError(str(error), transient=error.transient), self._clock() + FAILURE_KEPT_FOR)
