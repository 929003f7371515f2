"""DIDComm's parts, put together."""

import asyncio

from substrate.adapter import Host
from substrate.kernel.adapter import SocketDoor
from substrate_adapters.didcomm.addresses import Addresses
from substrate_adapters.didcomm.discovery import basics
from substrate_adapters.didcomm.dispatch import Dispatcher
from substrate_adapters.didcomm.door import Door
from substrate_adapters.didcomm.enrolment import DirectoryTools, Identifier, Invitations
from substrate_adapters.didcomm.federation.pairing import Pairing
from substrate_adapters.didcomm.federation.receipts import RemoteReceipts
from substrate_adapters.didcomm.inbound import Protocol
from substrate_adapters.didcomm.mail.bounces import Bounces
from substrate_adapters.didcomm.mail.letters import BASIC, MAIL, Threads
from substrate_adapters.didcomm.mail.mailboxes import IncomingMail, OutgoingMail
from substrate_adapters.didcomm.mail.sender import MailSender, Returns
from substrate_adapters.didcomm.mediator.service import Mediator
from substrate_adapters.didcomm.outbox import Outbox
from substrate_adapters.didcomm.peers import Pairs, Peers
from substrate_adapters.didcomm.resolver import RationedResolver, Resolver
from substrate_adapters.didcomm.settings import settings_of
from substrate_adapters.didcomm.tools.handler import Results, ToolHandler
from substrate_adapters.didcomm.tools.messages import PROTOCOL
from substrate_adapters.didcomm.tools.provider import PeerProviders
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.transport import Transport


class DidcommService:
    def __init__(self, host: Host) -> None:
        addresses, peers, threads = Addresses(host), Peers(), Threads(host)
        self._peers = peers
        host.agents.on_change.append(peers.adopt)
        resolver = Resolver(host.guard, long_form=self._long_form)
        senders = RationedResolver(resolver, lambda did: did in host.agents.roster.key_owners)
        transport = Transport(host, addresses, resolver, senders)
        pairs = Pairs(host, addresses)
        outbox, invitations = Outbox(host, pairs, transport), Invitations(host, addresses)
        identifier = Identifier(host, senders, peers, invitations)
        self._requests = requests = Requests(host, peers, pairs, transport)

        results, bounces = Results(host, outbox), Bounces(host)
        incoming = IncomingMail(host, threads, bounces, results)
        self._dispatcher = dispatcher = Dispatcher(
            host, addresses, peers, transport, outbox, identifier, requests.taking_reports(incoming)
        )
        transport.own_door = self._take_in
        outgoing = OutgoingMail(host, addresses, pairs, transport, threads)
        returns = Returns(host, dispatcher)
        courier = MailSender(host, peers, pairs, transport, outgoing, returns.take)

        dispatcher.protocols += basics(dispatcher.protocols)
        dispatcher.protocols += [Protocol(uri, ("sender", "receiver"), {}) for uri in (BASIC, MAIL)]

        door = Door(host, dispatcher)
        self.door = SocketDoor(door, door.largest, lambda: settings_of(host.config()).origins)
        self.toolsets = [invitations, identifier, DirectoryTools(host, addresses, peers, invitations, courier.troubles)]
        self._workers = [outbox.run, courier.run, returns.run, bounces.run]

        receipts = RemoteReceipts(host, pairs)
        seating, pairing = (
            PeerProviders(host, peers, pairs, requests, receipts),
            Pairing(host, addresses, pairs, requests),
        )
        as_caller = {"tools": requests.take, "result": requests.take, "changed": seating.changed}
        handlers = ToolHandler(host, transport, results).handlers | as_caller
        dispatcher.protocols += [Protocol(PROTOCOL, ("caller", "provider"), handlers), pairing.protocol]
        self.toolsets += [pairing, receipts]
        self._workers += [results.run, seating.run, requests.cancels.run]

        self._mediator = mediator = Mediator(host, addresses, peers, transport, outgoing, dispatcher)
        dispatcher.protocols += mediator.protocols
        dispatcher.strangers = mediator.strangers
        self.toolsets += [mediator.recipients, mediator.strangers]
        self._workers.append(mediator.recipients.run)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for work in self._workers:
                group.create_task(work())

    async def close(self) -> None:
        """Calls that the stop has cut off are still being cancelled at their peers."""
        await self._requests.afterwards.wait(1)
        await self._requests.afterwards.close()

    async def _long_form(self, short: str) -> str | None:
        return await self._peers.long_form(short) or await self._mediator.strangers.long_form(short)

    async def _take_in(self, data: bytes) -> int:
        return (await self._dispatcher.receive(data)).status
