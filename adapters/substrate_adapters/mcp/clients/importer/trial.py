"""Launching a pointer once, as its client will, to see that the server starts behind it."""

import asyncio
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from substrate.adapter import JsonObject, SubstrateError
from substrate.config.variables import UnsetVariable, escape, expand
from substrate.model.clientsession import Workspace
from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.servers.server import Unusable, resolve
from substrate_adapters.mcp.servers.workspace import TRIAL

_TIMEOUT = 300
_AT_ONCE = 4
_LONGEST_LINE = 2**28
_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "substrate import", "version": "1"},
}


@dataclass(frozen=True, slots=True)
class Trial:
    """A pointer's command, and the folder that stands in for a session's."""

    words: list[str]
    folder: Path


def folder_for(entry: Entry, project: Path | None, config_folder: Path) -> Path | None:
    """Where to try a server. None if it needs a project or a value that only its client has."""
    named = entry.cwd or entry.default_cwd
    if entry.command and not named:
        return None
    if project is None and not entry.cwd and named in (None, escape(str(Path.home()))):
        named = escape(str(Path.cwd()))  # its client will launch it in some project, and the user may be in one
    try:
        folder = config_folder / os.path.expanduser(expand(named, os.environ)) if named else project or Path.home()  # noqa: PTH111
    except (UnsetVariable, SubstrateError):
        return None
    server = resolve(entry, config_folder, os.environ, None, Workspace(folder, os.environ))
    return None if isinstance(server, Unusable) and server.lacks_variable else folder


def failures(trials: Mapping[str, Trial]) -> dict[str, str]:
    """By name, why each server that did not list its tools did not."""

    async def run_all() -> list[str | None]:
        places = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(trial: Trial) -> str | None:
            async with places:
                return await _try(trial)

        return await asyncio.gather(*map(in_turn, trials.values()))

    return {name: cause for name, cause in zip(trials, asyncio.run(run_all()), strict=True) if cause}


async def _try(trial: Trial) -> str | None:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SUBSTRATE_")}
    environment[TRIAL] = "1"
    pipe = asyncio.subprocess.PIPE
    try:
        bridge = await asyncio.create_subprocess_exec(
            *trial.words, cwd=trial.folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe, limit=_LONGEST_LINE
        )
    except OSError as error:
        return f"It cannot be launched in {trial.folder}: {error.strerror}."
    assert bridge.stdin and bridge.stderr
    output = asyncio.ensure_future(bridge.stderr.read())
    try:
        cause = await asyncio.wait_for(_greet(bridge), _TIMEOUT)
    except TimeoutError:
        cause = "It is still starting."
    finally:
        with suppress(ProcessLookupError):
            bridge.terminate()
        await bridge.wait()
    lines = [line for line in (await output).decode(errors="replace").splitlines() if cause and cause not in line]
    return cause and cause + "".join(f"\n    | {line}" for line in lines[-5:] if line not in cause)


async def _greet(bridge: asyncio.subprocess.Process) -> str | None:
    answer = await _ask(bridge, 1, "initialize", _HELLO)
    if "tools" in answer.get("result", {}).get("capabilities", {}):
        _send(bridge, {"method": "notifications/initialized"})
        answer = await _ask(bridge, 2, "tools/list", {})
    return str(answer["error"]["message"]) if "error" in answer else None


async def _ask(bridge: asyncio.subprocess.Process, number: int, method: str, params: JsonObject) -> JsonObject:
    assert bridge.stdout
    _send(bridge, {"id": number, "method": method, "params": params})
    async for line in bridge.stdout:
        message: JsonObject = json.loads(line)
        if message.get("id") == number and "method" not in message:
            return message
    return {"error": {"message": "It ended before it answered."}}


def _send(bridge: asyncio.subprocess.Process, message: JsonObject) -> None:
    assert bridge.stdin
    bridge.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
