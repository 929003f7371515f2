"""unruly.py [QUIRK]...: a stdio MCP server that misbehaves on request. It uses only the standard library.

It notes each start and each message in the file that JOURNAL names.
"""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import chain
from pathlib import Path

QUIRKS = set(sys.argv[1:])
MODERN = "2026-07-28"
ODD_TOOL = {
    "name": "odd",
    "x-vendor": {"largest": 9007199254740993},
    "inputSchema": {
        "type": "object",
        "x-unknown": [1, None],
        "$defs": {"tree": {"type": "object", "properties": {"left": {"$ref": "#/$defs/tree"}}}},
        "properties": {"tree": {"$ref": "#/$defs/tree"}},
    },
    "outputSchema": {"type": "object", "required": ["never"]},
}
STUBBORN = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); print(flush=True); time.sleep(120)"

counter = 0
extra_tools = []
parked = {}
subscription = None


def note(**entry):
    if path := os.environ.get("JOURNAL"):
        with Path(path).open("a") as journal:
            journal.write(json.dumps(entry | {"pid": os.getpid()}) + "\n")


def send(**message):
    if "noisy" in QUIRKS:
        sys.stdout.buffer.write(b'\n\xff not JSON\n[1]\n{"level": "info", "id": 1, "error": "a log line"}\r\nbanner: ')
    sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    sys.stdout.buffer.flush()


def value(**fields):
    return {"content": [], "structuredContent": fields}


def grandchild(**options):
    """One that ignores SIGTERM, and holds our output open through its standard error."""
    child = subprocess.Popen(
        [sys.executable, "-S", "-c", STUBBORN],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=sys.stdout,
        **options,
    )
    child.stdout.readline()
    return child.pid


class Tools:
    """Each takes the request and its arguments. None means no answer for now."""

    def echo(request, **arguments):
        return value(**arguments)

    def reply(request, result):
        return result

    def count(request, by=1):
        global counter
        counter += by
        return value(count=counter)

    def whoami(request):
        return value(pid=os.getpid(), uid=os.getuid(), groups=os.getgroups(), cwd=str(Path.cwd()), env=dict(os.environ))

    def big(request, size, id_last=False):
        result = {"content": [{"type": "text", "text": "x" * size}]}
        return send(result=result, id=request["id"]) if id_last else result

    def garble(request):
        print(f'{{"jsonrpc": "2.0", "id": {request["id"]}, "result": {{"content": [', flush=True)

    def refuse(request, error):
        send(id=request["id"], error=error)

    def leak(request):
        said = f"connecting with {os.environ['FROM_VARIABLE']} and {os.environ['API_KEY']}"
        print(said, file=sys.stderr, flush=True)
        send(id=request["id"], error={"code": -32000, "message": said, "data": [said]})

    def crash(request):
        print("giving up in /srv/private", file=sys.stderr, flush=True)
        os._exit(3)

    def breed(request):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        return value(pids=[os.getpid(), grandchild(), grandchild(start_new_session=True)])

    def hang(request):
        parked[request["id"]] = request

    def steps(request, count):
        for step in range(1, count + 1):
            progress = {"progressToken": request["params"]["_meta"]["progressToken"], "progress": step, "total": count}
            send(method="notifications/progress", params=progress)
        return value(done=True)

    def grow(request, name):
        extra_tools.append({"name": name, "inputSchema": {"type": "object"}})
        if "modern" not in QUIRKS or subscription:
            send(method="notifications/tools/list_changed")
        return value()

    def ask(request, method):
        send(id="question", method=method)
        return value(answer=next(message for message in messages if message.get("id") == "question"))


def tools():
    plain = [name for name in vars(Tools) if not name.startswith("_")]
    if "many" in QUIRKS:
        plain = [f"tool{number}" for number in range(250)]
    if "names" in QUIRKS:
        plain = ["search", "a.b", "a_b", "n" * 70]
    listed = [{"name": name, "inputSchema": {}} for name in plain] + extra_tools
    if "COMMENT" in os.environ:
        listed[0]["inputSchema"] = {"$comment": os.environ["COMMENT"]}
    if "odd" in QUIRKS:
        remote = {"type": "object", "properties": {"x": {"$ref": os.environ["REMOTE_SCHEMA"]}}}
        listed += [ODD_TOOL, {"name": "remote", "inputSchema": remote}, "junk", {"title": "nameless"}]
        listed += [{"name": "infinite", "inputSchema": {"maximum": float("inf")}}]
    return listed


def list_tools(request):
    start = int(request["params"].get("cursor", 0))
    more = {"nextCursor": str(start + 100)} if len(tools()) > start + 100 else {}
    return {"tools": tools()[start : start + 100], **more}


def call_tool(request):
    name, arguments = request["params"]["name"], request["params"]["arguments"]
    if name == "odd":
        return arguments["result"]
    return getattr(Tools, name)(request, **arguments) if hasattr(Tools, name) else value(called=name)


def cancelled(notification):
    request = parked.pop(notification["params"]["requestId"], None)
    if request and "answers-late" in QUIRKS:
        send(id=request["id"], result=value(late=True))


def discover(request):
    if "exits-on-discover" in QUIRKS:
        sys.exit("unknown method")
    if QUIRKS & {"modern", "dual"}:
        return {"supportedVersions": [MODERN], "capabilities": {"tools": {"listChanged": True}}}
    return None if "ignores-discover" in QUIRKS else unknown(request)


def initialize(request):
    if "modern" in QUIRKS:
        return send(id=request["id"], error={"code": -32022, "message": "Unsupported protocol version"})
    if "insists" in QUIRKS and request["params"]["protocolVersion"] != "2025-06-18":
        offer = {"supported": ["2024-11-05", "2025-06-18", "2099-01-01"]}
        return send(id=request["id"], error={"code": -32022, "message": "Unsupported protocol version", "data": offer})
    return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}}}


def listen(request):
    global subscription
    subscription = request["id"]
    send(method="notifications/subscriptions/acknowledged", params={"notifications": {"toolsListChanged": True}})


def unknown(request):
    if "id" in request:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})


METHODS = {
    "server/discover": discover,
    "initialize": initialize,
    "subscriptions/listen": listen,
    "tools/list": list_tools,
    "tools/call": call_tool,
    "notifications/cancelled": cancelled,
}

if __name__ == "__main__":
    first_start = not Path(os.environ.get("JOURNAL", "")).exists()
    note(method="start")
    messages = map(json.loads, sys.stdin.buffer)
    if "slow" in QUIRKS and first_start:
        # As if it took so long to start that a second message was sent behind the first.
        messages = chain([next(messages), next(messages)], messages)
    for message in messages:
        note(**message)
        if (result := METHODS.get(message.get("method"), unknown)(message)) is not None:
            send(id=message["id"], result=result)
    if "lingers" in QUIRKS:
        time.sleep(120)
