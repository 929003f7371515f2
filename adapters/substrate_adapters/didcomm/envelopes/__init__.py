"""DIDComm v2.1 envelopes. docs/didcomm-envelopes.md lists what is supported and checked.

From the outside in, an envelope has up to three layers around its `Message`, each optional:

    anoncrypt   only the recipient can read it
    authcrypt   the same, and the recipient alone learns who sent it
    signature   anyone who reads it can prove who sent it

Nothing here keeps state, so refusing a replay is the caller's job. Importing this package needs the extra `didcomm`.
"""

from substrate_adapters.didcomm.envelopes.errors import EnvelopeError
from substrate_adapters.didcomm.envelopes.message import Message
from substrate_adapters.didcomm.envelopes.packing import pack, sign
from substrate_adapters.didcomm.envelopes.parties import Secrets
from substrate_adapters.didcomm.envelopes.rotation import from_prior, prior_of
from substrate_adapters.didcomm.envelopes.routing import FORWARD, Route, route
from substrate_adapters.didcomm.envelopes.unpacking import Unpacked, unpack
from substrate_adapters.didcomm.envelopes.wire import ENCRYPTED, PLAIN, SIGNED

__all__ = [
    "ENCRYPTED",
    "FORWARD",
    "PLAIN",
    "SIGNED",
    "EnvelopeError",
    "Message",
    "Route",
    "Secrets",
    "Unpacked",
    "from_prior",
    "pack",
    "prior_of",
    "route",
    "sign",
    "unpack",
]
