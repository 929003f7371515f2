"""Where a packed message is posted, and the forwards that take it through the recipient's mediators."""

from collections.abc import Sequence
from dataclasses import dataclass

from substrate_adapters.didcomm.dids import Resolves, Service, did_of, is_did_url, shown
from substrate_adapters.didcomm.envelopes import wire
from substrate_adapters.didcomm.envelopes.errors import BAD_DID, EnvelopeError
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.packing import anoncrypt
from substrate_adapters.didcomm.envelopes.parties import agreement_keys, document_of

FORWARD = "https://didcomm.org/routing/2.0/forward"
MOST_HOPS = 5


@dataclass(frozen=True, slots=True)
class Route:
    uri: str
    """Chosen by the recipient, so it is dialled only through the guard."""
    data: bytes
    hops: tuple[str, ...] = ()
    """The mediators, in the order that the message passes them."""


async def route(packed: bytes, to: str, resolver: Resolves) -> list[Route]:
    """One route for each of the recipient's services that leads to an HTTP address, in its order.

    A service whose mediator cannot be used is passed over. If that leaves none, its `EnvelopeError` is raised.
    """
    routes, faults = [], []
    for service in filter(_leads_on, (await document_of(to, resolver)).services):
        try:
            uri, hops = await _path(service, resolver)
            routes.append(Route(uri, await _wrapped(packed, to, hops, resolver), hops))
        except EnvelopeError as fault:
            faults.append(fault)
    if faults and not routes:
        raise max(faults, key=lambda fault: fault.transient)
    return routes


def _is_http(service: Service) -> bool:
    return service.uri.lower().startswith(("https://", "http://"))


def _leads_on(service: Service) -> bool:
    return _is_http(service) or is_did_url(service.uri)


async def _path(service: Service, resolver: Resolves) -> tuple[str, tuple[str, ...]]:
    """The address to post to, and the mediators in the order that the message passes them."""
    hops = service.routing_keys
    while len(hops) <= MOST_HOPS:
        if _is_http(service):
            return service.uri, hops
        mediator = did_of(service.uri)
        onward = list(filter(_leads_on, (await document_of(mediator, resolver)).services))
        if not onward:
            raise EnvelopeError(BAD_DID, f"The mediator {shown(mediator)} has no DIDComm service with an HTTP address.")
        service = max(onward, key=_is_http)
        hops = (*service.routing_keys, mediator, *hops)
    raise EnvelopeError(BAD_DID, f"The recipient's service leads through more than {MOST_HOPS} mediators.")


async def _wrapped(data: bytes, to: str, hops: Sequence[str], resolver: Resolves) -> bytes:
    for hop in reversed(hops):
        attachment = {"data": {"json": wire.parse_object(data)}}
        forward = Message(type=FORWARD, to=(did_of(hop),), body={"next": to}, attachments=(attachment,))
        data, to = anoncrypt(forward.to_bytes(), agreement_keys(await document_of(hop, resolver), hop)), hop
    return data
