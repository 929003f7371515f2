"""The arguments fit the tool's input schema, or have one lossless reading that does.

The reading then takes their place, so that every later check, the record and the tool have the same arguments. Only an
MCP server whose arguments nobody here judges gets a near miss as it was sent, as it would over a direct connection.
"""

from collections.abc import Awaitable
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.threads import off_the_loop
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.gate import check_changed
from substrate.kernel.calls.hooks import AllHooks
from substrate.kernel.calls.pruning import arguments_digest
from substrate.kernel.calls.request import Request, StandingIn
from substrate.kernel.record import Note
from substrate.model.envelope import body_too_large
from substrate.model.toolschema import ToolSchema, input_schema
from substrate_identity import Key

NEAR_MISS = Note[bool]("near_miss")
"""The arguments did not fit as sent. If the record has an `original`, the tool got their reading."""


def fits_schema(schema: ToolSchema, key: Key, hooks: AllHooks, request: Request) -> Awaitable[None] | None:
    if schema.fits(request.arguments):
        return None
    caller = request.caller
    if isinstance(caller, StandingIn) and hooks.goes_by_arguments(request, caller.tool, None):
        fits_exactly(request)
    elif (reading := schema.reading(request.arguments)) is not None:
        NEAR_MISS.set(request, True)
        if not request.tool.judges_arguments or hooks.goes_by_arguments(request, request.header.tool, request.tool):
            return _take_reading(request, reading, key)
    elif not _is_unchecked(request):
        raise _refusal(request, schema.fault_in_arguments(request.arguments))
    return None


def fits_exactly(request: Request) -> None:
    """For arguments that have been judged, which may not be given another meaning afterwards."""
    schema = input_schema(request.tool)
    if not (schema.fits(request.arguments) or _is_unchecked(request)):
        raise _refusal(request, schema.fault(request.arguments))


async def _take_reading(request: Request, reading: JsonObject, key: Key) -> None:
    await rewrite(request, reading, request.header.meta, request.citation, [], key)
    await check_changed(request, "schema")


async def rewrite(
    request: Request, arguments: JsonObject, meta: JsonObject | None, cited: JsonObject, filters: list[str], key: Key
) -> None:
    """Change what a request says. It travels on in an envelope that the broker signs, and `check_changed` is due.

    `cited` names the request as it was sent.
    """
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
    request.record.original = cited


def _parsed(body: bytes, max_depth: int) -> JsonObject:
    try:
        arguments: JsonObject = strictjson.parse(body, max_depth=max_depth)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_ARGUMENTS, f"They are not valid JSON: {error}.") from None
    return arguments


def _is_unchecked(request: Request) -> bool:
    return Rights(request.config.settings.unchecked).allows(request.header.tool)


def _refusal(request: Request, misfit: tuple[str, str] | None) -> SubstrateError:
    name = request.header.tool
    if misfit is None:
        return SubstrateError(Reason.BAD_ARGUMENTS, f"The arguments do not fit the input schema of {name}. Follow it.")
    field, fault = misfit
    return SubstrateError(
        Reason.BAD_ARGUMENTS,
        f"The arguments of {name} are wrong{field and ' at ' + field}: {fault}. Follow the tool's input schema.",
        {"field": field},
    )
