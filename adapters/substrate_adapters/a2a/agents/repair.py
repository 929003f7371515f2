"""Repairs an agent's JSON where it misses A2A's form and has only one reading, before a2a-sdk parses it. No I/O.

The SDK rejects some of these, such as a time without a zone. Others it drops in silence, such as a state or a file that
is spelled as in the other version. The walk follows the protocol's own schema, and never enters data or metadata.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime
from enum import Enum, auto
from functools import cache
from hashlib import sha256
from typing import Any

from a2a import types
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old_types
from google.protobuf.descriptor import FieldDescriptor

from substrate.base.strictjson import JsonObject

_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}
_TELLING_KEYS = {"artifact": "artifactUpdate", "parts": "message", "id": "task", "status": "statusUpdate"}
_SYNONYMS = {"cancelled": "canceled", "unknown": "unspecified", "assistant": "agent", "model": "agent"}
_CONTENT = ("text", "raw", "url", "file")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z")
_BASE64 = re.compile(r"[A-Za-z0-9+/]*")
_STANDARD_ALPHABET = str.maketrans("-_", "+/", "=\r\n ")
_MILLISECONDS_FROM = 10**11


class Dialect(Enum):
    CURRENT = auto()
    OLD_JSONRPC = auto()
    """0.3 over JSON-RPC: the fields of 1.0, but with `kind`, lower-case enums and files of another shape."""
    OLD_REST = auto()
    """0.3 over REST, which has a schema of its own."""


class Malformed(Exception):
    """Names the field that cannot be read. Of its value, it quotes at most the spelling of an enum."""

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(f"`{path.lstrip('.') or 'result'}` {fault}")


class Repairer:
    """For the answers to one request. Each method returns JSON that the SDK reads, or raises `Malformed`."""

    def __init__(self, dialect: Dialect = Dialect.CURRENT) -> None:
        self._old = dialect is Dialect.OLD_JSONRPC
        self._types: Any = old_types if dialect is Dialect.OLD_REST else types
        self._needs_state = False
        self._unnamed = 0
        """How many artifacts have come without an id. Each is named by its place, in a task as in a stream."""

    def card(self, card: JsonObject) -> JsonObject:
        return self._object(card, types.AgentCard.DESCRIPTOR, "")

    def task(self, result: Any) -> JsonObject:
        """A task that was asked for. Its state must be known, or the task could be followed for ever."""
        self._needs_state = True
        wrapped = isinstance(result, dict) and "task" in result and "status" not in result
        return self._object(result["task"] if wrapped else result, self._types.Task.DESCRIPTOR, "")

    def event(self, result: Any) -> JsonObject:
        """The answer to a message, or an event of a stream. One of a kind that A2A lacks is left as it is."""
        if not isinstance(result, dict):
            raise Malformed("", "is not an object")
        if not any(isinstance(result.get(key), dict) for key in (*_KINDS, "status_update", "artifact_update")):
            named = [key for key, kind in _KINDS.items() if kind == result.get("kind")]
            told = [key for telling, key in _TELLING_KEYS.items() if result.get(telling) is not None]
            if not (keys := named if result.get("kind") else told):
                return result
            result = {keys[0]: result}
        event = self._object(result, self._types.StreamResponse.DESCRIPTOR, "")
        key = next(key for key in _KINDS if key in event)
        return event[key] | {"kind": _KINDS[key]} if self._old else event

    def _object(self, value: Any, schema: Any, path: str) -> JsonObject:
        if not isinstance(value, dict):
            raise Malformed(path, "is not an object")
        if schema.name == "Task":
            self._unnamed = 0
        if schema is types.Part.DESCRIPTOR:
            value = _current_part(value)
        repaired: JsonObject = {}
        fields = _fields(schema)
        for key, member in value.items():
            if field := fields.get(key):
                if member is not None or (key == "data" and not any(name in value for name in _CONTENT)):
                    repaired[field.json_name] = self._member(member, field, f"{path}.{key}")
            elif member is not None:
                repaired[key] = member
        self._complete(repaired, schema.name, path)
        return _old_part(repaired) if self._old and schema.name == "Part" else repaired

    def _member(self, value: Any, field: Any, path: str) -> Any:
        if field.message_type and field.message_type.GetOptions().map_entry:
            return value
        if not field.is_repeated:
            return self._one(value, field, path)
        if isinstance(value, dict if field.message_type else str):
            value = [value]
        if not isinstance(value, list):
            raise Malformed(path, "is not a list")
        return [self._one(item, field, f"{path}[{index}]") for index, item in enumerate(value) if item is not None]

    def _one(self, value: Any, field: Any, path: str) -> Any:
        if field.enum_type:
            return self._enum(value, field.enum_type, path)
        if field.message_type is None:
            return _scalar(value, field, path)
        match field.message_type.full_name:
            case "google.protobuf.Timestamp":
                return _time(value)
            case "google.protobuf.Struct" if not isinstance(value, dict):
                raise Malformed(path, "is not an object")
            case "google.protobuf.Struct" | "google.protobuf.Value":
                return value
        if field.name == "status" and isinstance(value, str):
            value = {"state": value}
        return self._object(value, field.message_type, path)

    def _enum(self, value: Any, schema: Any, path: str) -> str:
        spelled = schema.values_by_number.get(value) if type(value) is int else None
        name = _spellings(schema).get(_plain(spelled.name if spelled else str(value)))
        if name is None and self._needs_state and schema.name == "TaskState":
            raise Malformed(path, f"is {str(value)[:40]!r}, which is no state of A2A")
        name = name or _spellings(schema)["unspecified"]
        if not self._old:
            return name
        old = name.removeprefix("TASK_STATE_").removeprefix("ROLE_").lower().replace("_", "-")
        return old if old != "unspecified" else "agent" if schema.name == "Role" else "unknown"

    def _complete(self, repaired: JsonObject, kind: str, path: str) -> None:
        """Fill in what A2A requires and agents leave out, and refuse an answer that lacks what is essential."""
        for needed in {"Task": ("id",), "TaskStatusUpdateEvent": ("status",)}.get(kind, ()):
            if needed not in repaired:
                raise Malformed(f"{path}.{needed}", "is missing")
        if kind == "Part" and self._old and not any(key in repaired for key in (*_CONTENT, "data")):
            raise Malformed(path, "has no text, file or data")
        if kind == "Message":
            repaired.setdefault("role", "agent" if self._old else "ROLE_AGENT")
            if not repaired.get("messageId"):  # the same each time that the message is seen
                repaired["messageId"] = sha256(ascii(repaired).encode()).hexdigest()[:32]
        elif kind == "TaskArtifactUpdateEvent":
            if "artifact" not in repaired:
                raise Malformed(f"{path}.artifact", "is missing")
            self._name(repaired["artifact"], is_new=not repaired.get("append"))
        elif kind == "Task":
            for artifact in repaired.get("artifacts", ()):
                self._name(artifact, is_new=True)
        if self._old:
            repaired.pop("kind", None)
            for key, default in _OLD_DEFAULTS.get(kind, {}).items():
                repaired.setdefault(key, default)

    def _name(self, artifact: JsonObject, *, is_new: bool) -> None:
        if not artifact.get("artifactId"):
            self._unnamed += is_new or not self._unnamed
            artifact["artifactId"] = f"artifact-{self._unnamed}"


_OLD_DEFAULTS: dict[str, JsonObject] = {
    "Task": {"contextId": "", "status": {"state": "unknown"}},
    "TaskStatus": {"state": "unknown"},
    "Message": {"parts": []},
    "Artifact": {"parts": []},
    "TaskStatusUpdateEvent": {"taskId": "", "contextId": "", "final": False},
    "TaskArtifactUpdateEvent": {"taskId": "", "contextId": ""},
}


@cache
def _fields(schema: Any) -> dict[str, Any]:
    return {name: field for field in schema.fields for name in (field.name, field.json_name)}


@cache
def _spellings(schema: Any) -> dict[str, str]:
    return {_plain(value.name): value.name for value in schema.values}


def _plain(spelling: str) -> str:
    letters = re.sub(r"[^a-z]", "", spelling[:60].lower()).removeprefix("taskstate").removeprefix("role")
    return _SYNONYMS.get(letters, letters)


def _scalar(value: Any, field: Any, path: str) -> Any:
    if field.type == FieldDescriptor.TYPE_BOOL:
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise Malformed(path, "is neither true nor false")
        return str(value).lower() in ("true", "1")
    if field.type not in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
        return value
    if field.type == FieldDescriptor.TYPE_STRING and type(value) in (int, float):
        return str(value)
    if not isinstance(value, str):
        raise Malformed(path, "is not a string")
    if field.type == FieldDescriptor.TYPE_STRING:
        return value
    digits = value.translate(_STANDARD_ALPHABET)
    if len(digits) % 4 == 1 or not _BASE64.fullmatch(digits):
        raise Malformed(path, "is not base64")
    return digits + "=" * (-len(digits) % 4)


def _time(value: Any) -> str | None:
    """One without a zone is taken for UTC. One that cannot be read is left out, as nothing depends on it."""
    with suppress(ValueError, TypeError, OverflowError, OSError):
        if type(value) in (int, float):
            moment = datetime.fromtimestamp(value / 1000 if value >= _MILLISECONDS_FROM else value, UTC)
        else:
            moment = datetime.fromisoformat(value)
            if _RFC_3339.fullmatch(value):
                return str(value)
        utc = moment.astimezone(UTC) if moment.tzinfo else moment
        return f"{utc.replace(tzinfo=None).isoformat()}Z"
    return None


def _current_part(part: JsonObject) -> JsonObject:
    """A part of either version, in the shape of 1.0."""
    given = {key: value for key, value in part.items() if value is not None or key == "data"}
    file: JsonObject = given.pop("file") if isinstance(given.get("file"), dict) else {}
    spellings = {
        "raw": ("bytes", "fileWithBytes"),
        "url": ("uri", "fileWithUri"),
        "filename": ("name",),
        "mediaType": ("mimeType", "mime_type", "mediaType"),
    }
    moved = {key: file[name] for key, names in spellings.items() for name in names if file.get(name) is not None}
    if "raw" in moved:
        moved.pop("url", None)
    return given | moved


def _old_part(part: JsonObject) -> JsonObject:
    metadata = {"metadata": part["metadata"]} if "metadata" in part else {}
    if "raw" in part or "url" in part:
        names = {"raw": "bytes", "url": "uri", "filename": "name", "mediaType": "mimeType"}
        return {"kind": "file", "file": {old: part[key] for key, old in names.items() if key in part}, **metadata}
    if "text" in part:
        return {"kind": "text", "text": part["text"], **metadata}
    if isinstance(part["data"], dict):
        return {"kind": "data", "data": part["data"], **metadata}
    # 0.3 has only objects. This is how the SDK carries any other value.
    wrapped = part.get("metadata", {}) | {"data_part_compat": True}
    return {"kind": "data", "data": {"value": part["data"]}, "metadata": wrapped}
