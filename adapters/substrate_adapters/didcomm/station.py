"""DIDComm's parts, put together."""

import asyncio

from substrate.adapter import Host
from substrate.kernel.providers.adapters import SocketDoor
from substrate_adapters.didcomm.addresses import Addresses
from substrate_adapters.didcomm.dids import Resolver
from substrate_adapters.didcomm.directory import DirectoryTools
from substrate_adapters.didcomm.dispatch import Dispatcher
from substrate_adapters.didcomm.door import Door
from substrate_adapters.didcomm.federation.pairing import Pairing
from substrate_adapters.didcomm.federation.pairs import Pairs
from substrate_adapters.didcomm.federation.receipts import RemoteReceipts
from substrate_adapters.didcomm.identifying import Identifier
from substrate_adapters.didcomm.inbound import Protocol
from substrate_adapters.didcomm.invitations import Invitations
from substrate_adapters.didcomm.mail.bounces import Bounces
from substrate_adapters.didcomm.mail.courier import Courier
from substrate_adapters.didcomm.mail.forms import BASIC, MAIL
from substrate_adapters.didcomm.mail.incoming import Incoming
from substrate_adapters.didcomm.mail.outgoing import Outgoing
from substrate_adapters.didcomm.mail.returns import Returns
from substrate_adapters.didcomm.mail.threads import Threads
from substrate_adapters.didcomm.mediator.service import Mediator
from substrate_adapters.didcomm.outbox import Outbox
from substrate_adapters.didcomm.peers import Peers
from substrate_adapters.didcomm.post import Post
from substrate_adapters.didcomm.protocols.basics import basics
from substrate_adapters.didcomm.settings import settings_of
from substrate_adapters.didcomm.strangers import Rationed
from substrate_adapters.didcomm.tools.desk import Desk
from substrate_adapters.didcomm.tools.forms import PROTOCOL
from substrate_adapters.didcomm.tools.later import Results
from substrate_adapters.didcomm.tools.requests import Requests
from substrate_adapters.didcomm.tools.seating import Seating


class Station:
    def __init__(self, host: Host) -> None:
        addresses, peers, threads = Addresses(host), Peers(), Threads(host)
        self._peers = peers
        host.agents.on_change.append(peers.adopt)
        resolver = Resolver(host.guard, long_form=self._long_form)
        senders = Rationed(resolver, lambda did: did in host.agents.roster.key_owners)
        post = Post(host, addresses, resolver, senders)
        pairs = Pairs(host, addresses)
        outbox, invitations = Outbox(host, pairs, post), Invitations(host, addresses)
        identifier = Identifier(host, senders, peers, invitations)
        self._requests = requests = Requests(host, peers, pairs, post)

        results, bounces = Results(host, outbox), Bounces(host)
        incoming = Incoming(host, threads, bounces, results)
        self._dispatcher = dispatcher = Dispatcher(
            host, addresses, peers, post, outbox, identifier, requests.taking_reports(incoming)
        )
        post.own_door = self._take_in
        outgoing = Outgoing(host, addresses, pairs, post, threads)
        returns = Returns(host, dispatcher)
        courier = Courier(host, peers, pairs, post, outgoing, returns.take)

        dispatcher.protocols += basics(dispatcher.protocols)
        dispatcher.protocols += [Protocol(uri, ("sender", "receiver"), {}) for uri in (BASIC, MAIL)]

        door = Door(host, dispatcher)
        self.door = SocketDoor(door, door.largest, lambda: settings_of(host.config()).origins)
        self.toolsets = [invitations, identifier, DirectoryTools(host, addresses, peers, invitations, courier.troubles)]
        self._workers = [outbox.run, courier.run, returns.run, bounces.run]

        receipts = RemoteReceipts(host, pairs)
        seating, pairing = Seating(host, peers, pairs, requests, receipts), Pairing(host, addresses, pairs, requests)
        as_caller = {"tools": requests.take, "result": requests.take, "changed": seating.changed}
        handlers = Desk(host, post, results).handlers | as_caller
        dispatcher.protocols += [Protocol(PROTOCOL, ("caller", "provider"), handlers), pairing.protocol]
        self.toolsets += [pairing, receipts]
        self._workers += [results.run, seating.run, requests.cancels.run]

        self._mediator = mediator = Mediator(host, addresses, peers, post, outgoing, dispatcher)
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
