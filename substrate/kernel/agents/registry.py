"""The roster in force: authentication against it, changes to it, and the end of what a change revokes."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from cachetools import FIFOCache

from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.agents import rows
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.roster import Roster
from substrate.kernel.agents.vouched import Issuer, Vouched
from substrate.store import Transaction
from substrate.store.cluster.replicas import Replicas
from substrate_identity import IdentityError, TokenEarly, TokenExpired
from substrate_identity.tokens import API_TOKEN_PREFIX, Proof, hash_api_token, verify_jwt

_LONGEST_CREDENTIAL = 8192
_REMEMBERED_JWTS = 4096
# Lets the answer to a revocation reach a caller that revoked or rotated itself.
_PARTING_SECONDS = 0.1


class Registry:
    """Holds the roster in force on this node, says who a credential belongs to, and makes changes to the roster."""

    def __init__(self, broker_did: str, replicas: Replicas, on_change: Callable[[Roster, Roster], None]) -> None:
        """`on_change` is called with the roster before and after."""
        self.roster = Roster()
        self._on_change = on_change
        self.issuers: Mapping[str, Issuer] = {}
        """The OIDC issuers that are trusted, by name."""
        self._broker_did = broker_did
        self._replica = replicas.add("roster", rows.load, self._adopt)
        self._proofs: FIFOCache[str, Proof] = FIFOCache(_REMEMBERED_JWTS)
        self.open_requests: set[_OpenRequest] = set()
        self._by_bearer: dict[tuple[str, str], Caller] = {}
        """By API token and door."""
        self._in_force: dict[tuple[str, str | None, str | None], tuple[Agent, float]] = {}
        """By name, key and token: the agent, and until when that holds. Both last as long as the roster."""

    def authenticate(self, bearer: str | None, door: str) -> Caller:
        if not bearer or len(bearer) > _LONGEST_CREDENTIAL:
            raise _stranger("Send `authorization: Bearer X`, where X is an API token or a JWT signed by your key.")
        if not bearer.startswith(API_TOKEN_PREFIX):
            caller = self._by_key(bearer, door)
        elif (bearer, door) in self._by_bearer:
            caller = self._by_bearer[bearer, door]
        else:
            caller = self._by_bearer[bearer, door] = self._by_token(bearer, door)
        self.current(caller)
        return caller

    def current(self, caller: Caller) -> Agent:
        if (who := caller.vouched) and self.issuers.get(who.issuer) != who.settings:
            raise SubstrateError(Reason.REVOKED, "The broker's settings for this JWT's issuer changed. Connect again.")
        if who or caller.lasting or self.roster.operator_only:
            return self.roster.current(caller, now_ms())
        credential = caller.name, caller.did, caller.token_id
        known = self._in_force.get(credential)
        if known is None or known[1] <= time.time():
            agent = self.roster.current(caller, now_ms())
            expires_ms = self.roster.tokens[caller.token_id].expires_ms if caller.token_id else None
            known = self._in_force[credential] = agent, math.inf if expires_ms is None else expires_ms / 1000
        return known[0]

    def recall(self, stored: Mapping[str, Any]) -> Caller:
        """The caller of a call that was admitted earlier. A JWT only had to be good then."""
        who = stored["vouched"]
        if who and who["issuer"] not in self.issuers:
            raise SubstrateError(Reason.REVOKED, "The broker no longer trusts the issuer of the caller's JWT.")
        if who:
            providers = None if who["providers"] is None else tuple(who["providers"])
            who = Vouched(
                who["issuer"], self.issuers[who["issuer"]], who["subject"], 2**53, tuple(who["groups"]), providers
            )
        return Caller(**{**stored, "vouched": who})

    def trust(self, issuers: Mapping[str, Issuer]) -> None:
        """This ends the streams that other settings admitted."""
        if issuers != self.issuers:
            self.issuers = issuers
            self._adopt(self.roster)

    def while_valid(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        """Ends the block, with the reason, when the caller is revoked or paused, or its token expires."""
        self.current(caller)
        expires_ms = self.roster.tokens[caller.token_id].expires_ms if caller.token_id else None
        return _OpenRequest(self, caller, caller.vouched.expires_ms if caller.vouched else expires_ms)

    async def locked(self, tx: Transaction) -> Roster:
        await self._replica.lock(tx)
        return await rows.load(tx)

    @asynccontextmanager
    async def changing(self, tx: Transaction) -> AsyncIterator[Roster]:
        """Yields the roster as `tx` sees it. What the block writes is in force from the commit on."""
        yield await self.locked(tx)
        if not (await self._replica.changed(tx)).has_operator:
            raise SubstrateError(
                Reason.CONFLICT, "That would leave nobody to run the broker. Give another agent admin.* first."
            )

    def _adopt(self, roster: Roster) -> None:
        before, self.roster = self.roster, roster
        self._by_bearer, self._in_force = {}, {}
        for request in self.open_requests:
            request.review()
        self._on_change(before, roster)

    def _by_token(self, token: str, door: str) -> Caller:
        token_id = self.roster.token_ids.get(hash_api_token(token))
        if token_id is None:
            raise _stranger("This broker did not issue that token. Get one with `substrate token create NAME`.")
        return Caller(self.roster.tokens[token_id].agent, door, token_id=token_id)

    def _by_key(self, jwt: str, door: str) -> Caller:
        now = time.time()
        proof = known = self._proofs.get(jwt)
        if proof is None or proof.expires <= now:
            try:
                proof = verify_jwt(jwt, self._broker_did, now)
            except TokenExpired as error:
                raise SubstrateError(Reason.CREDENTIAL_EXPIRED, str(error), {"clock": "behind"}) from None
            except TokenEarly as error:
                raise SubstrateError(Reason.UNAUTHENTICATED, str(error), {"clock": "ahead"}) from None
            except IdentityError as error:
                raise _stranger(str(error)) from None
        if proof.did not in self.roster.key_owners:
            raise _stranger(f"This key is not enrolled. An operator runs `substrate agent add NAME --did {proof.did}`.")
        if proof is not known:
            self._proofs[jwt] = proof
        return Caller(self.roster.key_owners[proof.did], door, did=proof.did)


class _OpenRequest:
    """A request or a stream, whose task is cancelled once its caller's credential no longer holds.

    It is cancelled natively and only once, because the block is a door's, which may be a third party's.
    """

    __slots__ = ("_caller", "_cancels_before", "_ended", "_expires_ms", "_registry", "_task", "_timer", "_why")

    def __init__(self, registry: Registry, caller: Caller, expires_ms: int | None) -> None:
        self._registry, self._caller, self._expires_ms = registry, caller, expires_ms
        self._timer: asyncio.TimerHandle | None = None
        self._why: SubstrateError | None = None
        self._ended = False

    async def __aenter__(self) -> None:
        task = asyncio.current_task()
        assert task
        self._task, self._cancels_before = task, task.cancelling()
        self._registry.open_requests.add(self)
        if self._expires_ms:
            self._end_at(self._expires_ms)

    async def __aexit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        self._registry.open_requests.discard(self)
        if self._timer:
            self._timer.cancel()
        if self._ended and self._task.uncancel() <= self._cancels_before and kind is asyncio.CancelledError:
            if self._why:  # a pause may be over by now
                raise self._why from None
            self._registry.current(self._caller)
            raise SubstrateError(Reason.REVOKED, "This credential was withdrawn. Connect again.") from None

    def review(self) -> None:
        if self._ended:
            return
        try:
            self._registry.current(self._caller)
        except SubstrateError as why:
            if self._why is None:
                self._why = why
                self._end_at(now_ms())
        else:
            if self._why:  # resumed already, so its next request must not fail
                self._why = None
                self._end_at(self._expires_ms)

    def _end_at(self, time_ms: int | None) -> None:
        """In place of any earlier time. None means never."""
        if self._timer:
            self._timer.cancel()
        if time_ms:
            self._timer = self._task.get_loop().call_later((time_ms - now_ms()) / 1000 + _PARTING_SECONDS, self._end)

    def _end(self) -> None:
        self._ended = True
        self._task.cancel()


def _stranger(message: str) -> SubstrateError:
    return SubstrateError(Reason.UNAUTHENTICATED, message)
