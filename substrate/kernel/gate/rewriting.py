"""Changes what a request says. It travels on in an envelope that the broker signs, and that cites the one sent."""

from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.threads import off_the_loop
from substrate.kernel.gate.request import Request
from substrate.kernel.retention.calls import arguments_digest
from substrate.model.envelope import body_too_large
from substrate_identity import Key


async def rewrite(
    request: Request, arguments: JsonObject, meta: JsonObject | None, cited: JsonObject, filters: list[str], key: Key
) -> None:
    """`cited` names the request as it was sent. The checks that have seen the old arguments must be run again."""
    caps, header, size = request.config.settings.caps, request.header, len(request.envelope.body)
    original = cited | {"filters": filters}
    if header.idempotency_key and header.original:
        original["arguments_digest"] = header.original["arguments_digest"]  # a resend will say what was first sent
    elif header.idempotency_key:
        digest = await off_the_loop(size, arguments_digest, key, request.id, request.arguments)
        original["arguments_digest"] = digest.hex()
    body = await off_the_loop(size, strictjson.dump, arguments)
    if len(body) > caps.body:
        raise body_too_large(len(body), caps.body)
    # A judge may have answered with anything, and the gate has one way of reading a body.
    arguments = await off_the_loop(size, _parsed, body, caps.json_depth)
    request.attest(replace(header, meta=meta, original=original), body, arguments, key)
    request.claims["original"] = cited


def _parsed(body: bytes, max_depth: int) -> JsonObject:
    try:
        arguments: JsonObject = strictjson.parse(body, max_depth=max_depth)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"They are not valid JSON: {error}.") from None
    return arguments
