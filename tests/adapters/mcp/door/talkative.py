"""The unruly server, with a resource, logs, a question for the user and an argument that HTTP repeats in a header."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "upstream" / "servers"))

import unruly
from unruly import METHODS, Tools, send, value

URI = "note://today"
ROUTE = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}


def confirm(request):
    schema = {"type": "object", "properties": {"sure": {"type": "boolean"}}}
    send(id=f"for {request['id']}", method="elicitation/create", params={"message": "Sure?", "requestedSchema": schema})


def touch(request):
    send(method="notifications/resources/updated", params={"uri": URI})
    return value()


def chat(request):
    for level in ("debug", "info", "error"):
        send(method="notifications/message", params={"level": level, "data": level})
    return value()


Tools.confirm, Tools.touch, Tools.chat, Tools.route = confirm, touch, chat, Tools.echo
METHODS |= {
    "initialize": lambda _: {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES},
    "tools/list": lambda _: {
        "tools": [tool | {"inputSchema": ROUTE if tool["name"] == "route" else {"type": "object"}} for tool in TOOLS]
    },
    "resources/list": lambda _: {"resources": [{"uri": URI, "name": "today"}]},
    "resources/read": lambda _: {"contents": [{"uri": URI, "text": "sunny"}]},
    **dict.fromkeys(("resources/subscribe", "resources/unsubscribe", "logging/setLevel"), lambda _: {}),
}
TOOLS = unruly.tools()

for message in map(json.loads, sys.stdin.buffer):
    unruly.note(**message)
    if "method" not in message:
        send(id=int(message["id"].removeprefix("for ")), result=value(answer=message.get("result")))
    elif (result := METHODS.get(message["method"], unruly.unknown)(message)) is not None:
        send(id=message["id"], result=result)
