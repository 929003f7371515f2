"""did:web: a document fetched from the host that the DID names."""

import re

from substrate.adapter import Reason, SubstrateError
from substrate.base.network.url import Url
from substrate.store.outgoing.exchange import Fetched
from substrate.store.outgoing.guard import Guard
from substrate_adapters.didcomm.dids.document import Document, parse_document
from substrate_adapters.didcomm.dids.syntax import DidError, shown

LARGEST = 64 * 1024
TIMEOUT = 10

_HOST = re.compile(r"[A-Za-z0-9.-]+(?::[0-9]{1,5})?")


def document_url(did: str) -> Url:
    authority, *path = did.removeprefix("did:web:").split(":")
    authority = re.sub("%3[Aa]", ":", authority)
    fault = DidError(f"{shown(did)} names no web address. Write did:web:HOST, then %3APORT and :PATH if needed.")
    if not _HOST.fullmatch(authority) or any(re.fullmatch(r"(\.|%2[Ee]){0,2}", part) for part in path):
        raise fault
    try:
        return Url.parse(f"https://{authority}/{'/'.join(path) or '.well-known'}/did.json")
    except ValueError:
        raise fault from None


async def fetch_document(did: str, guard: Guard) -> Document:
    try:
        answer = await _fetch(document_url(did), guard)
    except SubstrateError as error:
        transient = error.reason != Reason.ADDRESS_NOT_ALLOWED
        raise DidError(f"{shown(did)} cannot be resolved. {error.message}", transient=transient) from None
    if not answer.ok:
        transient = answer.status in (408, 429) or answer.status >= 500
        raise DidError(f"{shown(did)} cannot be resolved: its host answered {answer.status}.", transient=transient)
    return parse_document(did, answer.json())


async def _fetch(url: Url, guard: Guard) -> Fetched:
    async def get(address: str) -> Fetched:
        accept = {"accept": "application/did+json, application/json"}
        return await guard.fetch(address, headers=accept, limit=LARGEST, timeout=TIMEOUT)

    try:
        return await get(str(url))
    except SubstrateError as error:
        if error.reason != Reason.ADDRESS_NOT_ALLOWED or not url.origin.is_loopback:
            raise
    # Having refused HTTPS, the guard lets this through only if an operator listed this very http:// origin.
    return await get(f"http://{url.origin.authority}{url.target}")
