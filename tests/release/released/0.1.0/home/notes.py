"""An MCP server with no library, so that only $WORDING changes its definitions."""

import json
import os
import sys

TOOLS = [
    {"name": "steady", "description": "As ever.", "inputSchema": {"type": "object"}},
    {"name": "fickle", "description": os.environ.get("WORDING", ""), "inputSchema": {"type": "object"}},
]
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "notes", "version": "1"},
    },
    "tools/list": {"tools": TOOLS},
    "tools/call": {"content": [{"type": "text", "text": "noted"}]},
    "ping": {},
}

for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = RESULTS.get(request["method"])
        answer = {"error": {"code": -32601, "message": "No such method"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
