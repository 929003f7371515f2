"""versatile.py ERA: a stdio MCP server with every feature of one era, which does what each call tells it to.

Its URIs have its era as their scheme. It uses only the standard library.
"""

import json
import os
import sys
from collections.abc import Generator

ERA = sys.argv[1]
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
CHANGING = {"listChanged": True}
ABOUT = {
    "capabilities": {
        "tools": CHANGING,
        "prompts": CHANGING,
        "resources": CHANGING | {"subscribe": True},
        "completions": {},
        "logging": {},
    },
    "instructions": f"Use the {ERA} server well.",
}
INFO = {"name": f"versatile-{ERA}", "version": "1"}
URIS = [f"{ERA}://host/docs", f"{ERA}://host/docs/a", f"{ERA}://host/secret", "both://host/readme"]
URIS += [f"substrate://elsewhere/{ERA}:nested"]

received = []
extra_tools = []
waiting = {}
listens = {}
subscribed = set()


class Refused(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def value(**fields):
    return {"content": [], "structuredContent": fields}


def announce(method, wanted, **params):
    if ERA == "legacy":
        send(method=method, params=params)
    for listen in [listen for listen, filters in listens.items() if wanted(filters)]:
        send(method=method, params=params | {"_meta": {SUBSCRIPTION: listen}})


class Tools:
    """Each takes the request and its arguments. One that yields requests for input is sent their results."""

    def echo(request, **arguments):
        return value(**arguments)

    def reply(request, result):
        return result

    def refuse(request, error):
        raise Refused(error)

    def received(request, method):
        return value(messages=[message for message in received if message.get("method") == method])

    def ask(request, rounds):
        answers = []
        for requests in rounds:
            send(method="notifications/progress", params={"progressToken": request["id"], "progress": len(answers)})
            answers.append((yield requests))
        return value(answers=answers)

    def sign_in(request, elicitation):
        if sum(message.get("params", {}).get("name") == "sign_in" for message in received) == 1:
            raise Refused({"code": -32042, "message": "Sign in first.", "data": {"elicitations": [elicitation]}})
        return value(signed_in=True)

    def notify(request, method, params, times=1):
        for _ in range(times):
            send(method=method, params=params)
        return value()

    def log(request, levels):
        for level in levels:
            send(method="notifications/message", params={"level": level, "data": f"at {level}"})
        return value()

    def steps(request, count):
        for step in range(1, count + 1):
            token = request["params"]["_meta"]["progressToken"]
            send(method="notifications/progress", params={"progressToken": token, "progress": step, "total": count})
        return value()

    def change(request, what, name=None):
        extra_tools.extend([name] if name else [])
        announce(f"notifications/{what}/list_changed", lambda filters: filters.get(f"{what}ListChanged"))
        return value()

    def touch(request, uri):
        def covers(filters):
            return any(uri.startswith(one) for one in filters.get("resourceSubscriptions", []))

        announce("notifications/resources/updated", covers, uri=uri)
        return value()

    def subscriptions(request):
        listened = [uri for filters in listens.values() for uri in filters.get("resourceSubscriptions", [])]
        return value(uris=sorted({*subscribed, *listened}))

    def hang(request):
        pass

    def crash(request):
        os._exit(3)


def call_tool(request, name, arguments, **_):
    return getattr(Tools, name)(request, **arguments) if hasattr(Tools, name) else value(called=name)


def list_tools(request, **_):
    names = [name for name in vars(Tools) if not name.startswith("_")] + extra_tools
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}


def list_resources(request, cursor="0", **_):
    start = int(cursor)
    more = {"nextCursor": str(start + 2)} if start + 2 < len(URIS) else {}
    return {"resources": [{"uri": uri, "name": uri} for uri in URIS[start : start + 2]], **more}


def read(request, uri, **_):
    if uri.endswith("missing"):
        raise Refused({"code": -32002 if ERA == "legacy" else -32602, "message": "No such resource"})
    return {"contents": [{"uri": uri, "text": f"{ERA} has {uri}"}]}


def get_prompt(request, name, arguments=None, **_):
    if name == "asking":
        arguments = yield {"who": json.loads(arguments["request"])}
    return {"messages": [{"role": "user", "content": {"type": "text", "text": json.dumps([name, arguments])}}]}


def subscribe(request, uri, **_):
    if uri.endswith("missing"):
        raise Refused({"code": -32002, "message": "No such resource"})
    if uri.endswith("loudly"):
        send(method="notifications/message", params={"level": "error", "data": f"watching {uri}"})
    subscribed.add(uri)
    return {}


def listen(request, notifications, **_):
    uris = [uri for uri in notifications.get("resourceSubscriptions", []) if not uri.endswith("missing")]
    listens[request["id"]] = agreed = notifications | {"resourceSubscriptions": uris}
    params = {"notifications": agreed, "_meta": {SUBSCRIPTION: request["id"]}}
    send(method="notifications/subscriptions/acknowledged", params=params)


def cancelled(request, requestId, **_):
    listens.pop(requestId, None)


def constant(result):
    return lambda request, **_: result


TEMPLATES = [{"uriTemplate": f"{ERA}://host/{path}", "name": path} for path in ("docs/{page}", "{anything}")]
METHODS = {
    "tools/list": list_tools,
    "tools/call": call_tool,
    "resources/list": list_resources,
    "resources/templates/list": constant({"resourceTemplates": TEMPLATES}),
    "resources/read": read,
    "prompts/list": constant({"prompts": [{"name": name} for name in ("greet", "asking", "top.secret")]}),
    "prompts/get": get_prompt,
    "completion/complete": lambda request, ref, **_: {"completion": {"values": [ref.get("name") or ref["uri"]]}},
    "notifications/cancelled": cancelled,
} | {
    "legacy": {
        "initialize": constant({"protocolVersion": "2025-11-25", "serverInfo": INFO, **ABOUT}),
        "logging/setLevel": constant({}),
        "resources/subscribe": subscribe,
        "resources/unsubscribe": lambda request, uri, **_: subscribed.discard(uri) or {},
    },
    "modern": {
        "server/discover": constant(
            {"supportedVersions": ["2026-07-28"], "_meta": {"io.modelcontextprotocol/serverInfo": INFO}, **ABOUT}
        ),
        "subscriptions/listen": listen,
    },
}[ERA]


def one_by_one(work):
    """The legacy era sends each request by itself. An error stands in for its result."""
    try:
        requests = next(work)
        while True:
            answers = {}
            for key, request in requests.items():
                answers[key] = yield request
            requests = work.send(answers)
    except StopIteration as done:
        return done.value


def advance(request, work, answer):
    try:
        asked = work.send(answer)
    except StopIteration as done:
        return send(id=request["id"], result=done.value)
    waiting[key := f"server-state-{len(received)}"] = (request, work)
    if ERA == "legacy":
        return send(id=key, **asked)
    return send(id=request["id"], result={"resultType": "input_required", "inputRequests": asked, "requestState": key})


def serve(message):
    params = message.get("params", {})
    if "method" not in message:
        advance(*waiting.pop(message["id"]), message.get("result") or {"error": message["error"]})
    elif "requestState" in params:
        request, work = waiting.pop(params["requestState"])
        request["id"] = message["id"]
        advance(request, work, params["inputResponses"])
    elif message["method"] not in METHODS:
        raise Refused({"code": -32601, "message": "Method not found"})
    elif isinstance(result := METHODS[message["method"]](message, **params), Generator):
        advance(message, one_by_one(result) if ERA == "legacy" else result, None)
    elif result is not None:
        send(id=message["id"], result=result)


for message in map(json.loads, sys.stdin.buffer):
    received.append(message)
    try:
        serve(message)
    except Refused as refused:
        if "id" in message:
            send(id=message["id"], error=refused.args[0])
