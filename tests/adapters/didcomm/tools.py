"""The tools protocol from the side of a peer on didcomm-node: calling tools, and serving them."""

import json
import threading
from base64 import b64decode

import substrate
from substrate.model.call import Call, State
from tests.adapters.didcomm.support import address, invited
from tests.harness import eventually

TOOLS = "urn:substrate:didcomm/tools/1.0"


def call(peer, to, tool, arguments=None, **body):
    """Calls with the return route. `to` is `address(broker)`. A problem is raised as a `SubstrateError`."""
    reply = peer.send(to, f"{TOOLS}/call", {"tool": tool, "arguments": arguments or {}, **body}, return_route="all")
    if reply.message is None:
        raise substrate.SubstrateError.from_json(json.loads(reply.text))
    answered = call_in(reply.message)
    return answered if answered.state.final else call_in(peer.ask(to, f"{TOOLS}/get", {}, thid=reply.id))


def call_in(message):
    """A `result` message as the SDK's `Call`, so that `.value`, `.error` and `.verify(broker.did)` work."""
    body = message["body"]
    if message["type"] != f"{TOOLS}/result":
        raise substrate.SubstrateError(body["code"].rpartition(".")[2].upper().replace("-", "_"), body["args"][0])
    receipt = substrate.Receipt.from_json(body["receipt"]) if "receipt" in body else None
    claims = receipt.claims if receipt else {}
    return Call(
        body.get("id", ""),
        claims.get("agent", ""),
        claims.get("tool", ""),
        State(body["state"]),
        body["result_json"].encode() if "result_json" in body else None,
        substrate.SubstrateError.from_json(body["error"]) if "error" in body else None,
        receipt,
        b64decode(body.get("salt", "")),
    )


def text(words, **more):
    """The body of a `result`."""
    return {"result": {"content": [{"type": "text", "text": words}], **more}}


def serve_tools(peer, tools, *, later=False):
    """`tools` maps names to functions from a call's body to a result's, or to None for no answer.

    With `later`, the peer says 202 and posts each answer itself.
    """

    def answer(message):
        if message["type"] == f"{TOOLS}/list":
            return f"{TOOLS}/tools", {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}
        if message["type"] == f"{TOOLS}/call" and (body := tools[message["body"]["tool"]](message["body"])):
            return f"{TOOLS}/result", body
        return None

    def post(message):
        if answered := answer(message):
            peer.send(message["from"], *answered, thid=message["id"])

    peer.on((lambda message: threading.Thread(target=post, args=[message], daemon=True).start()) if later else answer)


def providing(broker, peers, tools, *, name=None, later=False):
    """A new peer whose tools are `NAME.TOOL` at a broker that has `support.LOOPBACK` in its config."""
    peer = peers.new(listen=True)
    serve_tools(peer, tools, later=later)
    invited(broker, peer, "substrate.provide", name=name)
    eventually(lambda: broker.provider(peer.name)["state"] == "ready")
    return peer


def calling(broker, peers, *allow, name=None, listen=False):
    """A new peer with these rights. `peer.call(tool, arguments)` gives a `Call`."""
    peer = invited(broker, peers.new(listen=listen), *allow, name=name)
    peer.broker = address(broker)
    peer.call = lambda tool, arguments=None, **body: call(peer, peer.broker, tool, arguments, **body)
    return peer
