"""Messages for a provider that is an A2A agent itself. Its one tool takes a whole message, so they pass as they are."""

import hashlib
from base64 import b64encode
from typing import Any

from a2a.types import Part

from substrate.adapter import JsonObject, Tool

TOOL = "send"

_ARGUMENTS = {"text", "data", "files", "conversation"}
_LONGEST_CONVERSATION = 100


def takes_messages(tool: Tool | None) -> bool:
    """Told by its shape, which it keeps when it is offered by way of another broker."""
    match tool and tool.definition:
        case {"name": name, "inputSchema": {"properties": dict(properties)}}:
            return name == TOOL and properties.keys() - {"skill"} == _ARGUMENTS
    return False


def is_file(part: Part) -> bool:
    return part.HasField("raw") or part.HasField("url") or (part.HasField("text") and bool(part.filename))


def arguments_of(text: str | None, data: JsonObject | None, files: list[Part], skill: Any) -> JsonObject:
    given = {"text": text, "data": data, "files": [_file(part) for part in files] or None, "skill": skill}
    return {name: value for name, value in given.items() if value is not None}


def conversation(context_id: str) -> JsonObject:
    short = len(context_id) <= _LONGEST_CONVERSATION
    return {"conversation": context_id if short else hashlib.sha256(context_id.encode()).hexdigest()}


def _file(part: Part) -> JsonObject:
    about = {key: value for key, value in (("name", part.filename), ("mediaType", part.media_type)) if value}
    if part.HasField("raw"):
        return about | {"base64": b64encode(part.raw).decode()}
    return about | ({"url": part.url} if part.HasField("url") else {"text": part.text})
