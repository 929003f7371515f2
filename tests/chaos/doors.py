"""One send through each door, read as the manual tells a caller to read it. None of these sends anything twice."""

import itertools
import json
import uuid
from asyncio import to_thread
from dataclasses import dataclass
from typing import Any

import httpx2

from substrate import SubstrateError
from tests.adapters.didcomm.support import REPORT, TEXT
from tests.adapters.didcomm.tools import TOOLS

_UNFINISHED = ("running", "held")


@dataclass(frozen=True)
class Heard:
    """What one send was told. With no `id`, it was turned away unrecorded, or its protocol tells none."""

    state: str
    id: str = ""
    error: SubstrateError | None = None
    value: Any = None

    @classmethod
    def of(cls, call):
        return cls(call.state, call.id, call.error, call.value if call.state == "succeeded" else None)

    @property
    def is_final(self):
        return self.state not in _UNFINISHED


class Doubt(Exception):
    """The send may or may not have made its call. The argument is the reason."""


def _text_in(parts):
    return "".join(part.get("text", "") for part in parts)


def _heard(state, id, error, parts):
    return Heard(
        state, id, error and SubstrateError.from_json(error), _text_in(parts) if state == "succeeded" else None
    )


def _fault(status, reason, message):
    """For an error in place of a call. One that invites the caller to send again says that nothing ran."""
    if (error := SubstrateError(reason or "INTERNAL", f"HTTP {status}: {message}")).retryable or status == 503:
        return Heard("refused", error=error)
    if reason == "OUTCOME_PENDING":
        raise Doubt(reason)
    raise error


class Sdk:
    def __init__(self, client):
        self._client = client

    async def send(self, tool, arguments, key, trace, wait):
        options = {"idempotency_key": key, "traceparent": trace, "wait": wait, "check": False}
        try:
            return Heard.of(await self._client.call(tool, arguments, **options))
        except SubstrateError as error:
            if "idempotency_key" in error.details:
                raise Doubt(error.reason) from None
            if not error.retryable:
                raise
            return Heard("refused", error=error)


class _Http:
    def __init__(self, web, url, token):
        self._web, self._url, self._token = web, url, token

    async def _post(self, path, headers, **content):
        try:
            return await self._web.post(self._url + path, headers=headers, **content)
        except httpx2.TransportError:
            raise Doubt("CONNECTION") from None

    async def _ask(self, path, method, params, headers):
        """The response, and the JSON-RPC messages in it."""
        headers = headers | {"authorization": f"Bearer {self._token}", "accept": "application/json, text/event-stream"}
        request = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        response = await self._post(path, headers, json=request)
        if not response.headers["content-type"].startswith("text/event-stream"):
            return response, [response.json()]
        lines = response.text.splitlines()
        return response, [json.loads(line[5:]) for line in lines if line.startswith("data:") and line[5:].strip()]


class Mcp(_Http):
    """The modern era, in which a request stands alone."""

    async def send(self, tool, arguments, key, trace, wait):
        meta = {"substrate/idempotencyKey": key, "traceparent": trace}
        response, messages = await self._call({"name": tool, "arguments": arguments}, meta)
        match messages[-1:]:
            case [{"result": result}]:
                call = result["_meta"]["substrate/call"]
                state = call.get("state", "failed" if result.get("isError") else "succeeded")
                if call.get("error", {}).get("reason") == "OUTCOME_PENDING":
                    raise Doubt("OUTCOME_PENDING")
                return _heard(state, call.get("id", ""), call.get("error"), result["content"])
            case [{"error": error}]:
                return _fault(response.status_code, error.get("data", {}).get("reason"), error["message"])
        raise Doubt("CONNECTION")

    async def _call(self, params, meta):
        version, prefix = "2026-07-28", "io.modelcontextprotocol/"
        meta |= {f"{prefix}protocolVersion": version, f"{prefix}clientCapabilities": {}}
        headers = {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": params["name"]}
        return await self._ask("/mcp", "tools/call", params | {"_meta": meta}, headers)


class McpSession(Mcp):
    """The legacy era. A session ends with its node, and is then begun again."""

    _session = None

    async def _call(self, params, meta):
        headers = {"mcp-protocol-version": "2025-11-25"}
        if self._session is None:
            about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "x", "version": "1"}}
            response, messages = await self._ask("/mcp", "initialize", about, {})
            if "mcp-session-id" not in response.headers:
                return response, messages
            self._session = response.headers["mcp-session-id"]
        headers["mcp-session-id"] = self._session
        response, messages = await self._ask("/mcp", "tools/call", params | {"_meta": meta}, headers)
        if response.status_code == 404:
            self._session = None
            return response, [{"result": _SESSION_ENDED}]
        return response, messages


_SESSION_ENDED = {
    "content": [],
    "_meta": {"substrate/call": {"state": "refused", "error": {"reason": "BROKER_UNREACHABLE", "message": "404"}}},
}


class A2a(_Http):
    """JSON-RPC, with and without a stream in turn."""

    def __init__(self, web, url, token):
        super().__init__(web, url, token)
        self._methods = itertools.cycle(["SendMessage", "SendStreamingMessage"])

    async def send(self, tool, arguments, key, trace, wait):
        provider, _, skill = tool.partition(".")
        message = {"messageId": key, "role": "ROLE_USER", "parts": [{"data": arguments}]}
        message |= {} if provider == "agent" else {"metadata": {"skill": skill}}
        headers = {"a2a-version": "1.0", "traceparent": trace}
        response, messages = await self._ask(f"/a2a/{provider}", next(self._methods), {"message": message}, headers)
        parts, last = [], {}
        for one in messages:
            if error := one.get("error"):
                if last:  # the stream has told of a task, which goes on
                    raise Doubt("STREAM_FAILED")
                [info] = error["data"]
                reason = info.get("metadata", info).get("reason") or info["reason"]
                return _fault(response.status_code, reason, error["message"])
            [(kind, event)] = one["result"].items()
            artifacts = [event["artifact"]] if kind == "artifactUpdate" else event.get("artifacts", [])
            parts += [part for artifact in artifacts for part in artifact["parts"]]
            last = last if kind == "artifactUpdate" else event
        meta = last.get("metadata", {})
        if (call := meta.get("substrate/call")) is None or call["state"] in _UNFINISHED:
            raise Doubt("CONNECTION")
        # A client that knows nothing of the broker goes by the task's own state.
        state = "refused" if last["status"]["state"] == "TASK_STATE_REJECTED" else call["state"]
        return _heard(state, call["id"], meta.get("substrate/error"), parts)


class Didcomm(_Http):
    """A peer on didcomm-node. What is asked of `substrate.send` it writes as a basic message."""

    def __init__(self, web, url, peer):
        super().__init__(web, url, None)
        self._peer = peer

    async def send(self, tool, arguments, key, trace, wait):
        if tool == "substrate.send":
            return await self._tell(TEXT, {"content": arguments["body"]}, id=key, to_agent=arguments["to"])
        body = {"tool": tool, "arguments": arguments, "idempotency_key": key, "traceparent": trace}
        heard = await self._tell(f"{TOOLS}/call", body, id=(thread := uuid.uuid4().hex))
        while not heard.is_final:
            heard = await self._tell(f"{TOOLS}/get", {}, thid=thread)
            if not heard.id:  # it is the `get` that was turned away
                raise Doubt(heard.error.reason)
        return heard

    async def _tell(self, type, body, **headers):
        sealed = await to_thread(self._peer.pack, self._peer.broker, type, body, return_route="all", **headers)
        response = await self._post("/didcomm", {"content-type": "application/didcomm-encrypted+json"}, content=sealed)
        if response.status_code == 202:
            return Heard("succeeded")
        if response.status_code != 200:
            said = response.json()
            if response.status_code == 503 and said.get("handled") is not False:
                raise Doubt("BUSY" if said["code"].endswith(".busy") else said["reason"])
            return _fault(response.status_code, said["reason"], said["message"])
        answer = await to_thread(self._peer.unpack, response.content)
        said = answer["body"]
        if answer["type"] != REPORT:
            return _heard(said["state"], said.get("id", ""), said.get("error"), said.get("result", {}).get("content"))
        if (type, said["code"]) == (TEXT, "e.m.msg.replayed"):
            return Heard("succeeded")
        raise SubstrateError("PROVIDER_ERROR", f"{said['code']}: {said['comment']}")
