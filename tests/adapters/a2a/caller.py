"""Calling a tool through the A2A door, with a2a-sdk's own client. It blocks, so any test can use it."""

import asyncio
import json
import uuid
from base64 import b64decode
from contextlib import asynccontextmanager

import httpx2
from a2a.client import ClientConfig, ClientFactory
from a2a.types import Message, Part, Role, SendMessageRequest, Task
from google.protobuf.json_format import MessageToDict

import substrate
from substrate.model.call import Call, State
from substrate.model.receipt import Receipt
from tests.harness import PATIENCE

EXACT = "urn:substrate:a2a:exact:1"
BINDINGS = ["JSONRPC", "HTTP+JSON"]


@asynccontextmanager
async def connect(url, token, binding="JSONRPC", *, streaming=False, headers=None):
    """`url` is the agent's, such as http://127.0.0.1:7451/a2a/billing."""
    headers = {"authorization": f"Bearer {token}"} | (headers or {})
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=PATIENCE) as web:
        config = ClientConfig(streaming=streaming, httpx_client=web, supported_protocol_bindings=[binding])
        yield await ClientFactory(config).create_from_url(url)


def exactly(value):
    return Part(text=json.dumps(value), media_type="application/json")


def message(*parts, metadata=None, configuration=None, **fields):
    """A string is a text part, and a dict a data part."""
    fields.setdefault("message_id", uuid.uuid4().hex)
    said = Message(role=Role.ROLE_USER, parts=map(_part, parts), metadata=metadata, **fields)
    return SendMessageRequest(message=said, configuration=configuration)


async def send(client, request):
    """The task as it is when the response ends. That of a stream is put together from its updates."""
    task = Task()
    async for response in client.send_message(request):
        if response.HasField("task"):
            task = response.task
        elif response.HasField("artifact_update"):
            task.artifacts.append(response.artifact_update.artifact)
        else:
            task.status.CopyFrom(response.status_update.status)
            task.metadata.CopyFrom(response.status_update.metadata)
    return task


def call_in(task):
    """The call that a task shows. It has a result only if the task was asked for with the extension EXACT."""
    meta = MessageToDict(task.metadata)
    about, error, receipt = meta["substrate/call"], meta.get("substrate/error"), meta.get("substrate/receipt")
    receipt = receipt and Receipt.from_json(receipt)
    return Call(
        about["id"],
        receipt.claims["agent"] if receipt else "",
        about["tool"],
        State(about["state"]),
        meta["substrate/result"].encode() if "substrate/result" in meta else None,
        error and substrate.SubstrateError.from_json(error | {"details": meta.get("substrate/errorDetails")}),
        receipt,
        b64decode(about["salt"]),
    )


def call(http, token, tool, arguments=None, binding="JSONRPC"):
    """Call `provider.tool` at the broker whose HTTP listener is `http`, and wait through any hold.

    Returns a `substrate.Call`, with `state`, `result`, `value`, `error`, `receipt` and `verify`.
    """
    provider, _, skill = tool.partition(".")

    async def run():
        options = {"streaming": True, "headers": {"a2a-extensions": EXACT}}
        async with connect(f"{http}/a2a/{provider}", token, binding, **options) as client:
            return await send(client, message(exactly(arguments or {}), metadata={"skill": skill}))

    return call_in(asyncio.run(run()))


def _part(said):
    if isinstance(said, dict):
        part = Part()
        part.data.struct_value.SetInParent()
        part.data.struct_value.update(said)
        return part
    return Part(text=said) if isinstance(said, str) else said
