"""An MCP server over stdio that costs as little as one can, so that what stands in front of it is what is measured.

Its one argument, if any, is how many tools it has. They all echo.
"""

import json
import os
import sys

ECHO = {
    "name": "echo",
    "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}


def tool(number: int) -> dict:
    """No two have the same schema, so that none shares what is compiled for another."""
    schema = {**ECHO["inputSchema"], "properties": {"text": {"type": "string", "maxLength": 1000 + number}}}
    return {"name": f"echo{number}", "description": f"Repeats a text for desk{number}.", "inputSchema": schema}


def answer(method: str, params: dict) -> dict:
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": params["arguments"]["text"]}]}}
    if method == "tools/list":
        count = int(sys.argv[1]) if sys.argv[1:] else 1
        return {"result": {"tools": [ECHO, *map(tool, range(1, count))]}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "echo", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    return {"result": {}} if method == "ping" else {"error": {"code": -32601, "message": "Method not found"}}


def main() -> None:
    unfinished = b""
    with os.fdopen(1, "wb") as output:
        while chunk := os.read(0, 2**16):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            for request in map(json.loads, lines):
                if "id" in request:
                    reply = {
                        "jsonrpc": "2.0",
                        "id": request["id"],
                        **answer(request["method"], request.get("params", {})),
                    }
                    output.write(json.dumps(reply).encode() + b"\n")
            output.flush()


if __name__ == "__main__":
    main()
