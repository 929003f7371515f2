"""server.py FILE: an MCP server that lists the tools which the JSON file has, once there is such a file.

The file gives each tool's arguments. Calls are noted in FILE.calls, and one of `relist` announces a change.
"""

import json
import sys
import time
from pathlib import Path

TOOLS = Path(sys.argv[1])


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def listing():
    while not TOOLS.exists():
        time.sleep(0.01)
    return [
        {"name": name, "inputSchema": {"type": "object", "properties": {field: {} for field in fields}}}
        for name, fields in json.loads(TOOLS.read_text()).items()
    ]


for line in sys.stdin:
    request = json.loads(line)
    match request.get("method") if "id" in request else None:
        case "initialize":
            about = {"capabilities": {"tools": {"listChanged": True}}, "serverInfo": {"name": "shop", "version": "1"}}
            send(id=request["id"], result=about | {"protocolVersion": "2025-11-25"})
        case "tools/list":
            send(id=request["id"], result={"tools": listing()})
        case "tools/call":
            with TOOLS.with_suffix(".calls").open("a") as calls:
                print(request["params"]["name"], file=calls)
            if request["params"]["name"] == "relist":
                send(method="notifications/tools/list_changed")
            send(id=request["id"], result={"content": []})
        case str():
            send(id=request["id"], error={"code": -32601, "message": "No such method."})
