"""A legacy server whose tools are those in its argument, or else in tools.json in its folder."""

import json
import sys
from pathlib import Path

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "fickle", "version": "1"},
    },
    "tools/list": {"tools": json.loads(sys.argv[1] if sys.argv[1:] else Path("tools.json").read_text())},
    "tools/call": {"content": []},
}

for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
