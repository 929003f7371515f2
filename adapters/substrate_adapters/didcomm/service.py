"""The adapter's parts, put together."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.base.background import background, spawn
from substrate.base.errors import SubstrateError
from substrate.config.types import Name
from substrate.kernel.adapter import SocketDoor
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import AsgiApp, Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.retention.schedule import BATCH, Pruner
from substrate_adapters.didcomm import DidcommAdapter
from substrate_adapters.didcomm.discovery import with_basics
from substrate_adapters.didcomm.dispatch import Dispatcher
from substrate_adapters.didcomm.door import Door
from substrate_adapters.didcomm.enrolment import Identifier, Invitation, Invitations
from substrate_adapters.didcomm.federation.pairing import Pairing
from substrate_adapters.didcomm.federation.receipts import RemoteReceipts
from substrate_adapters.didcomm.inbound import DOOR, Inbound, Protocol
from substrate_adapters.didcomm.mail.bounces import Bounces
from substrate_adapters.didcomm.mail.letters import BASIC, MAIL
from substrate_adapters.didcomm.mail.mailboxes import IncomingMail
from substrate_adapters.didcomm.mail.sender import MailSender
from substrate_adapters.didcomm.mediator.clients import VERSIONS, Coordination
from substrate_adapters.didcomm.mediator.forwards import Forwards
from substrate_adapters.didcomm.mediator.pickup import Pickup
from substrate_adapters.didcomm.mediator.recipients import Recipients
from substrate_adapters.didcomm.mediator.strangers import Strangers
from substrate_adapters.didcomm.parties import BROKER, WithWebsocket
from substrate_adapters.didcomm.problems import Problem
from substrate_adapters.didcomm.replay import ReplayGuard
from substrate_adapters.didcomm.settings import PATH, settings_of
from substrate_adapters.didcomm.tools.handler import Results, ToolHandler
from substrate_adapters.didcomm.tools.messages import CHANGED, PROTOCOL
from substrate_adapters.didcomm.tools.provider import PeerProvider, provides, topic_of
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.transport import Outbox, Transport, Undelivered


class AddressView(BaseModel):
    agent: str
    did: str
    broker: str = Field(description="The broker's own address.")


class PeerView(BaseModel):
    name: str
    did: str
    allow: list[str]
    groups: list[str]
    trouble: str | None = Field(description="Why its mail last failed to leave this node, until some leaves again.")


class PeerList(BaseModel):
    peers: list[PeerView]
    invitations: list[Invitation]


class DidcommService(DidcommAdapter):
    """The adapter where its extra is installed. It builds the parts, and declares all that they add to the broker."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._transport = transport = Transport(host, self._long_form, self._own_door)
        self._requests, self._results, self._bounces = Requests(transport), Results(transport), Bounces(transport)
        self._identifier, self._invitations = Identifier(transport), Invitations(transport)
        self._pairing, self._strangers = Pairing(transport, self._requests), Strangers(transport)
        self._incoming = IncomingMail(transport, self._bounces, self._results)
        self._sender = MailSender(transport, self._receive_one_way)
        self._doors_open = asyncio.Event()
        as_caller = {"tools": self._requests.take, "result": self._requests.take, "changed": self._tools_changed}
        protocols = [
            *(Protocol(uri, ("sender", "receiver")) for uri in (BASIC, MAIL)),
            Protocol(PROTOCOL, ("caller", "provider"), ToolHandler(transport, self._results).handlers | as_caller),
            self._pairing.protocol,
            Forwards(transport, self._receive_one_way).protocol,
            *(Coordination(transport, version).protocol for version in VERSIONS),
            Pickup(transport).protocol,
        ]
        self._dispatcher = Dispatcher(
            transport, with_basics(protocols), self._unclaimed, self._identifier, self._strangers
        )

    def routes(self) -> Mapping[str, AsgiApp]:
        door = Door(self.host, self._dispatcher)
        return {PATH: SocketDoor(door, door.largest, lambda: settings_of(self.host.config()).origins)}

    def toolsets(self) -> list[object]:
        stateless = RemoteReceipts(self._transport), Recipients(self._transport)
        return [self._invitations, self._identifier, self._pairing, self._strangers, *stateless]

    def pruners(self) -> Mapping[str, Pruner]:
        retention, replays = self.host.retention, ReplayGuard(self._transport)
        outlived = "created_ms", retention.before(retention.settings.content)
        expired = "expires_ms", self.host.store.now_ms()
        return {
            "didcomm_seen_counts": replays.stop_counting_a_retired_did,
            "didcomm_seen": replays.prune,
            "didcomm_strangers": self._strangers.drop_an_idle_one,
            **_pruner("didcomm_stranger_mail", "stranger, id", *expired),
            **_pruner("didcomm_invitations", "hash", *expired),
            **_pruner("didcomm_requests", "thread", *expired),
            **_pruner("didcomm_letters", "call_id", *outlived),
            **_pruner("didcomm_salts", "call_id", *outlived),
            **_pruner("didcomm_calls", "peer, thread", *outlived),
        }

    def roster_changed(self, before: Roster, after: Roster) -> None:
        self._transport.peers.adopt(after)
        peers = self._transport.peers.with_services
        providers = [name for name, peer in peers.items() if provides(peer)]
        self.host.catalogue.register(
            DOOR, providers, partial(PeerProvider, self._transport, self._requests, self._doors_open)
        )
        for name, peer in peers.items() if self._doors_open.is_set() else ():
            if name not in before.agents or before.agents[name].rights.patterns != peer.rights.patterns:
                spawn(self.host.tasks, self._announce_tools(name))

    async def run(self) -> None:
        self._doors_open.set()
        outbox, recipients = Outbox(self._transport), Recipients(self._transport)
        async with background() as tasks:
            for part in (outbox, recipients, self._bounces, self._results, self._requests.cancels):
                tasks.start_soon(part.run)
            await self._sender.run()

    async def close(self) -> None:
        await self._requests.close()

    @builtin("substrate.didcomm_address", Kind.QUERY, personal=True, behind_peers=True, object="agent")
    async def address(
        self,
        call: BuiltinCall,
        agent: Annotated[Name | None, Field(description="Default: you.")] = None,
        websocket: WithWebsocket = False,
    ) -> AddressView:
        """Give the DID to which DIDComm peers write in order to reach an agent's mailbox."""
        name = self.host.agents.roster.active(agent or call.agent).name
        did, broker = [await self._transport.addresses.of(one, websocket=websocket) for one in (name, BROKER)]
        return AddressView(agent=name, did=did, broker=broker)

    @builtin("admin.didcomm_peers", Kind.QUERY)
    async def list_peers(self) -> PeerList:
        """List the agents that have a did:peer or a did:web, and the invitations that are open."""
        troubles = {name: why for name, (_, why) in self._sender.troubles.items()}
        peers = [
            PeerView(name=name, did=one.did, allow=[*one.allow], groups=[*one.groups], trouble=troubles.get(name))
            for name, one in sorted(self._transport.peers.with_services.items())
        ]
        return PeerList(peers=peers, invitations=await self._invitations.open())

    async def _announce_tools(self, peer: str) -> None:
        """Only a broker is known to care that its rights have changed. One that misses this asks again before long."""
        with suppress(Undelivered, SubstrateError):
            if await self._transport.peers.is_broker(peer):
                await self._requests.send(await self._requests.compose(peer, CHANGED, {}))

    async def _tools_changed(self, inbound: Inbound) -> None:
        self.host.store.signals.send(topic_of(inbound.caller.name))

    async def _unclaimed(self, inbound: Inbound) -> None:
        if not await self._requests.take_report(inbound):
            await self._incoming.take(inbound)

    async def _long_form(self, short: str) -> str | None:
        return self._transport.peers.long_forms.get(short) or await self._strangers.long_form(short)

    async def _own_door(self, data: bytes) -> int:
        return (await self._dispatcher.receive(data)).status

    async def _receive_one_way(self, data: bytes) -> Problem | None:
        return (await self._dispatcher.receive(data, one_way=True)).problem


def _pruner(table: str, key: str, column: str, until_ms: int) -> dict[str, Pruner]:
    sql = f"DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {column} <= $1 LIMIT {BATCH})"
    return {table: lambda tx: tx.execute(sql, until_ms)}
