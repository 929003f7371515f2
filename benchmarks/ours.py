"""Substrate in front of the echo server, with authentication, one rule, one rate limit, synced commits and receipts."""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import substrate
from benchmarks.load import Caller, Contender
from benchmarks.mcp_caller import mcp_caller
from benchmarks.processes import ECHO, Broker

AGENT = "bench"
TOOL, MCP_TOOL = "fast.echo", "fast__echo"
RULE, FORBIDDEN = "no-secrets", "secret"
_AMPLE_RATE = 100_000_000


class Guarded(Broker):
    def __init__(self, folder: Path, agents: Sequence[str] = (AGENT,), tools: int = 1) -> None:
        self.agents = agents
        self.answered: Counter[str] = Counter()
        """For each agent, the calls that its contenders have had answered."""
        self._tools = tools
        self._tokens: dict[str, str] = {}
        super().__init__(folder, self.settings(_AMPLE_RATE))

    def settings(self, calls_a_day: int) -> dict:
        server = {"command": ECHO[0], "args": [*ECHO[1:], str(self._tools)], "isolation": "shared"}
        return {
            "mcpServers": {"fast": server},
            "agents": {agent: {"allow": ["fast.*"]} for agent in self.agents},
            "rules": [{"name": RULE, "tools": "fast.*", "when": f"args.text.contains('{FORBIDDEN}')", "then": "deny"}],
            "limits": [{"name": "daily", "tools": "fast.*", "rate": f"{calls_a_day}/day", "per": "agent"}],
        }

    async def token(self, agent: str) -> str:
        if agent not in self._tokens:
            self._tokens[agent] = (await self.ask("token_create", name=agent))["token"]
        return self._tokens[agent]

    def sdk(self) -> Contender:
        return Contender("Substrate, Python SDK, signed", self.pid, self._through_the_sdk, multiplexes=True)

    def door(self, version: str) -> Contender:
        return Contender(f"Substrate, MCP door, {version}", self.pid, partial(self._through_the_door, version))

    @asynccontextmanager
    async def _through_the_sdk(self, agent: str) -> AsyncIterator[Caller]:
        async def call(text: str) -> str:
            echoed = (await client.call(TOOL, {"text": text})).text
            self.answered[agent] += 1
            return echoed

        async with substrate.AsyncClient(agent, home=self.home) as client:
            await client.info()
            yield call

    @asynccontextmanager
    async def _through_the_door(self, version: str, agent: str) -> AsyncIterator[Caller]:
        async def call(text: str) -> str:
            echoed = await caller(text)
            self.answered[agent] += 1
            return echoed

        async with mcp_caller(self.http_port, MCP_TOOL, version, await self.token(agent)) as caller:
            yield call
