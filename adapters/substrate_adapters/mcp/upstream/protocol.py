"""The versions of MCP, and how the broker introduces itself in each."""

from substrate.adapter import JsonObject, __version__

MODERN = "2026-07-28"
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07")

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
HEADER_MISMATCH = -32020

_CLIENT = {"name": "substrate", "version": __version__}
_CAPABILITIES: JsonObject = {}


def modern_meta() -> JsonObject:
    return {
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientInfo": _CLIENT,
        "io.modelcontextprotocol/clientCapabilities": _CAPABILITIES,
    }


def initialize_params() -> JsonObject:
    return {"protocolVersion": LEGACY[0], "capabilities": _CAPABILITIES, "clientInfo": _CLIENT}
