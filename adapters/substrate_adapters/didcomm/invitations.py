"""Out-of-band invitations, and the tools that make and redeem them."""

import hashlib
import json
import secrets
from base64 import urlsafe_b64encode
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.adapter import Duration, Host, Name, Reason, SubstrateError
from substrate.base import strictjson
from substrate.base.clock import rfc3339
from substrate.config.types import Did, Pattern
from substrate.kernel.agents.delegation import check_grant
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.store import Transaction
from substrate_adapters.didcomm.addresses import BROKER, Addresses, WithWebsocket
from substrate_adapters.didcomm.settings import PATH

INVITATION = "https://didcomm.org/out-of-band/2.0/invitation"
INVITE, ENROL = "admin.didcomm_invite", "admin.didcomm_enrol"

_WEEK = 7 * 86400.0
_OPEN = "SELECT name, terms, inviter FROM didcomm_invitations WHERE hash = $1 AND expires_ms > $2"
_ALL = "SELECT name, terms, inviter, expires_ms FROM didcomm_invitations WHERE expires_ms > $1 ORDER BY name"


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


class Invitations:
    def __init__(self, host: Host, addresses: Addresses) -> None:
        self._host = host
        self._store = host.store
        self._addresses = addresses
        host.retention.add("didcomm_invitations", self._prune)

    @builtin(INVITE, Kind.ACTION, object="name", secret="url")
    async def invite(
        self,
        call: BuiltinCall,
        name: Annotated[Name, Field(description="What the peer will be called here.")],
        allow: list[Pattern] = [],  # noqa: B006
        groups: list[Name] = [],  # noqa: B006
        ttl: Annotated[Duration, Field(gt=0, le=52 * _WEEK)] = _WEEK,
        agent: Annotated[Name | None, Field(description="Invite to this agent's address, not the broker's.")] = None,
        websocket: WithWebsocket = False,
    ) -> NewInvitation:
        """Make an invitation that enrols the first DIDComm peer to answer it. It replaces any open one of that name."""
        roster, door = self._host.agents.roster, self._host.door_url(PATH)
        if door is None:
            raise SubstrateError(
                Reason.CONFLICT, "The DIDComm door is not served, so nobody could answer. See `doors`."
            )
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
    async def uninvite(self, call: BuiltinCall, name: Name) -> None:
        """Withdraw an invitation that nobody has answered."""
        if not await call.tx.execute("DELETE FROM didcomm_invitations WHERE name = $1", name):
            advice = f"There is no open invitation for {name}. `substrate didcomm peers` lists them."
            raise SubstrateError(Reason.NOT_FOUND, advice)

    @builtin(ENROL, Kind.CHANGE, within=INVITE)
    async def enrol(
        self, call: BuiltinCall, invitation: Annotated[str, Field(pattern="^[0-9a-f]{64}$")], did: Did
    ) -> Enrolled:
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

    async def inviter_of(self, id: str) -> str | None:
        row = await self._store.fetch_one(_OPEN, hash_of(id), self._store.now_ms())
        return row[2] if row else None

    async def open(self) -> list[Invitation]:
        return [
            Invitation(name=name, inviter=inviter, expires=rfc3339(expires_ms), **json.loads(terms))
            for name, terms, inviter, expires_ms in await self._store.fetch(_ALL, self._store.now_ms())
        ]

    async def _prune(self, tx: Transaction) -> int:
        return await tx.execute("DELETE FROM didcomm_invitations WHERE expires_ms <= $1", self._store.now_ms())


def hash_of(id: str) -> str:
    return hashlib.sha256(id.lower().encode()).hexdigest()


def _url(door: str, id: str, sender: str, expires_ms: int) -> str:
    body = {"goal_code": "connect", "goal": "Connect to a Substrate broker", "accept": ["didcomm/v2"]}
    plain = {"type": INVITATION, "id": id, "from": sender, "expires_time": expires_ms // 1000, "body": body}
    return f"{door}?_oob={urlsafe_b64encode(strictjson.dump(plain)).decode().rstrip('=')}"
