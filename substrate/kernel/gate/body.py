"""The body is the one that was signed for, within the limits, and JSON with one meaning."""

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.gate.request import Request
from substrate.model.envelope import SALT_BYTES, body_too_large


async def parse_body(request: Request) -> None:
    envelope, caps = request.envelope, request.config.settings.caps
    if len(envelope.body) > caps.body:
        raise body_too_large(len(envelope.body), caps.body)
    if not envelope.holds_body_of(request.header):
        raise SubstrateError(
            Reason.BODY_ALTERED,
            f"The body is not the one that was signed for. body_hash must be SHA-256, in lower-case hex, of the "
            f"{SALT_BYTES} bytes of salt and then the body.",
        )
    try:
        arguments = strictjson.parse(envelope.body, max_depth=caps.json_depth)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise SubstrateError(Reason.BAD_ARGUMENTS, 'The arguments must be a JSON object, such as {"name": "value"}.')
    request.arguments = arguments
