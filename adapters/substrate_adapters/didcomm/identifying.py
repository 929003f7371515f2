"""Who sent a message: a peer that is enrolled, one that answers an invitation, or one that has a new DID."""

import time

from substrate.adapter import Caller, Draft, Host, Reason, State, SubstrateError
from substrate.base import strictjson
from substrate.config.types import Did
from substrate.kernel.calls.following import Follow
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate_adapters.didcomm.dids import Resolves
from substrate_adapters.didcomm.envelopes import EnvelopeError, Unpacked, prior_of
from substrate_adapters.didcomm.inbound import DOOR
from substrate_adapters.didcomm.invitations import ENROL, Invitations, hash_of
from substrate_adapters.didcomm.peers import Peers
from substrate_adapters.didcomm.problems import Problem

_ROTATE = "substrate.didcomm_rotate"


class Identifier:
    def __init__(self, host: Host, resolver: Resolves, peers: Peers, invitations: Invitations) -> None:
        self._host = host
        self._gateway = host.gateway
        self._resolver = resolver
        self._peers = peers
        self._invitations = invitations
        self._proved: list[tuple[str, str]] = []

    async def __call__(self, opened: Unpacked) -> Caller:
        assert opened.sender
        await self._host.replicas.fresh()
        did, message = self._peers.as_enrolled(opened.sender), opened.message
        known = self._host.agents.roster.key_owners.get(did)
        if known is None or self._host.agents.roster.agents[known].dismissed:
            if message.pthid and opened.authcrypted:
                await self._redeem(message.pthid, did)
            if message.from_prior and did not in self._host.agents.roster.key_owners:
                await self._follow_rotation(opened, did)
        return await self._gateway.recognise(did, DOOR)

    @builtin(_ROTATE, Kind.CHANGE, personal=True)
    async def rotate(self, call: BuiltinCall, did: Did) -> None:
        """Record a DIDComm peer's move to a new DID. The broker does this for a message with `from_prior`."""
        if (call.agent, did) not in self._proved:
            raise SubstrateError(Reason.NOT_ALLOWED, "Send a DIDComm message from the new DID, with `from_prior`.")
        # Or an agent with no rights could give itself an endpoint, and a peer could slip out of the list of peers.
        if not self._host.agents.roster.named(call.agent).outside or did.startswith("did:key:"):
            advice = "`from_prior` moves nobody from or to a did:key. Ask an operator for `substrate agent rotate`."
            raise SubstrateError(Reason.NOT_ALLOWED, advice)
        await self._host.agents.move(call.tx, call.agent, did)

    async def _redeem(self, invitation: str, did: str) -> None:
        """The inviter makes the call, so an invitation is worth no more than its maker's rights are now."""
        if inviter := await self._invitations.inviter_of(invitation):
            arguments = strictjson.dump({"invitation": hash_of(invitation), "did": did})
            try:
                await self._call(inviter, Draft(ENROL, arguments))
            except SubstrateError as error:
                await self._host.replicas.fresh()
                if error.retryable:
                    raise
                if error.reason != Reason.NOT_FOUND:  # which a second message that raced the first would get
                    advice = "The invitation cannot be redeemed. Its maker can see why in the audit log."
                    raise SubstrateError(Reason.UNAUTHENTICATED, advice) from None

    async def _follow_rotation(self, opened: Unpacked, did: str) -> None:
        try:
            prior = await prior_of(opened.message, self._resolver, now=time.time())
        except EnvelopeError as error:
            raise Problem(error.code, str(error), 503 if error.transient else 400) from None
        caller = await self._gateway.recognise(self._peers.as_enrolled(prior or ""), DOOR)
        self._proved.append(move := (caller.name, did))
        try:
            await self._call(caller, Draft(_ROTATE, strictjson.dump({"did": did})))
        finally:
            self._proved.remove(move)

    async def _call(self, who: Caller | str, draft: Draft) -> None:
        call = await self._gateway.call_within(who, draft, Follow(briefly=True))
        if call.state is State.HELD:
            raise Problem.held()
        if call.error:
            raise call.error
        await self._host.replicas.fresh()
