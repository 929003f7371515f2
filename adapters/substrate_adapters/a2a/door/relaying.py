"""Messages for a provider that is an A2A agent itself. Its one tool takes a whole message, so they pass as they are."""

import hashlib
from collections.abc import Iterable
from typing import Any

from a2a.types import Part, SendMessageRequest
from a2a.utils.errors import InvalidParamsError

from substrate.adapter import Draft, JsonObject, Tool
from substrate.base import strictjson
from substrate.kernel.providers.view import View
from substrate_adapters.a2a import carriage, parts
from substrate_adapters.a2a.door.keys import key_of

TOOL = carriage.SEND
SKILL, TIMEOUT, GRANTS, TRACE = "skill", "substrate/timeoutMs", "substrate/grants", "traceparent"
"""The keys of metadata that the door reads."""
OURS = (TIMEOUT, GRANTS)
"""Those that no agent gets."""

_ARGUMENTS = {"text", "data", "files", "conversation"}
_LONGEST_CONVERSATION = 100


def takes_messages(tool: Tool | None) -> bool:
    """Told by its shape, which it keeps when it is offered by way of another broker."""
    match tool and tool.definition:
        case {"name": name, "inputSchema": {"properties": dict(properties)}}:
            return name == TOOL and properties.keys() - {"skill"} == _ARGUMENTS
    return False


def grants_in(request: SendMessageRequest) -> str | None:
    return grants if isinstance(grants := _given(request, GRANTS), str) else None


def is_carried(request: SendMessageRequest, view: View, provider: str) -> bool:
    """Whether it is for an agent that this broker wraps, and not for that agent's tool."""
    tool = view.tool(f"{provider}.{TOOL}")
    return carriage.takes(tool) and (_given(request, SKILL) != TOOL or TOOL in _skills(tool))


def draft_of(
    request: SendMessageRequest,
    view: View,
    provider: str,
    context_id: str,
    traced: str | None,
    extensions: Iterable[str],
    *,
    streams: bool,
) -> Draft:
    """The turn that a message makes. `traced` is the trace context that came beside the request."""
    name, skill, passed_on = f"{provider}.{TOOL}", _given(request, SKILL), SendMessageRequest()
    passed_on.CopyFrom(request)
    for metadata in (passed_on.metadata, passed_on.message.metadata):
        for key in OURS:
            if key in metadata:
                del metadata[key]
    try:
        arguments = carriage.arguments_of(passed_on, extensions) | conversation(context_id)
    except ValueError:
        raise InvalidParamsError("The message has NaN or infinity, which JSON has not. Send it as a string.") from None
    return Draft(
        name,
        strictjson.dump(arguments | ({SKILL: skill} if skill in _skills(view.tool(name)) else {})),
        idempotency_key=key_of(provider, request.message),
        timeout_ms=_given(request, TIMEOUT),
        detach=True,
        traceparent=_given(request, TRACE) or traced,
        meta=carriage.meta_of(request, streams=streams) | {carriage.CONTEXT: context_id},
        grants=_given(request, GRANTS),
    )


def arguments_of(text: str | None, data: JsonObject | None, files: list[Part], skill: Any) -> JsonObject:
    """For an agent that a paired broker wraps, of which there is only the tool."""
    given = {"text": text, "data": data, "files": [carriage.file_of(part) for part in files] or None, "skill": skill}
    return {name: value for name, value in given.items() if value is not None}


def conversation(context_id: str) -> JsonObject:
    short = len(context_id) <= _LONGEST_CONVERSATION
    return {"conversation": context_id if short else hashlib.sha256(context_id.encode()).hexdigest()}


def _given(request: SendMessageRequest, key: str) -> Any:
    """By the message's metadata or else the request's, since clients differ in which they let a user set."""
    having = (one for one in (request.message.metadata, request.metadata) if key in one)
    return next((parts.plain(one.fields[key]) for one in having), None)


def _skills(tool: Tool | None) -> list[Any]:
    match tool and tool.definition:
        case {"inputSchema": {"properties": {"skill": {"enum": list(ids)}}}}:
            return ids
    return []
