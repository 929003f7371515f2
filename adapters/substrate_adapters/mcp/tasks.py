"""MCP's tasks, as far as the door and the upstream side share them.

Within the broker a task is a call, which lasts until the server's task has ended. So it has that call's owner, guards
and record. What the server says of the task meanwhile becomes events of the call.
"""

from typing import Any

from substrate.adapter import JsonObject

EXTENSION = "io.modelcontextprotocol/tasks"
"""The modern era's form. In the legacy era they are the capability `tasks`."""
RELATED = "io.modelcontextprotocol/related-task"
"""The key of `_meta` by which a legacy message names its task."""
ASKED = "substrate/task"
"""In a call's meta: the `task` of a legacy request."""
EVENT = "task"
"""It has `created` and `updated` by the broker's clock, perhaps `ttl` and `poll`, in ms, and the rest as `said`."""

LEGACY_STATUS, MODERN_STATUS = "notifications/tasks/status", "notifications/tasks"
ENDED = ("completed", "failed", "cancelled")
REQUIRED: JsonObject = {"extensions": {EXTENSION: {}}}


def has_extension(capabilities: Any, name: str = EXTENSION) -> bool:
    extensions = capabilities.get("extensions") if isinstance(capabilities, dict) else None
    return isinstance(extensions, dict) and name in extensions


def with_extension(capabilities: JsonObject) -> JsonObject:
    others = capabilities.get("extensions")
    return capabilities | {"extensions": {EXTENSION: {}} | (others if isinstance(others, dict) else {})}


def runs_tools(capabilities: JsonObject) -> bool:
    """Whether a legacy server takes `task` in a `tools/call`."""
    match capabilities:
        case {"tasks": {"requests": {"tools": {"call": dict()}}}}:
            return True
    return False


def support_of(definition: JsonObject) -> object:
    """`required`, `optional` or `forbidden`, as a legacy server's tool says."""
    match definition:
        case {"execution": {"taskSupport": support}}:
            return support
    return "forbidden"


def related_id(message: JsonObject) -> str | None:
    meta = message.get("_meta")
    related = meta.get(RELATED) if isinstance(meta, dict) else None
    task_id = related.get("taskId") if isinstance(related, dict) else None
    return task_id if isinstance(task_id, str) else None


def related_to(message: JsonObject, task_id: str | None) -> JsonObject:
    """Parameters or a result, naming this task in place of any other."""
    meta = message.get("_meta")
    meta = {key: value for key, value in meta.items() if key != RELATED} if isinstance(meta, dict) else {}
    meta |= {RELATED: {"taskId": task_id}} if task_id else {}
    return {key: value for key, value in message.items() if key != "_meta"} | ({"_meta": meta} if meta else {})
