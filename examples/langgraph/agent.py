"""A LangGraph agent that gets its tools from the MCP door. Usage: SUBSTRATE_TOKEN=... python agent.py [URL]"""

import asyncio
import os
import sys

import langsmith
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_mcp_adapters.client import MultiServerMCPClient

SCRIPT = [
    ("clock__get_current_time", {"timezone": "Europe/Lisbon"}),
    ("billing__refund", {"order": "A-1003", "amount": -10}),  # the broker refuses this one
    ("billing__refund", {"order": "A-1003", "amount": 10}),
]


class ScriptedModel(GenericFakeChatModel):
    """Stands in for a real model, and prints what one would be given."""

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *rest, **options):
        if isinstance(messages[-1], ToolMessage):
            print("the model reads:", " ".join(messages[-1].text.split()))
        return super()._generate(messages, *rest, **options)


def scripted_model() -> ScriptedModel:
    calls = [{"id": f"call-{n}", "name": name, "args": arguments} for n, (name, arguments) in enumerate(SCRIPT)]
    return ScriptedModel(messages=iter([*(AIMessage("", tool_calls=[call]) for call in calls), "Refunded."]))


async def main(url: str, token: str) -> None:
    door = {"transport": "streamable_http", "url": url, "headers": {"Authorization": f"Bearer {token}"}}
    tools = await MultiServerMCPClient({"substrate": door}).get_tools()
    print("tools:", ", ".join(tool.name for tool in tools))

    agent = create_agent(scripted_model(), tools)
    state = await agent.ainvoke({"messages": "Note the time in Lisbon, and refund 10 of order A-1003."})
    print("answer:", state["messages"][-1].text)


if __name__ == "__main__":
    langsmith.configure(enabled=False)
    token = os.environ.get("SUBSTRATE_TOKEN") or sys.exit("Set SUBSTRATE_TOKEN=$(substrate token create support).")
    asyncio.run(main(sys.argv[1] if sys.argv[1:] else "http://127.0.0.1:7451/mcp", token))
