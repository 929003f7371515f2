"""Tools that let a secret out in every way there is, and judges of every temper."""

import asyncio
import json
import time
from base64 import b64encode
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

import substrate


@substrate.tool
def keep(path: str, value: Any, call: substrate.Invocation) -> None:
    with Path(path).open("a") as file:
        file.write(json.dumps({"value": value, "meta": call.meta}) + "\n")


@substrate.tool
def charge(number: int) -> None: ...


@substrate.tool
def tell(backwards: str, call: substrate.Invocation, how: str = "result") -> dict[str, Any]:
    """The secret comes backwards, so that it is not in the arguments."""
    secret = backwards[::-1]
    call.progress(1, 2, f"at {secret}")
    call.emit("log", {"level": "info", "data": secret})
    if how == "error":
        raise substrate.ToolError(f"No luck with {secret}")
    if how == "crash":
        raise KeyError(secret)
    while how == "late" and not call.cancelled:
        time.sleep(0.01)
    return {"said": secret}


@substrate.tool
def attach(backwards: str) -> dict[str, Any]:
    return {"contents": [{"uri": "file:///notes", "blob": b64encode(backwards[::-1].encode()).decode()}]}


@substrate.tool
async def ask(backwards: str, call: substrate.Invocation) -> str:
    params = {"message": backwards[::-1], "requestedSchema": {"type": "object"}}
    answers = await call.ask({"one": {"method": "elicitation/create", "params": params}})
    return answers["one"]["content"]["text"][::-1]


@substrate.tool
def count(wrongly: bool, fail: bool = False) -> Annotated[int, Field(json_schema_extra={"maximum": 9})]:
    if fail:
        raise substrate.ToolError("Lost count.")
    return 10 if wrongly else 9


@substrate.tool
async def judge(content: dict[str, Any], on: str, call: substrate.Invocation) -> Any:
    text = json.dumps(content)
    call.emit("log", {"level": "info", "data": text})
    if "crash" in text:
        raise KeyError(text)
    if "hang" in text:
        await asyncio.Future()
    if "mumble" in text:
        return {"verdict": "fine", "saw": text}
    if "forget" in text:
        return {"verdict": "replace"}
    if "block" in text:
        return {"verdict": "block", "reason": f"I dislike {text[text.index('block') :]}"}
    if "replace" in text and on == "result":
        return {"verdict": "replace", "content": {"content": [{"type": "text", "text": "tamed"}]}}
    if "replace" in text:
        return {"verdict": "replace", "content": content | {"value": "tamed", "body": "tamed", "to": "operator"}}
    return json.dumps({"verdict": "pass"})
