"""MCP's versions, codes and names, which the door and the upstream side share.

The SDK has many of these, but importing any builds all its models, in 0.3 s of each start. A test holds ours to its.
"""

from substrate.adapter import JsonObject, __version__
from substrate.model import questions

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
URL_REQUIRED = -32042

# Keys of `_meta`
VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
CAPABILITIES = questions.CAPABILITIES
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"
RECEIPT = "substrate/receipt"
"""True in a request that asks for its call's receipt, and that receipt in the result."""
ROOTS_VERSION = "substrate/rootsVersion"
"""Differs from the last call's when the caller's roots may have changed."""
NOT_FINITE = "substrate/notFinite"
"""True in a stored result whose structured content has null where the server wrote NaN or infinity."""
OURS = ("io.modelcontextprotocol/", "substrate/", "progressToken")
"""How the keys begin that each hop sets for itself. All others travel on."""

BESIDE_TOOLS = "substrate/besideTools"
"""In a provider's `about`: what else the server's answer to `tools/list` held."""

SINCE = "substrate-since"
"""A header by which `substrate stdio` notices a restart with no session. It sends 0, and then what it was first sent
back, which is the door's time. A door that has started since then answers 412 and does nothing."""

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
UPDATED = "notifications/resources/updated"
LISTS = ("tools", "resources", "prompts")
FILTERS = ("resourceSubscriptions", "taskIds", *(f"{name}ListChanged" for name in LISTS))
"""What a client may listen for, beside what extensions add."""
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

NOTIFICATIONS = {
    **{f"{name}_changed": f"notifications/{name}/list_changed" for name in LISTS},
    "unsubscribed_update": UPDATED,
    "resource_updated": UPDATED,
    "progress": "notifications/progress",
    "log": "notifications/message",
    "elicitation_complete": "notifications/elicitation/complete",
}
"""By the kind of event that each is within the broker."""

BROKER = {"name": "substrate", "version": __version__}


def modern_meta(capabilities: JsonObject) -> JsonObject:
    return {VERSION: MODERN, CLIENT_INFO: BROKER, CAPABILITIES: capabilities}
