"""How two brokers pair and part."""

import time
from base64 import urlsafe_b64decode
from dataclasses import replace
from typing import Annotated
from urllib.parse import parse_qs, urlsplit

from pydantic import BaseModel, Field, ValidationError

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.types import Did, Name, Pattern
from substrate.features.agents.tools import check_grant
from substrate.kernel.agents.agent import Caller
from substrate.kernel.calls.following import Follow
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model.call import State
from substrate.model.envelope import Draft
from substrate.store import Transaction
from substrate_adapters.didcomm.enrolment import INVITATION
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.unseal import from_prior
from substrate_adapters.didcomm.envelopes.wire import EnvelopeError
from substrate_adapters.didcomm.inbound import Inbound, Protocol, compose
from substrate_adapters.didcomm.parties import BROKER, Pair
from substrate_adapters.didcomm.problems import Problem, malformed
from substrate_adapters.didcomm.resolver import resolve_offline
from substrate_adapters.didcomm.settings import PATH
from substrate_adapters.didcomm.tools.provider import provides
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.transport import Component, Transport, Undelivered

FEDERATION = "urn:substrate:didcomm/federation/1.0"

_ACCEPT, _PAIR, _LEAVE = "admin.didcomm_accept", "admin.didcomm_pair", "substrate.didcomm_leave"
_SigningKey = Annotated[str, Field(pattern=r"^did:key:z6Mk[1-9A-HJ-NP-Za-km-z]{44}$")]


class _Introduction(BaseModel):
    broker: _SigningKey
    provides: bool = False
    """In the answer: whether the inviter will offer our tools to its agents."""


class Paired(BaseModel):
    name: str
    did: str
    broker: str = Field(description="The key that signs its receipts.")
    takes_tools: bool = Field(description="Whether it offers what we export to its own agents.")


class Moved(BaseModel):
    name: str
    known_as: str


class Unpaired(BaseModel):
    name: str
    untold: str | None = Field(description="Why the other broker could not be told, if it could not.")


_InvitationUrl = Annotated[str, Field(max_length=16384, description="The invitation.")]
_Rights = Annotated[list[Pattern], Field(description="Rights, each TOOL or TOOL:OBJECT as a glob.")]
_Groups = Annotated[list[Name], Field(description="Names of groups.")]
_PeerName = Annotated[Name, Field(description="The peer's name here.")]
_NewDid = Annotated[Did, Field(description="Its DID.")]
_OtherBroker = Annotated[_SigningKey, Field(description="The DID that signs its receipts.")]
_KnownAs = Annotated[Did, Field(description="What it calls this broker.")]


class Pairing(Component):
    """The tools by which an operator pairs and parts, and the handlers of the other broker's side of that."""

    def __init__(self, transport: Transport, requests: Requests) -> None:
        super().__init__(transport)
        self.protocol = Protocol(FEDERATION, ("broker",), {"pair": self._on_pair, "unpair": self._on_unpair})
        self._requests = requests

    # The URL is a secret, so this leaves no record. What comes of it is recorded as `didcomm_pair`.
    @builtin(_ACCEPT, Kind.SIGNAL, object="name")
    async def accept(
        self,
        call: BuiltinCall,
        name: Annotated[Name, Field(description="What the other broker will be called here.")],
        url: _InvitationUrl,
        allow: _Rights = [],  # noqa: B006
        groups: _Groups = [],  # noqa: B006
    ) -> Paired:
        """Pair with the broker that made an invitation. If this fails, nothing is kept and it can be tried again."""
        invitation, roster = invitation_in(url, time.time()), self._roster
        did = invitation.sender or ""
        check_grant(call, roster, allow, groups)
        await self._check_new(name, did)
        ours = await self._addresses.of(BROKER)
        theirs = await self._introduce(ours, did, pthid=invitation.id)
        terms = {"name": name, "did": did, "broker": theirs.broker, "known_as": ours, "allow": allow, "groups": groups}
        await self._record(call.caller, _PAIR, terms)
        return Paired(name=name, did=did, broker=theirs.broker, takes_tools=theirs.provides)

    @builtin(_PAIR, Kind.CHANGE, within=_ACCEPT)
    async def pair(
        self,
        call: BuiltinCall,
        name: _PeerName,
        did: _NewDid,
        broker: _OtherBroker,
        known_as: _KnownAs,
        allow: _Rights,
        groups: _Groups,
    ) -> None:
        """Enrol another broker. `didcomm_accept` does this for you once that broker has answered."""
        roster = await self._host.agents.locked(call.tx)
        if not roster.agents[call.agent].rights.allows(_ACCEPT, name):
            raise SubstrateError(Reason.NOT_ALLOWED, f"You have no right to pair with {name}. Ask an operator.")
        check_grant(call, roster, allow, groups, tool=_ACCEPT)
        await self._host.agents.add(call.tx, name, did, allow, groups)
        await self._peers.add_pair(call.tx, Pair(name, broker, known_as))

    @builtin("admin.didcomm_moved", Kind.ACTION, object="name")
    async def moved(self, name: _PeerName) -> Moved:
        """Tell a paired broker that this one's door has another URL. It retires our old DID for good."""
        theirs, pair = self._roster.active(name).did, await self._peers.pair(name)
        if pair is None:
            raise SubstrateError(Reason.NOT_FOUND, f"{name} is not a paired broker.")
        if self._host.door_url(PATH) is None:
            raise SubstrateError(Reason.CONFLICT, "The DIDComm door is not served, so it has no URL. See `doors`.")
        ours = await self._addresses.of(BROKER)
        if ours != pair.known_as:
            [old] = resolve_offline(pair.known_as).authentication
            signer = replace(old, key=await self._addresses.private_key(old.id))
            await self._introduce(ours, theirs, prior=from_prior(signer, ours, now=time.time()))
            await self._store.write(lambda tx: self._peers.add_pair(tx, replace(pair, known_as=ours)))
        return Moved(name=name, known_as=ours)

    @builtin("admin.didcomm_unpair", Kind.ACTION, object="name")
    async def unpair(self, name: _PeerName) -> Unpaired:
        """End all that a peer may do here, and tell it so if it is a broker. It can be paired or invited again."""
        if not self._roster.active(name).outside:
            raise SubstrateError(Reason.NOT_FOUND, f"{name} is not a peer. `substrate didcomm peers` lists them.")
        farewell = await self._requests.compose(name, f"{FEDERATION}/unpair", {})
        try:
            if await self._store.write(lambda tx: self._dismiss(tx, name)):
                await self._requests.send(farewell)
        except Undelivered as fault:
            # A broker that has just dismissed us ends the request as it would any stranger's.
            return Unpaired(name=name, untold=None if fault.status == 403 else fault.why)
        return Unpaired(name=name, untold=None)

    @builtin(_LEAVE, Kind.CHANGE, personal=True)
    async def leave(self, call: BuiltinCall) -> None:
        """Record that a paired broker has unpaired. The broker does this when it is told so."""
        if not await self._dismiss(call.tx, call.agent):
            raise SubstrateError(Reason.NOT_FOUND, "You are not a paired broker.")

    async def _dismiss(self, tx: Transaction, name: str) -> bool:
        await self._host.agents.dismiss(tx, name)
        return await self._peers.remove_pair(tx, name)

    async def _check_new(self, name: str, did: str) -> None:
        """Before the invitation is spent."""
        roster = self._roster
        if await self._addresses.find(did):
            raise SubstrateError(Reason.BAD_ARGUMENTS, "This broker made that invitation. Accept it at the other one.")
        known = roster.agents.get(roster.key_owners.get(did, ""))
        if known and known.dismissed and known.name != name:
            raise SubstrateError(Reason.ALREADY_EXISTS, f"That broker was called {known.name} here. Use that name.")
        if not (known and known.dismissed):
            self._host.agents.check_free(roster, name)
            roster.check_unused(did)

    async def _introduce(
        self, ours: str, theirs: str, *, pthid: str | None = None, prior: str | None = None
    ) -> _Introduction:
        body, headers = {"broker": self._host.gateway.did}, {"return_route": "all"}
        request = compose(f"{FEDERATION}/pair", body, ours, theirs, pthid=pthid, from_prior=prior, headers=headers)
        try:
            answer = await self._requests.send(request)
            if answer and answer.is_a(f"{FEDERATION}/paired"):
                return _Introduction.model_validate(answer.body)
            problem = answer and Problem.reported(answer)
            why = problem.comment if problem else "It is no Substrate broker."
        except ValidationError:
            why = "It did not name its key."
        except Undelivered as fault:
            spent = pthid and fault.status == 403
            why = "The invitation was used or withdrawn. Ask for another." if spent else fault.why
        raise SubstrateError(Reason.PROVIDER_ERROR, f"No agreement was reached, and nothing has changed here. {why}")

    async def _on_pair(self, inbound: Inbound) -> Message:
        """The invitation has enrolled it by now. It may ask again, if it never got the answer."""
        peer = self._roster.named(inbound.caller.name)
        if not peer.outside:
            raise malformed("A broker pairs under a did:peer or a did:web.")
        pair = Pair(peer.name, inbound.body(_Introduction).broker, inbound.address.did)
        await self._store.write(lambda tx: self._peers.add_pair(tx, pair))
        return inbound.reply(f"{FEDERATION}/paired", {"broker": self._host.gateway.did, "provides": provides(peer)})

    async def _on_unpair(self, inbound: Inbound) -> None:
        await self._record(inbound.caller, _LEAVE, {})

    async def _record(self, caller: Caller, tool: str, arguments: JsonObject) -> None:
        draft = Draft(tool, strictjson.dump(arguments), detach=True)
        call = await self._host.gateway.call_within(caller, draft, Follow(briefly=True))
        if call.state is State.HELD:
            raise SubstrateError(Reason.CONFLICT, f"This takes effect once the call {call.id} is approved.")
        if call.error:
            raise call.error


def invitation_in(url: str, now: float) -> Message:
    """The URL is only read, never fetched, and no error repeats it."""
    try:
        [encoded] = parse_qs(urlsplit(url.strip()).query)["_oob"]
        invitation = Message.parse(urlsafe_b64decode(encoded + "=="))
    except (KeyError, ValueError, EnvelopeError, SubstrateError):
        invitation = None
    if not (invitation and invitation.is_a(INVITATION) and invitation.sender):
        advice = "This is not an invitation. Give the whole URL that `substrate didcomm invite` printed."
        raise SubstrateError(Reason.BAD_ARGUMENTS, advice)
    if invitation.expires_time is not None and invitation.expires_time < now:
        raise SubstrateError(Reason.BAD_ARGUMENTS, "The invitation has expired. Ask for another.")
    return invitation
