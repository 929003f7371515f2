"""An adapter that is written for asyncio alone, as a third party's may be."""

import asyncio

from substrate.adapter import Adapter, Provider, ProviderPlan, Setting, Tool, result_of
from substrate.kernel.providers import methods

TOOLS = {"seen": Tool({"name": "seen", "inputSchema": {"type": "object"}}), **methods.offered({"resources": {}})}


class Watcher(Provider):
    def __init__(self, seen):
        self.seen = seen

    def tools(self, agent):
        return TOOLS

    def about(self, agent):
        return {"capabilities": {"resources": {"subscribe": True}}}

    async def call(self, invocation):
        if invocation.tool == methods.SUBSCRIBE:
            invocation.emit("listening", {})
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0.01)
                self.seen.append(f"left {invocation.arguments['uri']}")
        return result_of({"seen": self.seen})


class PlainAdapter(Adapter):
    kind = "plain"
    settings = (Setting("plain", bool, True, "Unused."),)

    def __init__(self, host):
        super().__init__(host)
        self.seen = []

    def plan(self, config):
        return [ProviderPlan("plain", ("plain",), fingerprint=None, build=lambda _: Watcher(self.seen))]

    async def run(self):
        helper = asyncio.create_task(asyncio.Event().wait())
        await self.go.wait()
        helper.cancel()
        self.seen.append("ended")
        await helper

    async def start(self):
        self.go = asyncio.Event()

    def routes(self):
        async def end_run(scope, receive, send):
            self.go.set()
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})

        return {"/end": end_run}
