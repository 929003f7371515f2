"""Tools that tell of our addresses and of our peers."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.adapter import Host, Name
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate_adapters.didcomm.addresses import BROKER, Addresses, WithWebsocket
from substrate_adapters.didcomm.invitations import Invitation, Invitations
from substrate_adapters.didcomm.peers import Peers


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


class DirectoryTools:
    def __init__(
        self, host: Host, addresses: Addresses, peers: Peers, invitations: Invitations, troubles: Mapping[str, str]
    ) -> None:
        self._host = host
        self._addresses = addresses
        self._peers = peers
        self._invitations = invitations
        self._troubles = troubles

    @builtin("substrate.didcomm_address", Kind.QUERY, personal=True, object="agent")
    async def address(
        self,
        call: BuiltinCall,
        agent: Annotated[Name | None, Field(description="Default: you.")] = None,
        websocket: WithWebsocket = False,
    ) -> AddressView:
        """Give the DID to which DIDComm peers write in order to reach an agent's mailbox."""
        name = self._host.agents.roster.active(agent or call.agent).name
        did, broker = [await self._addresses.of(one, websocket=websocket) for one in (name, BROKER)]
        return AddressView(agent=name, did=did, broker=broker)

    @builtin("admin.didcomm_peers", Kind.QUERY)
    async def list_peers(self) -> PeerList:
        """List the agents that have a did:peer or a did:web, and the invitations that are open."""
        peers = [
            PeerView(name=name, did=one.did, allow=[*one.allow], groups=[*one.groups], trouble=self._troubles.get(name))
            for name, one in sorted(self._peers.with_services.items())
        ]
        return PeerList(peers=peers, invitations=await self._invitations.open())
