"""Callers of three kinds with one interface. The MCP clients are written from the specification, and hide nothing."""

import itertools
import json
import socket
import sys
import time
import uuid
from base64 import b64encode
from http.client import HTTPConnection
from urllib.parse import urlsplit

import substrate
from tests.adapters.mcp.upstream.support import SERVERS
from tests.harness import PATIENCE, eventually

ERAS = ["legacy", "modern"]
META = "io.modelcontextprotocol/"
METHODS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
WITH_RECEIPT = {"substrate/receipt": True}
CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {"listChanged": True}}


def versatile(era, **settings):
    """A config entry for servers/versatile.py."""
    return {"command": sys.executable, "args": ["-S", str(SERVERS / "versatile.py"), era], **settings}


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error.get("data")


class Response:
    """One HTTP request, whose response is read on demand. Iterating gives its JSON-RPC messages."""

    def __init__(self, url, body=None, headers=None, verb="POST"):
        parts = urlsplit(url)
        self._connection = HTTPConnection(parts.netloc, timeout=PATIENCE)
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        headers = {name: value for name, value in (headers or {}).items() if value is not None}
        self._connection.request(verb, parts.path + f"?{parts.query}" * bool(parts.query), data, headers)
        self._socket = self._connection.sock
        self._http = None

    @property
    def http(self):
        self._http = self._http or self._connection.getresponse()
        return self._http

    @property
    def status(self):
        return self.http.status

    def __iter__(self):
        return self

    def __next__(self):
        prefix = b"data: " if self.http.headers["content-type"] == "text/event-stream" else b""
        deadline = time.monotonic() + PATIENCE
        for line in self.http:
            assert time.monotonic() < deadline, "Nothing comes but signs of life."
            if line.startswith(prefix):
                return json.loads(line.removeprefix(prefix))
        self._connection.close()
        raise StopIteration

    def last(self):
        return list(self)[-1]

    def until(self, method):
        """The messages up to and including the next of this method."""
        messages = [next(self)]
        while messages[-1].get("method") != method:
            messages.append(next(self))
        return messages

    def hang_up(self):
        if self._socket.fileno() >= 0:
            self._socket.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class Mcp:
    """`inputs` are handlers as the SDK takes them. One that raises `RpcError` declines."""

    def __init__(self, url, token, inputs=None):
        self.url, self.inputs = url, inputs or {}
        self.capabilities = {name: CAPABILITIES[name] for name in self.inputs}
        self.headers = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
        self.ids = itertools.count(1)
        self.heard = []
        self.responses = []

    def post(self, body, headers=None, verb="POST"):
        self.responses.append(response := Response(self.url, body, self.headers | (headers or {}), verb))
        return response

    def request(self, method, params=None, **meta):
        return self.result(self.send(method, params, **meta))

    def call(self, tool, arguments=None, **meta):
        return self.request("tools/call", {"name": tool, "arguments": arguments or {}}, **meta)

    def value(self, tool, /, **arguments):
        return self.call(tool, arguments)["structuredContent"]

    def begin(self, tool, /, **arguments):
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def result(self, response):
        for message in response:
            if "error" in message:
                raise RpcError(message["error"])
            if "result" in message:
                assert not list(response)
                return message["result"]
            self.take(message)
        raise AssertionError("The response ended with no answer.")

    def take(self, message):
        self.heard.append(message)

    def answer_to(self, request):
        return self.inputs[METHODS[request["method"]]](request.get("params", {}))

    def close(self):
        for response in self.responses:
            response._connection.close()


class Legacy(Mcp):
    def __init__(self, url, token, inputs=None, **meta):
        super().__init__(url, token, inputs)
        hello = {"protocolVersion": "2025-11-25", "capabilities": self.capabilities}
        response = self.send("initialize", hello, **meta)
        self.about = self.result(response)
        self.headers |= {"mcp-session-id": response.http.headers["mcp-session-id"]}
        self.headers |= {"mcp-protocol-version": self.about["protocolVersion"]}
        self.notify("notifications/initialized")

    def send(self, method, params=None, **meta):
        params = (params or {}) | ({"_meta": meta} if meta else {})
        response = self.post({"jsonrpc": "2.0", "id": (id := next(self.ids)), "method": method, "params": params})
        response.id = id
        return response

    def notify(self, method, **params):
        assert self.post({"jsonrpc": "2.0", "method": method, "params": params}).status == 202

    def take(self, message):
        if "id" not in message:
            return super().take(message)
        try:
            outcome = {"result": self.answer_to(message)}
        except RpcError as error:
            outcome = {"error": {"code": error.code, "message": str(error)}}
        assert self.post({"jsonrpc": "2.0", "id": message["id"], **outcome}).status == 202
        return None

    def cancel(self, response):
        self.notify("notifications/cancelled", requestId=response.id)

    def listen(self, *uris):
        """The stream of changes. Its `held` are the URIs that were granted."""
        stream = self.post(None, verb="GET")
        assert stream.status == 200
        stream.held = [uri for uri in uris if "result" in self.send("resources/subscribe", {"uri": uri}).last()]
        return stream


class Modern(Mcp):
    @property
    def about(self):
        result = self.request("server/discover")
        return result | {"serverInfo": result["_meta"][f"{META}serverInfo"]}

    def send(self, method, params=None, **meta):
        meta = {f"{META}protocolVersion": "2026-07-28", f"{META}clientCapabilities": self.capabilities} | meta
        params = (params or {}) | {"_meta": meta}
        headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": method}
        if isinstance(name := params.get("name", params.get("uri", params.get("taskId"))), str):
            headers["mcp-name"] = f"=?base64?{b64encode(name.encode()).decode()}?="
        return self.post({"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}, headers)

    def request(self, method, params=None, **meta):
        again = {}
        for _ in range(10):
            result = super().request(method, (params or {}) | again, **meta)
            if result["resultType"] == "complete":
                return result
            again = {"inputResponses": {key: self.answer_to(asked) for key, asked in result["inputRequests"].items()}}
            again |= {"requestState": result["requestState"]} if "requestState" in result else {}
        raise AssertionError("It keeps asking.")

    def cancel(self, response):
        response.hang_up()

    def listen(self, *uris):
        lists = {f"{name}ListChanged": True for name in ("tools", "resources", "prompts")}
        stream = self.send("subscriptions/listen", {"notifications": lists | {"resourceSubscriptions": uris}})
        acknowledged = next(stream)
        assert acknowledged["method"] == "notifications/subscriptions/acknowledged"
        stream.held = acknowledged["params"]["notifications"].get("resourceSubscriptions", [])
        return stream


class Grpc:
    """The SDK, in the shape of a client of `/mcp/PROVIDER`."""

    def __init__(self, client, provider, inputs=None):
        self.client, self.provider, self.inputs = client, provider, inputs or {}

    def call(self, tool, arguments=None):
        call = self._call(tool, arguments)
        return call.result or {"isError": True, "content": [{"type": "text", "text": str(call.error)}]}

    def value(self, tool, /, **arguments):
        return self.call(tool, arguments)["structuredContent"]

    def request(self, method, params=None, **_meta):
        call = self._call(method, params)
        if error := call.error:
            ours = {"code": None, "message": error.message, "data": {"reason": error.reason}}
            raise RpcError(error.details.get("jsonrpc", ours))
        return call.value | {"_meta": {"substrate/receipt": call.receipt and call.receipt.to_json()}}

    def _call(self, tool, arguments):
        meta = {f"{META}clientCapabilities": {name: CAPABILITIES[name] for name in self.inputs}}
        return self.client.call(f"{self.provider}.{tool}", arguments, inputs=self.inputs, meta=meta, check=False)

    def close(self):
        pass


class Agent:
    """A new agent with a token. It gets instances of the servers that no other test has touched."""

    def __init__(self, broker, operator, *allow):
        self.broker, self.operator, self.name = broker, operator, f"agent-{uuid.uuid4().hex[:8]}"
        self.admin("agent_add", did=substrate.Key.generate().did, allow=allow or ["*"])
        created = self.admin("token_create")
        self.token, self.token_id = created["token"], created["id"]
        self.sdk = substrate.Client(home=broker.home, token=self.token)
        self._callers = []

    def admin(self, tool, **arguments):
        return self.operator.call(f"admin.{tool}", {"name": self.name, **arguments}).value

    def caller(self, kind, provider="", **inputs):
        url = f"{self.broker.http}/mcp" + f"/{provider}" * bool(provider)
        mcp = {"legacy": Legacy, "modern": Modern}.get(kind)
        self._callers.append(mcp(url, self.token, inputs) if mcp else Grpc(self.sdk, provider, inputs))
        return self._callers[-1]

    def hanging(self, server):
        """Wait until `hang` has reached the server. Returns the call's id, and that of the server's request."""

        def requests():
            received = self.sdk.call(f"{server}.received", {"method": "tools/call"}).value["messages"]
            return [request for request in received if request["params"]["name"] == "hang"]

        [request], [call] = eventually(requests), self.running()
        return call["id"], request["id"]

    def running(self):
        return self.operator.call("admin.call_list", {"agent": self.name}).value["calls"]

    def outcome(self, call_id):
        """The state and the reason, once the call has ended."""
        call = self.operator.call("admin.call_get", {"id": call_id}).value
        return call["receipt"] and (call["state"], call["error"] and call["error"]["reason"])

    def close(self):
        for caller in self._callers:
            caller.close()
        self.sdk.close()


def text(result):
    return result["content"][0]["text"]
