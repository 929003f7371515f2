"""DIDComm v2.1: a door, a provider, a mediator, and federation between brokers.

A *peer* is an ordinary agent whose DID the broker can resolve. An *address* is a DID whose keys the broker holds: its
own, and one for each agent. A peer's ordinary mailbox is its outbox too.

Begin with `service`, which puts the parts together, and then `dispatch`, which every incoming message passes.

    dids, resolver, envelopes/   Resolving, sealing and opening. They know nothing of the broker.
    parties, enrolment           Our DIDs, theirs, and how a DID becomes a peer.
    door, inbound, replay        HTTP and WebSocket, a message as its handler gets it, and handling it only once.
    transport                    Posting a message to a peer, now or from the queue.
    discovery, mail/, tools/     The protocols. Their handlers ask the gateway, and decide no right themselves.
    mediator/, federation/       Keeping forwards for those who are offline, and pairing with other brokers.
"""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

from pydantic import Field
from starlette.responses import JSONResponse

from substrate.base.errors import Reason
from substrate.base.home import Home
from substrate.config.model import Config
from substrate.kernel.adapter import Adapter, Lack
from substrate.kernel.feature import AsgiApp, Host
from substrate_adapters.didcomm.settings import PATH, SECTION, Settings

MISSING = "DIDComm needs an extra where the broker runs: pip install 'substrate-broker[didcomm]', and restart it."

_LIBRARIES = ("joserfc", "Crypto", "did_peer_2", "did_peer_4", "nacl")


class DidcommAdapter(Adapter):
    """Without the extra `didcomm` it only says what is missing. With it, each instance is a `DidcommService`."""

    kind = "didcomm"
    tables = "substrate_adapters.didcomm"
    sections: ClassVar[Mapping[str, Any]] = {
        SECTION: Annotated[Settings, Field(description="The DIDComm door and mediator.")]
    }

    def __new__(cls, host: Host) -> "DidcommAdapter":
        if not all(map(find_spec, _LIBRARIES)):
            return super().__new__(cls)
        from substrate_adapters.didcomm.service import DidcommService

        return super().__new__(DidcommService)

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterator[Lack]:
        if SECTION in config.sections and not all(map(find_spec, _LIBRARIES)):
            yield Lack("extras", (SECTION,), MISSING)

    def routes(self) -> Mapping[str, AsgiApp]:
        return {PATH: JSONResponse({"reason": Reason.NOT_FOUND, "message": MISSING}, 501)}
