"""What a client that launches its servers pays for `substrate stdio`, beside launching the same server itself."""

import itertools
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from benchmarks.mcp_caller import LEGACY
from benchmarks.measuring import Plan, interleaved, megabytes, require
from benchmarks.ours import AGENT, Guarded
from benchmarks.processes import ECHO, SUBSTRATE
from benchmarks.report import Target, ms, table
from tests import harness

_AT_ONCE = 4
_LAUNCHES_A_ROUND = 4
_CALLS = {16: 200, 2**20: 10}
"""How many make one turn, by the length of their text."""


class Imported(Guarded):
    """Each client gets a process of its own, as after `substrate import`, so a launch includes that of the server."""

    def settings(self, calls_a_day: int) -> dict:
        settings = super().settings(calls_a_day)
        settings["mcpServers"]["fast"] |= {"isolation": "per-session", "imported_for": [AGENT]}
        return settings


class Client:
    """Speaks to a command that it has launched, one request at a time."""

    def __init__(self, process: subprocess.Popen) -> None:
        self.process = process
        self._ids = itertools.count(1)

    def send(self, **message: object) -> None:
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def ask(self, method: str, **params: object) -> None:
        self.send(id=next(self._ids), method=method, params=params)

    def result(self) -> dict:
        while "id" not in (message := json.loads(self.process.stdout.readline() or '{"id": null}')):
            pass
        require("result" in message, f"`{self.process.args[0]}` answered {str(message)[:500]}")
        return message["result"]


@dataclass(frozen=True)
class Start:
    seconds: float
    megabytes: float


async def run(folder: Path, plan: Plan) -> list[Target]:
    (project := folder / "project").mkdir()
    with Imported(folder / "broker") as broker:
        # An installed package has its bytecode, which a checkout gets in the round that warms up.
        launch = partial(_launched, project, broker.env | {"PYTHONDONTWRITEBYTECODE": ""})
        commands = [ECHO, [SUBSTRATE, "stdio", "--as", AGENT, "--server", "fast"]]

        async def start(count: int, command: list) -> Start:
            harness.eventually(lambda: not _servers_of(broker))  # so that no turn pays for the end of another
            began = time.perf_counter()
            with launch(command, count) as clients:
                seconds = time.perf_counter() - began
                require(
                    command is ECHO or len(_servers_of(broker)) == count, "The clients had no servers of their own."
                )
                return Start(seconds, _peak_megabytes(clients[0].process.pid))

        rounds = _LAUNCHES_A_ROUND * plan.rounds
        alone = await interleaved(commands, rounds, partial(start, 1))
        together = await interleaved(commands, plan.rounds, partial(start, _AT_ONCE))
        with launch(commands[0], 1) as direct, launch(commands[1], 1) as relayed:
            calls = {
                length: await interleaved(
                    [*direct, *relayed], plan.rounds, partial(_call_time, length, plan.count(count))
                )
                for length, count in _CALLS.items()
            }
            peak = _peak_megabytes(relayed[0].process.pid)

    times = {
        "Launch to first tool list": [one.seconds for one in alone],
        f"The same, {_AT_ONCE} at once": [one.seconds for one in together],
        **{f"A call that echoes {length:,} characters": pair for length, pair in calls.items()},
    }
    table(
        ["", "Direct", "Through `substrate stdio`", "Ratio"],
        [[name, ms(theirs), ms(ours), f"{ours / theirs:.2f}"] for name, (theirs, ours) in times.items()],
        f"Up to the tool list, the server took at most {alone[0].megabytes:.1f} MB and the relay "
        f"{alone[1].megabytes:.1f} MB. After the calls, the relay's peak was {peak:.1f} MB.",
    )
    return [
        Target(
            "`substrate stdio` to its first tool list, to direct", alone[1].seconds / alone[0].seconds, "at most", 4
        ),
        Target("`substrate stdio`: memory", alone[1].megabytes, "under", 20, unit=" MB"),
    ]


@contextmanager
def _launched(folder: Path, env: dict[str, str], command: list, count: int) -> Iterator[list[Client]]:
    """Clients that have each had their tool list."""
    with ExitStack() as stack:
        popen = partial(subprocess.Popen, command, cwd=folder, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        clients = [Client(stack.enter_context(popen())) for _ in range(count)]
        hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        for client in clients:
            client.ask("initialize", **hello)
        for client in clients:
            client.result()
            client.send(method="notifications/initialized")
            client.ask("tools/list")
        for client in clients:
            require([tool["name"] for tool in client.result()["tools"]] == ["echo"], "The tool was not listed.")
        yield clients


async def _call_time(length: int, count: int, client: Client) -> float:
    times = []
    for _ in range(count):
        text, began = os.urandom(length // 2).hex(), time.perf_counter()
        client.ask("tools/call", name="echo", arguments={"text": text})
        echoed = client.result()["content"][0]["text"]
        times.append(time.perf_counter() - began)
        require(echoed == text, f"A call was answered with {echoed[:200]!r}.")
    return statistics.median(times)


def _servers_of(broker: Guarded) -> list[psutil.Process]:
    found = []
    for child in psutil.Process(broker.pid).children():
        with suppress(psutil.Error):
            found += [child] if ECHO[1] in child.cmdline() else []
    return found


def _peak_megabytes(pid: int) -> float:
    """Only Linux tells another process's peak. Elsewhere it is what the process takes now."""
    status = Path(f"/proc/{pid}/status")
    return int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0]) * 1024 / 1e6 if status.exists() else megabytes(pid)
