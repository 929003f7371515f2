"""A server with tasks, an app and methods of its own. Its arguments are its era, and perhaps a name.

A task does what its arguments say, in this order: `wait` for a call of `release`, report `progress`, `ask` for the
answers to these keys, and end by giving `text`. `ending` may instead be `tool error`, `error`, `cancelled` or `link`.
With `hiccup`, its first poll fails.
"""

import itertools
import json
import queue
import sys
import threading
import time
import uuid
from pathlib import Path

ERA, NAME = sys.argv[1], sys.argv[-1]
META = "io.modelcontextprotocol/"
TASKS, RELATED = f"{META}tasks", f"{META}related-task"
INFO = {"name": NAME, "version": "1"}
PAGE = "ui://app/index.html"
TOOLS = {
    "job": {"execution": {"taskSupport": "required"}} if ERA == "legacy" else {},
    "maybe": {"execution": {"taskSupport": "optional"}} if ERA == "legacy" else {},
    "show": {"_meta": {"ui": {"resourceUri": PAGE}, "ui/resourceUri": PAGE}},
    f"refresh-{NAME}": {"_meta": {"ui": {"visibility": ["app"]}}},
    "reset": {"_meta": {"ui": {"visibility": ["app"]}}},
    **{name: {} for name in ("release", "received", "tell", "ask", "slow")},
}
CAPABILITIES = {"tools": {}, "resources": {}, "weather": {"units": "metric"}, "experimental": {f"{NAME}/chat": {}}}
if ERA == "legacy":
    CAPABILITIES["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
CAPABILITIES["extensions"] = {f"{META}ui": {}} | ({TASKS: {}} if ERA == "modern" else {})

received, tasks, waiting, hello = [], {}, {}, {}
ids, writing, released = itertools.count(), threading.Lock(), threading.Semaphore(0)


class Fault(Exception):
    def __init__(self, code, message, data=None):
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def ask(method, params):
    answer = waiting[key := f"q{next(ids)}"] = queue.Queue()
    send(id=key, method=method, params=params)
    return answer.get()


def said(text, **more):
    return {"content": [{"type": "text", "text": text if isinstance(text, str) else json.dumps(text)}], **more}


def form(key):
    return {"message": f"{key}?", "requestedSchema": {"type": "object", "properties": {}}}


class Task:
    def __init__(self, params):
        self.id, self.arguments = uuid.uuid4().hex, params.get("arguments", {})
        self.token, self.ttl = params.get("_meta", {}).get("progressToken"), params.get("task", {}).get("ttl", 60000)
        self.status, self.message, self.outcome = "working", "begun", {}
        self.requests, self.answers, self.ended = {}, queue.Queue(), threading.Event()
        self.fetching = threading.Event()
        tasks[self.id] = self

    def view(self):
        times = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00.000Z")
        task = {"taskId": self.id, "status": self.status, "statusMessage": self.message} | times
        if ERA == "legacy":
            return task | {"ttl": self.ttl, "pollInterval": 20}
        asked = {"inputRequests": dict(self.requests)} if self.status == "input_required" else {}
        return task | {"ttlMs": self.ttl, "pollIntervalMs": self.arguments.get("poll", 20)} | asked | self.outcome

    def move(self, status, message, **outcome):
        if not self.ended.is_set():
            self.outcome, self.message, self.status = outcome, message, status
            if ERA == "legacy":
                send(method="notifications/tasks/status", params=self.view())
            if status not in ("working", "input_required"):
                self.ended.set()

    def run(self):
        arguments = self.arguments
        if arguments.get("wait"):
            self.move("working", arguments.get("saying", "waiting"))
            released.acquire()
        if arguments.get("progress"):
            send(method="notifications/progress", params={"progressToken": self.token, "progress": 1})
        text = arguments.get("text", "done")
        if keys := arguments.get("ask"):
            text = self.gather(keys)
        match arguments.get("ending"):
            case "tool error":
                self.move("failed" if ERA == "legacy" else "completed", "oops", result=said(text, isError=True))
            case "error":
                self.move("failed", "broken", error={"code": -32050, "message": text})
            case "cancelled":
                self.move("cancelled", "thought better of it")
            case "link":
                link = {"type": "resource_link", "name": "page", "uri": PAGE}
                self.move("completed", "over", result={"content": [link]})
            case _:
                self.move("completed", "over", result=said(text))

    def gather(self, keys):
        self.requests = {key: {"method": "elicitation/create", "params": form(key)} for key in keys}
        self.move("input_required", "asking")
        if ERA == "modern":
            return dict(sorted(self.answers.get() for _ in keys))
        self.fetching.wait()
        related = {"_meta": {RELATED: {"taskId": self.id}}}
        return {key: ask("elicitation/create", form(key) | related).get("result") for key in keys}


def about_task(verb, params):
    task = tasks.get(params.get("taskId"))
    if verb == "list":
        return {"tasks": [task.view() for task in tasks.values()]}
    if task is None:
        raise Fault(-32602, "No such task")
    if verb == "get" and task.arguments.pop("hiccup", False):
        raise Fault(-32603, "Try again")
    if verb == "result":
        task.fetching.set()
        task.ended.wait()
        if "result" not in task.outcome:
            raise Fault(**task.outcome.get("error", {"code": -32603, "message": "It has no result"}))
        return task.outcome["result"] | {"_meta": {RELATED: {"taskId": task.id}}}
    if verb == "cancel":
        task.move("cancelled", "as asked")
    for key, answer in params.get("inputResponses", {}).items():
        if task.requests.pop(key, None):
            task.answers.put((key, answer))
    return task.view() if verb == "get" or ERA == "legacy" else {}


def call(params):
    name, arguments, meta = params["name"], params.get("arguments", {}), params.get("_meta", {})
    declared = hello.get("capabilities") or meta.get(f"{META}clientCapabilities", {})
    as_task = "task" in params if ERA == "legacy" else TASKS in declared.get("extensions", {})
    if arguments.get("confirm") and "inputResponses" not in params:
        asked = {"sure": {"method": "elicitation/create", "params": form("sure")}}
        return {"resultType": "input_required", "inputRequests": asked}
    if name in ("job", "maybe") and as_task:
        task = Task(params)
        created = task.view()
        threading.Thread(target=task.run, daemon=True).start()
        return {"task": created} if ERA == "legacy" else {"resultType": "task"} | created
    if name == "job" and ERA == "legacy":
        raise Fault(-32601, "It must be a task")
    if name == "job":
        raise Fault(-32021, "It must be a task", {"requiredCapabilities": {"extensions": {TASKS: {}}}})
    if name == "release":
        released.release()
    elif name == "received":
        found = [one.get("params") for one in received if one.get("method") == arguments["method"]]
        return said("", structuredContent={"params": found})
    elif name == "tell":
        send(method=arguments["method"], params=arguments["params"])
    elif name == "ask":
        answer = ask(arguments["method"], arguments["params"])
        return said({key: answer[key] for key in ("result", "error") if key in answer})
    elif name == "slow":
        for step in (1, 2):
            send(method="notifications/progress", params={"progressToken": meta["progressToken"], "progress": step})
            released.acquire()
        if arguments.get("ask"):
            return said(ask("elicitation/create", form("sure"))["result"])
    elif name == "show":
        return said(declared)
    return said(f"{name} of {NAME}")


def answer(method, params):
    match method.split("/"):
        case ["initialize"] if ERA == "legacy":
            hello.update(params)
            return {"protocolVersion": params["protocolVersion"], "capabilities": CAPABILITIES, "serverInfo": INFO}
        case ["server", "discover"] if ERA == "modern":
            return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES}
        case ["tools", "list"]:
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} | more for name, more in TOOLS.items()]}
        case ["tools", "call"]:
            return call(params)
        case ["resources", "list"]:
            return {"resources": []}
        case ["resources", "read"] if params["uri"] == PAGE:
            return {"contents": [{"uri": PAGE, "mimeType": "text/html;profile=mcp-app", "text": f"<p>{NAME}</p>"}]}
        case ["tasks", verb]:
            return about_task(verb, params)
        case [_, "chat" | "echo", *_]:
            return {"server": NAME, "params": {key: value for key, value in params.items() if key != "_meta"}}
        case ["acme", "later"]:
            threading.Thread(target=later, args=(params,), daemon=True).start()
            return {}
    raise Fault(-32601, "Method not found")


def later(params):
    """Speak once the file `when` exists. The answer to a request comes back as a log message."""
    while not Path(params.get("when", ".")).exists():
        time.sleep(0.01)
    if params.get("ask"):
        answered = ask(params["method"], {"n": 1})
        send(method="notifications/message", params={"level": "error", "data": answered.get("result", "refused")})
    else:
        send(method=params["method"], params={"n": 1})
        send(method="notifications/message", params={"level": "error", "data": "sent"})


def serve(request):
    params = request.get("params", {})
    if request["method"] == "subscriptions/listen":
        tag = {"_meta": {f"{META}subscriptionId": request["id"]}}
        agreed = {key: value for key, value in params["notifications"].items() if key == "acme/topics"}
        send(method="notifications/subscriptions/acknowledged", params={"notifications": agreed} | tag)
        for topic in agreed.get("acme/topics", ()):
            send(method=f"notifications/acme/{topic}", params={"n": 1} | tag)
        return
    try:
        complete = {"resultType": "complete", "_meta": {f"{META}serverInfo": INFO}} if ERA == "modern" else {}
        send(id=request["id"], result=complete | answer(request["method"], params))
    except Fault as fault:
        send(id=request["id"], error=fault.error)


for line in sys.stdin:
    received.append(message := json.loads(line))
    if "method" not in message:
        waiting.pop(message["id"]).put(message)
    elif "id" in message:
        threading.Thread(target=serve, args=(message,), daemon=True).start()
