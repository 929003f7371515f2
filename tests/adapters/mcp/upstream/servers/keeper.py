"""keeper.py [LOCK]: a legacy stdio server with a cart in its memory, which can also take its time.

With LOCK it allows only one instance, as servers with a database or a browser profile do.
"""

import fcntl
import json
import os
import sys
import threading
import time

cart, writing = [], threading.Lock()
TOOLS = ("add", "show", "work", "crash")


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def work(params, seconds, step=None):
    """With `step`, it reports progress that often."""
    for done in range(round(seconds / step) if step else 0):
        time.sleep(step)
        send(
            method="notifications/progress",
            params={"progressToken": params["_meta"]["progressToken"], "progress": done},
        )
    time.sleep(0 if step else seconds)


def answer(method, params):
    if method == "initialize":
        capabilities = {"tools": {}, "resources": {}, "prompts": {}}
        about = {"capabilities": capabilities, "serverInfo": {"name": "keeper", "version": "1"}}
        return about | {"protocolVersion": params["protocolVersion"]}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    if method == "resources/read":
        work(params, float(params["uri"].partition("after=")[2] or 0))
        return {"contents": [{"uri": params["uri"], "text": json.dumps(cart)}]}
    if method == "prompts/get":
        work(params, float(params["arguments"]["seconds"]))
        return {"messages": []}
    if method != "tools/call":
        return {"resources": [], "resourceTemplates": [], "prompts": []}
    if params["name"] == "crash":
        os._exit(3)
    if params["name"] == "work":
        work(params, **params["arguments"])
    cart.extend(params["arguments"].values() if params["name"] == "add" else ())
    return {"content": [], "structuredContent": {"cart": cart, "pid": os.getpid()}}


def serve(request):
    if request["method"] == "server/discover":
        send(id=request["id"], error={"code": -32601, "message": "No such method"})
    else:
        send(id=request["id"], result=answer(request["method"], request.get("params", {})))


if sys.argv[1:]:
    fcntl.flock(os.open(sys.argv[1], os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
for request in map(json.loads, sys.stdin):
    if "id" in request:
        threading.Thread(target=serve, args=[request], daemon=True).start()
