"""The attachments of a `delivery`. No I/O."""

from base64 import urlsafe_b64encode
from collections.abc import Mapping

from substrate.adapter import JsonObject, SubstrateError
from substrate.base import strictjson
from substrate_adapters.didcomm.envelopes import ENCRYPTED

PICKUP = "https://didcomm.org/messagepickup/3.0"
MOST_DELIVERED = 100

# Twice over, a larger one might not fit an envelope.
_LARGEST_REPEATED = 16 * 2**20
# A JWE needs six levels at most.
_DEEPEST_REPEATED = 8


def attachments_of(sealed: Mapping[str, bytes]) -> tuple[JsonObject, ...]:
    return tuple({"id": id, "media_type": ENCRYPTED, "data": _data(one)} for id, one in sealed.items())


def _data(sealed: bytes) -> JsonObject:
    """The protocol shows base64 and some libraries read only JSON. DIDComm lets an attachment have both."""
    data: JsonObject = {"base64": urlsafe_b64encode(sealed).decode().rstrip("=")}
    if len(sealed) <= _LARGEST_REPEATED:
        try:
            content = strictjson.parse(sealed, max_depth=_DEEPEST_REPEATED)
        except (ValueError, SubstrateError):  # a peer can put any bytes in its own mailbox
            return data
        if _is_portable(content):
            data["json"] = content
    return data


def _is_portable(value: object) -> bool:
    """Whether every library can parse it. One that cannot loses the whole delivery, and so can acknowledge nothing."""
    if isinstance(value, dict | list):
        return all(map(_is_portable, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**53)
