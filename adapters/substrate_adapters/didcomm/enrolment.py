"""How a DID becomes a peer: by answering an invitation, or by taking over from a peer's old DID."""

import hashlib
import json
import secrets
import time
from base64 import urlsafe_b64encode
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.types import Did, Duration, Name, Pattern
from substrate.features.agents.tools import check_grant
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model.envelope import Draft
from substrate.store import Transaction
from substrate_adapters.didcomm.envelopes.unseal import Unpacked, prior_of
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.inbound import DOOR
from substrate_adapters.didcomm.parties import BROKER, WithWebsocket
from substrate_adapters.didcomm.problems import Problem, value_of
from substrate_adapters.didcomm.settings import PATH
from substrate_adapters.didcomm.transport import Component, Transport

INVITATION = "https://didcomm.org/out-of-band/2.0/invitation"
INVITE, ENROL = "admin.didcomm_invite", "admin.didcomm_enrol"

_WEEK = 7 * 86400.0
_OPEN = "SELECT name, terms, inviter FROM didcomm_invitations WHERE hash = $1 AND expires_ms > $2"
_ALL = "SELECT name, terms, inviter, expires_ms FROM didcomm_invitations WHERE expires_ms > $1 ORDER BY name"

_ROTATE = "substrate.didcomm_rotate"


class Terms(BaseModel):
    allow: list[str]
    groups: list[str]


class Invitation(Terms):
    name: str
    inviter: str
    expires: str


class NewInvitation(Invitation):
    url: str


class Enrolled(BaseModel):
    name: str
    did: str


_InvitationHash = Annotated[str, Field(pattern="^[0-9a-f]{64}$", description="The hash of the invitation's id.")]
_NewDid = Annotated[Did, Field(description="Its DID.")]
_Rights = Annotated[list[Pattern], Field(description="Rights, each TOOL or TOOL:OBJECT as a glob.")]
_Groups = Annotated[list[Name], Field(description="Names of groups.")]
_OpenFor = Annotated[Duration, Field(gt=0, le=52 * _WEEK, description="How long it is open.")]
_PeerName = Annotated[Name, Field(description="The peer's name here.")]


class Invitations(Component):
    """Owns `didcomm_invitations`, with the tools that make, withdraw and redeem them."""

    @builtin(INVITE, Kind.ACTION, object="name", secret="url")
    async def invite(
        self,
        call: BuiltinCall,
        name: Annotated[Name, Field(description="What the peer will be called here.")],
        allow: _Rights = [],  # noqa: B006
        groups: _Groups = [],  # noqa: B006
        ttl: _OpenFor = _WEEK,
        agent: Annotated[Name | None, Field(description="Invite to this agent's address, not the broker's.")] = None,
        websocket: WithWebsocket = False,
    ) -> NewInvitation:
        """Make an invitation that enrols the first DIDComm peer to answer it. It replaces any open one of that name."""
        roster, door = self._roster, self._host.door_url(PATH)
        if door is None:
            advice = "The DIDComm door is not served, so nobody could answer. See `doors`."
            raise SubstrateError(Reason.CONFLICT, advice)
        check_grant(call, roster, allow, groups)
        if not (name in roster.agents and roster.agents[name].dismissed):
            self._host.agents.check_free(roster, name)
        sender = await self._addresses.of(roster.active(agent).name if agent else BROKER, websocket=websocket)
        id, terms = secrets.token_hex(16), Terms(allow=allow, groups=groups)
        expires_ms = self._store.now_ms() + round(ttl * 1000)

        async def write(tx: Transaction) -> None:
            await tx.lock("didcomm_invitations")
            await tx.execute("DELETE FROM didcomm_invitations WHERE name = $1", name)
            row = hash_of(id), name, terms.model_dump_json(), call.agent, expires_ms
            await tx.execute("INSERT INTO didcomm_invitations VALUES ($1, $2, $3, $4, $5)", *row)

        await self._store.write(write)
        url = _url(door, id, sender, expires_ms)
        return NewInvitation(name=name, inviter=call.agent, expires=rfc3339(expires_ms), url=url, **terms.model_dump())

    @builtin("admin.didcomm_uninvite", Kind.CHANGE, object="name")
    async def uninvite(self, call: BuiltinCall, name: _PeerName) -> None:
        """Withdraw an invitation that nobody has answered."""
        if not await call.tx.execute("DELETE FROM didcomm_invitations WHERE name = $1", name):
            advice = f"There is no open invitation for {name}. `substrate didcomm peers` lists them."
            raise SubstrateError(Reason.NOT_FOUND, advice)

    @builtin(ENROL, Kind.CHANGE, within=INVITE)
    async def enrol(self, call: BuiltinCall, invitation: _InvitationHash, did: _NewDid) -> Enrolled:
        """Redeem one of your invitations, given by its id's hash. The broker does this for you when a peer answers."""
        roster = await self._host.agents.locked(call.tx)
        name, stored, inviter = await call.tx.fetch_one(_OPEN, invitation, self._store.now_ms()) or ("", "", "")
        if inviter != call.agent:
            raise SubstrateError(Reason.NOT_FOUND, "You have no such open invitation.")
        terms, rights = Terms.model_validate_json(stored), roster.agents[inviter].rights
        if not rights.allows(INVITE, name):
            raise SubstrateError(Reason.NOT_ALLOWED, f"You no longer have the right to invite {name}.")
        check_grant(call, roster, terms.allow, terms.groups, tool=INVITE)
        await call.tx.execute("DELETE FROM didcomm_invitations WHERE hash = $1", invitation)
        await self._host.agents.add(call.tx, name, did, terms.allow, terms.groups)
        return Enrolled(name=name, did=did)

    async def open(self) -> list[Invitation]:
        return [
            Invitation(name=name, inviter=inviter, expires=rfc3339(expires_ms), **json.loads(terms))
            for name, terms, inviter, expires_ms in await self._store.fetch(_ALL, self._store.now_ms())
        ]


def hash_of(id: str) -> str:
    return hashlib.sha256(id.lower().encode()).hexdigest()


def _url(door: str, id: str, sender: str, expires_ms: int) -> str:
    body = {"goal_code": "connect", "goal": "Connect to a Substrate broker", "accept": ["didcomm/v2"]}
    plain = {"type": INVITATION, "id": id, "from": sender, "expires_time": expires_ms // 1000, "body": body}
    return f"{door}?_oob={urlsafe_b64encode(strictjson.dump(plain)).decode().rstrip('=')}"


class Identifier(Component):
    """Finds the peer that sent a message, and first enrols or moves one whose DID is new."""

    def __init__(self, transport: Transport) -> None:
        super().__init__(transport)
        self._proved: list[tuple[str, str]] = []

    async def identify(self, opened: Unpacked) -> Caller:
        await self._host.replicas.fresh()
        did, message = self._peers.as_enrolled(opened.sender), opened.message
        known = self._roster.key_owners.get(did)
        if known is None or self._roster.agents[known].dismissed:
            if message.pthid and opened.authcrypted:
                await self._redeem(message.pthid, did)
            if message.from_prior and did not in self._roster.key_owners:
                await self._follow_rotation(opened, did)
        return await self._host.gateway.recognise(did, DOOR)

    @builtin(_ROTATE, Kind.CHANGE, personal=True)
    async def rotate(self, call: BuiltinCall, did: _NewDid) -> None:
        """Record a DIDComm peer's move to a new DID. The broker does this for a message with `from_prior`."""
        if (call.agent, did) not in self._proved:
            raise SubstrateError(Reason.NOT_ALLOWED, "Send a DIDComm message from the new DID, with `from_prior`.")
        # Or an agent with no rights could give itself an endpoint, and a peer could slip out of the list of peers.
        if not self._roster.named(call.agent).outside or did.startswith("did:key:"):
            advice = "`from_prior` moves nobody from or to a did:key. Ask an operator for `substrate agent rotate`."
            raise SubstrateError(Reason.NOT_ALLOWED, advice)
        await self._host.agents.move(call.tx, call.agent, did)

    async def _redeem(self, invitation: str, did: str) -> None:
        """The inviter makes the call, so an invitation is worth no more than its maker's rights are now."""
        if (row := await self._store.fetch_one(_OPEN, hash_of(invitation), self._store.now_ms())) is None:
            return
        try:
            await self._call(row[2], ENROL, {"invitation": hash_of(invitation), "did": did})
        except SubstrateError as error:
            await self._host.replicas.fresh()
            if error.retryable:
                raise
            if error.reason != Reason.NOT_FOUND:  # which a second message that raced the first would get
                advice = "The invitation cannot be redeemed. Its maker can see why in the audit log."
                raise SubstrateError(Reason.UNAUTHENTICATED, advice) from None

    async def _follow_rotation(self, opened: Unpacked, did: str) -> None:
        try:
            prior = await prior_of(opened.message, self._transport.senders, now=time.time())
        except EnvelopeError as error:
            raise Problem.of_envelope(error) from None
        caller = await self._host.gateway.recognise(self._peers.as_enrolled(prior), DOOR)
        self._proved.append(move := (caller.name, did))
        try:
            await self._call(caller, _ROTATE, {"did": did})
        finally:
            self._proved.remove(move)

    async def _call(self, who: Caller | str, tool: str, arguments: JsonObject) -> None:
        value_of(
            await self._host.gateway.call_within(who, Draft(tool, strictjson.dump(arguments)), Follow(briefly=True))
        )
        await self._host.replicas.fresh()
